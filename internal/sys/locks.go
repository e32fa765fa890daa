package sys

import (
	"context"

	"github.com/blockdock/blockdock"
)

// Locks provides inter-process locks. internal/task/lock adds names and waiting.
type Locks interface {
	// TryLock locks one slot of a file, which it creates if necessary. It fails with EAGAIN if the slot is held,
	// by this process or another. A lock is released when its last holder exits.
	TryLock(path string, slot int64) (blockdock.Lock, error)
}

type heldLocksKey struct{}

// lockContext builds the list of locks only on demand, since most calls take locks but run no program.
type lockContext struct {
	context.Context
	lock blockdock.Lock
}

func (h *lockContext) Value(key any) any {
	if key == (heldLocksKey{}) {
		return append(HeldLocks(h.Context), h.lock)
	}
	return h.Context.Value(key)
}

// WithLock returns a context whose programs inherit lock, so that it is held until they exit.
func WithLock(ctx context.Context, lock blockdock.Lock) context.Context {
	return &lockContext{ctx, lock}
}

// HeldLocks returns the locks that were passed to WithLock, outermost first.
func HeldLocks(ctx context.Context) []blockdock.Lock {
	locks, _ := ctx.Value(heldLocksKey{}).([]blockdock.Lock)
	return locks
}

func (m interceptedBackend) TryLock(path string, slot int64) (blockdock.Lock, error) {
	return interceptHandle(m.interceptor, newReadCall("TryLock", path), func() (blockdock.Lock, error) { return m.inner.TryLock(path, slot) }, blockdock.Lock.Unlock)
}
