package mounttest

import (
	"os"
	"slices"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	mountutils "k8s.io/mount-utils"

	"github.com/blockdock/blockdock/internal/testutil/contract"
)

// KubeMounter holds the methods that mount-utils' SafeFormatAndMount and the result of mount.Kube share.
type KubeMounter interface {
	mountutils.Interface
	FormatAndMount(source, target, fsType string, options []string) error
	GetDiskFormat(disk string) (string, error)
}

type kubeFixture = fixture[KubeMounter]

// TestKubeMounter checks what drivers that are written against mount-utils rely on, down to the errors that they
// test with os.IsNotExist and IsCorruptedMnt. mount-utils itself passes it. open returns the mounter to test on a rig.
func TestKubeMounter(t *testing.T, newRig func(*testing.T) Rig, open func(Rig) KubeMounter) {
	runCases(t, newRig, open, map[string]func(*testing.T, kubeFixture){
		"MissingPathIsNotExist":  testMissingPathIsNotExist,
		"BrokenMountIsCorrupted": testBrokenMountIsCorrupted,
		"StagesAndPublishes":     testStagesAndPublishes,
		"MountErrorTypes":        testMountErrorTypes,
	})
}

func testMissingPathIsNotExist(t *testing.T, s kubeFixture) {
	notMounted, err := s.subject.IsLikelyNotMountPoint(s.Path("absent"))
	require.True(t, os.IsNotExist(err), "%v", err)
	require.True(t, notMounted)
	mounted, err := s.subject.IsMountPoint(s.Path("absent"))
	require.True(t, os.IsNotExist(err), "%v", err)
	require.False(t, mounted)
	refs, err := s.subject.GetMountRefs(s.Path("absent"))
	require.NoError(t, err)
	require.Empty(t, refs)
}

func testBrokenMountIsCorrupted(t *testing.T, s kubeFixture) {
	target := s.MountDisk(s.NewFormattedDisk("xfs"), "xfs", "target")
	s.ShutDown(target)
	_, err := s.subject.IsLikelyNotMountPoint(target)
	require.True(t, mountutils.IsCorruptedMnt(err), "%v", err)
	require.NoError(t, s.subject.Unmount(target))
	require.Empty(t, s.Mounts())
}

func testStagesAndPublishes(t *testing.T, s kubeFixture) {
	disk, staging, target := s.NewDisk(contract.DiskSize), s.Mkdir("staging"), s.Mkdir("target")
	requireState := func(format string, mounted bool) {
		t.Helper()
		found, err := s.subject.GetDiskFormat(disk.Path)
		require.NoError(t, err)
		require.Equal(t, format, found)
		isMounted, err := s.subject.IsMountPoint(target)
		require.NoError(t, err)
		isNotMounted, err := s.subject.IsLikelyNotMountPoint(target)
		require.NoError(t, err)
		require.Equal(t, []bool{mounted, !mounted}, []bool{isMounted, isNotMounted})
	}
	requireState("", false)
	for _, content := range []string{"x", "xx"} {
		require.NoError(t, s.subject.FormatAndMount(disk.Path, staging, "", []string{"nosuid"}))
		require.NoError(t, s.subject.Mount(staging, target, "", []string{"bind", "ro"}))
		requireState("ext4", true)
		require.NoError(t, s.Backend.AppendFile(staging+"/file", []byte("x")))
		require.Equal(t, content, s.ReadFile(target+"/file"))
		require.ErrorIs(t, s.Backend.WriteFile(target+"/file", nil), syscall.EROFS)

		refs, err := s.subject.GetMountRefs(staging)
		require.NoError(t, err)
		require.Equal(t, []string{target}, refs)
		points, err := s.subject.List()
		require.NoError(t, err)
		points = slices.DeleteFunc(points, func(p mountutils.MountPoint) bool { return p.Path != staging })
		require.Equal(t, []mountutils.MountPoint{{Device: disk.Path, Path: staging, Type: "ext4", Opts: []string{"rw", "nosuid", "relatime"}}}, points)

		require.NoError(t, s.subject.Unmount(target))
		require.NoError(t, s.subject.Unmount(staging))
		requireState("ext4", false)
	}
}

func testMountErrorTypes(t *testing.T, s kubeFixture) {
	blank, formatted, target := s.NewDisk(64*contract.MiB).Path, s.NewFormattedDisk("ext4").Path, s.Mkdir("target")
	for expected, err := range map[mountutils.MountErrorType]error{
		mountutils.UnformattedReadOnly: s.subject.FormatAndMount(blank, target, "ext4", []string{"ro"}),
		mountutils.FormatFailed:        s.subject.FormatAndMount(blank, target, "xfs", nil),
		mountutils.FilesystemMismatch:  s.subject.FormatAndMount(formatted, target, "xfs", nil),
	} {
		var failure mountutils.MountError
		require.ErrorAs(t, err, &failure)
		require.Equal(t, expected, failure.Type)
	}
	require.Error(t, s.subject.Mount(formatted, s.Path("absent"), "ext4", nil))
	require.Empty(t, s.Mounts())
}
