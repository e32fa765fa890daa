package setns

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/blockdock/blockdock"
)

func newTestPool(t *testing.T) *pool {
	p := newPool(func() error { return nil })
	t.Cleanup(p.close)
	return p
}

func getWorkerThreadID(t *testing.T, p *pool) (thread int) {
	assert.NoError(t, p.do(t.Context(), func() error {
		thread = threadID()
		return nil
	}))
	return thread
}

func requireThreadExits(t *testing.T, thread int) {
	t.Helper()
	require.Eventually(t, func() bool {
		_, err := os.Stat(fmt.Sprint("/proc/self/task/", thread))
		return os.IsNotExist(err)
	}, time.Minute, time.Millisecond)
}

func TestSequentialCallsReuseThread(t *testing.T) {
	p := newTestPool(t)
	first := getWorkerThreadID(t, p)
	for range 1000 {
		require.Equal(t, first, getWorkerThreadID(t, p))
	}
}

func TestPoolGrowsAndShrinks(t *testing.T) {
	const hungCallCount = 50
	p := newTestPool(t)
	p.idleTimeout = 10 * time.Millisecond
	threads, release := make(chan int, hungCallCount), make(chan struct{})
	var calls sync.WaitGroup
	for range hungCallCount {
		calls.Go(func() {
			assert.NoError(t, p.do(t.Context(), func() error {
				threads <- threadID()
				<-release
				return nil
			}))
		})
	}
	used := map[int]bool{}
	for range hungCallCount {
		used[<-threads] = true
	}
	used[getWorkerThreadID(t, p)] = true
	require.Len(t, used, hungCallCount+1)
	require.NotContains(t, used, os.Getpid(), "the main thread")
	close(release)
	calls.Wait()
	for thread := range used {
		requireThreadExits(t, thread)
	}
	require.NotZero(t, getWorkerThreadID(t, p), "an empty pool starts again")
}

func TestNestedCallRunsInline(t *testing.T) {
	p, other := newTestPool(t), newTestPool(t)
	require.NoError(t, p.do(t.Context(), func() error {
		assert.Equal(t, threadID(), getWorkerThreadID(t, p))
		assert.NotEqual(t, threadID(), getWorkerThreadID(t, other))
		started := make(chan int)
		go func() { started <- getWorkerThreadID(t, p) }()
		assert.NotEqual(t, threadID(), <-started)
		return nil
	}))
}

func TestCancelDoesNotStopCall(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	release, finished := make(chan struct{}), make(chan struct{})
	err := newTestPool(t).do(ctx, func() error {
		cancel()
		<-release
		close(finished)
		return nil
	})
	require.ErrorIs(t, err, context.Canceled)
	require.ErrorIs(t, err, blockdock.ErrInProgress)
	close(release)
	<-finished
}

func TestErrorPanicAndGoexitPropagate(t *testing.T) {
	p, failure := newTestPool(t), errors.New("failure")
	require.Same(t, failure, p.do(t.Context(), func() error { return failure }))
	require.PanicsWithValue(t, failure, func() { _ = p.do(t.Context(), func() error { panic(failure) }) })
	var exiting sync.WaitGroup
	exiting.Go(func() {
		err := p.do(t.Context(), func() error {
			runtime.Goexit()
			return nil
		})
		t.Errorf("do returned %v after Goexit", err)
	})
	exiting.Wait()
	require.NotZero(t, getWorkerThreadID(t, p))
}

func TestEnterFailureSkipsCall(t *testing.T) {
	var thread int
	p := newPool(func() error {
		thread = threadID()
		return os.ErrPermission
	})
	require.ErrorIs(t, p.do(t.Context(), func() error { return errors.New("ran") }), os.ErrPermission)
	requireThreadExits(t, thread)
}

func TestCloseLetsRunningCallsFinish(t *testing.T) {
	p := newTestPool(t)
	var thread int
	require.NoError(t, p.do(t.Context(), func() error {
		p.close()
		thread = getWorkerThreadID(t, p)
		return nil
	}))
	requireThreadExits(t, thread)
	require.ErrorIs(t, p.do(t.Context(), func() error { return nil }), ErrClosed)
}
