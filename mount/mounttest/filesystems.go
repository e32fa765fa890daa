package mounttest

import (
	"io/fs"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/blockdock/blockdock/internal/sys"
	"github.com/blockdock/blockdock/internal/testutil/contract"
	"github.com/blockdock/blockdock/mount"
)

type filesystemsFixture = fixture[mount.Filesystems]

// TestFilesystems checks a mount.Filesystems against its contract. open returns the implementation to test on a rig.
func TestFilesystems(t *testing.T, newRig func(*testing.T) Rig, open func(Rig) mount.Filesystems) {
	runCases(t, newRig, open, map[string]func(*testing.T, filesystemsFixture){
		"FormatsOnceAndKeepsFiles": testFormatsOnceAndKeepsFiles,
		"ValidatesBeforeFormat":    testValidatesBeforeFormat,
		"ChecksOnlyWhenNeeded":     testChecksOnlyWhenNeeded,
		"ReaderSeesCommittedData":  testReaderSeesCommittedData,
		"XFSCloneMountsWithOrigin": testXFSCloneMountsWithOrigin,
		"GrowFillsDevice":          testGrowFillsDevice,
		"SetGroupGrantsAccess":     testSetGroupGrantsAccess,
	})
}

func requireMountDevice(t *testing.T, s filesystemsFixture, f mount.Filesystem) mount.Mounted {
	t.Helper()
	mounted, err := s.subject.MountDevice(t.Context(), f)
	require.NoError(t, err)
	return mounted
}

func testFormatsOnceAndKeepsFiles(t *testing.T, s filesystemsFixture) {
	for _, fsType := range []string{"ext4", "xfs", "btrfs"} {
		f := mount.Filesystem{Device: s.NewDisk(contract.DiskSize).Path, Target: s.Mkdir(fsType), FSType: fsType}
		first := requireMountDevice(t, s, f)
		require.Equal(t, mount.Mounted{Contents: first.Contents, Formatted: true}, first)
		require.Equal(t, fsType, first.Contents.Type)
		s.WriteFile(f.Target+"/file", "text")
		require.Equal(t, mount.Mounted{Contents: first.Contents}, requireMountDevice(t, s, f))
		require.Equal(t, []string{fsType}, s.Targets())

		s.UnmountAll()
		require.False(t, s.Exists(f.Target+"/file"))
		f.FSType, f.UUID = "", first.Contents.UUID
		require.Equal(t, mount.Mounted{Contents: first.Contents}, requireMountDevice(t, s, f))
		require.Equal(t, "text", s.ReadFile(f.Target+"/file"))
		s.UnmountAll()
	}
}

func testValidatesBeforeFormat(t *testing.T, s filesystemsFixture) {
	blank, formatted, target := s.NewDisk(contract.DiskSize), s.NewFormattedDisk("ext4"), s.Mkdir("target")
	mountedDir := s.MountDisk(s.NewFormattedDisk("ext4"), "ext4", "taken")
	for name, testCase := range map[string]struct {
		f           mount.Filesystem
		expectedErr error
	}{
		"no target":      {mount.Filesystem{Device: blank.Path, Target: s.Path("absent")}, fs.ErrNotExist},
		"target in use":  {mount.Filesystem{Device: blank.Path, Target: mountedDir}, mount.ErrConflict},
		"never format":   {mount.Filesystem{Device: blank.Path, Target: target, NeverFormat: true}, mount.ErrNoFilesystem},
		"read-only":      {mount.Filesystem{Device: blank.Path, Target: target, Options: []string{"ro"}}, mount.ErrNoFilesystem},
		"bind":           {mount.Filesystem{Device: blank.Path, Target: target, Options: []string{"bind"}}, mount.ErrInvalid},
		"another number": {mount.Filesystem{Device: blank.Path, Target: target, Found: mount.Device{Number: formatted.Number}}, mount.ErrNotFound},
		"another type":   {mount.Filesystem{Device: formatted.Path, Target: target, FSType: "xfs"}, mount.ErrOccupied},
		"another UUID":   {mount.Filesystem{Device: formatted.Path, Target: target, UUID: "0f4a2c9e-5b1d-4e7a-9c3f-8d6b2a1e0c45"}, mount.ErrOccupied},
		"protected":      {mount.Filesystem{Device: s.Attach(formatted.Image, true).Path, Target: target, Options: []string{"rw"}}, mount.ErrReadOnly},
	} {
		require.ErrorIs(t, discardValue(s.subject.MountDevice(t.Context(), testCase.f)), testCase.expectedErr, name)
	}
	require.Empty(t, s.ReadBlock(blank.Path, 0))
	require.Equal(t, []string{"taken"}, s.Targets())
}

// createDirtyFilesystem returns an ext4 with one file and a journal that needs replay.
func createDirtyFilesystem(s filesystemsFixture) mount.Filesystem {
	disk := s.NewFormattedDisk("ext4")
	target := s.MountDisk(disk, "ext4", "target")
	s.WriteFile(target+"/file", "text")
	s.ShutDown(target)
	s.UnmountAll()
	return mount.Filesystem{Device: disk.Path, Target: target}
}

func testChecksOnlyWhenNeeded(t *testing.T, s filesystemsFixture) {
	f := createDirtyFilesystem(s)
	for _, round := range []struct {
		policy  mount.CheckPolicy
		checked bool
	}{{mount.CheckIfNeeded, true}, {mount.CheckIfNeeded, false}, {mount.CheckAlways, true}} {
		f.Check = round.policy
		require.Equal(t, round.checked, requireMountDevice(t, s, f).Checked)
		require.Equal(t, "text", s.ReadFile(f.Target+"/file"))
		s.UnmountAll()
	}
}

func testReaderSeesCommittedData(t *testing.T, s filesystemsFixture) {
	f := createDirtyFilesystem(s)
	f.Options, f.MultiNode = []string{"ro"}, true
	before := s.ReadBlock(f.Device, 0)
	// The result depends on whether the host has device-mapper.
	if _, err := s.subject.MountDevice(t.Context(), f); err != nil {
		require.ErrorIs(t, err, mount.ErrReplayRequired)
	} else {
		require.Equal(t, "text", s.ReadFile(f.Target+"/file"))
	}
	s.UnmountAll()
	require.Equal(t, before, s.ReadBlock(f.Device, 0))

	f.MultiNode = false
	for range 2 {
		mounted := requireMountDevice(t, s, f)
		require.Equal(t, mount.Mounted{Contents: mounted.Contents, ReadOnly: true}, mounted)
	}
	require.Equal(t, "text", s.ReadFile(f.Target+"/file"))
	require.ErrorIs(t, s.Backend.WriteFile(f.Target+"/new", nil), syscall.EROFS)
}

func testXFSCloneMountsWithOrigin(t *testing.T, s filesystemsFixture) {
	sameUUID := []string{"-m", "uuid=0f4a2c9e-5b1d-4e7a-9c3f-8d6b2a1e0c45"}
	s.MountDisk(s.NewFormattedDisk("xfs", sameUUID...), "xfs", "origin")
	f := mount.Filesystem{Device: s.NewFormattedDisk("xfs", sameUUID...).Path, Target: s.Mkdir("clone")}
	require.ErrorIs(t, s.Backend.Mount(sys.MountRequest{Source: f.Device, Target: f.Target, FSType: "xfs"}), syscall.EINVAL)
	require.False(t, requireMountDevice(t, s, f).Formatted)
}

// testGrowFillsDevice skips ext4, whose growth needs a capability that many containers lack.
func testGrowFillsDevice(t *testing.T, s filesystemsFixture) {
	grow := func(path string, expected bool) {
		t.Helper()
		grew, err := s.subject.Grow(t.Context(), path)
		require.NoError(t, err)
		require.Equal(t, expected, grew)
	}
	for _, fsType := range []string{"xfs", "btrfs"} {
		disk := s.NewFormattedDisk(fsType)
		f := mount.Filesystem{Device: disk.Path, Target: s.MountDisk(disk, fsType, fsType)}
		s.WriteFile(f.Target+"/file", "text")
		grow(f.Target, false)
		disk.Resize(2 * contract.DiskSize)
		require.True(t, requireMountDevice(t, s, f).CanGrow)
		require.NoError(t, s.Backend.Bind(f.Target, s.Mkdir(fsType+"-ro"), false, sys.ReadOnly))
		require.ErrorIs(t, discardValue(s.subject.Grow(t.Context(), f.Target+"-ro")), mount.ErrReadOnly)
		grow(f.Target, true)
		grow(f.Target, false)
		require.Equal(t, "text", s.ReadFile(f.Target+"/file"))
	}
	require.ErrorIs(t, discardValue(s.subject.Grow(t.Context(), s.Mkdir("plain"))), mount.ErrNotMounted)
	require.ErrorIs(t, discardValue(s.subject.Grow(t.Context(), s.Path("absent"))), mount.ErrNotFound)
}

func testSetGroupGrantsAccess(t *testing.T, s filesystemsFixture) {
	ctx, target := t.Context(), s.MountDisk(s.NewFormattedDisk("ext4"), "ext4", "target")
	permissions := func(file string) fs.FileMode {
		info, err := s.Backend.Stat(file)
		require.NoError(t, err)
		return info.Mode.Perm()
	}
	file, outside := s.WriteFile(s.Mkdir("target/directory")+"/file", ""), s.WriteFile(s.Path("outside"), "")
	s.Symlink(outside, target+"/link")
	require.NoError(t, s.subject.SetGroup(ctx, target, mount.Group{ID: 2000}))
	require.Equal(t, []fs.FileMode{0o775, 0o660, 0o600}, []fs.FileMode{permissions(target), permissions(file), permissions(outside)})

	late := s.WriteFile(target+"/late", "")
	require.NoError(t, s.subject.SetGroup(ctx, target, mount.Group{ID: 2000}))
	require.Equal(t, fs.FileMode(0o600), permissions(late))
	require.NoError(t, s.subject.SetGroup(ctx, target, mount.Group{ID: 2000, Always: true}))
	require.Equal(t, fs.FileMode(0o660), permissions(late))

	require.NoError(t, s.Backend.Bind(target, s.Mkdir("ro"), false, sys.ReadOnly))
	require.ErrorIs(t, s.subject.SetGroup(ctx, s.Path("ro"), mount.Group{ID: 3000}), mount.ErrReadOnly)
	require.ErrorIs(t, s.subject.SetGroup(ctx, target, mount.Group{ID: -1}), mount.ErrInvalid)
	require.ErrorIs(t, s.subject.SetGroup(ctx, s.Path("absent"), mount.Group{}), mount.ErrNotFound)
}
