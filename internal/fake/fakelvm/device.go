package fakelvm

import (
	"errors"
	"slices"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/blockdocktest"
	"github.com/blockdock/blockdock/internal/ondisk/pvheader"
)

const (
	// DataStart is where the extents of a physical volume begin.
	DataStart     = mib
	minDeviceSize = 2 * mib
	// The label is the second sector.
	labelStart, labelLength, uuidStart = 512, 512, 512 + 32
)

// device is a physical volume.
type device struct {
	id    uuid
	group *group
	tags  []string
	// size is the disk's when lvm last measured it.
	size  int64
	bytes *blockdocktest.Store
	// start is the byte offset of the first extent.
	start int64
	// disk is where this command's scan found it, or nil.
	disk *blockdocktest.Disk
}

func (d *device) isMissing() bool { return d.disk == nil }

func (d *device) path() string {
	if d.isMissing() {
		return "[unknown]"
	}
	return d.disk.Node()
}

func (d *device) extents() int64 { return (d.size - DataStart) / d.group.extentSize }

// scanDevices reads the labels on paths or, if that is empty, on every disk. Where a multipath map and its paths have
// the same label, the map is the later disk, and wins.
func (l *LVM) scanDevices(paths []string) {
	for _, d := range l.devices {
		d.disk = nil
	}
	if len(paths) == 0 {
		for _, disk := range l.model.Disks() {
			paths = append(paths, disk.Node())
		}
	}
	for _, path := range paths {
		id := l.readLabel(path)
		if i := slices.IndexFunc(l.devices, func(d *device) bool { return d.id == id }); i >= 0 {
			l.devices[i].disk, _ = l.model.DiskAt(path)
		}
	}
}

// readLabel returns "" for an unreadable disk, which lvm skips.
func (l *LVM) readLabel(path string) (id uuid) {
	disk, err := l.model.OpenDisk(path, 0)
	if err != nil {
		return ""
	}
	defer disk.Close()
	_ = disk.Read([]blockdock.Range{{Length: 4 * kib}}, func(_ int, data []byte) {
		if data != nil {
			id = uuid(data[uuidStart:][:32])
		}
	})
	return id
}

// findDevice returns the physical volume at a path.
func (l *LVM) findDevice(path string) (*device, error) {
	disk, _ := l.model.DiskAt(path)
	if i := slices.IndexFunc(l.devices, func(d *device) bool { return d.disk == disk }); i >= 0 && disk != nil {
		return l.devices[i], nil
	}
	return nil, newLVMError("Failed to find physical volume %q", path)
}

// ensureUnusedDevices returns physical volumes that are in no group, and labels the disks that have no label yet.
func (l *LVM) ensureUnusedDevices(paths []string) (devices []*device, _ error) {
	for _, path := range paths {
		d, err := l.findDevice(path)
		if err != nil {
			if d, err = l.writeLabel(path); err != nil {
				return nil, err
			}
		}
		if d.group != nil {
			return nil, newLVMError("Physical volume '%s' is already in volume group '%s'", path, d.group.name)
		}
		devices = append(devices, d)
	}
	return devices, nil
}

func (l *LVM) writeLabel(path string) (*device, error) {
	open, err := l.model.OpenDisk(path, blockdock.DiskWrite|blockdock.DiskExclusive)
	if err != nil {
		return nil, newLVMError("Can't open %s exclusively: %v", path, err)
	}
	defer open.Close()
	if open.Info().Size < minDeviceSize {
		return nil, newLVMError("Cannot use %s: device is too small (pv_min_size)", path)
	}
	d := &device{id: newUUID(), size: open.Info().Size}
	if err := open.WriteAt(pvheader.Encode(string(d.id), 0), 0); err != nil {
		return nil, err
	}
	d.disk, err = l.model.DiskAt(path)
	if err != nil {
		return nil, err
	}
	spec := d.disk.Spec()
	d.bytes, d.start = spec.Store, spec.Offset+DataStart
	if spec.Over != nil {
		d.start += spec.Over.Spec().Offset
	}
	l.devices = append(l.devices, d)
	return d, nil
}

func (l *LVM) createDevices(c *command) error {
	_, err := l.ensureUnusedDevices(c.arguments)
	return err
}

func (l *LVM) forEachDevice(c *command, handle func(*device) error) (errs error) {
	for _, path := range c.arguments {
		d, err := l.findDevice(path)
		if err == nil {
			err = handle(d)
		}
		errs = errors.Join(errs, err)
	}
	return errs
}

func (l *LVM) removeDevices(c *command) error {
	return l.forEachDevice(c, func(d *device) error {
		if d.group != nil {
			return newLVMError("PV %s is used by VG %s so please use vgreduce first", d.path(), d.group.name)
		}
		d.disk.Put(labelStart, make([]byte, labelLength))
		l.devices = removeItem(l.devices, d)
		return nil
	})
}

func (l *LVM) resizeDevices(c *command) error {
	return l.forEachDevice(c, func(d *device) error {
		size := d.disk.Size()
		if d.group == nil {
			d.size = size
			return nil
		}
		return l.update(d.group, func() error {
			if used := d.usedRuns(); len(used) > 0 && DataStart+used[len(used)-1].end()*d.group.extentSize > size {
				return newLVMError("%s: cannot resize as later extents are allocated", d.path())
			}
			d.size = size
			return nil
		})
	})
}

func (l *LVM) changeDevices(c *command) error {
	return l.forEachDevice(c, func(d *device) error {
		if d.group == nil {
			return newLVMError("Can't change tag on Physical Volume %s not in volume group", d.path())
		}
		return l.update(d.group, func() error {
			d.tags = c.applyTags(d.tags)
			return nil
		})
	})
}

func (d *device) leaveGroup() {
	d.group, d.tags = nil, nil
	if !d.isMissing() {
		d.disk.Put(0, pvheader.Encode(string(d.id), 0))
	}
}

func removeItem[T comparable](list []T, item T) []T {
	return slices.DeleteFunc(slices.Clone(list), func(other T) bool { return other == item })
}
