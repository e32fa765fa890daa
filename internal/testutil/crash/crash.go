// Package crash is the harness for tests that kill a driver during a call.
//
// Simulate stops a driver inside the test process, and works on the fake host too. On Linux, Start re-executes the test
// binary as a child process, which is then killed at its nth mutating call or at any time, with or without its tools.
package crash

import (
	"context"
	"errors"
	"sync/atomic"

	"github.com/blockdock/blockdock/internal/sys"
)

var errKilled = errors.New("the driver was killed")

// Simulate runs call with an interceptor that fails the first backend call for which isFatal is true, and every later
// one, without executing it. No cleanup takes effect, as after SIGKILL. err is the result of a call that was not killed.
func Simulate(ctx context.Context, isFatal func(sys.Call) bool, call func(context.Context, sys.Interceptor) error) (killed bool, err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var isKilled atomic.Bool
	err = call(ctx, func(backendCall sys.Call, next func() error) error {
		if isKilled.Load() || isFatal(backendCall) {
			isKilled.Store(true)
			cancel()
			return errKilled
		}
		return next()
	})
	if isKilled.Load() {
		return true, nil
	}
	return false, err
}

// AfterChanges returns a predicate that selects each mutating call after the first count.
func AfterChanges(count int) func(sys.Call) bool {
	var changeCount atomic.Int64
	return func(call sys.Call) bool { return call.Mutating && changeCount.Add(1) > int64(count) }
}
