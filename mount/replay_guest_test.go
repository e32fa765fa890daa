//go:build guest

package mount_test

import (
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/blockdock/blockdock/internal/testutil/guest"
	"github.com/blockdock/blockdock/internal/testutil/testenv"
	"github.com/blockdock/blockdock/mount"
)

func requireUnclaimed(t *testing.T, device string) {
	t.Helper()
	file, err := os.OpenFile(device, unix.O_EXCL, 0)
	require.NoError(t, err)
	require.NoError(t, file.Close())
}

func requireNoOverlays(t *testing.T) {
	t.Helper()
	require.Eventually(t, func() bool { return len(testenv.ListOverlayDevices(t)) == 0 }, 10*time.Second, 20*time.Millisecond)
}

func getDeviceNumber(t *testing.T, device string) mount.Number {
	var stat unix.Stat_t
	require.NoError(t, unix.Stat(device, &stat))
	return mount.Number{Major: unix.Major(stat.Rdev), Minor: unix.Minor(stat.Rdev)}
}

func TestGuestReaderReplaysIntoOverlay(t *testing.T) {
	for _, fsType := range []string{"ext4", "xfs", "btrfs"} {
		t.Run(fsType, func(t *testing.T) {
			m, writable := newSystem(t), attachImage(t, testenv.NewDirtyImage(t, fsType))
			checksum := testenv.ComputeChecksum(t, writable.image)
			for _, d := range []disk{writable, writable.writeProtected(t)} {
				second := d.withNewTarget(t)
				for _, reader := range []disk{d, d, second} {
					require.NoError(t, reader.tryMountMultiNode(t, m))
				}
				require.ErrorIs(t, m.Remount(t.Context(), d.target, "rw"), mount.ErrReadOnly)
				if fsType != "btrfs" { // btrfs reads a device's write protection only as it opens it.
					require.ErrorIs(t, unix.Mount("", d.target, "", unix.MS_REMOUNT, ""), unix.EACCES)
				}
				d.unmount(t, m)
				require.Equal(t, testenv.CommittedFileCount, testenv.CountCommittedFiles(second.target))
				info, err := m.Inspect(t.Context(), second.target)
				require.NoError(t, err)
				require.Equal(t, getDeviceNumber(t, d.device), info.Device)
				second.unmount(t, m)
				requireUnclaimed(t, d.device)
			}
			require.Equal(t, checksum, testenv.ComputeChecksum(t, writable.image))
			writable.mount(t, m, fsType)
			require.Equal(t, testenv.CommittedFileCount, testenv.CountCommittedFiles(writable.target))
			writable.unmount(t, m)
			requireNoOverlays(t)
		})
	}
}

func TestGuestBtrfsClone(t *testing.T) {
	m, origin := newSystem(t), newDisk(t, 128*mib)
	origin.mount(t, m, "btrfs")
	origin.writeFile(t, "old")
	guest.Run(t, "sync", "-f", origin.target)
	clone := attachImage(t, testenv.CopyImage(t, origin.image))
	origin.writeFile(t, "new")
	if err := clone.tryMount(t, m, "btrfs"); hasTemporaryBtrfsUUIDs() {
		require.NoError(t, err)
		clone.unmount(t, m)
	} else {
		require.ErrorIs(t, err, mount.ErrDuplicateUUID)
		require.ErrorContains(t, err, "Linux 6.7")
	}
	origin.unmount(t, m)

	// The registry has the origin with a later generation, and a filesystem of two devices.
	pair := newDisk(t, 128*mib)
	guest.Run(t, "mkfs.btrfs", "-q", "-d", "single", "-m", "single", pair.device, testenv.NewLoop(t, 128*mib))
	guest.Run(t, "udevadm", "trigger", "--settle", "--subsystem-match=block", "--sysname-match=loop*")
	guest.Run(t, "btrfs", "device", "scan", origin.device)
	clone.mount(t, m, "btrfs")
	require.Equal(t, "old", clone.readFile(t))
	clone.unmount(t, m)
	pair.mount(t, m, "btrfs")
	pair.unmount(t, m)
}
