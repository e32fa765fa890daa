package mount_test

import (
	"fmt"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/internal/sys"
	"github.com/blockdock/blockdock/internal/testutil/testenv"
	"github.com/blockdock/blockdock/mount"
)

// These tests cover filesystems that other tools made, and those that move to other nodes.

// newDirtyDisk returns a snapshot of a mounted ext4 whose journal has the file "late".
func newDirtyDisk(t *testing.T) disk {
	return attachImage(t, createCrashImage(t, newSystem(t), "ext4"))
}

func TestUnknownFsckFeatureIsNotCorruption(t *testing.T) {
	m, d := newSystem(t), newDirtyDisk(t)
	testenv.RunTool(t, "debugfs", "-w", "-R", "feature FEATURE_C30", d.device)
	err := m.Check(t.Context(), testenv.AttachLoop(t, testenv.CopyImage(t, d.image)), mount.CheckIfNeeded)
	require.ErrorIs(t, err, mount.ErrToolMissing)
	require.NotErrorIs(t, err, mount.ErrCorrupt)

	require.False(t, d.mount(t, m, "ext4").Checked)
	require.FileExists(t, d.target+"/late")
	d.unmount(t, m)

	f := d.buildFilesystem("ext4")
	f.Check = mount.CheckAlways
	_, err = m.MountDevice(t.Context(), f)
	require.ErrorContains(t, err, "install a newer e2fsprogs")
}

func TestMountAfterFsckFailure(t *testing.T) {
	const tooOld = "echo 'e2fsck: Get a newer version of e2fsck!' >&2; exit 12"
	for _, c := range []struct {
		script            string
		hasErrors, mounts bool
	}{{"exit 8", false, true}, {"exit 12", false, true}, {tooOld, true, true}, {"exit 8", true, false}, {"exit 4", false, false}, {"kill -9 $$", false, false}} {
		d := newDirtyDisk(t)
		if c.hasErrors {
			testenv.RunTool(t, "debugfs", "-w", "-R", "ssv state 2", d.device)
		}
		_, err := newSystemWithStubTool(t, "e2fsck", c.script).MountDevice(t.Context(), d.buildFilesystem("ext4"))
		require.Equal(t, c.mounts, err == nil, "%+v: %v", c, err)
	}
}

func TestRecoverFromKilledFsck(t *testing.T) {
	m, tornCount := newSystem(t), 0
	snapshot := createCrashImage(t, m, "ext4")
	for n := 1; ; n++ {
		d := attachImage(t, testenv.CopyImage(t, snapshot))
		// Only the superblock and messages go through write; blocks use pwrite64.
		killingSystem := newSystemWithStubTool(t, "e2fsck", fmt.Sprintf(`exec strace -o /dev/null -e trace=write -e inject=write:signal=KILL:when=%d e2fsck "$@"`, n))
		if killingSystem.Check(t.Context(), d.device, mount.CheckIfNeeded) == nil {
			break
		}
		if strings.Contains(testenv.RunTool(t, "sh", "-c", `dumpe2fs -h "$1" 2>&1; true`, "sh", d.device), "checksum does not match") {
			tornCount++
		}
		d.mount(t, m, "ext4")
		require.Equal(t, "old", d.readFile(t))
		require.FileExists(t, d.target+"/late")
		d.unmount(t, m)
		testenv.RunTool(t, "e2fsck", "-fn", d.device)
	}
	require.Positive(t, tornCount)
}

func TestGrowMultiDeviceBtrfs(t *testing.T) {
	m, first, second := newSystem(t), newDisk(t, 512*mib), newDisk(t, 512*mib)
	testenv.RunTool(t, "mkfs.btrfs", "-q", first.device)
	first.mount(t, m, "btrfs")
	testenv.RunTool(t, "btrfs", "device", "add", second.device, first.target)
	requireGrowthTo := func(size int64) {
		t.Helper()
		grew, err := m.Grow(t.Context(), first.target)
		require.NoError(t, err)
		require.True(t, grew)
		require.Contains(t, testenv.RunTool(t, "btrfs", "filesystem", "show", "--raw", first.target), fmt.Sprint("devid    2 size ", size))
	}
	resizeDisk(t, first, 600*mib)
	resizeDisk(t, second, 640*mib)
	require.NoError(t, m.Unmount(t.Context(), first.target))
	require.False(t, first.mount(t, m, "btrfs").CanGrow, "the second device's space was not checked")
	requireGrowthTo(640 * mib)

	testenv.RunTool(t, "btrfs", "device", "remove", first.device, first.target)
	resizeDisk(t, second, 768*mib)
	requireGrowthTo(768 * mib)
}

func TestGrowRespectsExt32BitLimit(t *testing.T) {
	m, d := newSystem(t), newDisk(t, 16*mib)
	testenv.RunTool(t, "mkfs.ext4", "-q", "-b", "1024", "-O", "^64bit", d.device)
	d.mount(t, m, "ext4")
	resizeDisk(t, d, 5<<40)
	_, err := m.Grow(t.Context(), d.target)
	require.ErrorContains(t, err, "without the 64bit feature")
	require.EqualValues(t, blockdock.CodeOutOfRange, blockdock.Code(err))
}

func TestFormatSupports4096ByteSectors(t *testing.T) {
	m := newSystem(t)
	for _, c := range []struct {
		fsType string
		size   int64
	}{{"ext2", 2 * mib}, {"ext3", 8 * mib}, {"ext4", mib}, {"ext4", 400 * mib}, {"xfs", 400 * mib}, {"btrfs", 400 * mib}} {
		d := newDisk(t, c.size)
		d.mount(t, m, c.fsType)
		d.writeFile(t, "text")
		d.unmount(t, m)
		testenv.RunTool(t, "losetup", "--sector-size", "4096", d.device)
		d.mount(t, m, c.fsType)
		require.Equal(t, "text", d.readFile(t))
	}
}

func TestFormatExt3RequiresJournal(t *testing.T) {
	m := newSystem(t)
	require.ErrorIs(t, m.Format(t.Context(), newDisk(t, mib).device, "ext3", mount.FormatOptions{}), mount.ErrTooSmall)
	for _, c := range []struct {
		size     int64
		options  mount.FormatOptions
		expected error
	}{
		{2 * mib, mount.FormatOptions{BlockSize: 4096}, mount.ErrTooSmall},
		{200 * mib, mount.FormatOptions{Extra: []string{"-O extent"}}, mount.ErrInvalid},
	} {
		d := newDisk(t, c.size)
		require.ErrorIs(t, m.Format(t.Context(), d.device, "ext3", c.options), c.expected)
		require.Equal(t, "ext3", d.mount(t, m, "ext3").Contents.Type)
	}
}

func TestOldestKernelDisablesOrphanFile(t *testing.T) {
	config := testenv.NewTmpfsDir(t) + "/mke2fs.conf"
	require.NoError(t, os.WriteFile(config, []byte("[fs_types]\next4 = {\nfeatures = has_journal,extent,orphan_file\n}\nsmall = {\ninode_ratio = 4096\n}\n"), 0o600))
	m := newSystemWithStubTool(t, "mkfs.ext4", "MKE2FS_CONFIG="+config+` exec mkfs.ext4 "$@"`)
	for _, c := range []struct {
		options  mount.FormatOptions
		expected bool
	}{
		{mount.FormatOptions{OldestKernel: "5.15"}, true},
		{mount.FormatOptions{OldestKernel: "5.14", Label: "orphan_file"}, false},
		{mount.FormatOptions{OldestKernel: "5.14", Extra: []string{"-O quota"}}, false},
		{mount.FormatOptions{OldestKernel: "5.14", Extra: []string{"-Oorphan_file"}}, true},
	} {
		d := newDisk(t, 32*mib)
		require.NoError(t, m.Format(t.Context(), d.device, "ext4", c.options))
		require.Equal(t, c.expected, strings.Contains(testenv.RunTool(t, "dumpe2fs", "-h", d.device), "Orphan file inode"), "%+v", c.options)
	}
}

func TestLabelKeepsCompatibilityFlags(t *testing.T) {
	m := newSystemWithStubTool(t, "mkfs.xfs", `[ "$1" = -V ] && exec echo mkfs.xfs version 6.18.0; echo "$@" >&2; exit 1`)
	for _, options := range []mount.FormatOptions{{Label: "parent"}, {Label: "-nparent=1"}, {Extra: []string{"-L", "parent=1"}}} {
		options.OldestKernel = "6.1"
		err := m.Format(t.Context(), newDisk(t, 320*mib).device, "xfs", options)
		require.ErrorContains(t, err, "-i exchange=0 -n parent=0 -m metadir=0")
	}
}

func TestHungDeviceCallLimit(t *testing.T) {
	hung, other := newDisk(t, mib), newDisk(t, mib)
	var blockedCount atomic.Int32
	resume := make(chan struct{})
	m := mount.New(mount.Config{Namespace: testenv.WithInterceptor(nil, func(call sys.Call, do func() error) error {
		if call.Op == "DiskRead" && call.Args[0] == hung.device {
			blockedCount.Add(1)
			<-resume
		}
		return do()
	})})
	var probes errgroup.Group
	for range 30 {
		probes.Go(func() error {
			_, err := m.Probe(contextWithTimeout(t, 500*time.Millisecond), hung.device)
			return err
		})
	}
	assert.ErrorIs(t, probes.Wait(), mount.ErrInProgress)
	assert.LessOrEqual(t, blockedCount.Load(), int32(2))
	_, err := m.Probe(t.Context(), other.device)
	assert.NoError(t, err)
	close(resume)
	_, err = m.Probe(t.Context(), hung.device)
	require.NoError(t, err)
}
