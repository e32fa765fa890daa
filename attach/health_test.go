package attach_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/blockdock/blockdock/attach"
	"github.com/blockdock/blockdock/attach/attachtest"
)

func TestHealthOnFakeHost(t *testing.T) {
	for name, test := range map[string]struct {
		inject  func(*fakeFixture)
		usable  bool
		message string
	}{
		"frozen":             {func(f *fakeFixture) { f.host.Freeze(f.Target) }, false, "frozen"},
		"recorded error":     {func(f *fakeFixture) { f.host.RecordError(f.Target) }, true, "errors_count is 1"},
		"suspended layer":    {func(f *fakeFixture) { f.setAttribute(f.upper, "dm/suspended", "1") }, false, "is suspended"},
		"blocked lower disk": {func(f *fakeFixture) { f.setAttribute(f.disk, "device/state", "blocked") }, false, "sda has the state blocked"},
		"disconnected":       {func(f *fakeFixture) { f.disconnected = true }, false, "/dev/sda has no working path"},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFakeFixture(t, false)
			f.addLayer()
			f.StageAndPublish()
			require.False(t, f.GetHealth(f.Target).Abnormal)
			test.inject(f)
			health := f.GetHealth(f.Target)
			require.Equal(t, attach.Health{Abnormal: true, Usable: test.usable, Message: health.Message}, health)
			require.Contains(t, health.Message, test.message)
		})
	}
}

func TestHealthOfMultipathMapNeedsOnePath(t *testing.T) {
	f := newFakeFixture(t, true)
	second := f.host.Plug(attachtest.DiskSpec{})
	multipath := f.host.Plug(attachtest.DiskSpec{Prefix: "dm-", Holds: []*attachtest.Disk{f.disk, second}, Attributes: map[string]string{"dm/uuid": "mpath-1", "dm/name": "mpatha"}})
	f.Volume.Source = attach.Path(multipath.Node())
	f.StageAndPublish()
	f.setAttribute(f.disk, "device/state", "blocked")
	require.False(t, f.GetHealth(f.Target).Abnormal)
	f.setAttribute(second, "device/state", "transport-offline")
	require.Contains(t, f.GetHealth(f.Target).Message, "(mpatha) has no working path")
}

func TestHealthSharesOneHungQuery(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFakeFixture(t, false)
		f.StageAndPublish()
		// A second query would pass this fault, and find the volume healthy.
		defer f.host.Hang(attachtest.Fault{Op: "FilesystemErrors", Times: 1})()
		for range 3 {
			require.Contains(t, f.GetHealth(f.Target).Message, "did not respond")
		}
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		require.ErrorIs(t, lastError(f.Health(ctx, "v", f.Target)), context.DeadlineExceeded)
	})
}

func TestThawOnFakeHost(t *testing.T) {
	for _, fsType := range []string{"ext4", "xfs", "btrfs"} {
		t.Run(fsType, func(t *testing.T) {
			f := newFakeFixture(t, false)
			f.disk.Resize(1 << 30)
			f.Volume.FSType = fsType
			f.StageAndPublish()
			f.host.Freeze(f.Target)
			require.ErrorContains(t, f.host.WriteFile(f.Target+"/file", nil), "frozen")
			require.NoError(t, f.TryUnpublish())
			require.NoError(t, f.TryPublish())
			require.NoError(t, f.host.WriteFile(f.Target+"/file", nil))

			require.NoError(t, f.TryUnpublish())
			f.host.Freeze(f.Staging)
			require.NoError(t, lastError(f.expandAt(f.Staging, 2<<30, 0)))
			require.NoError(t, f.host.WriteFile(f.Staging+"/file", nil))

			f.host.Freeze(f.Staging)
			require.NoError(t, f.host.Machine().Unmount(f.Staging, 0))
			require.True(t, f.disk.InUse())
			require.NoError(t, f.TryUnstage())
			require.NoError(t, f.host.CheckLeaks())
		})
	}
}

func TestThawSkipsSuspendedOrPublishedVolume(t *testing.T) {
	f := newFakeFixture(t, false)
	f.addLayer()
	require.NoError(t, f.TryStage())
	f.host.Freeze(f.Staging)
	f.setAttribute(f.upper, "dm/suspended", "1")
	requireStatus(t, "Unavailable", f.TryPublish())
	f.setAttribute(f.upper, "dm/suspended", "0")
	require.NoError(t, f.host.Thaw(f.Staging))

	require.NoError(t, f.TryPublish())
	f.host.Freeze(f.Target)
	require.NoError(t, f.Publish(t.Context(), attach.Publication{ID: "v", Staging: f.Staging, Target: "/pod/second"}))
	require.NoError(t, f.Unpublish(t.Context(), "v", "/pod/second"))
	require.ErrorIs(t, lastError(f.expandAt(f.Target, 128<<20, 0)), attach.ErrBusy)
	require.NoError(t, f.host.Thaw(f.Target), "the filesystem must still be frozen")
}

func TestHealthOfUnrecordedMountWhoseDeviceIsGone(t *testing.T) {
	f := newFakeFixture(t, false)
	f.StageAndPublish()
	f.Config.StateDir = "/var/lib/another-driver"
	f.Restart()
	f.disk.Unplug()
	require.Contains(t, f.GetHealth(f.Target).Message, "is gone")
}

func TestUnpublishKeepsFreezeOfBtrfs(t *testing.T) {
	f := newFakeFixture(t, false)
	f.disk.Resize(1 << 30)
	f.Volume.FSType = "btrfs"
	f.StageAndPublish()
	f.host.Freeze(f.Target)
	require.NoError(t, f.Publish(t.Context(), attach.Publication{ID: "v", Staging: f.Staging, Target: "/pod/second"}))
	require.NoError(t, f.Unpublish(t.Context(), "v", "/pod/second"))
	require.NoError(t, f.host.Thaw(f.Target), "the filesystem must still be frozen")
}

func TestUnstageDoesNotReadSuspendedDeviceToThawIt(t *testing.T) {
	f := newFakeFixture(t, false)
	f.addLayer()
	require.NoError(t, f.TryStage())
	f.host.Freeze(f.Staging)
	f.setAttribute(f.upper, "dm/suspended", "1")
	stop := f.host.Hang(attachtest.Fault{Op: "DiskRead"})
	ctx, cancel := context.WithTimeout(t.Context(), 5*time.Second)
	defer cancel()
	require.ErrorIs(t, f.Unstage(ctx, "v", f.Staging), attach.ErrBusy)
	stop()
	f.setAttribute(f.upper, "dm/suspended", "0")
	require.NoError(t, f.TryUnstage())
}

func TestStageDoesNotThawForeignMount(t *testing.T) {
	f := newFakeFixture(t, false)
	other := attach.Volume{ID: "other", Source: attach.Path(f.host.Plug(attachtest.DiskSpec{}).Node())}
	require.NoError(t, f.TryStage())
	require.NoError(t, f.host.Machine().Unmount(f.Staging, 0))
	require.NoError(t, f.Stage(t.Context(), other, f.Staging))
	f.host.Freeze(f.Staging)
	require.Error(t, f.TryStage())
	require.Error(t, f.TryPublish())
	require.NoError(t, f.host.Thaw(f.Staging), "the other volume must still be frozen")
}
