package mount_test

import (
	"encoding/binary"
	"hash/crc32"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/internal/testutil/testenv"
	"github.com/blockdock/blockdock/mount"
)

// setUnknownBtrfsFeature sets an incompatible feature bit, which no btrfs tool does.
func setUnknownBtrfsFeature(t *testing.T, image string) {
	file, err := os.Open(image)
	require.NoError(t, err)
	defer file.Close()
	sb := make([]byte, 4096)
	_, err = file.ReadAt(sb, 64<<10)
	require.NoError(t, err)
	sb[188+7] |= 0x40
	binary.LittleEndian.PutUint32(sb, crc32.Checksum(sb[32:], crc32.MakeTable(crc32.Castagnoli)))
	testenv.WriteAt(t, image, 64<<10, sb)
}

func TestPermanentMountFailures(t *testing.T) {
	const zeroBtrfsTrees = `dd if=/dev/zero of=$1 bs=1M seek=1 count=63 conv=notrunc`
	for name, test := range map[string]struct {
		// script changes the image $1, and may use the second image $2.
		mkfs, script, options string
		patch                 func(*testing.T, string)
		largeSectors          bool
		kind                  error
		message               string
	}{
		"ext4 truncated":             {mkfs: "ext4", script: "truncate -s 200M $1", kind: mount.ErrTruncated, message: "335544320 bytes and the device only 209715200"},
		"ext4 unclean and truncated": {mkfs: "ext4", script: "debugfs -w -R 'ssv state 0' $1; truncate -s 200M $1", kind: mount.ErrTruncated, message: "209715200"},
		"xfs truncated":              {mkfs: "xfs", script: "truncate -s 200M $1", kind: mount.ErrTruncated, message: "209715200"},
		"btrfs truncated":            {mkfs: "btrfs", script: "truncate -s 200M $1", kind: mount.ErrTruncated, message: "209715200"},
		"ext4 sector size":           {mkfs: "ext4 -b 1024", largeSectors: true, kind: mount.ErrSectorSize, message: "1024 bytes and the device has 4096"},
		"xfs sector size":            {mkfs: "xfs -s size=512", largeSectors: true, kind: mount.ErrSectorSize, message: "512 bytes and the device has 4096"},
		"ext4 feature":               {mkfs: "ext4", script: "debugfs -w -R 'feature FEATURE_I30' $1", kind: mount.ErrUnsupportedFeature, message: "40000000"},
		"ext4 rw feature":            {mkfs: "ext4", script: "debugfs -w -R 'feature FEATURE_R30' $1", kind: mount.ErrUnsupportedFeature, message: "40000000"},
		"xfs feature":                {mkfs: "xfs", script: "xfs_db -x -c 'sb 0' -c 'write -d features_incompat 0x4000000b' $1", kind: mount.ErrUnsupportedFeature, message: "40000000"},
		"btrfs feature":              {mkfs: "btrfs", patch: setUnknownBtrfsFeature, kind: mount.ErrUnsupportedFeature, message: "40000000"},
		"ext4 root inode":            {mkfs: "ext4", script: "debugfs -w -R 'clri <2>' $1", kind: mount.ErrCorrupt, message: "e2fsck"},
		"ext4 journal":               {mkfs: "ext4", script: "debugfs -w -R 'zap_block -f <8> 0' $1", kind: mount.ErrCorrupt, message: "e2fsck"},
		"xfs root inode":             {mkfs: "xfs", script: "xfs_db -x -c 'inode 128' -c 'write -d core.magic 0' $1", kind: mount.ErrCorrupt, message: "xfs_repair"},
		"xfs checksum":               {mkfs: "xfs", script: "printf x | dd of=$1 bs=1 seek=110 conv=notrunc", kind: mount.ErrCorrupt, message: "xfs_repair"},
		"btrfs checksum":             {mkfs: "btrfs", script: "printf x | dd of=$1 bs=1 seek=65836 conv=notrunc", kind: mount.ErrCorrupt, message: "btrfs check"},
		"btrfs trees":                {mkfs: "btrfs", script: zeroBtrfsTrees, kind: mount.ErrCorrupt, message: "btrfs check"},
		"ext4 option":                {mkfs: "ext4", options: "nonsense", kind: mount.ErrBadOption, message: "nonsense"},
		"ext4 option conflict":       {mkfs: "ext4 -O ^has_journal", options: "data=journal", kind: mount.ErrBadOption, message: "data=journal"},
		"xfs option":                 {mkfs: "xfs", options: "logbufs=99", kind: mount.ErrBadOption, message: "logbufs=99"},
		"xfs norecovery":             {mkfs: "xfs", options: "norecovery", kind: mount.ErrBadOption, message: "norecovery"},
		"btrfs option":               {mkfs: "btrfs", options: "compress=unknown", kind: mount.ErrBadOption, message: "compress=unknown"},
		"btrfs subvolume":            {mkfs: "btrfs", options: "subvol=absent", kind: mount.ErrBadOption, message: "subvol=absent"},
		"xfs external log":           {mkfs: "xfs -l logdev=$2,size=64m", kind: mount.ErrMissingMember, message: "external"},
		"btrfs second device":        {mkfs: "btrfs $2", kind: mount.ErrMissingMember, message: "more devices"},
	} {
		t.Run(name, func(t *testing.T) {
			m, image := newSystem(t), testenv.NewImage(t, 320*mib)
			testenv.RunTool(t, "sh", "-ec", "mkfs."+test.mkfs+" -q $1\n"+test.script, "sh", image, testenv.NewImage(t, 320*mib))
			if test.patch != nil {
				test.patch(t, image)
			}
			d, fsType := attachImage(t, image), strings.Fields(test.mkfs)[0]
			if test.largeSectors {
				testenv.RunTool(t, "losetup", "--sector-size", "4096", d.device)
			}
			for _, err := range []error{
				d.tryMount(t, m, fsType, test.options),
				m.Mount(t.Context(), mount.Spec{Source: d.device, Target: d.target, FSType: fsType, Options: []string{test.options}}),
			} {
				require.ErrorIs(t, err, test.kind)
				require.ErrorContains(t, err, test.message)
				require.NotEqual(t, blockdock.CodeInternal, blockdock.Code(err))
			}
		})
	}
}

func TestMountErrorQuotesOnlyItsOwnKernelMessages(t *testing.T) {
	m, d := newSystem(t), newDisk(t, 16*mib)
	spec := mount.Spec{Source: d.device, Target: d.target, FSType: "ext4"}
	testenv.RunTool(t, "sh", "-ec", "mkfs.ext4 -q $1; debugfs -w -R 'feature FEATURE_I30' $1", "sh", d.device)
	require.ErrorContains(t, m.Mount(t.Context(), spec), "40000000")
	testenv.WriteAt(t, d.device, 0, make([]byte, 4096))
	err := m.Mount(t.Context(), spec)
	require.ErrorIs(t, err, mount.ErrNoFilesystem)
	require.NotContains(t, err.Error(), "40000000")
}
