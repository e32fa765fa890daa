package mounttest

import (
	"io/fs"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/blockdock/blockdock/internal/sys"
	"github.com/blockdock/blockdock/internal/testutil/contract"
	"github.com/blockdock/blockdock/mount"
)

type inspectorFixture = fixture[mount.Inspector]

// TestInspector checks a mount.Inspector against its contract. open returns the implementation to test on a rig.
func TestInspector(t *testing.T, newRig func(*testing.T) Rig, open func(Rig) mount.Inspector) {
	runCases(t, newRig, open, map[string]func(*testing.T, inspectorFixture){
		"InspectStates":          testInspectStates,
		"InspectFilesystemTypes": testInspectFilesystemTypes,
		"InspectBinds":           testInspectBinds,
		"InspectBrokenMount":     testInspectBrokenMount,
		"UsageFollowsWrites":     testUsageFollowsWrites,
		"ListDecodesEscapes":     testListDecodesEscapes,
	})
}

func requireState(t *testing.T, s inspectorFixture, path string, expected mount.State) mount.Info {
	t.Helper()
	info, err := s.subject.Inspect(t.Context(), path)
	require.NoError(t, err)
	require.Equal(t, expected, info.State, path)
	return info
}

func testInspectStates(t *testing.T, s inspectorFixture) {
	target := s.MountDisk(s.NewFormattedDisk("ext4"), "ext4", "target")
	file := s.WriteFile(target+"/file", "")
	for path, expected := range map[string]mount.State{
		s.Path("absent"): mount.Absent, file + "/below": mount.Absent, s.Symlink("absent", s.Path("dangling")): mount.Absent,
		s.Mkdir("plain"): mount.NotMounted, file: mount.NotMounted,
		target: mount.Healthy, target + "/.": mount.Healthy, s.Symlink("target", s.Path("link")): mount.Healthy,
	} {
		requireState(t, s, path, expected)
	}
	require.ErrorIs(t, discardValue(s.subject.Inspect(t.Context(), "relative")), mount.ErrInvalid)
	require.ErrorIs(t, discardValue(s.subject.Inspect(t.Context(), s.Symlink("cycle", s.Path("cycle")))), syscall.ELOOP)
}

func testInspectFilesystemTypes(t *testing.T, s inspectorFixture) {
	for _, fsType := range []string{"ext4", "xfs", "btrfs"} {
		disk := s.NewFormattedDisk(fsType)
		info := requireState(t, s, s.MountDisk(disk, fsType, fsType), mount.Healthy)
		require.Equal(t, fsType, info.FSType)
		require.Equal(t, disk.Number, info.Device)
		require.False(t, info.Block || info.ReadOnly)
		require.InEpsilon(t, contract.DiskSize, info.Usage.TotalBytes, 0.3)
	}
}

func testInspectBinds(t *testing.T, s inspectorFixture) {
	require.NoError(t, s.Backend.Bind(s.Mkdir("source"), s.Mkdir("target"), false, sys.ReadOnly))
	require.True(t, requireState(t, s, s.Path("target"), mount.Healthy).ReadOnly)

	disk, node := s.NewDisk(contract.MiB), s.WriteFile(s.Path("node"), "")
	require.NoError(t, s.Backend.Bind(disk.Path, node, false, 0))
	info := requireState(t, s, node, mount.Healthy)
	require.True(t, info.Block)
	require.Equal(t, disk.Number, info.Device)
	require.ErrorIs(t, discardValue(s.subject.Usage(t.Context(), node)), mount.ErrInvalid)
}

func testInspectBrokenMount(t *testing.T, s inspectorFixture) {
	for _, fsType := range []string{"ext4", "xfs"} {
		disk := s.NewFormattedDisk(fsType)
		target := s.MountDisk(disk, fsType, fsType)
		s.ShutDown(target)
		info := requireState(t, s, target, mount.Broken)
		require.Equal(t, disk.Number, info.Device)
		require.ErrorIs(t, info.Cause, mount.ErrBroken)
		require.ErrorIs(t, info.Cause, syscall.EIO)
		require.ErrorIs(t, discardValue(s.subject.Usage(t.Context(), target)), mount.ErrBroken)
	}
}

func testUsageFollowsWrites(t *testing.T, s inspectorFixture) {
	target := s.MountDisk(s.NewFormattedDisk("ext4"), "ext4", "target")
	before, err := s.subject.Usage(t.Context(), target)
	require.NoError(t, err)
	after, err := s.subject.Usage(t.Context(), s.WriteFile(target+"/file", strings.Repeat("x", int(contract.MiB))))
	require.NoError(t, err)
	require.InEpsilon(t, contract.MiB, after.UsedBytes-before.UsedBytes, 0.1)
	require.InEpsilon(t, contract.MiB, before.AvailableBytes-after.AvailableBytes, 0.1)
	require.Equal(t, before.UsedInodes+1, after.UsedInodes)
	require.ErrorIs(t, discardValue(s.subject.Usage(t.Context(), s.Path("absent"))), fs.ErrNotExist)
}

func testListDecodesEscapes(t *testing.T, s inspectorFixture) {
	disk := s.NewFormattedDisk("ext4")
	s.MountDisk(disk, "ext4", "source")
	target := s.Mkdir("a b\tc\nd\\040")
	require.NoError(t, s.Backend.Bind(s.Mkdir("source/sub directory"), target, false, sys.NoExec))
	table, err := s.subject.List(t.Context())
	require.NoError(t, err)
	i := slices.IndexFunc(table, func(entry mount.Entry) bool { return entry.Target == target })
	require.GreaterOrEqual(t, i, 0)
	actual := table[i]
	require.Equal(t, mount.Entry{
		Filesystem: disk.Number, Root: "/sub directory", Target: target, FSType: "ext4", Source: disk.Path, Options: "rw,noexec,relatime",
		ID: actual.ID, Parent: actual.Parent, FSOptions: actual.FSOptions, Propagation: actual.Propagation,
	}, actual)
}
