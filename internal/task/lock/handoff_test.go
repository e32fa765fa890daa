package lock_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/blockdock/blockdock/blockdocktest"
	"github.com/blockdock/blockdock/internal/sys"
	"github.com/blockdock/blockdock/internal/task/lock"
)

func TestCanceledWaiterReleasesLock(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		set := lock.NewSet(blockdocktest.New().Machine(), "/state/locks")
		bounded, cancelBounded := context.WithTimeout(t.Context(), time.Second)
		defer cancelBounded()
		for range 100 {
			locked, unlock, err := set.Acquire(bounded, "volume a")
			require.NoError(t, err)
			require.Len(t, sys.HeldLocks(locked), 1, "programs must inherit the lock")
			ctx, cancel := context.WithCancel(t.Context())
			waited := make(chan error)
			go func() {
				_, _, err := set.Acquire(ctx, "volume a")
				waited <- err
			}()
			synctest.Wait()
			cancel()
			unlock()
			require.ErrorIs(t, <-waited, context.Canceled)
		}
	})
}

func TestInProcessWaiterDoesNotPoll(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		set := lock.NewSet(blockdocktest.New().Machine(), "/state/locks")
		_, unlock, err := set.Acquire(t.Context(), "volume a")
		require.NoError(t, err)
		start := time.Now()
		time.AfterFunc(time.Second, unlock)
		_, _, err = set.Acquire(t.Context(), "volume a")
		require.NoError(t, err)
		require.Equal(t, time.Second, time.Since(start))
	})
}
