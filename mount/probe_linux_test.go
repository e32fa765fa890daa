package mount_test

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	mountutils "k8s.io/mount-utils"
	"k8s.io/utils/exec"

	"github.com/blockdock/blockdock/internal/testutil/testenv"
	"github.com/blockdock/blockdock/mount"
)

const occupiedDiskSize = 320 * mib

// occupiedDiskCase describes one kind of data on a disk.
type occupiedDiskCase struct {
	name string
	// script runs with the image as $1, and then data is written at offset.
	script string
	offset int64
	data   []byte
	// expectedType is Contents.Type. looksLikeNoise indicates that the disk is indistinguishable from a new encrypted
	// one.
	expectedType           string
	backup, looksLikeNoise bool
}

func listOccupiedDiskCases() []occupiedDiskCase {
	content := bytes.Repeat([]byte("a row of a table\n"), 4096)
	const keyFile = `echo key | cryptsetup luksFormat -q --pbkdf pbkdf2 --pbkdf-force-iterations 1000 "$1" -`
	return []occupiedDiskCase{
		{name: "ext4 without its superblock", script: `mkfs.ext4 -q -b 4096 "$1"`, offset: 1024, data: make([]byte, 1024), expectedType: "ext4", backup: true},
		{name: "ext4 without its first 8 MiB", script: `mkfs.ext4 -q -b 1024 "$1"`, data: make([]byte, 8*mib), expectedType: "ext4", backup: true},
		{name: "ext4 under noise", script: `mkfs.ext4 -q -b 4096 "$1"`, data: generateNoise(40 * mib), expectedType: "ext4", backup: true},
		{name: "xfs without its first MiB", script: `mkfs.xfs -q "$1"`, data: make([]byte, mib), expectedType: "xfs", backup: true},
		{name: "btrfs without its first MiB", script: `mkfs.btrfs -q "$1"`, data: make([]byte, mib), expectedType: "btrfs", backup: true},
		{name: "LUKS", script: keyFile, expectedType: "crypto_LUKS"},
		{name: "LUKS without its first header", script: keyFile, data: make([]byte, 4096), expectedType: "crypto_LUKS"},
		{name: "swap", script: `mkswap -q "$1"`, expectedType: "swap"},
		{name: "FAT", script: `mkfs.vfat "$1"`, expectedType: "vfat"},
		{name: "GPT", script: `printf 'label: gpt\n,\n' | sfdisk -q "$1"`, expectedType: "gpt"},
		{name: "GPT with only its backup", script: `printf 'label: gpt\n,\n' | sfdisk -q "$1"`, data: make([]byte, mib), expectedType: "gpt"},
		{name: "MBR", script: `echo , | sfdisk -q "$1"`, expectedType: "dos"},
		{name: "MBR over an old ext4", script: `mkfs.ext4 -q "$1" && echo , | sfdisk -q --wipe never "$1"`, expectedType: "dos+ext4"},
		{name: "ext4 in a RAID member", script: `mkfs.ext4 -q "$1" 318M`, offset: occupiedDiskSize - 8192, data: []byte{0xfc, 0x4e, 0x2b, 0xa9}, expectedType: "linux_raid_member"},
		{name: "an ext4 journal", script: `mkfs.ext4 -q -O journal_dev "$1" 8M`, expectedType: "jbd"},
		{name: "a database at the start", data: content},
		{name: "a database in the middle", offset: occupiedDiskSize / 2, data: content},
		{name: "5 MiB at an unaligned offset", offset: 201*mib + 12345, data: bytes.Repeat([]byte("x"), 5*mib)},
		{name: "one byte at the end", offset: occupiedDiskSize - 1, data: []byte{1}},
		{name: "encrypted without a header", data: generateNoise(16 * mib), looksLikeNoise: true},
	}
}

func (u occupiedDiskCase) createDisk(t *testing.T) disk {
	image := testenv.NewImage(t, occupiedDiskSize)
	if u.script != "" {
		testenv.RunTool(t, "sh", "-c", u.script, "sh", image)
	}
	testenv.WriteAt(t, image, u.offset, u.data)
	return attachImage(t, image)
}

func TestOccupiedDisksAreNeverFormatted(t *testing.T) {
	testenv.NeedRoot(t)
	mountUtils := mountutils.SafeFormatAndMount{Exec: exec.New()}
	var misreadAsBlank []string
	for _, used := range listOccupiedDiskCases() {
		t.Run(used.name, func(t *testing.T) {
			m, d := newSystem(t), used.createDisk(t)
			before := testenv.ComputeChecksum(t, d.image)
			for _, mayBeNoise := range []bool{false, !used.looksLikeNoise} {
				f := d.buildFilesystem("")
				f.Format = mount.FormatOptions{Noise: mayBeNoise, Discard: true}
				_, err := m.MountDevice(t.Context(), f)
				var occupied *mount.OccupiedError
				require.ErrorAs(t, err, &occupied)
				require.Equal(t, used.expectedType, occupied.Contents.Type)
				require.Equal(t, used.backup, occupied.Contents.Backup)
			}
			require.Equal(t, before, testenv.ComputeChecksum(t, d.image))
			if format, err := mountUtils.GetDiskFormat(d.device); err == nil && format == "" {
				misreadAsBlank = append(misreadAsBlank, used.name)
			}
		})
	}
	t.Logf("of %d disks, mount-utils reports %d as blank: %s", len(listOccupiedDiskCases()), len(misreadAsBlank), strings.Join(misreadAsBlank, "; "))
}

func TestNoiseIsFormattedOnlyIfDeclared(t *testing.T) {
	m, d := newSystem(t), newDisk(t, 32*mib)
	testenv.WriteAt(t, d.image, 0, generateNoise(32*mib))
	testenv.WriteAt(t, d.image, 4*mib, make([]byte, 4096))
	testenv.WriteAt(t, d.image, 1024+56, []byte{0x53, 0xef}) // ext's magic, as random data may contain.
	f := d.buildFilesystem("ext4")
	_, err := m.MountDevice(t.Context(), f)
	require.ErrorIs(t, err, mount.ErrOccupied)

	f.Format.Noise = true
	mounted, err := m.MountDevice(t.Context(), f)
	require.NoError(t, err)
	require.True(t, mounted.Formatted)
}

func TestProbeMatchesBlkid(t *testing.T) {
	m := newSystem(t)
	for _, script := range []string{
		"mkfs.ext2 -L a", "mkfs.ext3 -b 2048", "mkfs.ext4 -L 'sixteen bytes ok'", "mkfs.ext4 -O ^has_journal", "mkfs.ext4 -O bigalloc",
		"mkfs.xfs -L label", "mkfs.xfs -b size=1024", "mkfs.btrfs -L 'é b'", "mkfs.btrfs --mixed",
	} {
		d := newDisk(t, occupiedDiskSize)
		testenv.RunTool(t, "sh", "-c", script+` -q "$1"`, "sh", d.device)
		blkid := func(tag string) string { return testenv.RunTool(t, "blkid", "-p", "-o", "value", "-s", tag, d.device) }
		contents, err := m.Probe(t.Context(), d.device)
		require.NoError(t, err)
		require.Equal(t, mount.Contents{Verdict: mount.Occupied, Type: blkid("TYPE"), UUID: blkid("UUID"), Label: blkid("LABEL")}, contents, script)
	}
}

func TestProbeBypassesPageCache(t *testing.T) {
	m, d := newSystem(t), newDisk(t, 16*mib)
	cached, err := os.ReadFile(d.device)
	require.NoError(t, err)
	require.Equal(t, make([]byte, 16*mib), cached)
	testenv.RunTool(t, "mkfs.ext4", "-q", d.image) // As another node would.
	contents, err := m.Probe(t.Context(), d.device)
	require.NoError(t, err)
	require.Equal(t, "ext4", contents.Type)
}

func TestSymlinkChangeDoesNotRedirectMkfs(t *testing.T) {
	blank, used := newDisk(t, 16*mib), newDisk(t, 16*mib)
	testenv.RunTool(t, "mkfs.ext4", "-q", used.device)
	before := testenv.ComputeChecksum(t, used.image)
	link := filepath.Join(testenv.NewTmpfsDir(t), "by-id")
	m := newSystemWithStubTool(t, "mkfs.ext4", "ln -sfn "+used.device+" "+link+` && exec mkfs.ext4 "$@"`)

	require.ErrorIs(t, m.Format(t.Context(), link, "ext4", mount.FormatOptions{}), mount.ErrNotFound)
	require.NoError(t, os.Symlink(blank.device, link))
	require.NoError(t, m.Format(t.Context(), link, "ext4", mount.FormatOptions{}))
	require.Equal(t, before, testenv.ComputeChecksum(t, used.image))
	require.False(t, blank.mount(t, m, "ext4").Formatted)
}

func TestProbeUnalignedSizes(t *testing.T) {
	m := newSystem(t)
	for _, size := range []int64{512, 4096 + 512, mib + 512, 64*mib + 3*512, 2<<40 + 512} {
		d := newDisk(t, size)
		contents, err := m.Probe(t.Context(), d.device)
		require.NoError(t, err)
		require.Equal(t, mount.Blank, contents.Verdict, size)
		testenv.WriteAt(t, d.image, size-1, []byte{1})
		contents, err = m.Probe(t.Context(), d.device)
		require.NoError(t, err)
		require.Equal(t, mount.Contents{Verdict: mount.Occupied, Offset: size - 512}, contents)
	}
}
