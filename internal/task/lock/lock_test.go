package lock_test

import (
	"context"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/blockdocktest"
	"github.com/blockdock/blockdock/internal/task/lock"
)

func TestLockIsPerNameAcrossSets(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		host := blockdocktest.New()
		first, second := lock.NewSet(host.Machine(), "/state/locks"), lock.NewSet(host.Machine(), "/state/locks")
		_, unlock, err := first.Acquire(t.Context(), "volume a")
		require.NoError(t, err)
		for _, set := range []*lock.Set{first, second} {
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			_, unlockOther, err := set.Acquire(ctx, "volume b")
			require.NoError(t, err)
			unlockOther()
			_, _, err = set.Acquire(ctx, "volume a")
			require.ErrorIs(t, err, blockdock.ErrInProgress)
			cancel()
		}
		time.AfterFunc(time.Second, unlock)
		_, unlock, err = second.Acquire(t.Context(), "volume a")
		require.NoError(t, err)
		unlock()
		require.NoError(t, host.CheckLeaks())
	})
}

// An abandoned Stage could otherwise start after the Unstage that was meant to follow it.
func TestCanceledContextNeverAcquires(t *testing.T) {
	host := blockdocktest.New()
	set := lock.NewSet(host.Machine(), "/state/locks")
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	for range 50 {
		_, _, err := set.Acquire(ctx, "volume a")
		require.ErrorIs(t, err, context.Canceled)
	}
	require.NoError(t, host.CheckLeaks())
}

// Deadlines coincide with lock handoffs.
func TestMutualExclusionWithTimeouts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		set := lock.NewSet(blockdocktest.New().Machine(), "/state/locks")
		var (
			holders, acquiredCount atomic.Int64
			waiters                sync.WaitGroup
		)
		for seed := range uint64(20) {
			waiters.Go(func() {
				rng := rand.New(rand.NewPCG(seed, 0))
				for range 100 {
					ctx, cancel := context.WithTimeout(t.Context(), time.Duration(1+rng.IntN(20))*time.Second)
					if _, unlock, err := set.Acquire(ctx, "volume a"); err == nil {
						assert.EqualValues(t, 1, holders.Add(1))
						time.Sleep(time.Second)
						acquiredCount.Add(1)
						holders.Add(-1)
						unlock()
					}
					cancel()
				}
			})
		}
		waiters.Wait()
		require.Greater(t, acquiredCount.Load(), int64(100))
		_, _, err := set.Acquire(t.Context(), "volume a")
		require.NoError(t, err)
	})
}
