//go:build guest

package guest_test

import (
	"os"
	"path/filepath"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/blockdock/blockdock/internal/testutil/guest"
)

const diskSize = 16 << 20

func readDeviceSize(t *testing.T, path string) int {
	t.Helper()
	bytes, err := strconv.Atoi(guest.Run(t, "blockdev", "--getsize64", path))
	require.NoError(t, err)
	return bytes
}

func requireSymlinks(t *testing.T, path string, symlinks ...string) {
	t.Helper()
	for _, symlink := range symlinks {
		assert.EventuallyWithT(t, func(c *assert.CollectT) {
			target, err := filepath.EvalSymlinks("/dev/disk/" + symlink)
			require.NoError(c, err)
			require.Equal(c, path, target)
		}, time.Minute, 20*time.Millisecond)
	}
}

func TestGuestPlugResizeUnplug(t *testing.T) {
	for name, c := range map[string]struct {
		kind     guest.Kind
		symlinks []string
	}{
		"virtio": {guest.Virtio{Serial: "0123456789abcdefghij-cut"}, []string{"by-id/virtio-0123456789abcdefghij"}},
		"scsi": {
			guest.SCSI{WWN: 0x6000c29123456789, Vendor: "Google", Product: "PersistentDisk", DeviceID: "pd-1", At: &guest.Address{Target: 3, LUN: 7}},
			[]string{"by-id/wwn-0x6000c29123456789", "by-path/pci-0000:00:03.0-scsi-0:0:3:7"},
		},
		"scsi by serial": {guest.SCSI{Serial: "vol-1"}, []string{"by-id/scsi-0QEMU_QEMU_HARDDISK_vol-1"}},
		"scsi by device ID": {
			guest.SCSI{Vendor: "Google", Product: "PersistentDisk", DeviceID: "pd-1"},
			[]string{"by-id/scsi-0Google_PersistentDisk_pd-1"},
		},
		"scsi at a high LUN": {guest.SCSI{Serial: "high", At: &guest.Address{LUN: 300}}, []string{"by-id/scsi-0QEMU_QEMU_HARDDISK_high"}},
		"nvme": {
			guest.NVMe{Serial: "vol0123", Model: "Amazon Elastic Block Store", NSID: 5, UUID: "11111111-2222-3333-4444-555555555555"},
			[]string{"by-id/nvme-Amazon_Elastic_Block_Store_vol0123", "by-id/nvme-uuid.11111111-2222-3333-4444-555555555555"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			disk := guest.Plug(t, c.kind, diskSize)
			path := disk.Path()
			requireSymlinks(t, path, c.symlinks...)
			assert.Equal(t, diskSize, readDeviceSize(t, path))
			disk.Resize(2 * diskSize)
			assert.Equal(t, 2*diskSize, readDeviceSize(t, path))
			disk.Unplug()
			assert.NoFileExists(t, path)
		})
	}
}

func TestGuestNVMeNamespace(t *testing.T) {
	disk := guest.Plug(t, guest.NVMe{NSID: 5, NGUID: "0123456789abcdef0123456789abcdef"}, diskSize)
	dir := "/sys/block/" + filepath.Base(disk.Path())
	assert.Equal(t, "5\n01234567-89ab-cdef-0123-456789abcdef", guest.Run(t, "cat", dir+"/nsid", dir+"/nguid"))
}

func TestGuestNVMePCI(t *testing.T) {
	disk := guest.Plug(t, guest.NVMePCI{Serial: "pci-1"}, diskSize)
	path := disk.Path()
	requireSymlinks(t, path, "by-id/nvme-QEMU_NVMe_Ctrl_pci-1")
	assert.Equal(t, diskSize, readDeviceSize(t, path))
	disk.Unplug()
	assert.NoFileExists(t, path)
}

func TestGuestUnplugWhileMounted(t *testing.T) {
	for _, kind := range []guest.Kind{guest.Virtio{}, guest.SCSI{}, guest.NVMe{}} {
		disk := guest.Plug(t, kind, diskSize)
		path, dir := disk.Path(), t.TempDir()
		guest.Shell(t, `mkfs.ext4 -q "$1"; mount "$1" "$2"`, path, dir)
		disk.Unplug()
		assert.NoFileExists(t, path)
		guest.Run(t, "umount", dir)
	}
}

func TestGuestSilentDiskRescan(t *testing.T) {
	disk := guest.Plug(t, guest.SCSI{Serial: "silent", Silent: true}, diskSize)
	guest.Settle(t)
	assert.Empty(t, guest.Run(t, "lsblk", "--scsi", "--noheadings"))
	guest.Shell(t, `for scan in /sys/class/scsi_host/*/scan; do echo 0 0 0 >$scan; done`)
	path := disk.Path()

	disk.Resize(2 * diskSize)
	assert.Equal(t, diskSize, readDeviceSize(t, path))
	guest.Shell(t, `echo 1 >/sys/block/$1/device/rescan`, filepath.Base(path))
	assert.Equal(t, 2*diskSize, readDeviceSize(t, path))
}

func TestGuestWithoutUdev(t *testing.T) {
	guest.StopUdev(t)
	disk := guest.Plug(t, guest.Virtio{Serial: "late"}, diskSize)
	assert.NotContains(t, guest.Run(t, "ps", "-eo", "comm"), "udevd")
	assert.NoFileExists(t, "/dev/disk/by-id/virtio-late")
	guest.StartUdev(t)
	assert.FileExists(t, "/dev/disk/by-id/virtio-late")
	requireSymlinks(t, disk.Path(), "by-id/virtio-late")
}

func TestGuestPowerCut(t *testing.T) {
	disks := []*guest.Disk{
		guest.Plug(t, guest.Virtio{}, diskSize),
		guest.Plug(t, guest.SCSI{}, diskSize),
		guest.Plug(t, guest.NVMe{}, diskSize),
	}
	bootIDFile := filepath.Join(guest.PersistentDir(t), "boot")
	bootID := guest.Run(t, "cat", "/proc/sys/kernel/random/boot_id")
	if guest.Boot(t) == 1 {
		require.NoError(t, os.WriteFile(bootIDFile, []byte(bootID), 0o600))
		guest.Settle(t)
		for _, disk := range disks {
			file, err := os.OpenFile(disk.Path(), os.O_WRONLY|os.O_SYNC, 0)
			require.NoError(t, err)
			_, err = file.WriteString("flushed")
			require.NoError(t, err)
			require.NoError(t, file.Close())
		}
		guest.Settle(t)
		for _, disk := range disks {
			file, err := os.OpenFile(disk.Path(), os.O_WRONLY, 0)
			require.NoError(t, err)
			defer file.Close() // It stays open, since closing would flush it.
			_, err = file.WriteString("pending")
			require.NoError(t, err)
		}
		guest.PowerCut(t)
	}
	assert.Equal(t, 2, guest.Boot(t))
	assert.NotEqual(t, bootID, guest.Run(t, "cat", bootIDFile))
	for _, disk := range disks {
		assert.Equal(t, "flushed", guest.Run(t, "head", "-c7", disk.Path()))
	}
}

func TestGuestFilesFromHost(t *testing.T) {
	assert.Equal(t, 1, guest.Boot(t), "Boot must not count another test's power cut")
	assert.Equal(t, "hello", guest.Run(t, guest.Build(t, "./testdata/hello")))
	dir := guest.FromHost(t, `printf %s "$1" >"$OUT/word"`, "it's $HOME")
	assert.Equal(t, "it's $HOME", guest.Run(t, "cat", dir+"/word"))
}

func TestGuestMachine(t *testing.T) {
	assert.Equal(t, "lo", guest.Run(t, "ls", "/sys/class/net"))
	assert.Contains(t, guest.Run(t, "ip", "address"), "127.0.0.1")
	assert.Equal(t, "shared", guest.Run(t, "findmnt", "-no", "PROPAGATION", "/"))
	assert.Equal(t, "cgroup2", guest.Run(t, "findmnt", "-no", "FSTYPE", "/sys/fs/cgroup"))
	assert.FileExists(t, "testdata/hello/main.go")
	guest.Run(t, "fallocate", "-l", "8G", filepath.Join(t.TempDir(), "large-file"))

	orphan := "/proc/" + guest.Shell(t, `sleep 0.2 & echo $!`)
	assert.EventuallyWithT(t, func(c *assert.CollectT) { assert.NoDirExists(c, orphan) }, time.Minute, 50*time.Millisecond)
}

func TestGuestLVM(t *testing.T) {
	disk := guest.Plug(t, guest.Virtio{}, diskSize)
	guest.Shell(t, `vgcreate rig "$1"; lvcreate -n one -L 4M rig`, disk.Path())
	assert.FileExists(t, "/dev/rig/one")
	guest.Run(t, "vgremove", "-f", "rig")
}
