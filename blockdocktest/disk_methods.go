package blockdocktest

import (
	"slices"
	"syscall"

	"github.com/blockdock/blockdock"
)

// Name returns the kernel's name for the disk, such as "sda".
func (d *Disk) Name() string { return d.name }

// Node returns the path of the device node, such as "/dev/sda".
func (d *Disk) Node() string { return "/dev/" + d.name }

// Path returns the first of [DiskSpec.Links], or the device node if there are none.
func (d *Disk) Path() string {
	if len(d.spec.Links) > 0 {
		return d.spec.Links[0]
	}
	return d.Node()
}

// Number returns the device number.
func (d *Disk) Number() blockdock.Number { return d.number }

// Folder returns the path of the disk's directory in sysfs.
func (d *Disk) Folder() string {
	defer d.m.lock()()
	return d.sysfsDir.path()
}

// Size returns the size in bytes.
func (d *Disk) Size() int64 {
	defer d.m.lock()()
	return d.spec.Size
}

// Spec returns a [DiskSpec] that plugs in the same disk again, with its contents, on this host or another.
func (d *Disk) Spec() DiskSpec {
	defer d.m.lock()()
	d.m.saveFiles()
	spec := d.spec
	if spec.Over != nil {
		spec.Offset -= spec.Over.spec.Offset
	}
	return spec
}

// Snapshot returns a copy of the disk's data, for [DiskSpec.Store]. It includes the files of a mounted filesystem.
func (d *Disk) Snapshot() *Store {
	defer d.m.lock()()
	d.m.saveFiles()
	return d.spec.Store.Copy(d.spec.Offset, d.spec.Size)
}

// Bytes returns a copy of length raw bytes at offset.
func (d *Disk) Bytes(offset, length int64) []byte {
	defer d.m.lock()()
	d.m.saveFiles()
	return d.read(offset, length)
}

// Put writes raw bytes at offset, even if the disk is write-protected or in use. It panics if they do not fit.
func (d *Disk) Put(offset int64, data []byte) {
	defer d.m.lock()()
	if offset < 0 || offset+int64(len(data)) > d.spec.Size {
		panicOnError(pathError("write", d.Node(), syscall.ENOSPC))
	}
	d.write(offset, data)
}

// Resize changes the disk's size in bytes, as a cloud provider would. A filesystem on the disk keeps its size.
func (d *Disk) Resize(size int64) {
	defer d.m.lock()()
	d.resize(size)
}

// SetReadOnly turns write protection on or off.
func (d *Disk) SetReadOnly(readOnly bool) {
	defer d.m.lock()()
	d.spec.ReadOnly = readOnly
}

// FailIO makes every read and write fail with err, which shuts down a mounted filesystem. A nil err restores I/O.
func (d *Disk) FailIO(err error) {
	defer d.m.lock()()
	d.m.saveFiles()
	d.injectedErr = err
	d.m.shutDownFailedFilesystems()
}

// Link adds a symlink to the device node at path, as udev does some time after the node appears.
func (d *Disk) Link(path string) {
	defer d.m.lock()()
	d.addSymlink(path)
}

// Unplug removes the disk, even if it is mounted or open. A filesystem on it stays mounted, and fails. Once the disk is
// no longer in use, the next disk may get its name and device number.
func (d *Disk) Unplug() {
	defer d.m.lock()()
	d.unplug()
}

// Remove unplugs the disk, or fails with EBUSY if it is in use.
func (d *Disk) Remove() error {
	defer d.m.lock()()
	if d.inUse() {
		return pathError("remove", d.Node(), syscall.EBUSY)
	}
	d.unplug()
	return nil
}

// Plugged reports whether the disk is still plugged in.
func (d *Disk) Plugged() bool {
	defer d.m.lock()()
	return !d.unplugged
}

// InUse reports whether the disk or one of its partitions is open, mounted, or held by another device.
func (d *Disk) InUse() bool {
	defer d.m.lock()()
	return d.inUse()
}

func (d *Disk) inUse() bool {
	return d.useCount > 0 || slices.ContainsFunc(d.partitions, (*Disk).inUse)
}

// SetHolds replaces the lower disks of d, as when a map gains or loses a path. It fails as AddDisk does.
func (m *model) SetHolds(d *Disk, holds []*Disk) error {
	defer m.lock()()
	added := slices.DeleteFunc(slices.Clone(holds), func(lower *Disk) bool { return slices.Contains(d.lower, lower) })
	for _, lower := range added {
		if err := lower.checkHoldable(); err != nil {
			return pathError("hold", lower.Node(), err)
		}
	}
	for _, lower := range added {
		d.holdLower(lower)
	}
	for _, lower := range d.lower {
		if !slices.Contains(holds, lower) {
			d.releaseLower(lower)
		}
	}
	d.lower = slices.Clone(holds)
	return nil
}
