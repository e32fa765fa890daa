package attach_test

import (
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/blockdock/blockdock/attach"
	"github.com/blockdock/blockdock/attach/attachtest"
	"github.com/blockdock/blockdock/internal/sys"
	"github.com/blockdock/blockdock/internal/testutil/testenv"
)

func TestFlushFailureLimit(t *testing.T) {
	failSync := func(f *fakeFixture) { f.host.Fail(attachtest.Fault{Op: "DiskSync"}) }
	failIO := func(f *fakeFixture) { f.disk.FailIO(syscall.EIO) }
	disconnect := func(f *fakeFixture) {
		f.disconnected = true
		f.host.Hang(attachtest.Fault{Op: "DiskSync"})
	}
	for name, test := range map[string]struct {
		block        bool
		inject       func(*fakeFixture)
		failureCount int
	}{
		"raw, readable":          {true, failSync, 8},
		"filesystem, readable":   {false, failSync, 8},
		"raw, unreadable":        {true, failIO, 1},
		"filesystem, unreadable": {false, failIO, 0},
		"unplugged":              {true, func(f *fakeFixture) { f.disk.Unplug() }, 0},
		"disconnected":           {true, disconnect, 0},
		"disconnected, no cachestat": {true, func(f *fakeFixture) {
			disconnect(f)
			f.host.Fail(attachtest.Fault{Op: "UnwrittenPages", Err: syscall.ENOSYS})
		}, 1},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFakeFixture(t, test.block)
			require.NoError(t, f.TryStage())
			test.inject(f)
			for range test.failureCount {
				requireStatus(t, "Unavailable", f.TryUnstage())
				require.Zero(t, f.detachCount)
				f.Restart()
			}
			require.NoError(t, f.TryUnstage())
			require.Equal(t, 1, f.detachCount)
		})
	}
}

func TestStageResetsFlushFailureCount(t *testing.T) {
	f := newFakeFixture(t, true)
	for range 2 {
		require.NoError(t, f.TryStage())
		f.disk.FailIO(syscall.EIO)
		require.ErrorIs(t, f.TryUnstage(), syscall.EIO)
		f.disk.FailIO(nil)
	}
}

func TestUnstageFlushesEachLayerTopDown(t *testing.T) {
	f := newFakeFixture(t, true)
	f.addLayer()
	require.NoError(t, f.TryStage())
	var flushed []string
	f.Config.Namespace = testenv.WithInterceptor(f.host, func(call sys.Call, next func() error) error {
		if call.Op == "DiskSync" {
			flushed = append(flushed, call.Args[0])
		}
		return next()
	})
	f.Restart()
	expected := []string{f.upper.Node(), f.disk.Node()}
	require.NoError(t, f.TryUnstage())
	require.Equal(t, expected, flushed)
}

func TestReaderOnlyVolumeIsNotFlushed(t *testing.T) {
	f := newFakeFixture(t, true)
	f.Volume.Access = attach.SingleNodeReaderOnly
	require.NoError(t, f.TryStage())
	f.host.Fail(attachtest.Fault{Op: "DiskSync"})
	require.NoError(t, f.TryUnstage())
}
