package task

import (
	"context"
	"time"
)

// Poll calls condition until it reports done or fails, at intervals that grow from 100 µs to 25 ms. It is for states
// that the kernel sends no event for. It returns false once timeout has passed (if positive) or ctx has ended.
func Poll(ctx context.Context, timeout time.Duration, condition func() (done bool, err error)) (bool, error) {
	return PollWithBackoff(ctx, timeout, 100*time.Microsecond, 25*time.Millisecond, condition)
}

// PollWithBackoff is Poll with intervals that double from initialInterval to maxInterval.
func PollWithBackoff(ctx context.Context, timeout, initialInterval, maxInterval time.Duration, condition func() (done bool, err error)) (bool, error) {
	start := time.Now()
	for interval := initialInterval; ; interval = min(2*interval, maxInterval) {
		if done, err := condition(); done || err != nil {
			return done, err
		}
		if timeout > 0 && time.Since(start) >= timeout {
			return false, nil
		}
		select {
		case <-ctx.Done():
			return false, nil
		case <-time.After(interval):
		}
	}
}
