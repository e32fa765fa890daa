package san

import (
	"context"
	"time"
)

// WithEarlierDeadline returns a context whose deadline is up to two seconds before that of ctx. A wait that times out
// then has time to build its error and to clean up before the caller's deadline.
func WithEarlierDeadline(ctx context.Context) (context.Context, context.CancelFunc) {
	deadline, hasDeadline := ctx.Deadline()
	if !hasDeadline {
		return context.WithCancel(ctx)
	}
	return context.WithDeadline(ctx, deadline.Add(-min(2*time.Second, time.Until(deadline)/4)))
}
