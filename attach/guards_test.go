package attach_test

import (
	"context"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/attach"
	"github.com/blockdock/blockdock/attach/attachtest"
	"github.com/blockdock/blockdock/internal/fake"
	"github.com/blockdock/blockdock/internal/sys"
	"github.com/blockdock/blockdock/internal/testutil/nodefixture"
	"github.com/blockdock/blockdock/mount"
)

// guardFixture is a volume on a fake disk that has a filesystem.
type guardFixture struct {
	*nodefixture.SingleVolume
	host    *attachtest.Host
	model   fake.Model
	disk    *attachtest.Disk
	request attach.Publication
}

func newGuardFixture(t *testing.T, config attach.Config) *guardFixture {
	host := attachtest.NewHost()
	disk := host.Plug(attachtest.DiskSpec{Serial: "first"})
	disk.Format(attachtest.Filesystem{})
	volume := newFakeVolume(t, host, config, attach.Volume{ID: "v", Source: attach.Path(disk.Path())})
	volume.Target = "/target"
	return &guardFixture{SingleVolume: volume, host: host, model: fake.ModelOf(host), disk: disk, request: volume.Publication()}
}

func (f *guardFixture) mountTmpfs(t *testing.T, target string) {
	t.Helper()
	require.NoError(t, f.model.Mount(sys.MountRequest{Source: "tmpfs", Target: f.host.Mkdir(target), FSType: "tmpfs"}))
}

func TestInvalidRequestsChangeNothing(t *testing.T) {
	f, ctx := newGuardFixture(t, attach.Config{}), t.Context()
	stage := func(edit func(*attach.Volume)) error {
		volume := f.Volume
		edit(&volume)
		return f.Stage(ctx, volume, "/staging")
	}
	for name, err := range map[string]error{
		"access mode":       stage(func(v *attach.Volume) { v.Access = 8 }),
		"long ID":           stage(func(v *attach.Volume) { v.ID = strings.Repeat("a", 1025) }),
		"ID is not UTF-8":   stage(func(v *attach.Volume) { v.ID = "\xff" }),
		"secret in options": stage(func(v *attach.Volume) { v.Options = []string{"password=hunter2"} }),
		"DirectIO":          stage(func(v *attach.Volume) { v.DirectIO = true }),
		"path is not UTF-8": f.Stage(ctx, f.Volume, "/\xff"),
		"relative target":   f.Mount(ctx, f.Volume, "target"),
		"relative unmount":  f.Unmount(ctx, "target"),
		"remount":           f.Publish(ctx, attach.Publication{ID: "v", Staging: "/staging", Target: "/target", Options: []string{"remount"}}),
		"unpublish no ID":   f.Unpublish(ctx, "", "/target"),
		"unstage no ID":     f.Unstage(ctx, "", "/staging"),
	} {
		require.ErrorIs(t, err, attach.ErrInvalid, name)
	}
	require.Empty(t, f.host.Calls())
}

func TestForeignMountIsNeverUsedOrRemoved(t *testing.T) {
	f, ctx := newGuardFixture(t, attach.Config{}), t.Context()
	f.mountTmpfs(t, "/foreign")
	require.ErrorIs(t, f.Stage(ctx, f.Volume, "/foreign"), attach.ErrConflict)
	raw := f.Volume
	raw.Block = true
	require.ErrorIs(t, f.Stage(ctx, raw, "/foreign"), attach.ErrConflict)

	require.NoError(t, f.TryStage())
	f.request.Target = "/foreign"
	require.ErrorIs(t, f.Publish(ctx, f.request), attach.ErrConflict)
	require.ErrorIs(t, f.Unpublish(ctx, "v", "/foreign"), attach.ErrConflict)
	require.ErrorIs(t, f.Unpublish(ctx, "v", "/staging"), attach.ErrInvalid)
	require.Len(t, f.host.Mounts(), 2)
}

func TestMountLeavesTargetOfOtherVolume(t *testing.T) {
	f, ctx := newGuardFixture(t, attach.Config{}), t.Context()
	require.NoError(t, f.Mount(ctx, f.Volume, "/target"))
	f.host.Calls()
	other := attach.Volume{ID: "other", Source: attach.Path(f.host.Plug(attachtest.DiskSpec{}).Path())}
	require.ErrorIs(t, f.Mount(ctx, other, "/target"), attach.ErrConflict)
	require.Empty(t, f.host.Calls())
	require.NoError(t, f.Unmount(ctx, "/target"))
	require.NoError(t, f.host.CheckLeaks())
}

func TestMountLeavesStagedVolume(t *testing.T) {
	f, ctx := newGuardFixture(t, attach.Config{}), t.Context()
	require.NoError(t, f.TryStage())
	require.ErrorIs(t, f.Mount(ctx, f.Volume, "/target"), attach.ErrConflict)
	require.NoError(t, f.Publish(ctx, f.request))
	require.Len(t, f.host.Mounts(), 2)
}

func TestRepeatedMount(t *testing.T) {
	f, ctx := newGuardFixture(t, attach.Config{}), t.Context()
	require.NoError(t, f.Mount(ctx, f.Volume, "/target"))
	changes := fake.CountChanges(f.host)
	require.NoError(t, f.Mount(ctx, f.Volume, "/target"))
	require.Equal(t, changes, fake.CountChanges(f.host))

	labeled := f.Volume
	labeled.Options = []string{"context=system_u:object_r:container_file_t:s0"}
	require.ErrorIs(t, f.Mount(ctx, labeled, "/target"), attach.ErrConflict)
	require.ErrorIs(t, f.Mount(ctx, labeled, "/second"), attach.ErrConflict)
	f.host.Break("/target", syscall.EIO)
	require.ErrorIs(t, f.Mount(ctx, f.Volume, "/target"), mount.ErrBroken)
	require.ErrorIs(t, f.Mount(ctx, f.Volume, "/second"), mount.ErrBroken)
	require.NoError(t, f.Unmount(ctx, "/target"))
	require.NoError(t, f.host.CheckLeaks())
}

func TestFailedRepeatKeepsStagedVolume(t *testing.T) {
	f := newGuardFixture(t, attach.Config{})
	require.NoError(t, f.TryStage())
	f.Volume.FSGroup = &mount.Group{ID: 2000}
	f.host.Fail(attachtest.Fault{Op: "SetGroup"})
	require.ErrorIs(t, f.Stage(t.Context(), f.Volume, "/staging"), syscall.EIO)
	require.NoError(t, f.Publish(t.Context(), f.request))
}

func TestReaderChangesNoGroup(t *testing.T) {
	f := newGuardFixture(t, attach.Config{})
	f.Volume.Access, f.Volume.FSGroup = attach.SingleNodeReaderOnly, &mount.Group{ID: 2000}
	require.NoError(t, f.TryStage())
	require.NotContains(t, strings.Join(f.host.Calls(), "\n"), "setgroup")
}

func TestPublishDetectsUnmountedStagingPath(t *testing.T) {
	f := newGuardFixture(t, attach.Config{})
	require.NoError(t, f.TryStage())
	// The fsGroup step runs between the check of the staging path and the bind.
	f.request.FSGroup = &mount.Group{ID: 2000}
	node, _ := attachtest.New(t, attach.Config{Namespace: f.host, Progress: func(attach.Progress) { _ = f.model.Unmount("/staging", 0) }})
	require.ErrorIs(t, node.Publish(t.Context(), f.request), attach.ErrNotStaged)
	require.Empty(t, f.host.Mounts())
}

func TestRepublishWithOtherReadOnlyState(t *testing.T) {
	for _, block := range []bool{false, true} {
		for _, readOnly := range []bool{false, true} {
			f := newGuardFixture(t, attach.Config{})
			f.Volume.Block, f.request.Block, f.request.ReadOnly = block, block, readOnly
			require.NoError(t, f.TryStage())
			require.NoError(t, f.Publish(t.Context(), f.request))
			f.request.ReadOnly = !readOnly
			require.ErrorIs(t, f.Publish(t.Context(), f.request), attach.ErrConflict)
		}
	}
}

// Before Linux 5.12 a bind takes two calls, and a crash can come between them.
func TestRepublishCompletesInterruptedBind(t *testing.T) {
	for options, expected := range map[string]string{"ro": "ro,relatime", "noexec": "rw,noexec,relatime"} {
		f := newGuardFixture(t, attach.Config{})
		require.NoError(t, f.TryStage())
		f.request.Options = []string{options}
		require.NoError(t, f.Publish(t.Context(), f.request))
		require.NoError(t, f.model.Remount("/target", sys.Bind|sys.RelAtime, ""))
		require.NoError(t, f.Publish(t.Context(), f.request))
		table, err := f.model.MountTable()
		require.NoError(t, err)
		require.Equal(t, expected, table[len(table)-1].Options)
	}
}

func TestReadOnlyLoopOutlivesFirstReader(t *testing.T) {
	f, ctx := newGuardFixture(t, attach.Config{}), t.Context()
	f.Volume.Block, f.request.Block, f.request.ReadOnly = true, true, true
	require.NoError(t, f.TryStage())
	for _, f.request.Target = range []string{"/first", "/second"} {
		require.NoError(t, f.Publish(ctx, f.request))
	}
	require.NoError(t, f.Unpublish(ctx, "v", "/first"))
	require.NotContains(t, strings.Join(f.host.Calls(), "\n"), "detachloop")
}

func TestLoopDeviceThatReusesNumberIsNotDetached(t *testing.T) {
	f, ctx := newGuardFixture(t, attach.Config{}), t.Context()
	f.Volume.Block, f.request.Block, f.request.ReadOnly = true, true, true
	require.NoError(t, f.TryStage())
	require.NoError(t, f.Publish(ctx, f.request))
	require.NoError(t, f.Unpublish(ctx, "v", "/target"))
	foreign, err := f.model.AttachLoop(blockdock.LoopRequest{Backing: f.host.Plug(attachtest.DiskSpec{}).Node()})
	require.NoError(t, err)
	require.NoError(t, foreign.Close())

	require.NoError(t, f.Publish(ctx, f.request))
	require.NotEqual(t, foreign.Info().Number, f.host.Disk("/target").Number())
	require.NoError(t, f.Unpublish(ctx, "v", "/target"))
	require.NoError(t, f.Unstage(ctx, "v", "/staging"))
	require.NotNil(t, f.host.Disk(foreign.Info().Path))
}

func TestAdoptionRefusesForeignOrBrokenMount(t *testing.T) {
	f, ctx := newGuardFixture(t, attach.Config{}), t.Context()
	require.NoError(t, f.model.Mount(sys.MountRequest{Source: f.disk.Node(), Target: "/staging", FSType: "ext4"}))
	other := attach.Volume{ID: "other", Source: attach.Path(f.host.Plug(attachtest.DiskSpec{}).Path())}
	require.ErrorIs(t, f.Stage(ctx, other, "/staging"), attach.ErrConflict)

	require.NoError(t, f.model.Bind("/staging", f.host.Mkdir("/target"), false, 0))
	f.host.Break("/staging", syscall.EIO)
	require.ErrorIs(t, f.Stage(ctx, f.Volume, "/staging"), mount.ErrBroken)
	require.Len(t, f.host.Mounts(), 2)
}

func TestUnstageKeepsStagingDirOfCaller(t *testing.T) {
	f := newGuardFixture(t, attach.Config{})
	require.NoError(t, f.TryStage())
	require.NoError(t, f.Unstage(t.Context(), "v", "/staging"))
	require.True(t, f.host.Exists("/staging"))
}

func TestFailedStageKeepsClaimOfOwner(t *testing.T) {
	f := newGuardFixture(t, attach.Config{})
	f.Volume.Block = true
	require.NoError(t, f.TryStage())
	f.Volume.ID = "other"
	for range 2 {
		require.ErrorIs(t, f.Stage(t.Context(), f.Volume, "/other"), attach.ErrConflict)
	}
}

// filesystemOnlySource is a Path whose unwritten space may hold data of other volumes.
type filesystemOnlySource struct{ Path string }

func (filesystemOnlySource) Kind() string { return "filesystem-only" }

func (f filesystemOnlySource) Attach(ctx context.Context, host attach.Host, request attach.Request) (attach.Attachment, error) {
	attachment, err := attach.Path(f.Path).Attach(ctx, host, request)
	attachment.FilesystemOnly = true
	return attachment, err
}

func (filesystemOnlySource) Detach(context.Context, attach.Host, attach.Request) error { return nil }

func TestFilesystemOnlyDeviceIsNotRawBlock(t *testing.T) {
	f := newGuardFixture(t, attach.Config{Kinds: []attach.Source{filesystemOnlySource{}}})
	f.Volume.Source, f.Volume.Block = filesystemOnlySource{f.disk.Path()}, true
	require.ErrorIs(t, f.Stage(t.Context(), f.Volume, "/staging"), attach.ErrAccess)
	require.ErrorIs(t, f.Mount(t.Context(), f.Volume, "/target"), attach.ErrAccess)
}

func TestStageGrowsOverDataOnlyIfFilesystemOnly(t *testing.T) {
	for _, filesystemOnly := range []bool{false, true} {
		f := newGuardFixture(t, attach.Config{Kinds: []attach.Source{filesystemOnlySource{}}})
		if filesystemOnly {
			f.Volume.Source = filesystemOnlySource{f.disk.Path()}
		}
		size := f.disk.Size()
		f.disk.Resize(2 * size)
		f.disk.Put(size, []byte("trailing data"))
		require.NoError(t, f.TryStage())
		stats, err := f.Stats(t.Context(), "v", "/staging")
		require.NoError(t, err)
		require.Equal(t, filesystemOnly, stats.TotalBytes > size)
		health, err := f.Health(t.Context(), "v", "/staging")
		require.NoError(t, err)
		require.Equal(t, !filesystemOnly, health.Abnormal, health.Message)
	}
}

func TestRawRepublishRefusesOtherDevice(t *testing.T) {
	f := newGuardFixture(t, attach.Config{})
	f.Volume.Block, f.request.Block, f.request.ReadOnly = true, true, true
	require.NoError(t, f.TryStage())
	require.NoError(t, f.host.WriteFile("/target", nil))
	require.NoError(t, f.model.Bind(f.host.Plug(attachtest.DiskSpec{}).Node(), "/target", false, 0))
	require.ErrorIs(t, f.Publish(t.Context(), f.request), attach.ErrConflict)
}

func TestRawReaderWritesNothing(t *testing.T) {
	f := newGuardFixture(t, attach.Config{})
	disk := f.host.Plug(attachtest.DiskSpec{})
	f.Volume.Source = attach.Path(disk.Path())
	// The format markers of an interrupted mkfs are cleared only for a writer.
	stop := f.host.Fail(attachtest.Fault{Op: "mkfs.ext4", After: true})
	require.Error(t, f.Stage(t.Context(), f.Volume, "/staging"))
	stop()
	f.host.Fail(attachtest.Fault{Op: "DiskWrite"})
	f.Volume.Block = true
	require.ErrorIs(t, f.Stage(t.Context(), f.Volume, "/staging"), syscall.EIO)
	f.Volume.Access = attach.SingleNodeReaderOnly
	require.NoError(t, f.TryStage())
}

func TestUnpluggedRawVolumeIsNotPublished(t *testing.T) {
	f := newGuardFixture(t, attach.Config{})
	f.Volume.Block, f.request.Block = true, true
	require.NoError(t, f.TryStage())
	require.NoError(t, f.Publish(t.Context(), f.request))
	f.disk.Unplug()
	f.host.Plug(attachtest.DiskSpec{Serial: "second"})
	require.ErrorIs(t, f.Stage(t.Context(), f.Volume, "/staging"), mount.ErrBroken)
	f.request.Target = "/second"
	require.ErrorIs(t, f.Publish(t.Context(), f.request), mount.ErrBroken)
}

func TestTeardownWithoutRecord(t *testing.T) {
	f := newGuardFixture(t, attach.Config{})
	require.NoError(t, f.model.Mount(sys.MountRequest{Source: f.disk.Node(), Target: "/staging", FSType: "ext4"}))
	require.NoError(t, f.model.Bind("/staging", f.host.Mkdir("/target"), false, 0))
	f.disk.Unplug()
	require.NoError(t, f.Unmount(t.Context(), "/target"))
	require.NoError(t, f.Unstage(t.Context(), "v", "/staging"))
	require.NoError(t, f.host.CheckLeaks())
}

func TestInvalidFilesystemIsRefusedBeforeAttach(t *testing.T) {
	f := newGuardFixture(t, attach.Config{})
	f.Volume.FSType = "ntfs"
	require.ErrorIs(t, f.Stage(t.Context(), f.Volume, "/staging"), attach.ErrInvalid)
	require.Zero(t, fake.CountChanges(f.host))
}

func TestClaimFromEarlierBootIsIgnored(t *testing.T) {
	f := newGuardFixture(t, attach.Config{})
	require.NoError(t, f.TryStage())
	f.host.Reboot()
	f.Restart()
	f.Volume.ID = "other"
	require.NoError(t, f.TryStage())
}

func TestRawVolumeMayMoveToOtherSource(t *testing.T) {
	f := newGuardFixture(t, attach.Config{})
	f.Volume.Block = true
	require.NoError(t, f.TryStage())
	f.host.Reboot()
	f.Restart()
	f.Volume.Source = attach.Path(f.host.Plug(attachtest.DiskSpec{Serial: "second"}).Path())
	require.NoError(t, f.TryStage())
}
