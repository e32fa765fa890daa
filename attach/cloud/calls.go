package cloud

import (
	"context"
	"time"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/internal/errdefs"
	"github.com/blockdock/blockdock/internal/task"
)

// Calls adds a timeout and per-volume serialization to a driver's cloud API calls, which return a T. The zero value is
// ready to use, and must not be copied after first use.
type Calls[T any] struct {
	// Timeout applies to a call whose context has no deadline. The default is two minutes.
	Timeout time.Duration

	flights task.SingleFlight[string, callResult[T]]
}

type callResult[T any] struct {
	value T
	// abandoned means that the caller's context had ended when the call returned, which may be why it failed.
	abandoned bool
}

// Do runs call and returns its result. operation names it, as in "attach pvc-1 to node-3". If ctx ends first, Do
// returns immediately, even if call ignores its context, with an error that contains operation and matches both
// attach.ErrInProgress and the context's error.
//
// At most one call runs per volume. A retry, which has the same operation, waits for the running call's result. Any
// other call starts after the running one returns.
func (c *Calls[T]) Do(ctx context.Context, volume, operation string, call func(context.Context) (T, error)) (T, error) {
	ctx, cancel := task.WithDefaultTimeout(ctx, c.Timeout)
	defer cancel()
	var zero T
	for ctx.Err() == nil {
		flight, started := c.flights.Start(volume, operation, func() (callResult[T], error) {
			value, err := call(ctx)
			return callResult[T]{value, ctx.Err() != nil}, err
		})
		select {
		case <-flight.Done():
			if result, err := flight.Wait(); flight.Name == operation && (err == nil || !result.abandoned) {
				return result.value, err
			} else if started {
				return zero, errdefs.ContextErrorf(ctx, blockdock.ErrInProgress, "%s: the cloud API call timed out: %w", operation, err)
			}
		case <-ctx.Done():
			return zero, errdefs.ContextErrorf(ctx, blockdock.ErrInProgress,
				"%s: cloud API call %q is still running after %s; check the driver's permissions and the cloud's API, then retry",
				operation, flight.Name, time.Since(flight.StartTime).Round(time.Millisecond))
		}
	}
	return zero, errdefs.ContextErrorf(ctx, nil, "%s: not started", operation)
}
