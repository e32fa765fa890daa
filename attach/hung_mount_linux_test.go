package attach_test

import (
	"fmt"
	"os"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/blockdock/blockdock/internal/testutil/testenv"
	"github.com/blockdock/blockdock/mount"
)

// countBlockedThreads returns how many threads of this process wait inside statx, openat or openat2.
func countBlockedThreads(t *testing.T) (count int) {
	threads, err := os.ReadDir("/proc/self/task")
	require.NoError(t, err)
	for _, thread := range threads {
		call, _ := os.ReadFile("/proc/self/task/" + thread.Name() + "/syscall")
		var number int
		_, _ = fmt.Sscan(string(call), &number)
		if number == unix.SYS_STATX || number == unix.SYS_OPENAT || number == unix.SYS_OPENAT2 {
			count++
		}
	}
	return count
}

func TestCallsBelowHungMountKeepFewThreads(t *testing.T) {
	f := newBlankFixture(t, 16*mib)
	f.StageAndPublish()
	m := mount.New(mount.Config{Namespace: f.Config.Namespace})
	hung := testenv.Mkdir(t, f.Dir, "hung")
	testenv.MountHungFUSE(t, hung)
	require.NoError(t, os.Symlink(hung+"/below", f.Dir+"/symlink"))
	var calls sync.WaitGroup
	for i := range 30 {
		ctx := contextWithTimeout(t, 500*time.Millisecond)
		for _, path := range []string{hung + "/" + strconv.Itoa(i), f.Dir + "/symlink"} {
			calls.Go(func() { _, err := m.Inspect(ctx, path); assert.Error(t, err) })
			calls.Go(func() { _, err := m.Usage(ctx, path); assert.Error(t, err) })
			calls.Go(func() { _, err := f.Stats(ctx, f.Volume.ID, path); assert.Error(t, err) })
			calls.Go(func() { _, err := f.Health(ctx, f.Volume.ID, path); assert.Error(t, err) })
			calls.Go(func() { assert.Error(t, m.Unmount(ctx, path)) })
			calls.Go(func() { assert.Error(t, m.SetGroup(ctx, path, mount.Group{ID: 1})) })
		}
	}
	calls.Wait()
	_, err := m.Inspect(t.Context(), hung+"/late")
	require.ErrorIs(t, err, mount.ErrInProgress)
	require.ErrorContains(t, err, "earlier lookups")
	require.InDelta(t, 10, countBlockedThreads(t), 6)

	require.False(t, f.GetHealth(f.Target).Abnormal)
	require.NoError(t, m.ForceUnmount(t.Context(), hung))
	f.TearDown()
}
