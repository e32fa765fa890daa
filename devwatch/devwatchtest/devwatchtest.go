// Package devwatchtest tests code that waits for devices, without root and on any system.
//
// The real devwatch.Watcher runs on a Host, which is Linux in memory:
//
//	host := devwatchtest.NewHost()
//	w, err := devwatch.New(devwatch.Config{Namespace: host})
//	disk := host.Plug(devwatchtest.Virtio("vol-1", 1<<30))
//	device, err := w.Wait(ctx, devwatch.Path("/dev/disk/by-id/virtio-vol-1"))
//
// A Disk can then be resized and unplugged. The Host is the same type as in the other fakes, and [blockdocktest.Host]
// has its methods. [TestWatcher] is the contract that holds for both the fake and the kernel.
package devwatchtest

import (
	"strings"

	"github.com/blockdock/blockdock/blockdocktest"
)

type (
	// Host is a Linux host in memory, and a Namespace for any Config. "go doc blockdocktest.Host" lists its methods.
	Host = blockdocktest.Host
	// DiskSpec describes a disk for Host.Plug.
	DiskSpec = blockdocktest.DiskSpec
	// Disk is a disk of a Host. "go doc blockdocktest.Disk" lists its methods.
	Disk = blockdocktest.Disk
	// Fault describes calls for Host.Fail and Host.Hang.
	Fault = blockdocktest.Fault
)

// NewHost returns a host with no disks.
func NewHost() *Host { return blockdocktest.New() }

const byID = "/dev/disk/by-id/"

// Virtio describes a virtio disk with its udev symlink. As on a real host, the serial is truncated to 20 characters.
func Virtio(serial string, size int64) DiskSpec {
	serial = serial[:min(len(serial), 20)]
	return DiskSpec{Prefix: "vd", Size: size, Serial: serial, Links: []string{byID + "virtio-" + encodeSymlinkName(serial)}}
}

// SCSI describes a SCSI disk with a WWN such as "0x5000c500a1b2c3d4", and its udev symlinks.
func SCSI(wwn string, size int64) DiskSpec {
	wwn = strings.TrimPrefix(strings.TrimPrefix(strings.ToLower(strings.TrimSpace(wwn)), "0x"), "naa.")
	wwn = encodeSymlinkName(strings.ReplaceAll(wwn, ":", ""))
	return DiskSpec{Prefix: "sd", Size: size, WWID: "naa." + wwn, Links: []string{byID + "wwn-0x" + wwn, byID + "scsi-3" + wwn}}
}

// NVMe describes the first namespace of an NVMe controller, with its udev symlink.
func NVMe(model, serial string, size int64) DiskSpec {
	return DiskSpec{
		Prefix: "nvme0n", Size: size, Serial: serial, Links: []string{byID + "nvme-" + encodeSymlinkName(model) + "_" + encodeSymlinkName(serial)},
		Attributes: map[string]string{"device/model": model, "nsid": "1"},
	}
}

// encodeSymlinkName encodes a name as udev does in a symlink.
func encodeSymlinkName(name string) string {
	return strings.ReplaceAll(strings.Join(strings.Fields(name), "_"), "/", "_")
}
