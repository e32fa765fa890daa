//go:build guest

package cloud_test

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/blockdock/blockdock/attach"
	"github.com/blockdock/blockdock/attach/cloud"
	"github.com/blockdock/blockdock/blockdocktest"
	"github.com/blockdock/blockdock/internal/testutil/guest"
	"github.com/blockdock/blockdock/internal/testutil/nodefixture"
	"github.com/blockdock/blockdock/internal/testutil/testenv"
)

const diskSize = 32 << 20

func newNode(t testing.TB) (node *attach.Node, dir string) {
	f := nodefixture.NewWithConfig(t, blockdocktest.Rig{Dir: testenv.NewTmpfsDir(t)}, attach.Config{Kinds: kinds})
	return f.NewNode(), f.Dir
}

func requireMounted(t *testing.T, device, path string) {
	t.Helper()
	require.Equal(t, device, guest.Run(t, "findmnt", "-no", "SOURCE", path))
}

// emulatedDisk is a guest disk with the identifiers that one cloud gives it.
type emulatedDisk struct {
	disk   guest.Kind
	source cloudSource
	// symlink, if set, is created as the cloud's udev rule would create it.
	symlink string
}

func listEmulatedDisks() map[string]emulatedDisk {
	longName := "pvc-" + cinderID[:32]
	return map[string]emulatedDisk{
		"Cinder on virtio": {disk: guest.Virtio{Serial: cinderID}, source: cloud.Cinder{VolumeID: strings.ToUpper(cinderID)}},
		"Cinder on SCSI":   {disk: guest.SCSI{Serial: cinderID, Silent: true}, source: cloud.Cinder{VolumeID: cinderID}},
		"EBS":              {disk: guest.NVMe{Serial: "vol0123456789abcdef0", Model: "Amazon Elastic Block Store"}, source: cloud.EBS{VolumeID: ebsID, DevicePath: "/dev/xvdba"}},
		"GCE on SCSI":      {disk: guest.SCSI{Vendor: "Google", Product: "PersistentDisk", DeviceID: longName}, source: cloud.GCE{DeviceName: longName}},
		"GCE on NVMe":      {guest.NVMe{Model: "nvme_card-pd", NSID: 2}, cloud.GCE{DeviceName: longName}, "/dev/disk/by-id/google-" + longName},
		"vSphere on SCSI":  {disk: guest.SCSI{Vendor: "VMware", Product: "Virtual disk", Serial: vSphereID}, source: cloud.VSphere{DiskUUID: vSphereID}},
		"vSphere on NVMe":  {disk: guest.NVMe{Model: "VMware Virtual NVMe Disk", NGUID: vSphereNGUID}, source: cloud.VSphere{DiskUUID: vSphereID}},
		"Azure on SCSI":    {disk: guest.SCSI{Vendor: "Msft", Product: "Virtual Disk", At: &guest.Address{LUN: 3}, Silent: true}, source: cloud.Azure{LUN: "3"}},
		"Azure on NVMe":    {disk: guest.NVMe{Model: "MSFT NVMe Accelerator v1.0", NSID: 5}, source: cloud.Azure{LUN: "3"}},
	}
}

func (e emulatedDisk) plug(tb testing.TB) *guest.Disk {
	disk := guest.Plug(tb, e.disk, diskSize)
	if e.symlink != "" {
		guest.Settle(tb)
		require.NoError(tb, os.Symlink("../../"+filepath.Base(disk.Path()), e.symlink))
		tb.Cleanup(func() { assert.NoError(tb, os.Remove(e.symlink)) })
	}
	return disk
}

func TestGuestLifeCycle(t *testing.T) {
	for name, test := range listEmulatedDisks() {
		t.Run(name, func(t *testing.T) {
			node, dir := newNode(t)
			staging, staged := testenv.Mkdir(t, dir, "staging"), make(chan error, 1)
			go func() { staged <- node.Stage(t.Context(), attach.Volume{ID: name, Source: test.source}, staging) }()
			disk := test.plug(t)
			require.NoError(t, <-staged)
			requireMounted(t, disk.Path(), staging)
			require.NoError(t, os.WriteFile(staging+"/data", []byte(name), 0o600))

			disk.Resize(2 * diskSize)
			grown, err := node.Expand(t.Context(), attach.Expansion{ID: name, Path: staging, Size: 2 * diskSize})
			require.NoError(t, err)
			require.EqualValues(t, 2*diskSize, grown)
			var filesystem unix.Statfs_t
			require.NoError(t, unix.Statfs(staging, &filesystem))
			require.Greater(t, int64(filesystem.Blocks)*filesystem.Bsize, int64(diskSize))

			require.NoError(t, node.Unstage(t.Context(), name, staging))
			require.Equal(t, name, guest.Run(t, "debugfs", "-R", "cat /data", disk.Path()))
		})
	}
}

func TestGuestUnstageUnpluggedPartition(t *testing.T) {
	node, dir := newNode(t)
	staging := testenv.Mkdir(t, dir, "staging")
	disk := guest.Plug(t, guest.NVMePCI{Serial: "vol0123456789abcdef0"}, diskSize)
	guest.Shell(t, `printf ',8M\n,\n' | sfdisk -q --lock "$1"; udevadm settle`, disk.Path())
	require.NoError(t, node.Stage(t.Context(), attach.Volume{ID: "a", Source: cloud.EBS{VolumeID: ebsID, Partition: 2}}, staging))
	requireMounted(t, disk.Path()+"p2", staging)
	disk.Unplug()
	require.NoError(t, node.Unstage(t.Context(), "a", staging), "a disk that was detached by force")
}

func TestGuestStageIgnoresSimilarSerial(t *testing.T) {
	node, dir := newNode(t)
	disk := guest.Plug(t, guest.Virtio{Serial: "0a1b2c3d-9999-4222-8"}, diskSize)
	ctx, cancel := context.WithTimeout(t.Context(), 4*time.Second)
	defer cancel()
	err := node.Stage(ctx, attach.Volume{ID: "a", Source: cloud.Cinder{VolumeID: cinderID}}, testenv.Mkdir(t, dir, "staging"))
	require.ErrorIs(t, err, attach.ErrNotFound)
	require.ErrorContains(t, err, filepath.Base(disk.Path())+` (serial "0a1b2c3d-9999-4222-8")`)
	guest.Run(t, "cmp", "-n", "1048576", disk.Path(), "/dev/zero")
}
