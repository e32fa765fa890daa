package attachtest

import (
	"context"
	"errors"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/attach"
	"github.com/blockdock/blockdock/internal/testutil/contract"
	"github.com/blockdock/blockdock/internal/testutil/nodefixture"
	"github.com/blockdock/blockdock/mount"
)

// TestNode checks attach.Node against its contract, including gRPC codes, on loop devices that it creates on
// each rig.
func TestNode(t *testing.T, newRig func(*testing.T) Rig) {
	contract.Run(t, func(t *testing.T) nodeFixture {
		driver := nodefixture.NewWithConfig(t, newRig(t), attach.Config{ReleaseTimeout: 300 * time.Millisecond})
		return nodeFixture{driver.WithVolume(attach.Volume{ID: volumeID}), t.Context()}
	}, map[string]func(*testing.T, nodeFixture){
		"CallsAreIdempotent":               testCallsAreIdempotent,
		"RawBlock":                         testRawBlock,
		"StageRefusesAndRollsBack":         testStageRefusesAndRollsBack,
		"StageConflicts":                   testStageConflicts,
		"PublishRefuses":                   testPublishRefuses,
		"AccessModes":                      testAccessModes,
		"TeardownRefusesVolumeInUse":       testTeardownRefusesVolumeInUse,
		"PublishRestages":                  testPublishRestages,
		"BrokenVolumeIsReplaced":           testBrokenVolumeIsReplaced,
		"AdoptMount":                       testAdoptMount,
		"Expand":                           testExpand,
		"MountCountsTargets":               testMountCountsTargets,
		"MountReaderAndWriterInAnyOrder":   testMountReaderAndWriterInAnyOrder,
		"BufferedRawReaderExcludesWriters": testBufferedRawReaderExcludesWriters,
		"RecordForbidsFormat":              testRecordForbidsFormat,
		"RecordForbidsOtherDisk":           testRecordForbidsOtherDisk,
		"UnstageAtOtherPath":               testUnstageAtOtherPath,
		"RepeatWithOtherRestrictions":      testRepeatWithOtherRestrictions,
		"MountKeepsOnlyTargets":            testMountKeepsOnlyTargets,
		"MountTargetsHaveOwnRestrictions":  testMountTargetsHaveOwnRestrictions,
		"ExpandThroughReadOnlyTarget":      testExpandThroughReadOnlyTarget,
		"ConcurrentCalls":                  testConcurrentCalls,
	})
}

type nodeFixture struct {
	*nodefixture.SingleVolume
	ctx context.Context
}

const volumeID = "pvc/1"

func newPathVolume(disk *contract.Disk) attach.Volume {
	return attach.Volume{ID: volumeID, Source: attach.Path(disk.Path)}
}

// stageAndPublish makes volume the fixture's volume, and stages and publishes it.
func (f nodeFixture) stageAndPublish(t *testing.T, volume attach.Volume) {
	t.Helper()
	f.Volume = volume
	f.StageAndPublish()
}

func (f nodeFixture) requireAbnormal(t *testing.T, path string, expected bool) {
	t.Helper()
	health := f.GetHealth(path)
	require.Equal(t, expected, health.Abnormal, health.Message)
}

func requireError(t *testing.T, err, kind error, code attach.StatusCode) {
	t.Helper()
	require.ErrorIs(t, err, kind)
	require.Equal(t, code.String(), attach.Code(err).String(), err.Error())
}

func testCallsAreIdempotent(t *testing.T, f nodeFixture) {
	for _, fsType := range []string{"ext4", "xfs", "btrfs"} {
		disk := f.NewDisk(contract.DiskSize)
		volume := newPathVolume(disk)
		volume.FSType = fsType
		f.stageAndPublish(t, volume)
		f.WriteFile(f.Target+"/file", "text")
		volume.Source, volume.Options = attach.Path(f.Symlink(disk.Path, f.Path(fsType))), []string{"defaults"}
		f.Restart()
		f.stageAndPublish(t, volume)
		require.Equal(t, []string{"staging", "target"}, f.Targets())

		listed, err := f.List(f.ctx)
		require.NoError(t, err)
		require.Len(t, listed, 1)
		require.Equal(t, disk.Number, listed[0].Device.Number)
		require.Equal(t, attach.Status{
			ID: volumeID, Staging: f.Staging, Kinds: []string{"path"}, Device: listed[0].Device, Staged: true, Targets: []string{f.Target},
		}, listed[0])
		for _, path := range []string{f.Staging, f.Target} {
			stats, err := f.Stats(f.ctx, volumeID, path)
			require.NoError(t, err)
			require.InEpsilon(t, contract.DiskSize, stats.TotalBytes, 0.3)
			f.requireAbnormal(t, path, false)
		}
		requireError(t, errorOf(f.Stats(f.ctx, "another", f.Target)), attach.ErrNotFound, blockdock.CodeNotFound)

		f.TearDown()
		f.TearDown()
		requireError(t, errorOf(f.Stats(f.ctx, volumeID, f.Staging)), attach.ErrNotFound, blockdock.CodeNotFound)
		f.stageAndPublish(t, volume)
		require.Equal(t, "text", f.ReadFile(f.Target+"/file"))
		f.TearDown()
	}
}

func testRawBlock(t *testing.T, f nodeFixture) {
	disk := f.NewDisk(8 * contract.MiB)
	volume := newPathVolume(disk)
	volume.Block = true
	f.stageAndPublish(t, volume)
	require.Empty(t, f.ReadBlock(f.Target, 0))
	f.WriteBlock(f.Target, 0, "raw")
	require.Equal(t, "raw", f.ReadBlock(disk.Path, 0))
	stats, err := f.Stats(f.ctx, volumeID, f.Target)
	require.NoError(t, err)
	require.Equal(t, attach.Stats{TotalBytes: 8 * contract.MiB, Block: true}, stats)

	reader := attach.Publication{ID: volumeID, Staging: f.Staging, Target: f.Path("reader"), Block: true, ReadOnly: true}
	requireError(t, f.Publish(f.ctx, reader), attach.ErrPublished, blockdock.CodeFailedPrecondition)
	reader.DirectIO = true
	for range 2 {
		require.NoError(t, f.Publish(f.ctx, reader))
	}
	require.Equal(t, "raw", f.ReadBlock(reader.Target, 0))
	open, err := f.Backend.OpenDisk(reader.Target, blockdock.DiskWrite)
	require.NoError(t, err)
	require.ErrorIs(t, errors.Join(open.WriteAt(make([]byte, 4096), 0), open.Close()), syscall.EPERM)
	require.NoError(t, f.Unpublish(f.ctx, volumeID, reader.Target))
	require.Empty(t, f.FindLoops(disk.Path))
	f.TearDown()
}

func testStageRefusesAndRollsBack(t *testing.T, f nodeFixture) {
	blank, raw := attach.Path(f.NewDisk(64*contract.MiB).Path), attach.Path(f.NewDisk(contract.MiB).Path)
	used := f.NewFormattedDisk("ext4")
	f.WriteBlock(string(raw), 0, "a database")
	for name, refusal := range map[string]struct {
		volume attach.Volume
		kind   error
		code   attach.StatusCode
	}{
		"no ID":          {attach.Volume{Source: blank}, attach.ErrInvalid, blockdock.CodeInvalidArgument},
		"no source":      {attach.Volume{ID: volumeID}, attach.ErrInvalid, blockdock.CodeInvalidArgument},
		"no device":      {attach.Volume{ID: volumeID, Source: attach.Path(used.Image)}, attach.ErrInvalid, blockdock.CodeInvalidArgument},
		"unknown type":   {attach.Volume{ID: volumeID, Source: blank, FSType: "ntfs"}, attach.ErrInvalid, blockdock.CodeInvalidArgument},
		"too small":      {attach.Volume{ID: volumeID, Source: blank, FSType: "xfs"}, mount.ErrTooSmall, blockdock.CodeOutOfRange},
		"never format":   {attach.Volume{ID: volumeID, Source: blank, NeverFormat: true}, mount.ErrNoFilesystem, blockdock.CodeFailedPrecondition},
		"blank reader":   {attach.Volume{ID: volumeID, Source: blank, Access: attach.MultiNodeReaderOnly}, mount.ErrNoFilesystem, blockdock.CodeFailedPrecondition},
		"shared writers": {attach.Volume{ID: volumeID, Source: blank, Access: attach.MultiNodeMultiWriter}, attach.ErrAccess, blockdock.CodeFailedPrecondition},
		"raw data":       {attach.Volume{ID: volumeID, Source: raw}, attach.ErrOccupied, blockdock.CodeFailedPrecondition},
		"another type":   {attach.Volume{ID: volumeID, Source: attach.Path(used.Path), FSType: "xfs"}, attach.ErrOccupied, blockdock.CodeFailedPrecondition},
		"protected": {
			attach.Volume{ID: volumeID, Source: attach.Path(f.Attach(used.Image, true).Path), Access: attach.SingleNodeWriter},
			attach.ErrAccess, blockdock.CodeFailedPrecondition,
		},
	} {
		t.Run(name, func(t *testing.T) {
			requireError(t, f.Stage(f.ctx, refusal.volume, f.Target), refusal.kind, refusal.code)
			f.RequireClean()
		})
	}
	require.Empty(t, f.ReadBlock(string(blank), 0))
	require.Equal(t, "a database", f.ReadBlock(string(raw), 0))

	absent := attach.Volume{ID: volumeID, Source: attach.Path(f.Path("absent"))}
	requireError(t, f.Stage(f.ShortContext(), absent, f.Staging), context.DeadlineExceeded, blockdock.CodeDeadlineExceeded)
	f.TearDown()
}

func testStageConflicts(t *testing.T, f nodeFixture) {
	first, second := f.NewDisk(8*contract.MiB), f.NewDisk(8*contract.MiB)
	f.stageAndPublish(t, newPathVolume(first))
	source := attach.Path(first.Path)
	for _, err := range []error{
		f.Stage(f.ctx, newPathVolume(second), f.Staging),
		f.Stage(f.ctx, newPathVolume(first), f.Mkdir("elsewhere")),
		f.Stage(f.ctx, attach.Volume{ID: volumeID, Source: source, Block: true}, f.Staging),
		f.Stage(f.ctx, attach.Volume{ID: volumeID, Source: source, Options: []string{"ro"}}, f.Staging),
		f.Stage(f.ctx, attach.Volume{ID: volumeID, Source: source, FSType: "xfs"}, f.Staging),
		f.Stage(f.ctx, attach.Volume{ID: "another", Source: source}, f.Path("elsewhere")),
		f.Stage(f.ctx, attach.Volume{ID: "another", Source: attach.Path(second.Path)}, f.Staging),
		f.Unpublish(f.ctx, "another", f.Target),
	} {
		requireError(t, err, attach.ErrConflict, blockdock.CodeAlreadyExists)
	}
	require.NoError(t, f.Unstage(f.ctx, "another", f.Staging))
	require.Equal(t, []string{"staging", "target"}, f.Targets())
	require.Empty(t, f.ReadBlock(second.Path, 0))
	f.TearDown()
}

func testPublishRefuses(t *testing.T, f nodeFixture) {
	requireError(t, f.Publish(f.ctx, f.Publication()), attach.ErrNotStaged, blockdock.CodeFailedPrecondition)
	f.RequireClean()
	f.stageAndPublish(t, newPathVolume(f.NewDisk(8*contract.MiB)))
	publish := func(p attach.Publication) error {
		p.ID = volumeID
		return f.Publish(f.ctx, p)
	}
	other := f.Path("other")
	requireError(t, publish(attach.Publication{Staging: f.Dir, Target: other}), attach.ErrNotStaged, blockdock.CodeFailedPrecondition)
	requireError(t, publish(attach.Publication{Staging: f.Staging, Target: other, Block: true}), attach.ErrConflict, blockdock.CodeAlreadyExists)
	requireError(t, publish(attach.Publication{Staging: f.Staging, Target: f.Target, ReadOnly: true}), attach.ErrConflict, blockdock.CodeAlreadyExists)
	requireError(t, publish(attach.Publication{Staging: f.Staging, Target: f.Staging}), attach.ErrInvalid, blockdock.CodeInvalidArgument)
	requireError(t, publish(attach.Publication{Staging: f.Staging, Target: "relative"}), attach.ErrInvalid, blockdock.CodeInvalidArgument)
	requireError(t, publish(attach.Publication{Staging: f.Staging, Target: other + "/below"}), syscall.ENOENT, blockdock.CodeFailedPrecondition)
	require.False(t, f.Exists(other))
	f.TearDown()
}

func testAccessModes(t *testing.T, f nodeFixture) {
	volume, second := newPathVolume(f.NewDisk(8*contract.MiB)), f.Publication()
	second.Target, second.Options = f.Path("second"), []string{"ro,noexec"}
	volume.Access = attach.SingleNodeSingleWriter
	f.stageAndPublish(t, volume)
	requireError(t, f.Publish(f.ctx, second), attach.ErrPublished, blockdock.CodeFailedPrecondition)
	f.TearDown()

	volume.Access = attach.SingleNodeWriter
	f.stageAndPublish(t, volume)
	require.NoError(t, f.Publish(f.ctx, second))
	require.Equal(t, []string{"rw,relatime", "rw,relatime", "ro,noexec,relatime"}, f.Options())
	require.NoError(t, f.Unpublish(f.ctx, volumeID, second.Target))
	f.TearDown()

	volume.Access = attach.MultiNodeReaderOnly
	f.stageAndPublish(t, volume)
	require.ErrorIs(t, f.Backend.WriteFile(f.Target+"/file", nil), syscall.EROFS)
	f.TearDown()
}

func testTeardownRefusesVolumeInUse(t *testing.T, f nodeFixture) {
	f.stageAndPublish(t, newPathVolume(f.NewDisk(8*contract.MiB)))
	requireError(t, f.Unstage(f.ctx, volumeID, f.Staging), attach.ErrPublished, blockdock.CodeFailedPrecondition)
	release := f.HoldOpen(f.Target)
	requireError(t, f.Unpublish(f.ctx, volumeID, f.Target), attach.ErrBusy, blockdock.CodeUnavailable)
	require.Equal(t, []string{"staging", "target"}, f.Targets())
	release()
	require.NoError(t, f.Unpublish(f.ctx, volumeID, f.Target))

	strayFile := f.WriteFile(f.Mkdir("target")+"/stray", "text")
	require.NoError(t, f.Unpublish(f.ctx, volumeID, f.Target))
	require.Equal(t, "text", f.ReadFile(strayFile))
	require.NoError(t, f.Backend.Remove(strayFile))

	require.NoError(t, f.Backend.Bind(f.Staging, f.Mkdir("backup"), false, 0))
	err := f.Unstage(f.ctx, volumeID, f.Staging)
	requireError(t, err, attach.ErrBusy, blockdock.CodeUnavailable)
	require.ErrorContains(t, err, f.Path("backup"))
	f.UnmountAll()
	f.TearDown()
}

func testPublishRestages(t *testing.T, f nodeFixture) {
	disk := f.NewDisk(8 * contract.MiB)
	f.stageAndPublish(t, newPathVolume(disk))
	f.WriteFile(f.Target+"/file", "text")
	f.UnmountAll()
	f.requireAbnormal(t, f.Staging, true)
	f.Restart()
	require.NoError(t, f.TryPublish())
	require.Equal(t, "text", f.ReadFile(f.Target+"/file"))

	// Staging from a record never formats.
	f.UnmountAll()
	disk.Resize(0)
	disk.Resize(8 * contract.MiB)
	require.ErrorIs(t, f.Publish(f.ctx, f.Publication()), mount.ErrNoFilesystem)
	f.TearDown()
}

func testBrokenVolumeIsReplaced(t *testing.T, f nodeFixture) {
	for _, fsType := range []string{"ext4", "xfs"} {
		volume := newPathVolume(f.NewFormattedDisk(fsType))
		f.stageAndPublish(t, volume)
		f.WriteFile(f.Target+"/file", "text")
		f.ShutDown(f.Staging)
		f.requireAbnormal(t, f.Target, true)
		requireError(t, errorOf(f.Stats(f.ctx, volumeID, f.Target)), mount.ErrBroken, blockdock.CodeUnavailable)
		requireError(t, f.Stage(f.ctx, volume, f.Staging), mount.ErrBroken, blockdock.CodeUnavailable)

		require.NoError(t, f.Unpublish(f.ctx, volumeID, f.Target))
		f.stageAndPublish(t, volume)
		f.requireAbnormal(t, f.Target, false)
		require.Equal(t, "text", f.ReadFile(f.Target+"/file"))
		f.ShutDown(f.Staging)
		f.TearDown()
	}
}

func testAdoptMount(t *testing.T, f nodeFixture) {
	disk := f.NewFormattedDisk("ext4")
	for _, adopt := range []bool{false, true} {
		require.NoError(t, f.Backend.Bind(f.MountDisk(disk, "ext4", "staging"), f.Mkdir("target"), false, 0))
		if adopt {
			f.stageAndPublish(t, newPathVolume(disk))
		}
		require.Equal(t, []string{"staging", "target"}, f.Targets())
		f.requireAbnormal(t, f.Target, false)
		requireError(t, f.Unstage(f.ctx, volumeID, f.Staging), attach.ErrPublished, blockdock.CodeFailedPrecondition)
		f.TearDown()
	}
}

// testExpand uses xfs, since growing ext4 needs a capability that many containers lack.
func testExpand(t *testing.T, f nodeFixture) {
	disk := f.NewFormattedDisk("xfs")
	requireSize := func(expected int64) {
		t.Helper()
		stats, err := f.Stats(f.ctx, volumeID, f.Target)
		require.NoError(t, err)
		require.InEpsilon(t, expected, stats.TotalBytes, 0.25)
	}
	requireError(t, errorOf(f.Expand(f.ctx, attach.Expansion{ID: volumeID, Path: f.Staging})), attach.ErrNotFound, blockdock.CodeNotFound)
	disk.Resize(2 * contract.DiskSize)
	f.stageAndPublish(t, newPathVolume(disk))
	requireSize(2 * contract.DiskSize)

	expansion := attach.Expansion{ID: volumeID, Path: f.Target, Size: 4 * contract.DiskSize}
	requireError(t, errorOf(f.Expand(f.ShortContext(), expansion)), context.DeadlineExceeded, blockdock.CodeDeadlineExceeded)
	disk.Resize(4 * contract.DiskSize)
	for _, expansion.Size = range []int64{4 * contract.DiskSize, contract.DiskSize, 0} {
		size, err := f.Expand(f.ctx, expansion)
		require.NoError(t, err)
		require.Equal(t, 4*contract.DiskSize, size)
		requireSize(size)
	}
	expansion.Size = -1
	requireError(t, errorOf(f.Expand(f.ctx, expansion)), attach.ErrInvalid, blockdock.CodeOutOfRange)
	f.TearDown()
}

func testMountCountsTargets(t *testing.T, f nodeFixture) {
	volume, second := newPathVolume(f.NewDisk(8*contract.MiB)), f.Path("second")
	for _, target := range []string{f.Target, f.Target, second} {
		require.NoError(t, f.Mount(f.ctx, volume, target))
	}
	f.WriteFile(second+"/file", "text")
	f.Restart()
	for range 2 {
		require.NoError(t, f.Unmount(f.ctx, second))
	}
	require.Equal(t, "text", f.ReadFile(f.Target+"/file"))
	require.NoError(t, f.Unmount(f.ctx, f.Target))
	f.RequireClean()

	volume.FSType = "xfs"
	require.ErrorIs(t, f.Mount(f.ctx, volume, f.Target), attach.ErrOccupied)
	f.RequireClean()
}

// After a reboot, kubelet starts pods in any order.
func testMountReaderAndWriterInAnyOrder(t *testing.T, f nodeFixture) {
	writer, second := newPathVolume(f.NewDisk(8*contract.MiB)), f.Path("second")
	reader, readerOnly := writer, writer
	reader.ReadOnlyTarget, readerOnly.Options = true, []string{"ro"}
	require.ErrorIs(t, f.Stage(f.ctx, reader, f.Staging), attach.ErrInvalid)
	unmountBoth := func() {
		require.NoError(t, errors.Join(f.Unmount(f.ctx, f.Target), f.Unmount(f.ctx, second)))
		f.RequireClean()
	}

	for range 2 {
		require.NoError(t, errors.Join(f.Mount(f.ctx, reader, f.Target), f.Mount(f.ctx, writer, second)))
	}
	f.WriteFile(second+"/file", "text")
	require.Equal(t, "text", f.ReadFile(f.Target+"/file"))
	require.ErrorIs(t, f.Backend.WriteFile(f.Target+"/file", nil), syscall.EROFS)
	unmountBoth()

	require.NoError(t, f.Mount(f.ctx, readerOnly, f.Target))
	require.ErrorIs(t, f.Mount(f.ctx, writer, second), attach.ErrConflict)
	require.NoError(t, f.Mount(f.ctx, reader, second))
	require.ErrorIs(t, f.Backend.WriteFile(second+"/file", nil), syscall.EROFS)
	unmountBoth()
}

func testConcurrentCalls(t *testing.T, f nodeFixture) {
	volume, other := newPathVolume(f.NewDisk(8*contract.MiB)), f.NewNode()
	var calls sync.WaitGroup
	for _, node := range []*attach.Node{f.Node, other, f.Node, other, f.Node, other} {
		calls.Go(func() {
			assert.NoError(t, errors.Join(node.Stage(f.ctx, volume, f.Staging), node.Publish(f.ctx, f.Publication())))
		})
	}
	calls.Wait()
	require.Equal(t, []string{"staging", "target"}, f.Targets())
	f.TearDown()
}
