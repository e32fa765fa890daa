package linux

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"slices"
	"strings"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/internal/errdefs"
	"github.com/blockdock/blockdock/internal/sys"
)

// toolRunner looks up and starts programs in one namespace and search path.
type toolRunner struct {
	ns   blockdock.Namespace
	dirs []string
}

func newOwnToolRunner() toolRunner { return toolRunner{dirs: OwnToolPath()} }

func (s namespaceBackend) newToolRunner(name string) toolRunner {
	if s.locator != nil {
		ns, dirs := s.locator.PlaceTool(name)
		return toolRunner{ns, dirs}
	}
	return toolRunner{s.ns, sys.HostToolPath()}
}

func (t threadBackend) ToolBackend(string) (sys.Backend, bool, error) { return t, true, nil }

func (s namespaceBackend) ToolBackend(name string) (sys.Backend, bool, error) {
	ns := s.newToolRunner(name).ns
	return newBackend(ns, nil), unwrapNamespace(ns) == nil, nil
}

func (threadBackend) LookPath(name string) (string, error) { return newOwnToolRunner().lookPath(name) }
func (s namespaceBackend) LookPath(name string) (string, error) {
	return s.newToolRunner(name).lookPath(name)
}

func (threadBackend) Run(ctx context.Context, cmd blockdock.Command) (blockdock.Output, error) {
	return newOwnToolRunner().run(ctx, cmd)
}

func (s namespaceBackend) Run(ctx context.Context, cmd blockdock.Command) (blockdock.Output, error) {
	return s.newToolRunner(cmd.Name).run(ctx, cmd)
}

func (s toolRunner) lookPath(name string) (found string, err error) {
	err = runInNamespace(s.ns, func() (err error) {
		found, err = s.findProgram(name)
		return err
	})
	return found, err
}

func (s toolRunner) findProgram(name string) (string, error) {
	dirs := s.dirs
	if path.IsAbs(name) {
		dirs, name = []string{path.Dir(name)}, path.Base(name)
	} else if name == "" || strings.Contains(name, "/") {
		return "", errdefs.Errorf(blockdock.ErrInvalid, "program %q is neither a plain name nor an absolute path", name)
	}
	for _, dir := range dirs {
		candidate := path.Join(dir, name)
		if info, err := stat(candidate, 0); err == nil && info.Mode.IsRegular() && info.Mode&0o111 != 0 {
			return candidate, nil
		}
	}
	location := "this process's own filesystem"
	ns := unwrapNamespace(s.ns)
	if named, ok := ns.(fmt.Stringer); ok {
		location = named.String()
	} else if ns != nil {
		location = "the entered namespace"
	}
	return "", errdefs.Errorf(blockdock.ErrToolMissing, "%s is not installed in %s: looked in %s; install the program, or add its directory to the tool path",
		name, location, strings.Join(dirs, ", "))
}

// buildEnvironment passes the caller's variables only within its own namespace, since their paths are invalid in
// another.
func (s toolRunner) buildEnvironment(extra []string) []string {
	var env []string
	if unwrapNamespace(s.ns) == nil {
		env = os.Environ()
	}
	env = slices.Concat(env, []string{"LC_ALL=C", "PATH=" + strings.Join(s.dirs, ":")}, extra)
	// getenv returns the first duplicate, so put the overrides first.
	slices.Reverse(env)
	seen := map[string]bool{}
	return slices.DeleteFunc(env, func(variable string) bool {
		name, _, _ := strings.Cut(variable, "=")
		duplicate := seen[name]
		seen[name] = true
		return duplicate
	})
}

// stdioFiles are a program's stdin, stdout and stderr. They are memfds and not pipes, so that a tool is not killed by
// SIGPIPE when this process dies, and a daemon that the tool spawns does not delay the wait.
type stdioFiles [3]*os.File

func newStdioFiles(input []byte) (s stdioFiles, err error) {
	for i := range s {
		fd, err := unix.MemfdCreate("blockdock", unix.MFD_CLOEXEC)
		if err != nil {
			return s, os.NewSyscallError("memfd_create", err)
		}
		s[i] = os.NewFile(uintptr(fd), "memfd")
	}
	_, err = s[0].WriteAt(input, 0)
	return s, err
}

func (s *stdioFiles) close() {
	for _, file := range s {
		_ = file.Close() // A nil file is harmless.
	}
}

func (s *stdioFiles) read(stream int, from int64) ([]byte, error) {
	info, err := s[stream].Stat()
	if err != nil {
		return nil, err
	}
	data := make([]byte, max(0, info.Size()-from))
	_, err = io.ReadFull(io.NewSectionReader(s[stream], from, int64(len(data))), data)
	return data, err
}

// listInheritedFDs returns the child's descriptors: stdio and, unless cmd is Interruptible, the caller's locks.
func (s *stdioFiles) listInheritedFDs(ctx context.Context, cmd blockdock.Command) ([]uintptr, error) {
	fds := []uintptr{s[0].Fd(), s[1].Fd(), s[2].Fd()}
	if cmd.Interruptible {
		return fds, nil
	}
	var slots []int
	for _, held := range sys.HeldLocks(ctx) {
		switch lock := held.(type) {
		case diskLock:
			fds = append(fds, uintptr(lock.fd))
		case slotLock:
			fds, slots = append(fds, uintptr(lock.fd)), append(slots, lock.fd)
		}
	}
	// Some tools, lvm among them, close every descriptor above 2. So the locks are also passed as an empty stdin.
	switch {
	case len(cmd.Stdin) > 0 || len(slots) == 0:
	case len(slots) == 1:
		fds[0] = uintptr(slots[0]) // The lock file is empty.
	default:
		input, err := newFDCarrierSocket(slots)
		if err != nil {
			return nil, err
		}
		_ = s[0].Close() // Nothing was written to it.
		s[0], fds[0] = input, input.Fd()
	}
	return fds, nil
}

// newFDCarrierSocket returns a socket that reads as empty and keeps fds open until it is read or closed: they are queued
// in a zero-length SCM_RIGHTS message.
func newFDCarrierSocket(fds []int) (*os.File, error) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, os.NewSyscallError("socketpair", err)
	}
	defer unix.Close(pair[1])
	// unix.Sendmsg would add a byte to the message.
	rights := unix.UnixRights(fds...)
	message := unix.Msghdr{Control: &rights[0]}
	message.SetControllen(len(rights))
	if _, _, errno := unix.Syscall(unix.SYS_SENDMSG, uintptr(pair[1]), uintptr(unsafe.Pointer(&message)), 0); errno != 0 {
		return nil, errors.Join(os.NewSyscallError("sendmsg", errno), unix.Close(pair[0]))
	}
	return os.NewFile(uintptr(pair[0]), "locks"), nil
}

func (s toolRunner) run(ctx context.Context, cmd blockdock.Command) (blockdock.Output, error) {
	if ctx.Err() != nil {
		return blockdock.Output{}, errdefs.ContextErrorf(ctx, nil, "%s: not started", cmd.Name)
	}
	files, err := newStdioFiles(cmd.Stdin)
	defer files.close()
	if err != nil {
		return blockdock.Output{}, err
	}
	inherited, err := files.listInheritedFDs(ctx, cmd)
	if err != nil {
		return blockdock.Output{}, err
	}
	var pid int
	err = runInNamespace(s.ns, func() error {
		program, err := s.findProgram(cmd.Name)
		if err != nil {
			return err
		}
		pid, err = syscall.ForkExec(program, slices.Concat([]string{program}, cmd.Args), &syscall.ProcAttr{
			Env: s.buildEnvironment(cmd.Env), Files: inherited,
			// A separate process group keeps this process's SIGINT from reaching a tool that is writing.
			Sys: &syscall.SysProcAttr{Setpgid: true},
		})
		return pathError("start", program, err)
	})
	if err != nil {
		return blockdock.Output{}, err
	}
	status, err := waitForProcess(ctx, pid, cmd, files)
	if err != nil {
		return blockdock.Output{}, err
	}
	var out blockdock.Output
	out.Stdout, err = files.read(1, 0)
	if err == nil {
		out.Stderr, err = files.read(2, 0)
	}
	switch {
	case err != nil:
		return out, fmt.Errorf("read the output of %s: %w", cmd.Name, err)
	case status.Signaled():
		return out, sys.NewToolError(cmd, out, -1, status.Signal())
	case status.ExitStatus() != 0:
		return out, sys.NewToolError(cmd, out, status.ExitStatus(), 0)
	}
	return out, nil
}

func waitForProcess(ctx context.Context, pid int, cmd blockdock.Command, files stdioFiles) (syscall.WaitStatus, error) {
	reap := func() (status syscall.WaitStatus, err error) {
		_, err = retryOnEINTR(func() (int, error) { return syscall.Wait4(pid, &status, 0, nil) })
		return status, os.NewSyscallError("wait for "+cmd.Name, err)
	}
	if !cmd.Interruptible && cmd.OnOutput == nil {
		return reap()
	}
	// The child is reaped only after the last use of its PID, so the PID cannot have been reused.
	exited := make(chan struct{})
	go func() {
		defer close(exited)
		_, _ = retryOnEINTR(func() (int, error) { return 0, unix.Waitid(unix.P_PID, pid, nil, unix.WEXITED|unix.WNOWAIT, nil) })
	}()
	var interrupt <-chan struct{}
	if cmd.Interruptible {
		interrupt = ctx.Done()
	}
	var offset int64
	for {
		select {
		case <-exited:
			return reap()
		case <-interrupt:
			_ = unix.Kill(-pid, unix.SIGKILL)
			go func() { // The child may be in uninterruptible sleep.
				<-exited
				_, _ = reap()
			}()
			stderr, _ := files.read(2, 0)
			failure := sys.NewToolError(cmd, blockdock.Output{Stderr: stderr}, -1, unix.SIGKILL)
			return 0, errdefs.ContextErrorf(ctx, nil, "%s did not finish and was killed; stderr: %q", failure.Command, failure.Message)
		case <-time.After(time.Second):
			if added, _ := files.read(1, offset); len(added) > 0 && cmd.OnOutput != nil {
				offset += int64(len(added))
				cmd.OnOutput(added)
			}
		}
	}
}
