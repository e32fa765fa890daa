package cloud_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/blockdock/blockdock/attach"
	"github.com/blockdock/blockdock/attach/cloud"
)

func TestCallsTimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		calls, results := cloud.Calls[string]{Timeout: time.Minute}, make(chan string)
		var started atomic.Int32
		ignoreContext := func(context.Context) (string, error) {
			started.Add(1)
			return <-results, nil
		}
		for _, operation := range []string{"attach pvc-1", "attach pvc-1", "detach pvc-1"} {
			startTime := time.Now()
			_, err := calls.Do(t.Context(), "pvc-1", operation, ignoreContext)
			require.Equal(t, time.Minute, time.Since(startTime))
			require.ErrorIs(t, err, attach.ErrInProgress)
			require.ErrorIs(t, err, context.DeadlineExceeded)
			require.ErrorContains(t, err, operation+`: cloud API call "attach pvc-1" is still running`)
		}
		errRefused := errors.New("refused")
		_, err := calls.Do(t.Context(), "pvc-2", "attach pvc-2", func(context.Context) (string, error) { return "", errRefused })
		require.Equal(t, errRefused, err, "another volume must not be blocked")

		time.AfterFunc(time.Second, func() { results <- "lun 3" })
		result, err := calls.Do(t.Context(), "pvc-1", "attach pvc-1", ignoreContext)
		require.NoError(t, err)
		require.Equal(t, "lun 3", result)
		require.EqualValues(t, 1, started.Load())
	})
}

func TestCallsRunsAfterAbandonedCall(t *testing.T) {
	for _, operation := range []string{"attach", "detach"} {
		synctest.Test(t, func(t *testing.T) {
			var calls cloud.Calls[int]
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			firstErr := make(chan error)
			go func() {
				_, err := calls.Do(ctx, "pvc-1", "attach", func(ctx context.Context) (int, error) {
					<-ctx.Done()
					return 1, ctx.Err()
				})
				firstErr <- err
			}()
			synctest.Wait()
			result, err := calls.Do(t.Context(), "pvc-1", operation, func(context.Context) (int, error) { return 2, nil })
			require.NoError(t, err)
			require.Equal(t, 2, result)
			require.ErrorIs(t, <-firstErr, attach.ErrInProgress)

			_, err = calls.Do(ctx, "pvc-1", operation, nil)
			require.ErrorContains(t, err, "not started")
		})
	}
}
