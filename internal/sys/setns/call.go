package setns

import (
	"context"
	"runtime"
	"sync/atomic"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/internal/errdefs"
)

// call passes a function to another thread, and passes back its error, panic or Goexit.
type call struct {
	fn       func() error
	done     chan struct{}
	err      error
	returned bool
	panicked any
	// spinning is true while the caller spins for the result.
	spinning atomic.Bool
}

func newCall(fn func() error) *call { return &call{fn: fn, done: make(chan struct{})} }

// run calls fn, then release unless fn called runtime.Goexit, and then wakes the caller.
func (c *call) run(release func()) {
	defer func() {
		c.panicked = recover()
		if c.returned || c.panicked != nil {
			release()
		}
		close(c.done)
	}()
	c.err = c.fn()
	c.returned = true
}

// wait propagates fn's error, panic or runtime.Goexit.
func (c *call) wait(ctx context.Context) error {
	select {
	case <-c.done:
	case <-ctx.Done():
		return errdefs.ContextErrorf(ctx, blockdock.ErrInProgress, "a call in another namespace is still running and continues in the background")
	}
	if c.panicked != nil {
		panic(c.panicked)
	}
	if !c.returned {
		runtime.Goexit()
	}
	return c.err
}
