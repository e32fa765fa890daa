package guest

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/blockdock/blockdock/internal/testutil/guest/protocol"
)

// Kind is a bus and the identity of a disk on it: [Virtio], [SCSI], [NVMe] or [NVMePCI].
type Kind interface {
	plug(tb testing.TB, size int64) backend
}

// Virtio is a virtio-blk disk. The bus carries only the first 20 characters of the serial.
type Virtio struct{ Serial string }

// SCSI is a disk on a virtio-scsi controller. Empty fields get QEMU's defaults.
type SCSI struct {
	Serial   string // VPD page 0x80, up to 36 characters
	WWN      uint64 // the NAA identifier in VPD page 0x83
	DeviceID string // the vendor's identifier in VPD page 0x83; the default is Serial, cut to 20
	Vendor   string
	Product  string
	At       *Address // nil is LUN 0 of a free target

	// Silent puts the disk on a second controller, which sends the kernel no hotplug or resize events. The disk, or its
	// new size, appears only after a rescan, so Plug and Resize do not wait for that.
	Silent bool
}

// Address is a target and LUN on a SCSI controller.
type Address = protocol.Address

// NVMePCI is a PCI controller with one namespace. QEMU can neither resize it nor give it a model
// or namespace identifiers when it is hot-plugged: [NVMe] can.
type NVMePCI struct{ Serial string }

func (v Virtio) plug(tb testing.TB, size int64) backend {
	tb.Helper()
	return plugEmulated(tb, protocol.Disk{Bus: protocol.Virtio, Size: size, Device: protocol.Device{Serial: v.Serial}})
}

func (s SCSI) plug(tb testing.TB, size int64) backend {
	tb.Helper()
	return plugEmulated(tb, protocol.Disk{
		Bus: protocol.SCSI, Size: size, Address: s.At, Silent: s.Silent,
		Device: protocol.Device{Serial: s.Serial, WWN: s.WWN, DeviceID: s.DeviceID, Vendor: s.Vendor, Product: s.Product},
	})
}

func (n NVMePCI) plug(tb testing.TB, size int64) backend {
	tb.Helper()
	Run(tb, "modprobe", "nvme")
	return plugEmulated(tb, protocol.Disk{Bus: protocol.NVMe, Size: size, Device: protocol.Device{Serial: n.Serial}})
}

// backend is the storage side of a disk.
type backend struct {
	glob   string // matches the disk's directory in sysfs
	silent bool
	resize func(size int64)
	unplug func()
}

func plugEmulated(tb testing.TB, disk protocol.Disk) backend {
	tb.Helper()
	reply := sendRequest(tb, protocol.Request{Plug: &disk})
	return backend{
		glob:   reply.Glob,
		silent: disk.Silent,
		resize: func(size int64) {
			sendRequest(tb, protocol.Request{Resize: &protocol.Resize{Disk: reply.Disk, Size: size}})
		},
		unplug: func() { sendRequest(tb, protocol.Request{Unplug: reply.Disk}) },
	}
}

// Disk is a plugged disk.
type Disk struct {
	tb        testing.TB
	backend   backend
	unplugged bool
}

// Plug hot-plugs a disk of size bytes that reads as zeros, and returns when its node is in /dev.
// It does not wait for udev: see [Settle]. The disk is unplugged when the test ends.
func Plug(tb testing.TB, kind Kind, size int64) *Disk {
	tb.Helper()
	disk := &Disk{tb: tb, backend: kind.plug(tb, size)}
	tb.Cleanup(disk.Unplug)
	if !disk.backend.silent {
		disk.Path()
	}
	return disk
}

// Path returns the disk's node, such as /dev/vdb, once it can be opened.
func (d *Disk) Path() string {
	d.tb.Helper()
	var path string
	waitUntil(d.tb, "a disk at "+d.backend.glob, func() bool {
		dir := d.findSysfsDir()
		if dir == "" {
			return false
		}
		// The node exists a moment before the kernel allows an open.
		path = "/dev/" + filepath.Base(dir)
		file, err := os.Open(path)
		return err == nil && file.Close() == nil
	})
	return path
}

// Resize changes the disk's size, and returns when the kernel reports the new size.
func (d *Disk) Resize(size int64) {
	d.tb.Helper()
	d.backend.resize(size)
	if d.backend.silent {
		return
	}
	waitUntil(d.tb, "the new size of "+d.backend.glob, func() bool {
		sectors, err := os.ReadFile(d.findSysfsDir() + "/size")
		return err == nil && strings.TrimSpace(string(sectors)) == strconv.FormatInt(size/512, 10)
	})
}

// Unplug removes the disk, even if it is in use, and returns when it is gone from sysfs.
func (d *Disk) Unplug() {
	d.tb.Helper()
	if d.unplugged {
		return
	}
	d.unplugged = true
	d.backend.unplug()
	if dir := d.findSysfsDir(); d.backend.silent && dir != "" {
		require.NoError(d.tb, os.WriteFile(dir+"/device/delete", []byte("1"), 0))
	}
	waitUntil(d.tb, "the removal of "+d.backend.glob, func() bool { return d.findSysfsDir() == "" })
}

// findSysfsDir returns the disk's directory, or "" if the kernel does not have the disk.
func (d *Disk) findSysfsDir() string {
	d.tb.Helper()
	dirs, err := filepath.Glob(d.backend.glob)
	require.NoError(d.tb, err)
	if len(dirs) == 0 {
		return ""
	}
	return dirs[0]
}
