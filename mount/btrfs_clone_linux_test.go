package mount_test

import (
	"os"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/blockdock/blockdock/internal/testutil/testenv"
	"github.com/blockdock/blockdock/mount"
)

func hasTemporaryBtrfsUUIDs() bool {
	_, err := os.Stat("/sys/fs/btrfs/features/temp_fsid")
	return err == nil
}

func TestBtrfsCloneOnReusedDeviceNumber(t *testing.T) {
	m, origin, d := newSystem(t), newDisk(t, 128*mib), newDisk(t, 128*mib)
	origin.mount(t, m, "btrfs")
	origin.writeFile(t, "text")
	testenv.RunTool(t, "sync", "-f", origin.target)

	// A failed mount of the previous volume leaves its entry in btrfs's registry.
	testenv.RunTool(t, "mkfs.btrfs", "-q", d.device)
	claim, err := os.OpenFile(d.device, unix.O_EXCL, 0)
	require.NoError(t, err)
	require.ErrorIs(t, unix.Mount(d.device, d.target, "btrfs", 0, ""), unix.EBUSY)
	require.NoError(t, claim.Close())
	testenv.RunTool(t, "dd", "if="+origin.image, "of="+d.device, "bs=1M", "conv=fsync")

	if err := d.tryMount(t, m, "btrfs"); !hasTemporaryBtrfsUUIDs() {
		require.ErrorIs(t, err, mount.ErrDuplicateUUID)
	} else {
		require.NoError(t, err)
		require.Equal(t, "text", d.readFile(t))
	}
}

func TestBtrfsCloneMountedTwiceReportsItsOwnDevice(t *testing.T) {
	m, origin := newSystem(t), newDisk(t, 128*mib)
	origin.mount(t, m, "btrfs")
	testenv.RunTool(t, "sync", "-f", origin.target)
	d := attachImage(t, testenv.CopyImage(t, origin.image))
	if !hasTemporaryBtrfsUUIDs() {
		origin.unmount(t, m)
	}
	d.mount(t, m, "btrfs")
	expected, err := m.Inspect(t.Context(), d.target)
	require.NoError(t, err)
	d.writeFile(t, "text")
	testenv.RunTool(t, "sync", "-f", d.target)
	d.withNewTarget(t).mount(t, m, "btrfs")
	for range 2 {
		actual, err := m.Inspect(t.Context(), d.target)
		require.NoError(t, err)
		require.Equal(t, expected.Device, actual.Device)
		origin.unmount(t, m)
	}
}
