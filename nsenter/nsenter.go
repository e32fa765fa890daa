// Package nsenter lets a driver in a container work on its host.
//
// Open the host's namespaces once, and give the result to any Config that has a Namespace field:
//
//	ns, err := nsenter.Open("/proc/1")
//	node, err := attach.New(attach.Config{Namespace: ns})
//
// Every path is then a host path, and device waits, tools, mounts, directories and locks are all the host's.
// The pod needs `hostPID: true` (or the host's /proc in a hostPath volume) and `privileged: true`. The host needs
// no shell and no nsenter program. The calling process's own view never changes.
//
// [NewMounter] and [NewExec] serve code that is written against k8s.io/mount-utils and k8s.io/utils/exec.
package nsenter

import (
	"context"
	"fmt"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/internal/errdefs"
	"github.com/blockdock/blockdock/internal/sys"
	"github.com/blockdock/blockdock/internal/sys/setns"
	"github.com/blockdock/blockdock/internal/validate"
)

// The errors of this package, for errors.Is.
var (
	// ErrInvalid reports a bad argument.
	ErrInvalid error = blockdock.ErrInvalid
	// ErrNotPrivileged reports that the kernel does not let this process enter the namespaces.
	ErrNotPrivileged error = blockdock.ErrNotPrivileged
	// ErrOwnNamespace reports a process 1 that belongs to the caller's pod and not to the host.
	ErrOwnNamespace = setns.ErrOwnNamespace
	// ErrInProgress reports a function that outlasted its context and continues in the background.
	ErrInProgress error = blockdock.ErrInProgress
	// ErrToolMissing reports a program that is in none of the directories searched.
	ErrToolMissing error = blockdock.ErrToolMissing
	// ErrClosed reports a call after Close.
	ErrClosed = setns.ErrClosed
)

// Config selects where tools come from. The zero value runs the host's.
type Config struct {
	// ToolPath lists the host's directories that hold programs. Empty means [DefaultToolPath].
	ToolPath []string
	// OwnTools names the programs to take from the container, as in "mkfs.xfs" or "mkfs.*". They run in the
	// container's filesystem, but see the host's /dev and /run.
	OwnTools []string
	// FallbackTools is like OwnTools, but applies only where the host lacks the program.
	FallbackTools []string
}

// Namespace is the root directory and the mount, IPC, network and host name namespaces of another process. It stays
// valid if that process ends, and is safe for concurrent use. A nil *Namespace is the caller's own.
type Namespace struct {
	proc  string
	tools Config
	host  *setns.Namespace
}

// Open returns the namespaces of the process whose directory is proc: "/proc/1" in a pod with hostPID, or
// "/host/proc/1" where the host's /proc is mounted at /host/proc. It enters them once, so missing privileges
// are reported here.
func Open(proc string) (*Namespace, error) { return OpenWith(proc, Config{}) }

// OpenWith is Open with a choice of tools.
func OpenWith(proc string, config Config) (*Namespace, error) {
	proc = validate.Trim(proc)
	if err := validate.Path("the process directory", proc); err != nil {
		return nil, fmt.Errorf("%w; use a path such as /proc/1", err)
	}
	tools, err := config.normalize()
	if err != nil {
		return nil, err
	}
	host, err := setns.Open(proc)
	if err != nil {
		return nil, err
	}
	return &Namespace{proc: proc, tools: tools, host: host}, nil
}

// Do calls fn on a thread inside the namespaces and returns its error. Programs that fn starts are inside too;
// goroutines that it starts are not. fn must leave the thread's working directory and namespaces as they are.
//
// A call that hangs delays no other, and calls may nest. If ctx ends first, Do returns [ErrInProgress] and fn
// continues. Do sets no deadline of its own.
func (ns *Namespace) Do(ctx context.Context, fn func() error) error {
	fn = sys.AnswerDiscovery(ctx, ns, fn)
	if ctx.Err() != nil {
		return errdefs.ContextErrorf(ctx, nil, "a call in %s: not started", ns)
	}
	if ns == nil {
		return fn()
	}
	return ns.host.Do(ctx, fn)
}

// Reentrant is a marker method: blockdock's packages may enter once for several operations.
func (*Namespace) Reentrant() {}

// Close releases the namespaces. Calls that are running finish, and later ones fail with [ErrClosed].
func (ns *Namespace) Close() error {
	if ns == nil {
		return nil
	}
	return ns.host.Close()
}

// String describes the namespaces for error messages.
func (ns *Namespace) String() string {
	if ns == nil {
		return "this process's own namespaces"
	}
	return "the namespaces of " + ns.proc
}
