package task_test

import (
	"io"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/blockdock/blockdock/internal/task"
)

func TestSingleFlightSharesRunningCall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var flights task.SingleFlight[string, int]
		initialInterval, started := flights.Start("a", "first", func() (int, error) {
			time.Sleep(time.Minute)
			return 1, io.EOF
		})
		require.True(t, started)
		time.Sleep(time.Second)

		returnTwo := func() (int, error) { return 2, nil }
		joined, started := flights.Run("a", "second", returnTwo)
		require.False(t, started)
		require.Same(t, initialInterval, joined)
		require.Equal(t, "first", joined.Name)
		require.Equal(t, time.Second, time.Since(joined.StartTime))

		_, started = flights.Run("b", "other key", returnTwo)
		require.True(t, started)

		<-joined.Done()
		value, err := joined.Wait()
		require.Equal(t, 1, value)
		require.ErrorIs(t, err, io.EOF)

		next, started := flights.Start("a", "third", returnTwo)
		require.True(t, started, "a finished call must not be reused")
		value, err = next.Wait()
		require.NoError(t, err)
		require.Equal(t, 2, value)
	})
}

func TestSingleFlightPanicReleasesKey(t *testing.T) {
	var (
		flights task.SingleFlight[string, int]
		joined  *task.Flight[int]
	)
	require.PanicsWithValue(t, "bug", func() {
		flights.Run("a", "", func() (int, error) {
			joined, _ = flights.Run("a", "", nil)
			panic("bug")
		})
	})
	_, err := joined.Wait()
	require.ErrorContains(t, err, "panicked")
	_, started := flights.Run("a", "", func() (int, error) { return 0, nil })
	require.True(t, started)
}
