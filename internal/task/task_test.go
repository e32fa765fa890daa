package task_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/internal/task"
)

func TestTimeoutNamesRunningStep(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start, release, finished := time.Now(), make(chan struct{}), make(chan error, 1)
		err := task.Run(t.Context(), 0, "stage", func(ctx context.Context) error {
			// A nested call must not return while its own body runs, or the outer one would release its locks too early.
			finished <- task.Run(ctx, 0, "nested", func(ctx context.Context) error {
				return task.RunStep(ctx, "format", func() error { <-release; return nil })
			})
			return nil
		})
		require.ErrorIs(t, err, blockdock.ErrInProgress)
		require.ErrorContains(t, err, `stage: still in step "format"`)
		require.Equal(t, blockdock.CodeDeadlineExceeded, blockdock.Code(err))
		require.InDelta(t, task.DefaultTimeout, time.Since(start), float64(time.Second))
		require.Empty(t, finished)
		close(release)
		require.NoError(t, <-finished)
	})
}

func TestTimeoutReportsRecordedFailure(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cause := errors.New("wrong key")
		err := task.Run(t.Context(), time.Second, "stage", func(ctx context.Context) error {
			task.RecordFailure(ctx, cause)
			<-t.Context().Done()
			return nil
		})
		require.ErrorIs(t, err, cause)
		require.ErrorIs(t, err, blockdock.ErrInProgress)
	})
}

func TestCanceledContextSkipsBody(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	err := task.Run(ctx, 0, "stage", func(context.Context) error { panic("started") })
	require.ErrorIs(t, err, context.Canceled)
	require.Equal(t, blockdock.CodeAborted, blockdock.Code(err))
}

func TestPanicPropagatesWithStack(t *testing.T) {
	defer func() { require.Regexp(t, `(?s)^a bug\n.*task_test\.go`, recover()) }()
	_ = task.Run(t.Context(), 0, "work", func(context.Context) error { panic("a bug") })
}
