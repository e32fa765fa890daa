package mount_test

import (
	"bytes"
	"fmt"
	"os"
	"testing"
	"uuid"

	"github.com/stretchr/testify/require"

	"github.com/blockdock/blockdock/internal/ondisk/superblock"
	"github.com/blockdock/blockdock/internal/testutil/testenv"
	"github.com/blockdock/blockdock/mount"
)

// newOpaqueDisk returns a disk whose storage does not report its allocation: a loop device over another one.
func newOpaqueDisk(t *testing.T, image string) disk {
	d := attachImage(t, image)
	d.device = testenv.AttachLoop(t, d.device)
	return d
}

func TestProbeFindsUnsampledLoopData(t *testing.T) {
	t.Run("an ext4 at 129 MiB", func(t *testing.T) {
		d := newDisk(t, 10*gib)
		testenv.RunTool(t, "mkfs.ext4", "-q", "-E", fmt.Sprint("offset=", 129*mib), d.image, "100M")
		requireOccupied(t, d.device)
	})
	t.Run("one byte in the page cache", func(t *testing.T) {
		d := newDisk(t, 10*gib)
		writer, err := os.OpenFile(d.device, os.O_WRONLY, 0)
		require.NoError(t, err)
		defer writer.Close()
		_, err = writer.WriteAt([]byte{1}, 3*gib+777_777)
		require.NoError(t, err)
		requireOccupied(t, d.device)
	})
	t.Run("a device at an offset of its file", func(t *testing.T) {
		image := testenv.NewImage(t, gib)
		testenv.WriteAt(t, image, 0, []byte("before the device"))
		device := testenv.RunTool(t, "losetup", "-f", "--show", "-o", fmt.Sprint(3*mib+512), image)
		defer testenv.RunTool(t, "losetup", "-d", device)
		contents, err := newSystem(t).Probe(t.Context(), device)
		require.NoError(t, err)
		require.Equal(t, mount.Blank, contents.Verdict)
		testenv.WriteAt(t, image, 301*mib, []byte{1})
		requireOccupied(t, device)
	})
	t.Run("a file whose path names another file", func(t *testing.T) {
		d := newDisk(t, 32*mib)
		testenv.WriteAt(t, d.image, 13*mib+77_777, []byte{1})
		require.NoError(t, os.Remove(d.image))
		require.NoError(t, os.WriteFile(d.image+" (deleted)", nil, 0o600))
		requireOccupied(t, d.device)
	})
}

func TestProbeReadsEntireSmallDevice(t *testing.T) {
	d := newOpaqueDisk(t, testenv.NewImage(t, 64*mib))
	testenv.WriteAt(t, d.image, 37*mib+77_777, []byte{1})
	requireOccupied(t, d.device)
}

func TestFormatPreallocatedImage(t *testing.T) {
	m := newSystem(t)
	for _, script := range []string{`fallocate -l 128M "$1"`, `dd if=/dev/zero of="$1" bs=1M count=128`} {
		image := testenv.NewImage(t, 128*mib)
		testenv.RunTool(t, "sh", "-c", script, "sh", image)
		d := attachImage(t, image)
		testenv.WriteAt(t, image, 77*mib, []byte{1})
		requireOccupied(t, d.device)
		testenv.WriteAt(t, image, 77*mib, []byte{0})
		require.True(t, d.mount(t, m, "ext4").Formatted, script)
	}
}

func TestNoiseErrorNamesOption(t *testing.T) {
	m, d := newSystem(t), newDisk(t, 4*mib)
	testenv.WriteAt(t, d.image, 0, generateNoise(4*mib))
	require.ErrorContains(t, m.Format(t.Context(), d.device, "ext4", mount.FormatOptions{}), "FormatOptions.Noise")

	descending := make([]byte, 4096)
	for i := range descending {
		descending[i] = byte(-i)
	}
	testenv.WriteAt(t, d.image, 0, descending)
	for _, isNoise := range []bool{false, true} {
		err := m.Format(t.Context(), d.device, "ext4", mount.FormatOptions{Noise: isNoise})
		require.ErrorIs(t, err, mount.ErrOccupied)
		require.NotContains(t, err.Error(), "Noise")
	}
}

func TestAutomaticGrowthNeedsBlankSpace(t *testing.T) {
	const filesystemSize = 320 * mib
	content := bytes.Repeat([]byte("a row of a table"), 256)
	for _, fsType := range []string{"ext4", "xfs", "btrfs"} {
		for name, c := range map[string]struct {
			offset                   int64
			data                     []byte
			opaque, noise, isBlocked bool
		}{
			"zeros":                      {},
			"data":                       {offset: filesystemSize + 201*mib, data: content, isBlocked: true},
			"data on opaque storage":     {offset: filesystemSize + 3*mib, data: content, opaque: true, isBlocked: true},
			"noise":                      {offset: filesystemSize, data: generateNoise(mib), isBlocked: true},
			"declared noise":             {offset: filesystemSize, data: generateNoise(mib), noise: true},
			"data despite Noise":         {offset: filesystemSize, data: content, noise: true, isBlocked: true},
			"a marker of a smaller disk": {offset: filesystemSize + mib, data: superblock.Marker(uuid.UUID{1}, filesystemSize+mib)},
		} {
			if fsType != "ext4" && name != "zeros" && name != "data" {
				continue
			}
			t.Run(fsType+"/"+name, func(t *testing.T) {
				image := testenv.NewImage(t, filesystemSize)
				testenv.RunTool(t, "mkfs."+fsType, "-q", image)
				require.NoError(t, os.Truncate(image, gib))
				testenv.WriteAt(t, image, c.offset, c.data)
				d := attachImage(t, image)
				if c.opaque {
					d = newOpaqueDisk(t, image)
				}
				f := d.buildFilesystem(fsType)
				f.Format.Noise = c.noise
				for range 2 {
					mounted, err := newSystem(t).MountDevice(t.Context(), f)
					require.NoError(t, err)
					require.Equal(t, !c.isBlocked, mounted.CanGrow)
					require.Equal(t, c.isBlocked, mounted.TrailingData)
				}
			})
		}
	}
}

func TestNoTrailingDataAfterGrow(t *testing.T) {
	m := newSystem(t)
	for _, fsType := range []string{"xfs", "btrfs"} {
		d := newDisk(t, 320*mib)
		d.mount(t, m, fsType)
		resizeDisk(t, d, 640*mib)
		testenv.WriteAt(t, d.image, 400*mib, []byte("explicit growth overwrites this"))
		grew, err := m.Grow(t.Context(), d.target)
		require.NoError(t, err)
		require.True(t, grew)
		mounted := d.mount(t, m, fsType)
		require.Equal(t, mount.Mounted{Contents: mounted.Contents}, mounted, fsType)
	}
}

func TestUnusableTailIsNotTrailingData(t *testing.T) {
	m, d := newSystem(t), newDisk(t, 384*mib+300<<10)
	d.mount(t, m, "ext4")
	testenv.WriteAt(t, d.image, 384*mib+4096, []byte("beyond the last group"))
	mounted := d.mount(t, m, "ext4")
	require.Equal(t, mount.Mounted{Contents: mounted.Contents}, mounted)
}

func TestResumeExtFormatAfterResize(t *testing.T) {
	m := newSystem(t)
	for _, c := range []struct {
		fsType string
		size   int64
	}{{"ext4", 4 * mib}, {"ext2", 9 * mib}, {"ext3", 100 * mib}, {"ext3", 300 * mib}} {
		t.Run(fmt.Sprint(c.fsType, "/", c.size/mib, "MiB"), func(t *testing.T) {
			killCount := 0
			for n := 2; ; n *= 3 {
				d := newDisk(t, c.size)
				if newSystemKillingMkfs(t, c.fsType, "pwrite64", n).Format(t.Context(), d.device, c.fsType, mount.FormatOptions{}) == nil {
					break
				}
				killCount++
				larger := testenv.CopyImage(t, d.image)
				require.NoError(t, os.Truncate(larger, 700*mib))
				require.NoError(t, m.Format(t.Context(), newOpaqueDisk(t, larger).device, "ext4", mount.FormatOptions{}), "killed at write %d", n)
			}
			require.Positive(t, killCount)
		})
	}
}

func TestFallbackMarkerNeverReformats(t *testing.T) {
	const offset = 256*mib - 132<<10
	id := uuid.NewV4()
	newMarkedDisk := func(t *testing.T) disk {
		d := newDisk(t, 320*mib)
		testenv.RunTool(t, "mkfs.ext4", "-q", "-b", "4096", "-U", id.String(), d.device)
		testenv.WriteAt(t, d.device, offset, superblock.Marker(id, offset))
		return d
	}
	requireCleared := func(t *testing.T, d disk) {
		testenv.RunTool(t, "cmp", "-n", "4096", "-i", fmt.Sprint(offset, ":0"), d.image, "/dev/zero")
	}
	t.Run("the first mount clears it", func(t *testing.T) {
		d := newMarkedDisk(t)
		require.False(t, d.mount(t, newSystem(t), "ext4").Formatted)
		requireCleared(t, d)
	})
	t.Run("AbandonFormat clears it", func(t *testing.T) {
		d := newMarkedDisk(t)
		require.NoError(t, newSystem(t).AbandonFormat(t.Context(), d.device))
		requireCleared(t, d)
	})
	t.Run("a backup superblock refuses", func(t *testing.T) {
		d := newMarkedDisk(t)
		testenv.WriteAt(t, d.device, 0, make([]byte, 4096))
		requireOccupied(t, d.device)
	})
}
