//go:build guest

package mount_test

import (
	"os"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/blockdock/blockdock/internal/testutil/guest"
	"github.com/blockdock/blockdock/internal/testutil/testenv"
	"github.com/blockdock/blockdock/mount"
)

// A mapping keeps the journal's superblock in the page cache, as udev's probe sometimes does. Linux 6.1 then refuses
// the next mount.
func TestGuestExtMountWithCachedJournal(t *testing.T) {
	ctx, m, device, target := t.Context(), mount.New(mount.Config{}), testenv.NewLoop(t, 32<<20), testenv.NewTmpfsDir(t)+"/target"
	testenv.Mkdir(t, target)
	guest.Run(t, "mkfs.ext4", "-q", "-b", "1024", device)
	block, err := strconv.ParseInt(guest.Shell(t, `debugfs -R 'bmap <8> 0' "$1" 2>/dev/null`, device), 10, 64)
	require.NoError(t, err)
	reader, err := os.Open(device)
	require.NoError(t, err)
	defer reader.Close()
	page, err := unix.Mmap(int(reader.Fd()), block*1024&^4095, 4096, unix.PROT_READ, unix.MAP_SHARED)
	require.NoError(t, err)
	defer func() { require.NoError(t, unix.Munmap(page)) }()
	for range 3 {
		_, err := m.MountDevice(ctx, mount.Filesystem{Device: device, Target: target})
		require.NoError(t, err)
		require.Contains(t, string(page), "\xc0\x3b\x39\x98", "the journal's magic")
		require.NoError(t, m.Unmount(ctx, target))
	}
}
