package attachtest

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/attach"
	"github.com/blockdock/blockdock/internal/sys"
	"github.com/blockdock/blockdock/internal/testutil/contract"
	"github.com/blockdock/blockdock/mount"
)

func testBufferedRawReaderExcludesWriters(t *testing.T, f nodeFixture) {
	volume := newPathVolume(f.NewDisk(8 * contract.MiB))
	volume.Block = true
	require.NoError(t, f.Stage(f.ctx, volume, f.Staging))
	publish := func(name string, readOnly, directIO bool) error {
		return f.Publish(f.ctx, attach.Publication{ID: volumeID, Staging: f.Staging, Target: f.Path(name), Block: true, ReadOnly: readOnly, DirectIO: directIO})
	}
	require.NoError(t, publish("first", true, false))
	require.NoError(t, publish("second", true, false))
	err := publish("target", false, false)
	requireError(t, err, attach.ErrPublished, blockdock.CodeFailedPrecondition)
	require.ErrorContains(t, err, "DirectIO")
	require.False(t, f.Exists(f.Target))
	// A direct reader would keep the stale cache alive for a later buffered one.
	require.ErrorIs(t, publish("target", true, true), attach.ErrPublished)

	require.NoError(t, errors.Join(f.Unpublish(f.ctx, volumeID, f.Path("first")), f.Unpublish(f.ctx, volumeID, f.Path("second"))))
	require.NoError(t, publish("first", true, true))
	require.NoError(t, publish("target", false, false))
	require.NoError(t, f.Unpublish(f.ctx, volumeID, f.Path("first")))
	f.TearDown()
}

// retargetSymlink points the symlink that names a volume at another disk, as a reboot can.
func (f nodeFixture) retargetSymlink(t *testing.T, disk *contract.Disk) attach.Path {
	t.Helper()
	require.NoError(t, sys.RemoveIfPresent(f.Backend, f.Path("by-path")))
	return attach.Path(f.Symlink(disk.Path, f.Path("by-path")))
}

func testRecordForbidsFormat(t *testing.T, f nodeFixture) {
	for name, calls := range map[string]struct {
		attach func(attach.Volume) error
		detach func() error
	}{
		"Stage": {func(v attach.Volume) error { return f.Stage(f.ctx, v, f.Staging) }, func() error { return f.Unstage(f.ctx, volumeID, f.Staging) }},
		"Mount": {func(v attach.Volume) error { return f.Mount(f.ctx, v, f.Target) }, func() error { return f.Unmount(f.ctx, f.Target) }},
	} {
		t.Run(name, func(t *testing.T) {
			original, blank := f.NewDisk(8*contract.MiB), f.NewDisk(8*contract.MiB)
			volume := attach.Volume{ID: volumeID, Source: f.retargetSymlink(t, original)}
			require.NoError(t, calls.attach(volume))
			f.UnmountAll()
			// The refusal persists after its own rollback, and for another path to the device.
			for _, source := range []attach.Path{f.retargetSymlink(t, blank), f.retargetSymlink(t, blank), attach.Path(blank.Path)} {
				err := calls.attach(attach.Volume{ID: volumeID, Source: source})
				requireError(t, err, mount.ErrNoFilesystem, blockdock.CodeFailedPrecondition)
				require.ErrorContains(t, err, "call Unstage")
				require.Empty(t, f.ReadBlock(blank.Path, 0))
				require.Empty(t, f.Mounts())
			}
			f.retargetSymlink(t, original)
			require.NoError(t, calls.attach(volume))

			f.UnmountAll()
			f.retargetSymlink(t, blank)
			require.ErrorIs(t, calls.attach(volume), mount.ErrNoFilesystem)
			require.NoError(t, calls.detach())
			require.NoError(t, calls.attach(volume))
			require.NoError(t, calls.detach())
			f.RequireClean()
		})
	}
}

func testRecordForbidsOtherDisk(t *testing.T, f nodeFixture) {
	for _, block := range []bool{false, true} {
		original, other := f.NewFormattedDisk("ext4"), f.NewFormattedDisk("ext4")
		volume := attach.Volume{ID: volumeID, Source: f.retargetSymlink(t, original), Block: block}
		require.NoError(t, f.Stage(f.ctx, volume, f.Staging))
		f.UnmountAll()
		original.Close()
		f.retargetSymlink(t, other)
		for range 2 {
			requireError(t, f.Stage(f.ctx, volume, f.Staging), attach.ErrOccupied, blockdock.CodeFailedPrecondition)
		}
		original = f.Attach(original.Image, false)
		f.retargetSymlink(t, original)
		require.NoError(t, f.Stage(f.ctx, volume, f.Staging))

		// Another node may put a new filesystem on the same disk.
		f.UnmountAll()
		_, err := f.Backend.Run(f.ctx, blockdock.Command{Name: "mkfs.ext4", Args: []string{"-F", "-q", original.Path}})
		require.NoError(t, err)
		f.stageAndPublish(t, volume)
		f.TearDown()
	}
}

func testUnstageAtOtherPath(t *testing.T, f nodeFixture) {
	f.stageAndPublish(t, newPathVolume(f.NewDisk(8*contract.MiB)))
	requireError(t, f.Unstage(f.ctx, volumeID, f.Path("other")), attach.ErrPublished, blockdock.CodeFailedPrecondition)
	require.NoError(t, f.Unpublish(f.ctx, volumeID, f.Target))
	require.NoError(t, f.Unstage(f.ctx, volumeID, f.Path("other")))
	f.RequireClean()
}

func testRepeatWithOtherRestrictions(t *testing.T, f nodeFixture) {
	volume, p := newPathVolume(f.NewDisk(8*contract.MiB)), f.Publication()
	stage := func(options ...string) error {
		volume.Options = options
		return f.Stage(f.ctx, volume, f.Staging)
	}
	const label = "context=system_u:object_r:container_file_t:s0:c1,c2"
	require.NoError(t, stage("nodev", label))
	require.NoError(t, stage(` NoDev ,noatime,context="system_u:object_r:container_file_t:s0:c1,c2"`))
	for _, options := range [][]string{{label}, {"nodev,noexec", label}, {"nodev"}, {"nodev", label + "3"}} {
		requireError(t, stage(options...), attach.ErrConflict, blockdock.CodeAlreadyExists)
	}

	require.NoError(t, f.Publish(f.ctx, p))
	p.Options = []string{"noexec"}
	requireError(t, f.Publish(f.ctx, p), attach.ErrConflict, blockdock.CodeAlreadyExists)
	p.Options = []string{"nodev"}
	require.NoError(t, f.Publish(f.ctx, p))
	require.Equal(t, []string{"rw,nodev,relatime", "rw,nodev,relatime"}, f.Options())
	f.TearDown()
}

func testMountKeepsOnlyTargets(t *testing.T, f nodeFixture) {
	disk := f.NewDisk(8 * contract.MiB)
	require.NoError(t, f.Mount(f.ctx, newPathVolume(disk), f.Target))
	require.NoError(t, f.Mount(f.ctx, newPathVolume(disk), f.Path("second")))
	require.Equal(t, []string{"target", "second"}, f.Targets())
	names, err := f.Backend.ReadDir(f.Dir)
	require.NoError(t, err)
	require.Equal(t, []string{"images", "second", "staging", "state", "target"}, names)
	listed, err := f.List(f.ctx)
	require.NoError(t, err)
	require.True(t, listed[0].Staged)
	requireError(t, f.Stage(f.ctx, newPathVolume(disk), f.Staging), attach.ErrConflict, blockdock.CodeAlreadyExists)

	// Another driver's unmount of the targets releases the device.
	require.NoError(t, errors.Join(f.Backend.Unmount(f.Target, 0), f.Backend.Unmount(f.Path("second"), 0), f.Backend.Remove(f.Target)))
	f.OpenExclusive(disk)
	listed, err = f.List(f.ctx)
	require.NoError(t, err)
	require.False(t, listed[0].Staged)
}

func testMountTargetsHaveOwnRestrictions(t *testing.T, f nodeFixture) {
	baseRequest, second := newPathVolume(f.NewDisk(8*contract.MiB)), f.Path("second")
	restricted := baseRequest
	restricted.Options = []string{"noexec"}
	for range 2 {
		require.NoError(t, f.Mount(f.ctx, restricted, f.Target))
		require.NoError(t, f.Mount(f.ctx, baseRequest, second))
	}
	requireError(t, f.Mount(f.ctx, baseRequest, f.Target), attach.ErrConflict, blockdock.CodeAlreadyExists)
	requireError(t, f.Mount(f.ctx, restricted, second), attach.ErrConflict, blockdock.CodeAlreadyExists)
	require.Equal(t, []string{"rw,noexec,relatime", "rw,relatime"}, f.Options())
	require.NoError(t, errors.Join(f.Unmount(f.ctx, f.Target), f.Unmount(f.ctx, second)))
	f.RequireClean()
}

func testExpandThroughReadOnlyTarget(t *testing.T, f nodeFixture) {
	disk := f.NewFormattedDisk("xfs")
	volume := newPathVolume(disk)
	volume.ReadOnlyTarget = true
	require.NoError(t, f.Mount(f.ctx, volume, f.Target))
	disk.Resize(2 * contract.DiskSize)
	require.NoError(t, errorOf(f.Expand(f.ctx, attach.Expansion{ID: volumeID, Path: f.Target})))
	stats, err := f.Stats(f.ctx, volumeID, f.Target)
	require.NoError(t, err)
	require.InEpsilon(t, 2*contract.DiskSize, stats.TotalBytes, 0.25)
	require.Equal(t, []string{"ro,relatime"}, f.Options())
	require.NoError(t, f.Unmount(f.ctx, f.Target))
	f.RequireClean()
}
