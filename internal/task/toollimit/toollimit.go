// Package toollimit caps how many expensive programs (mkfs, e2fsck, cryptsetup) run at once.
package toollimit

import (
	"cmp"
	"context"
	"sync"
	"time"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/internal/errdefs"
)

const (
	defaultMaxTools = 4
	// slotTimeout is how long a program may hold a slot, so that hung disks cannot block other volumes.
	slotTimeout = time.Minute
)

// Limiter is a semaphore for runs of programs.
type Limiter struct{ slots chan struct{} }

// New returns a Limiter with maxTools slots, or 4 if maxTools is not positive.
func New(maxTools int) *Limiter {
	return &Limiter{make(chan struct{}, cmp.Or(max(0, maxTools), defaultMaxTools))}
}

type contextKey struct{}

// NewContext returns a context under which every Acquire uses limiter. It lets packages share one limit without a
// public field.
func NewContext(ctx context.Context, limiter *Limiter) context.Context {
	return context.WithValue(ctx, contextKey{}, limiter)
}

// Acquire waits for a slot of the Limiter in ctx, or of l if ctx has none. Acquiring a second slot while holding one
// can block until slotTimeout.
func (l *Limiter) Acquire(ctx context.Context, tool string) (release func(), err error) {
	if shared, found := ctx.Value(contextKey{}).(*Limiter); found {
		l = shared
	}
	select {
	case l.slots <- struct{}{}:
	case <-ctx.Done():
		return nil, errdefs.ContextErrorf(ctx, blockdock.ErrInProgress, "%s is queued behind %d other runs of mkfs, fsck or cryptsetup; retry, or raise MaxTools", tool, cap(l.slots))
	}
	free := sync.OnceFunc(func() { <-l.slots })
	timer := time.AfterFunc(slotTimeout, free)
	return func() {
		timer.Stop()
		free()
	}, nil
}
