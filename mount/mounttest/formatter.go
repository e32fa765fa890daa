package mounttest

import (
	"testing"
	"uuid"

	"github.com/stretchr/testify/require"

	"github.com/blockdock/blockdock/internal/ondisk/blank"
	"github.com/blockdock/blockdock/internal/ondisk/superblock"
	"github.com/blockdock/blockdock/internal/testutil/contract"
	"github.com/blockdock/blockdock/mount"
)

type formatterFixture = fixture[mount.Formatter]

// TestFormatter checks a mount.Formatter against its contract. open returns the implementation to test on a rig.
func TestFormatter(t *testing.T, newRig func(*testing.T) Rig, open func(Rig) mount.Formatter) {
	runCases(t, newRig, open, map[string]func(*testing.T, formatterFixture){
		"FormatsEachTypeOnce":          testFormatsEachTypeOnce,
		"RejectsOccupiedDisk":          testRejectsOccupiedDisk,
		"RejectsDamagedFilesystem":     testRejectsDamagedFilesystem,
		"FormatErrors":                 testFormatErrors,
		"ResumeAndAbandonFormat":       testResumeAndAbandonFormat,
		"CheckKeepsFilesAfterShutdown": testCheckKeepsFilesAfterShutdown,
	})
}

func requireProbe(t *testing.T, s formatterFixture, disk *contract.Disk) mount.Contents {
	t.Helper()
	contents, err := s.subject.Probe(t.Context(), disk.Path)
	require.NoError(t, err)
	return contents
}

func testFormatsEachTypeOnce(t *testing.T, s formatterFixture) {
	for fsType, other := range map[string]string{"ext2": "xfs", "ext3": "ext2", "ext4": "btrfs", "xfs": "ext4", "btrfs": "xfs"} {
		ctx, disk := t.Context(), s.NewDisk(mount.MinimumSize(fsType)+8*contract.MiB)
		require.Equal(t, mount.Contents{Verdict: mount.Blank}, requireProbe(t, s, disk))
		require.NoError(t, s.subject.Format(ctx, disk.Path, fsType, mount.FormatOptions{Label: "my data"}))
		first := requireProbe(t, s, disk)
		require.Equal(t, mount.Contents{Verdict: mount.Occupied, Type: fsType, Label: "my data", UUID: first.UUID}, first)

		require.NoError(t, s.subject.Format(ctx, disk.Path, fsType, mount.FormatOptions{}))
		require.NoError(t, s.subject.Format(ctx, disk.Path, "", mount.FormatOptions{}))
		var occupied *mount.OccupiedError
		require.ErrorAs(t, s.subject.Format(ctx, disk.Path, other, mount.FormatOptions{}), &occupied)
		require.Equal(t, first, occupied.Contents)
		require.Equal(t, first, requireProbe(t, s, disk))
	}
}

func testRejectsOccupiedDisk(t *testing.T, s formatterFixture) {
	for _, data := range []struct {
		offset                int64
		content, expectedType string
	}{{0, "LUKS\xba\xbe", "crypto_LUKS"}, {0, "a database", ""}, {16 * contract.MiB, "a page", ""}, {contract.DiskSize - 4096, "the end", ""}} {
		disk := s.NewDisk(contract.DiskSize)
		s.WriteBlock(disk.Path, data.offset, data.content)
		contents := requireProbe(t, s, disk)
		require.Equal(t, mount.Occupied, contents.Verdict)
		require.Equal(t, data.expectedType, contents.Type)
		require.ErrorIs(t, s.subject.Format(t.Context(), disk.Path, "ext4", mount.FormatOptions{Discard: true}), mount.ErrOccupied)
		require.Equal(t, data.content, s.ReadBlock(disk.Path, data.offset))
	}
}

func testRejectsDamagedFilesystem(t *testing.T, s formatterFixture) {
	for fsType, offset := range map[string]int64{"ext4": 0, "xfs": 0, "btrfs": 64 << 10} {
		disk := s.NewFormattedDisk(fsType)
		s.WriteBlock(disk.Path, offset, "")
		contents := requireProbe(t, s, disk)
		require.True(t, contents.Backup, fsType)
		require.Equal(t, fsType, contents.Type)
		require.ErrorIs(t, s.subject.Format(t.Context(), disk.Path, fsType, mount.FormatOptions{}), mount.ErrOccupied)
	}
}

func testFormatErrors(t *testing.T, s formatterFixture) {
	disk := s.NewDisk(64 * contract.MiB)
	format := func(device, fsType string) error {
		return s.subject.Format(t.Context(), device, fsType, mount.FormatOptions{})
	}
	for device, expected := range map[string]error{s.Path("absent"): mount.ErrNotFound, disk.Image: mount.ErrInvalid, "sda": mount.ErrInvalid} {
		contents, err := s.subject.Probe(t.Context(), device)
		require.ErrorIs(t, err, expected)
		require.Equal(t, mount.Unknown, contents.Verdict)
		require.ErrorIs(t, format(device, "ext4"), expected)
	}
	require.ErrorIs(t, format(disk.Path, "ntfs"), mount.ErrInvalid)
	require.ErrorIs(t, format(disk.Path, "xfs"), mount.ErrTooSmall)
	require.ErrorIs(t, format(s.Attach(disk.Image, true).Path, "ext4"), mount.ErrNoFilesystem)
	require.ErrorIs(t, s.subject.Format(t.Context(), disk.Path, "ext4", mount.FormatOptions{Extra: []string{disk.Image}}), mount.ErrInvalid)
	require.ErrorIs(t, s.subject.Check(t.Context(), disk.Path, mount.CheckAlways), mount.ErrNoFilesystem)
	s.OpenExclusive(disk)
	require.ErrorIs(t, format(disk.Path, "ext4"), mount.ErrBusy)
	require.Equal(t, mount.Blank, requireProbe(t, s, disk).Verdict)
}

func testResumeAndAbandonFormat(t *testing.T, s formatterFixture) {
	newUnfinishedDisk := func() *contract.Disk {
		disk := s.NewDisk(contract.DiskSize)
		for _, offset := range blank.Markers(contract.DiskSize) {
			s.WriteBlock(disk.Path, offset, string(superblock.Marker(uuid.UUID{1}, offset)))
		}
		s.WriteBlock(disk.Path, 8192, "partial inode table")
		require.True(t, requireProbe(t, s, disk).Unfinished)
		return disk
	}
	disk := newUnfinishedDisk()
	require.NoError(t, s.subject.Format(t.Context(), disk.Path, "ext4", mount.FormatOptions{}))
	require.True(t, requireProbe(t, s, disk).Mountable())

	disk = newUnfinishedDisk()
	require.NoError(t, s.subject.AbandonFormat(t.Context(), disk.Path))
	require.ErrorIs(t, s.subject.Format(t.Context(), disk.Path, "ext4", mount.FormatOptions{}), mount.ErrOccupied)
}

func testCheckKeepsFilesAfterShutdown(t *testing.T, s formatterFixture) {
	disk := s.NewFormattedDisk("ext4")
	target := s.MountDisk(disk, "ext4", "target")
	s.WriteFile(target+"/file", "text")
	s.ShutDown(target)
	s.UnmountAll()
	for _, policy := range []mount.CheckPolicy{mount.CheckNever, mount.CheckIfNeeded, mount.CheckAlways} {
		require.NoError(t, s.subject.Check(t.Context(), disk.Path, policy))
	}
	// Without write access, the mount would fail if the journal had not been replayed.
	protected := s.Attach(disk.Image, true)
	require.Equal(t, "text", s.ReadFile(s.MountDisk(protected, "ext4", "target")+"/file"))
}
