//go:build guest

package luks_test

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/blockdock/blockdock/attach"
	"github.com/blockdock/blockdock/attach/loop"
	"github.com/blockdock/blockdock/attach/luks"
	"github.com/blockdock/blockdock/internal/testutil/contract"
	"github.com/blockdock/blockdock/internal/testutil/guest"
	"github.com/blockdock/blockdock/internal/testutil/nodefixture"
	"github.com/blockdock/blockdock/internal/testutil/rigs"
)

// createLUKS4096 uses plain commands to create an image with 4096-byte encryption sectors and an ext4 with one file.
func createLUKS4096(t *testing.T) (*nodefixture.Fixture, attach.Volume, string) {
	f := nodefixture.New(t, rigs.Kernel(t), luks.Encrypted{}, loop.Image{})
	image := f.NewImage(diskSize)
	guest.Shell(t, `printf %s "$1" | cryptsetup luksFormat -q --sector-size 4096 --pbkdf pbkdf2 --pbkdf-force-iterations 1000 --key-file - "$2"
		printf %s "$1" | cryptsetup open --key-file - "$2" manual
		mkfs.ext4 -q -d "$3" /dev/mapper/manual
		cryptsetup close manual`, testPassphrase, image, filepath.Dir(f.WriteFile(f.Mkdir("files")+"/file", "text")))
	return f, attach.Volume{ID: "v", Source: luks.Encrypted{Source: loop.Image{Path: image}}, Secrets: attach.Secrets{"passphrase": testPassphrase}}, image
}

func readTable(t *testing.T) []string {
	return strings.Fields(guest.Run(t, "dmsetup", "table", "--target=crypt"))
}

func TestGuestExpandAlignsToSector(t *testing.T) {
	f, volume, image := createLUKS4096(t)
	f.Stage(volume)
	expanded := f.Expand(volume, 100_000_000)
	require.GreaterOrEqual(t, expanded, int64(100_000_000))
	require.Zero(t, expanded%4096)
	require.Greater(t, f.Capacity(volume), 2*diskSize)
	f.Unstage(volume)
	guest.Shell(t, `printf %s "$1" | cryptsetup open --key-file - "$2" manual && cryptsetup close manual`, testPassphrase, image)
	require.Equal(t, "text", f.ReadFile(f.Stage(volume)+"/file"))
	f.Unstage(volume)
}

func TestGuestUnalignedOpen(t *testing.T) {
	f, volume, image := createLUKS4096(t)
	require.NoError(t, os.Truncate(image, 2*diskSize+512))
	require.ErrorIs(t, f.TryStage(withKey(volume, "wrong"), time.Minute), attach.ErrRefused)

	reader := volume
	reader.Access = attach.SingleNodeReaderOnly
	require.Equal(t, "text", f.ReadFile(f.Stage(reader)+"/file"))
	require.Contains(t, guest.Run(t, "dmsetup", "info"), "READ-ONLY")
	f.Unstage(reader)

	file := f.WriteFile(f.Stage(volume)+"/second", "more text")
	require.Contains(t, readTable(t), strconv.FormatInt((2*diskSize-luks.HeaderSize)/512, 10))
	require.NotContains(t, readTable(t), "allow_discards")
	f.Stage(volume)
	f.RequireNoSecret(testPassphrase, strings.Fields(guest.Run(t, "dmsetup", "table", "--target=crypt", "--showkeys"))[5])

	require.NoError(t, os.Truncate(image, 3*diskSize+1024))
	f.Expand(volume, 0)
	require.Contains(t, readTable(t), strconv.FormatInt((3*diskSize-luks.HeaderSize)/512, 10))
	f.Unstage(volume)
	require.NotContains(t, readTable(t), "crypt")

	// A mapping opened by cryptsetup must read what was written through the dmsetup table.
	require.NoError(t, os.Truncate(image, 3*diskSize+4096))
	f.Stage(volume)
	require.Equal(t, "more text", f.ReadFile(file))
	f.Unstage(volume)
}

func TestGuestUnalignedOpenVerifiesChecksum(t *testing.T) {
	f, volume, image := createLUKS4096(t)
	require.NoError(t, os.Truncate(image, diskSize+512))
	// On a read-only device, cryptsetup uses the second copy of the header and cannot repair the first.
	guest.Shell(t, `at=$(grep -abo -m1 '"iv_tweak":"0"' "$1" | head -1 | cut -d: -f1)
		printf 8 | dd of="$1" bs=1 seek=$((at + 12)) conv=notrunc`, image)
	volume.Block, volume.Access = true, attach.SingleNodeReaderOnly
	require.ErrorContains(t, f.TryStage(volume, time.Minute), "checksum")
	f.RequireClean()
}

func TestGuestSectorSizeChange(t *testing.T) {
	for _, sectorSizes := range [][]string{{"512", "4096"}, {"4096", "512"}} {
		t.Run(strings.Join(sectorSizes, "To"), func(t *testing.T) {
			f := nodefixture.New(t, rigs.Kernel(t), luks.Encrypted{})
			image := f.NewImage(diskSize)
			for i, sectorSize := range sectorSizes {
				device := strings.TrimSpace(guest.Run(t, "losetup", "--find", "--show", "--sector-size", sectorSize, image))
				volume := newVolumeOn(&contract.Disk{Path: device}, "v")
				file := f.Stage(volume) + "/file"
				if i == 0 {
					f.WriteFile(file, "text")
				}
				require.Equal(t, "text", f.ReadFile(file))
				f.Unstage(volume)
				guest.Run(t, "losetup", "--detach", device)
				require.NoError(t, os.Truncate(image, diskSize+512))
			}
		})
	}
}
