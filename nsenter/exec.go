package nsenter

import (
	"context"
	"errors"
	"fmt"
	"strings"

	utilexec "k8s.io/utils/exec"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/internal/sys/linux"
	"github.com/blockdock/blockdock/internal/task"
)

// NewExec returns an exec.Interface that finds and runs programs on the host, unless the Config of ns
// selects the container. They get PATH and LC_ALL=C and no other variable, unless SetEnv is called.
//
// A missing program makes a command fail with exactly exec.ErrExecutableNotFound, which callers compare with ==.
// LookPath's error wraps it, and lists the directories that were searched.
func NewExec(ns *Namespace) utilexec.Interface {
	if ns == nil {
		return utilexec.New()
	}
	return executor{ns}
}

type executor struct{ ns *Namespace }

func (e executor) LookPath(name string) (string, error) {
	return e.lookPath(context.Background(), name)
}

func (e executor) lookPath(ctx context.Context, name string) (string, error) {
	found, err := task.Call(ctx, 0, "look up "+name, func(context.Context) (string, error) { return linux.BackendFor(e.ns).LookPath(name) })
	if errors.Is(err, ErrToolMissing) {
		return "", fmt.Errorf("%w: %w", utilexec.ErrExecutableNotFound, err)
	}
	return found, err
}

func (e executor) Command(name string, args ...string) utilexec.Cmd {
	return e.CommandContext(context.Background(), name, args...)
}

func (e executor) CommandContext(ctx context.Context, name string, args ...string) utilexec.Cmd {
	program, err := e.lookPath(ctx, name)
	if errors.Is(err, utilexec.ErrExecutableNotFound) {
		err = utilexec.ErrExecutableNotFound
	}
	toolNamespace, dirs := e.ns.PlaceTool(name)
	cmd := utilexec.New().CommandContext(ctx, program, args...)
	cmd.SetEnv([]string{"LC_ALL=C", "PATH=" + strings.Join(dirs, ":")})
	return &command{Cmd: cmd, ns: toolNamespace, lookupErr: err}
}

// command starts its program in ns. The goroutines that copy its streams run outside, like the caller's code.
type command struct {
	utilexec.Cmd
	ns        blockdock.Namespace
	lookupErr error
}

// runInNamespace sets no deadline, since the command's own context kills the program.
func (c *command) runInNamespace(fn func() error) error {
	if c.lookupErr != nil {
		return c.lookupErr
	}
	return c.ns.Do(context.Background(), fn)
}

func (c *command) Start() error { return c.runInNamespace(c.Cmd.Start) }
func (c *command) Run() error   { return c.runInNamespace(c.Cmd.Run) }

func (c *command) Output() ([]byte, error)         { return c.capture(c.Cmd.Output) }
func (c *command) CombinedOutput() ([]byte, error) { return c.capture(c.Cmd.CombinedOutput) }

func (c *command) capture(run func() ([]byte, error)) (out []byte, err error) {
	err = c.runInNamespace(func() (err error) {
		out, err = run()
		return err
	})
	return out, err
}
