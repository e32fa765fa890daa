package mounttest

import (
	"context"
	"io/fs"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/blockdock/blockdock/internal/testutil/contract"
	"github.com/blockdock/blockdock/mount"
)

type mounterFixture = fixture[mount.Mounter]

// TestMounter checks a mount.Mounter against its contract. open returns the implementation to test on a rig.
func TestMounter(t *testing.T, newRig func(*testing.T) Rig, open func(Rig) mount.Mounter) {
	runCases(t, newRig, open, map[string]func(*testing.T, mounterFixture){
		"MountNeverStacks":          testMountNeverStacks,
		"MountErrors":               testMountErrors,
		"MountNormalizesOptions":    testMountNormalizesOptions,
		"MountFallsBackToReadOnly":  testMountFallsBackToReadOnly,
		"MountImageFile":            testMountImageFile,
		"BindAddsRestrictions":      testBindAddsRestrictions,
		"BindFilesAndNodes":         testBindFilesAndNodes,
		"RecursiveBind":             testRecursiveBind,
		"RemountKeepsOtherOptions":  testRemountKeepsOtherOptions,
		"RepeatComparesFlags":       testRepeatComparesFlags,
		"ConcurrentCallsNeverStack": testConcurrentCallsNeverStack,
		"AppliesFlagArguments":      testAppliesFlagArguments,
		"RefusesIgnoredOptions":     testRefusesIgnoredOptions,
		"Propagate":                 testPropagate,
		"UnmountStackedMounts":      testUnmountStackedMounts,
		"UnmountReportsHolders":     testUnmountReportsHolders,
		"UnmountBrokenMount":        testUnmountBrokenMount,
		"RemoveDeletesNoData":       testRemoveDeletesNoData,
	})
}

func testMountNeverStacks(t *testing.T, s mounterFixture) {
	ctx, disk, target := t.Context(), s.NewFormattedDisk("ext4"), s.Mkdir("with space")
	require.NoError(t, s.subject.Mount(ctx, mount.Spec{Source: disk.Path, Target: target, FSType: "ext4"}))
	respelled := mount.Spec{Source: s.Symlink(disk.Path, s.Path("disk")), Target: s.Symlink(target, s.Path("link")) + "/", Options: []string{"defaults"}}
	require.NoError(t, s.subject.Mount(ctx, respelled))

	require.ErrorIs(t, s.subject.Mount(ctx, mount.Spec{Source: disk.Path, Target: target, Options: []string{"ro"}}), mount.ErrConflict)
	require.ErrorIs(t, s.subject.Mount(ctx, mount.Spec{Source: s.NewFormattedDisk("ext4").Path, Target: target}), mount.ErrConflict)
	require.ErrorIs(t, s.subject.Mount(ctx, mount.Spec{Source: "tmpfs", Target: target, FSType: "tmpfs"}), mount.ErrConflict)
	require.ErrorIs(t, s.subject.Bind(ctx, s.Mkdir("other"), target), mount.ErrConflict)
	require.Equal(t, []string{"with space"}, s.Targets())
}

func testMountErrors(t *testing.T, s mounterFixture) {
	device, target := s.NewFormattedDisk("ext4").Path, s.Mkdir("target")
	for name, testCase := range map[string]struct {
		spec        mount.Spec
		expectedErr []error
	}{
		"no target":       {mount.Spec{Source: device, Target: s.Path("absent")}, []error{mount.ErrNotFound, fs.ErrNotExist}},
		"no device":       {mount.Spec{Source: s.Path("absent"), Target: target, FSType: "ext4"}, []error{mount.ErrNotFound, fs.ErrNotExist}},
		"file as target":  {mount.Spec{Source: device, Target: s.WriteFile(s.Path("file"), "")}, []error{syscall.ENOTDIR}},
		"relative target": {mount.Spec{Source: device, Target: "target"}, []error{mount.ErrInvalid}},
		"flag as source":  {mount.Spec{Source: "--bind", Target: target}, []error{mount.ErrInvalid}},
		"wrong type":      {mount.Spec{Source: device, Target: target, FSType: "xfs"}, []error{syscall.EINVAL}},
		"blank device":    {mount.Spec{Source: s.NewDisk(contract.MiB).Path, Target: target, FSType: "ext4"}, []error{syscall.EINVAL}},
		"unknown option":  {mount.Spec{Source: device, Target: target, Options: []string{"nouuid"}}, []error{syscall.EINVAL}},
		"unknown secret":  {mount.Spec{Source: device, Target: target, Secrets: []string{"password=hunter2"}}, []error{syscall.EINVAL}},
		"too many options": {
			mount.Spec{Source: device, Target: target, Options: []string{strings.Repeat("discard,", 600)}}, []error{mount.ErrInvalid},
		},
	} {
		err := s.subject.Mount(t.Context(), testCase.spec)
		for _, expected := range testCase.expectedErr {
			require.ErrorIs(t, err, expected, name)
		}
		require.NotContains(t, err.Error(), "hunter2")
	}
	canceledCtx, cancel := context.WithCancel(t.Context())
	cancel()
	require.ErrorIs(t, s.subject.Mount(canceledCtx, mount.Spec{Source: device, Target: target}), context.Canceled)
	require.Empty(t, s.Mounts())
}

func testMountNormalizesOptions(t *testing.T, s mounterFixture) {
	spec := mount.Spec{Source: s.NewFormattedDisk("ext4").Path, Target: s.Mkdir("target"), FSType: " EXT4\n", Options: []string{"ro, noatime", "", "nodev,discard"}}
	require.NoError(t, s.subject.Mount(t.Context(), spec))
	entry := s.Mounts()[0]
	require.Equal(t, "ro,nodev,noatime", entry.Options)
	require.Contains(t, entry.FSOptions, "discard")
	require.ErrorIs(t, s.Backend.WriteFile(spec.Target+"/file", nil), syscall.EROFS)
}

func testMountFallsBackToReadOnly(t *testing.T, s mounterFixture) {
	spec := mount.Spec{Source: s.Attach(s.NewFormattedDisk("ext4").Image, true).Path, Target: s.Mkdir("target")}
	for range 2 {
		require.NoError(t, s.subject.Mount(t.Context(), spec))
		require.Equal(t, []string{"ro,relatime"}, s.Options())
	}
}

func testMountImageFile(t *testing.T, s mounterFixture) {
	disk := s.NewFormattedDisk("ext4")
	disk.Close()
	for range 2 {
		require.NoError(t, s.subject.Mount(t.Context(), mount.Spec{Source: disk.Image, Target: s.Mkdir("target"), FSType: "ext4"}))
	}
	require.Equal(t, []string{"target"}, s.Targets())
	var failure *mount.ToolError
	require.ErrorAs(t, s.subject.Mount(t.Context(), mount.Spec{Source: s.NewImage(contract.MiB), Target: s.Mkdir("blank"), FSType: "ext4"}), &failure)
	require.Equal(t, 32, failure.Status)
}

func testBindAddsRestrictions(t *testing.T, s mounterFixture) {
	ctx, source, target := t.Context(), s.Mkdir("source"), s.Mkdir("target")
	require.NoError(t, s.subject.Mount(ctx, mount.Spec{Source: "tmpfs", Target: source, FSType: "tmpfs", Options: []string{"nosuid,noatime"}}))
	for range 2 {
		require.NoError(t, s.subject.Bind(ctx, source, target, "ro", "nodev"))
	}
	require.Equal(t, []string{"rw,nosuid,noatime", "ro,nosuid,nodev,noatime"}, s.Options())
	s.WriteFile(source+"/file", "text")
	require.Equal(t, "text", s.ReadFile(target+"/file"))
	require.ErrorIs(t, s.Backend.WriteFile(target+"/file", nil), syscall.EROFS)
	require.ErrorIs(t, s.subject.Bind(ctx, source, target), mount.ErrConflict)
	require.ErrorIs(t, s.subject.Bind(ctx, s.Mkdir("source/below"), target, "ro"), mount.ErrConflict)
}

func testBindFilesAndNodes(t *testing.T, s mounterFixture) {
	ctx, disk, file, node := t.Context(), s.NewDisk(contract.MiB), s.WriteFile(s.Path("file"), ""), s.WriteFile(s.Path("node"), "")
	for _, options := range [][]string{nil, {"ro"}} {
		require.ErrorIs(t, s.subject.Bind(ctx, disk.Path, s.Mkdir("directory"), options...), mount.ErrInvalid)
		require.ErrorIs(t, s.subject.Bind(ctx, s.Mkdir("directory"), file, options...), mount.ErrInvalid)
		require.ErrorIs(t, s.subject.Bind(ctx, s.Path("absent"), file, options...), fs.ErrNotExist)
		require.ErrorIs(t, s.subject.Bind(ctx, file, s.Path("absent"), options...), fs.ErrNotExist)
	}
	require.NoError(t, s.subject.Bind(ctx, s.WriteFile(s.Path("source"), "text"), file))
	require.Equal(t, "text", s.ReadFile(file))
	for range 2 {
		require.NoError(t, s.subject.Bind(ctx, disk.Path, node))
	}
	s.WriteBlock(node, 0, "raw")
	require.Equal(t, "raw", s.ReadBlock(disk.Path, 0))
	require.Equal(t, []string{"file", "node"}, s.Targets())
}

func testRecursiveBind(t *testing.T, s mounterFixture) {
	s.WriteFile(s.MountDisk(s.NewFormattedDisk("ext4"), "ext4", "source/below")+"/file", "text")
	require.NoError(t, s.subject.Bind(t.Context(), s.Path("source"), s.Mkdir("flat")))
	require.False(t, s.Exists(s.Path("flat/below/file")))
	require.NoError(t, s.subject.Bind(t.Context(), s.Path("source"), s.Mkdir("deep"), "rbind", "ro"))
	require.Equal(t, "text", s.ReadFile(s.Path("deep/below/file")))
	require.ErrorIs(t, s.Backend.WriteFile(s.Path("deep/below/file"), nil), syscall.EROFS)
}

func testRemountKeepsOtherOptions(t *testing.T, s mounterFixture) {
	ctx, source, target := t.Context(), s.MountDisk(s.NewFormattedDisk("ext4"), "ext4", "source"), s.Mkdir("target")
	require.ErrorIs(t, s.subject.Remount(ctx, target, "ro"), mount.ErrNotMounted)
	require.ErrorIs(t, s.subject.Remount(ctx, s.Path("absent"), "ro"), fs.ErrNotExist)
	require.NoError(t, s.subject.Bind(ctx, source, target, "nosuid,noatime"))
	require.NoError(t, s.subject.Remount(ctx, target, "bind,ro"))
	require.Equal(t, []string{"rw,relatime", "ro,nosuid,noatime"}, s.Options())
	s.WriteFile(source+"/file", "text")

	require.NoError(t, s.subject.Remount(ctx, target, "bind,rw,suid"))
	require.NoError(t, s.subject.Remount(ctx, source, "ro"))
	require.Equal(t, []string{"ro,relatime", "rw,noatime"}, s.Options())
	require.ErrorIs(t, s.Backend.WriteFile(target+"/file", nil), syscall.EROFS)
}

func testPropagate(t *testing.T, s mounterFixture) {
	ctx, target := t.Context(), s.MountDisk(s.NewFormattedDisk("ext4"), "ext4", "target")
	require.ErrorIs(t, s.subject.Propagate(ctx, s.Mkdir("plain"), mount.Shared), mount.ErrNotMounted)
	require.ErrorIs(t, s.subject.Propagate(ctx, target, "public"), mount.ErrInvalid)
	require.NoError(t, s.subject.Propagate(ctx, target, " RShared"))
	require.Contains(t, s.Mounts()[0].Propagation, "shared:")
	require.NoError(t, s.subject.Propagate(ctx, target, mount.Unbindable))
	require.ErrorIs(t, s.subject.Bind(ctx, target, s.Path("plain")), syscall.EINVAL)
	require.NoError(t, s.subject.Propagate(ctx, target, mount.Private))
	require.Empty(t, s.Mounts()[0].Propagation)
}

func testUnmountStackedMounts(t *testing.T, s mounterFixture) {
	for _, unmount := range []func(context.Context, string) error{s.subject.Unmount, s.subject.ForceUnmount} {
		target := s.MountDisk(s.NewFormattedDisk("ext4"), "ext4", "target")
		s.MountDisk(s.NewFormattedDisk("ext4"), "ext4", "target")
		for _, path := range []string{target, target, s.Path("absent")} {
			require.NoError(t, unmount(t.Context(), path))
			require.Empty(t, s.Mounts())
		}
		require.True(t, s.Exists(target))
		require.ErrorIs(t, unmount(t.Context(), "relative"), mount.ErrInvalid)
	}
}

func testUnmountReportsHolders(t *testing.T, s mounterFixture) {
	target := s.MountDisk(s.NewFormattedDisk("ext4"), "ext4", "target")
	below := s.MountDisk(s.NewFormattedDisk("ext4"), "ext4", "target/below")
	var busy *mount.BusyError
	require.ErrorAs(t, s.subject.Unmount(t.Context(), target), &busy)
	require.Equal(t, []mount.Holder{{Kind: "mount", Name: below}}, busy.Holders)

	release := s.HoldOpen(s.WriteFile(below+"/file", ""))
	err := s.subject.Unmount(t.Context(), below)
	require.ErrorIs(t, err, mount.ErrBusy)
	require.ErrorIs(t, err, syscall.EBUSY)
	require.Len(t, s.Mounts(), 2)
	release()
	require.NoError(t, s.subject.Unmount(t.Context(), below))
}

func testUnmountBrokenMount(t *testing.T, s mounterFixture) {
	for _, fsType := range []string{"ext4", "xfs"} {
		disk := s.NewFormattedDisk(fsType)
		target := s.MountDisk(disk, fsType, "target")
		s.WriteFile(target+"/file", "text")
		s.ShutDown(target)
		spec := mount.Spec{Source: disk.Path, Target: target}
		require.ErrorIs(t, s.subject.Mount(t.Context(), spec), mount.ErrBroken)
		require.NoError(t, s.subject.Unmount(t.Context(), target))
		require.NoError(t, s.subject.Mount(t.Context(), spec))
		require.Equal(t, "text", s.ReadFile(target+"/file"))
		s.ShutDown(target)
		require.NoError(t, s.subject.Remove(t.Context(), target))
		require.False(t, s.Exists(target))
	}
}

func testRemoveDeletesNoData(t *testing.T, s mounterFixture) {
	ctx, disk := t.Context(), s.NewFormattedDisk("ext4")
	s.WriteFile(s.MountDisk(disk, "ext4", "target")+"/file", "text")
	for _, path := range []string{s.Path("target"), s.Path("target"), s.WriteFile(s.Path("empty"), "")} {
		require.NoError(t, s.subject.Remove(ctx, path))
		require.False(t, s.Exists(path))
	}
	require.Equal(t, "text", s.ReadFile(s.MountDisk(disk, "ext4", "again")+"/file"))

	stray := s.WriteFile(s.Mkdir("directory")+"/stray", "text")
	require.ErrorIs(t, s.subject.Remove(ctx, s.Path("directory")), mount.ErrOccupied)
	require.ErrorIs(t, s.subject.Remove(ctx, stray), mount.ErrOccupied)
	require.Equal(t, "text", s.ReadFile(stray))
}
