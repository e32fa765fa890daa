package blockdocktest

import (
	"bytes"
	"context"
	"fmt"
	"path"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/internal/errdefs"
	"github.com/blockdock/blockdock/internal/sys"
)

// Program is the fake implementation of a tool, for [Host.Install]. It returns the exit status. It may call any method
// of the Host, for example to plug in a disk.
type Program func(p *Process) (status int)

// Process is one run of a [Program].
type Process struct {
	// Name is the program's name, without a directory.
	Name string
	// Args are the arguments after the name, and Env holds the environment variables that the caller has set.
	Args, Env []string
	// Stdin is the complete standard input.
	Stdin []byte

	// Stdout and Stderr collect the program's output.
	Stdout, Stderr bytes.Buffer
	// Killed is closed if the caller kills the program. A program that blocks must then return.
	Killed <-chan struct{}

	view *namespaceView
}

// Exit prints a formatted line to standard error, and returns status for the [Program] to return.
func (p *Process) Exit(status int, format string, args ...any) int {
	fmt.Fprintf(&p.Stderr, format+"\n", args...)
	return status
}

// Install adds or replaces a program. Nil removes it.
func (m *model) Install(name string, program Program) {
	defer m.lock()()
	m.programs[name] = program
}

func (m *model) findProgram(name string) (Program, error) {
	defer m.lock()()
	if program := m.programs[path.Base(name)]; program != nil {
		return program, nil
	}
	return nil, errdefs.Errorf(blockdock.ErrToolMissing, "%s is not installed in the fake host; add its fake with Host.Install", name)
}

// ToolBackend returns v, since the fake runs every program on the host itself.
func (v *namespaceView) ToolBackend(string) (sys.Backend, bool, error) { return v, false, nil }

func (v *namespaceView) LookPath(name string) (string, error) {
	if _, err := v.m.findProgram(name); err != nil {
		return "", err
	}
	if path.IsAbs(name) {
		return name, nil
	}
	return "/usr/sbin/" + name, nil
}

func (v *namespaceView) Run(ctx context.Context, cmd blockdock.Command) (blockdock.Output, error) {
	if ctx.Err() != nil {
		return blockdock.Output{}, errdefs.ContextErrorf(ctx, nil, "%s: not started", cmd.Name)
	}
	program, err := v.m.findProgram(cmd.Name)
	if err != nil {
		return blockdock.Output{}, err
	}
	p := &Process{Name: path.Base(cmd.Name), Args: cmd.Args, Env: cmd.Env, Stdin: cmd.Stdin, view: v}
	if cmd.Interruptible {
		p.Killed = ctx.Done()
	}
	status := program(p)
	out := blockdock.Output{Stdout: p.Stdout.Bytes(), Stderr: p.Stderr.Bytes()}
	switch {
	case status == 0:
		return out, nil
	case cmd.Interruptible && ctx.Err() != nil:
		return blockdock.Output{}, newKilledError(ctx, cmd.Name)
	}
	return out, sys.NewToolError(cmd, out, status, 0)
}

func (v *namespaceView) QueryMultipathd(ctx context.Context, words ...string) (string, error) {
	out, err := v.Run(ctx, sys.MultipathdCommand(words))
	return string(bytes.TrimSpace(out.Stdout)), err
}

func newKilledError(ctx context.Context, program string) error {
	return errdefs.ContextErrorf(ctx, nil, "%s did not finish and was killed", program)
}
