//go:build guest

package mount_test

import (
	"fmt"
	"os"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/blockdock/blockdock/internal/ondisk/blank"
	"github.com/blockdock/blockdock/internal/testutil/guest"
	"github.com/blockdock/blockdock/internal/testutil/testenv"
	"github.com/blockdock/blockdock/mount"
)

// createMap returns the path of a new device-mapper device.
func createMap(t *testing.T, name string, size int64, target string) string {
	guest.Run(t, "dmsetup", "create", name, "--table", fmt.Sprint("0 ", size/512, " ", target))
	t.Cleanup(func() { guest.Run(t, "dmsetup", "remove", "--retry", name) })
	return "/dev/mapper/" + name
}

func TestGuestProbeFindsUnsampledThinData(t *testing.T) {
	pool := createMap(t, "blank-pool", 128*mib, fmt.Sprint("thin-pool ", testenv.NewLoop(t, 8*mib), " ", testenv.NewLoop(t, 128*mib), " 128 0"))
	for id, c := range []struct {
		script   string
		expected mount.Verdict
	}{
		{`true`, mount.Blank},
		{`dd if=/dev/zero of="$1" bs=1M seek=129 count=2 oflag=direct`, mount.Blank},
		{`echo data | dd of="$1" bs=4k seek=77777 conv=fsync`, mount.Occupied},
		{`mkfs.ext4 -q -E offset=135266304,nodiscard "$1" 2M && dd if=/dev/zero of="$1" bs=1M seek=999 count=1 oflag=direct`, mount.Occupied},
	} {
		guest.Run(t, "dmsetup", "message", pool, "0", fmt.Sprint("create_thin ", id))
		device := createMap(t, fmt.Sprint("blank-thin", id), 10*gib, fmt.Sprint("thin ", pool, " ", id))
		guest.Shell(t, c.script, device)
		contents, err := mount.New(mount.Config{}).Probe(t.Context(), device)
		require.NoError(t, err)
		require.Equal(t, c.expected, contents.Verdict, c.script)
	}
}

func TestGuestDiscardOnDMCryptStaysBlank(t *testing.T) {
	const table = "crypt aes-xts-plain64 000102030405060708090a0b0c0d0e0f101112131415161718191a1b1c1d1e1f 0 %s 0 1 allow_discards"
	ctx, m, d := t.Context(), mount.New(mount.Config{}), newDisk(t, 96*mib)
	d.device = createMap(t, "blank-crypt", 72*mib, fmt.Sprintf(table, d.device))
	zeroBlankRanges(t, d.device, 72*mib)
	const unreadOffset = 41*mib + 512<<10
	testenv.WriteAt(t, d.device, unreadOffset, []byte("to be discarded"))

	require.ErrorContains(t, m.Format(ctx, d.device, "ext4", mount.FormatOptions{Discard: true, Extra: []string{"-O nonsense"}}), "nonsense")
	guest.Run(t, "cmp", "-n", "4096", "-i", fmt.Sprint(unreadOffset, ":0"), d.image, "/dev/zero")
	contents, err := m.Probe(ctx, d.device)
	require.NoError(t, err)
	require.Equal(t, mount.Blank, contents.Verdict)
	require.NoError(t, m.Format(ctx, d.device, "ext4", mount.FormatOptions{Discard: true}))
}

func TestGuestDMCryptGrowthAllowsNoise(t *testing.T) {
	m, d := mount.New(mount.Config{}), newDisk(t, 18*mib)
	guest.Shell(t, `echo key | cryptsetup open --type plain --cipher aes-xts-plain64 --key-size 256 --hash sha256 "$1" gained-crypt`, d.device)
	defer guest.Run(t, "dmsetup", "remove", "--retry", "gained-crypt")
	d.device = "/dev/mapper/gained-crypt"
	guest.Run(t, "mkfs.ext4", "-q", "-b", "4096", d.device, "16M")
	require.True(t, d.mount(t, m, "ext4").CanGrow)
	defer d.unmount(t, m)
	testenv.WriteAt(t, d.device, 17*mib, make([]byte, 511))
	require.True(t, d.mount(t, m, "ext4").TrailingData)
}

func TestGuestGrowExtGeometries(t *testing.T) {
	m := mount.New(mount.Config{})
	for _, command := range []string{"mkfs.ext4 -b 1024", "mkfs.ext4 -b 4096 -O bigalloc -C 65536", "mkfs.ext3", "mkfs.ext4 -O meta_bg,^resize_inode"} {
		d := newDisk(t, 32*mib)
		guest.Shell(t, command+` -q "$1"`, d.device)
		resizeDisk(t, d, 64*mib+9*1024)
		require.True(t, d.mount(t, m, "").CanGrow, command)
		grew, err := m.Grow(t.Context(), d.target)
		require.NoError(t, err, command)
		require.True(t, grew, command)
		mounted := d.mount(t, m, "")
		require.Equal(t, mount.Mounted{Contents: mounted.Contents}, mounted, command)
		d.unmount(t, m)
		guest.Run(t, "e2fsck", "-fn", d.device)
	}
}

func TestGuestSuspendedDiskBoundsThreads(t *testing.T) {
	m, device := mount.New(mount.Config{}), createMap(t, "blank-suspended", 16*mib, "zero")
	countThreads := func() int {
		threads, err := os.ReadDir("/proc/self/task")
		require.NoError(t, err)
		return len(threads)
	}
	guest.Run(t, "dmsetup", "suspend", device)
	before := countThreads()
	var probes sync.WaitGroup
	for range 60 {
		probes.Go(func() {
			_, err := m.Probe(contextWithTimeout(t, time.Second), device)
			assert.ErrorIs(t, err, mount.ErrInProgress)
		})
	}
	probes.Wait()
	assert.Less(t, countThreads()-before, 20)
	guest.Run(t, "dmsetup", "resume", device)
	_, err := m.Probe(t.Context(), device)
	require.NoError(t, err)
}

func zeroBlankRanges(t *testing.T, device string, size int64) {
	file, err := os.OpenFile(device, os.O_WRONLY, 0)
	require.NoError(t, err)
	defer file.Close()
	for _, r := range blank.Ranges(size) {
		_, err := file.WriteAt(make([]byte, r.Length), r.Offset)
		require.NoError(t, err)
	}
	require.NoError(t, file.Sync())
}
