// Package setns runs functions on threads that have entered another process's namespaces.
//
// It is the core of package nsenter, and separate so that tests of the packages that nsenter imports can use it.
package setns

import (
	"context"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/internal/errdefs"
	"github.com/blockdock/blockdock/internal/osthread"
	"github.com/blockdock/blockdock/internal/sys/linux"
)

// The error kinds that package nsenter exports.
var (
	ErrOwnNamespace error = errdefs.NewKind(blockdock.CodeFailedPrecondition, "process 1 is the container's own")
	ErrClosed       error = errdefs.NewKind(blockdock.CodeUnavailable, "namespace is closed")
)

// Namespace is the root directory and the namespaces of one process.
type Namespace struct {
	target  *target
	threads *pool
}

// Open takes a process's directory in /proc, and verifies that its namespaces can be entered.
func Open(proc string) (*Namespace, error) {
	target, err := openTarget(proc)
	if err != nil {
		return nil, err
	}
	ns := &Namespace{target: target, threads: newPool(target.enter)}
	linux.OpenProc()
	if err := ns.Do(context.Background(), func() error { return nil }); err != nil {
		_ = ns.Close()
		return nil, err
	}
	return ns, nil
}

// Do calls fn in the namespaces, and stops waiting for it when ctx ends.
func (ns *Namespace) Do(ctx context.Context, fn func() error) error { return ns.threads.do(ctx, fn) }

// DoWithDevices calls fn in a copy of the caller's mount namespace that has the target's /dev, /run and extraDirs. Each
// call makes a new copy, since a long-lived one could keep a volume busy.
func (ns *Namespace) DoWithDevices(ctx context.Context, extraDirs []string, fn func() error) error {
	c := newCall(func() error {
		if err := ns.bindHostDirs(extraDirs); err != nil {
			return err
		}
		return fn()
	})
	osthread.Go(func() { c.run(func() {}) })
	return c.wait(ctx)
}

// Close lets running calls finish, and fails later ones.
func (ns *Namespace) Close() error {
	ns.threads.close()
	return ns.target.close()
}
