package mount_test

import (
	"context"
	"os"
	"syscall"
	"testing"
	"uuid"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/blockdock/blockdock/internal/ondisk/blank"
	"github.com/blockdock/blockdock/internal/ondisk/superblock"
	"github.com/blockdock/blockdock/internal/sys"
	"github.com/blockdock/blockdock/internal/sys/linux"
	"github.com/blockdock/blockdock/internal/testutil/testenv"
	"github.com/blockdock/blockdock/mount"
)

func TestFormatRejectsReplacedNode(t *testing.T) {
	first, second, node := newDisk(t, 4*mib), newDisk(t, 4*mib), testenv.NewTmpfsDir(t)+"/node"
	testenv.RunTool(t, "cp", "-a", first.device, node)
	m := newInterceptedSystem("DiskRead", func(do func() error) error {
		testenv.RunTool(t, "cp", "-a", "--remove-destination", second.device, node)
		return do()
	})
	require.ErrorIs(t, m.Format(t.Context(), node, "ext4", mount.FormatOptions{}), mount.ErrNotFound)
	testenv.RunTool(t, "cmp", first.image, second.image)
}

func TestGrowRejectsReplacedNode(t *testing.T) {
	d, other := newDisk(t, 320*mib), newDisk(t, 320*mib)
	d.mount(t, newSystem(t), "xfs")
	testenv.RunTool(t, "mkfs.xfs", "-q", other.device)
	m := newInterceptedSystem("OpenDisk", func(do func() error) error {
		// The mount namespace is private, so only this test sees the other node.
		if err := unix.Mount(other.device, d.device, "", unix.MS_BIND, ""); err != nil {
			return err
		}
		defer func() { _ = unix.Unmount(d.device, unix.MNT_DETACH) }()
		return do()
	})
	_, err := m.Grow(t.Context(), d.target)
	require.ErrorIs(t, err, mount.ErrNotFound)
}

func TestGrowNeverShrinksXFS(t *testing.T) {
	m, d := newSystem(t), newDisk(t, 320*mib)
	d.mount(t, m, "xfs")
	before := testenv.RunTool(t, "xfs_info", d.target)
	require.NoError(t, linux.BackendFor(nil).GrowFilesystem(d.target, sys.GrowRequest{FSType: "xfs", Size: 319 * mib}))
	require.Equal(t, before, testenv.RunTool(t, "xfs_info", d.target))
}

func TestNoMountAfterCancel(t *testing.T) {
	d := newDisk(t, 4*mib)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	m := newInterceptedSystem("Run", func(do func() error) error {
		defer cancel()
		return do()
	})
	_, err := m.MountDevice(ctx, d.buildFilesystem("ext4"))
	require.Error(t, err)
	// This call waits for the target's lock, and so for the end of the first.
	_, err = m.MountDevice(t.Context(), d.buildFilesystem("xfs"))
	require.ErrorIs(t, err, mount.ErrOccupied)
	require.Equal(t, mount.NotMounted, inspectState(t, m, d.target))
}

func TestAbandonFormatRejectsClaimedDisk(t *testing.T) {
	d, offset := newDisk(t, 16*mib), blank.Markers(16 * mib)[0]
	testenv.WriteAt(t, d.device, offset, superblock.Marker(uuid.UUID{1}, offset))
	claim, err := os.OpenFile(d.device, os.O_RDONLY|os.O_EXCL, 0)
	require.NoError(t, err)
	defer claim.Close()
	require.ErrorIs(t, newSystem(t).AbandonFormat(t.Context(), d.device), mount.ErrBusy)
	require.Equal(t, 1, countMarkers(t, d.image))
}

func TestAllocationErrorBlocksFormatAndGrowth(t *testing.T) {
	d, m := newDisk(t, 16*mib), newInterceptedSystem("DiskAllocation", func(func() error) error { return syscall.EIO })
	require.ErrorIs(t, m.Format(t.Context(), d.device, "ext4", mount.FormatOptions{}), mount.ErrUnreadable)
	testenv.RunTool(t, "mkfs.ext4", "-q", d.device, "4M")
	mounted := d.mount(t, m, "ext4")
	require.Equal(t, mount.Mounted{Contents: mounted.Contents, TrailingData: true}, mounted)
}

func TestSuperblockRepairRequiresBackup(t *testing.T) {
	const mountCountOffset = 52
	for _, size := range []int64{16 * mib, 320 * mib} {
		m, d := newSystem(t), newDisk(t, size)
		testenv.RunTool(t, "mkfs.ext4", "-q", "-b", "4096", d.device)
		testenv.WriteAt(t, d.device, 1024+mountCountOffset, []byte{9})
		if size > 128*mib {
			testenv.WriteAt(t, d.device, 128*mib+mountCountOffset, []byte{9})
		}
		_, err := m.MountDevice(t.Context(), d.buildFilesystem("ext4"))
		require.ErrorIs(t, err, mount.ErrCorrupt, size)
	}
}

func TestMarkerIgnoresForeignUnfinishedFilesystem(t *testing.T) {
	const inProgressOffset = 126
	source, d, offset := testenv.NewImage(t, 320*mib), newDisk(t, 320*mib), blank.Markers(320 * mib)[0]
	testenv.RunTool(t, "mkfs.xfs", "-q", source)
	testenv.RunTool(t, "dd", "if="+source, "of="+d.image, "count=1", "conv=notrunc")
	testenv.WriteAt(t, d.image, inProgressOffset, []byte{1})
	testenv.WriteAt(t, d.image, offset, superblock.Marker(uuid.UUID{1}, offset))
	requireOccupied(t, d.device)
}

func TestDataAtFallbackMarkerOffsetIsOccupied(t *testing.T) {
	d := newDisk(t, 320*mib)
	testenv.WriteAt(t, d.image, 256*mib-132<<10, []byte("a row of a table"))
	requireOccupied(t, d.device)
}

func TestGrowRejectsUnsupportedMounts(t *testing.T) {
	m, d, node := newSystem(t), newDisk(t, 16*mib), testenv.NewImage(t, 0)
	testenv.RunTool(t, "mkfs.ext4", "-q", d.device, "4M")
	require.NoError(t, unix.Mount(d.device, node, "", unix.MS_BIND, ""))
	for _, path := range []string{node, testenv.NewTmpfsDir(t)} {
		_, err := m.Grow(t.Context(), path)
		require.ErrorIs(t, err, mount.ErrInvalid, path)
	}
}
