package devwatch

import (
	"errors"
	"fmt"
	"path"

	"github.com/blockdock/blockdock/internal/sys"
	"github.com/blockdock/blockdock/internal/validate"
)

// Serial selects the whole disk with a serial, ignoring case. It reads sysfs and needs no udev. A virtio or QEMU disk
// that reports only the first 20 characters also matches.
func Serial(serial string) Selector {
	return selectByName("serial", serial, hasSerial)
}

// WWID selects the whole disk with a worldwide name: a SCSI WWN, or an NVMe UUID, NGUID or EUI. It reads sysfs and
// needs no udev. "0x5000c500a1b2c3d4", "naa.5000C500A1B2C3D4", "35000c500a1b2c3d4" and "50:00:c5:00:a1:b2:c3:d4" are
// the same name.
func WWID(wwid string) Selector {
	return selectByName("WWID", wwid, Identity.HasWWID)
}

// WWN is [WWID] under the name that storage arrays use.
func WWN(wwn string) Selector { return WWID(wwn) }

// MapperName selects a device-mapper device by its name, such as "vg0-data". It needs no udev.
func MapperName(name string) Selector {
	return selectMapperDevice("name", "/dev/mapper/", name, func(id Identity, name string) bool { return id.MapperName == name })
}

// MapperUUID selects a device-mapper device by its UUID, such as "mpath-3600…" or "LVM-…". It needs no udev.
func MapperUUID(uuid string) Selector {
	return selectMapperDevice("UUID", "/dev/disk/by-id/dm-uuid-", uuid, func(id Identity, uuid string) bool { return id.MapperUUID == uuid })
}

// selectMapperDevice is selectByName for a name that the kernel keeps unique. If the udev symlink resolves to a device
// with that name, the scan is skipped.
func selectMapperDevice(kind, symlinkPrefix, name string, hasName func(Identity, string) bool) Selector {
	name = validate.Trim(name)
	s := selectByName("device-mapper "+kind, name, hasName)
	scanAll := s.match
	s.match = func(e *evaluation) ([]Entry, error) {
		if info, err := e.watcher.sysfs.Backend.Stat(e.watcher.toLocalPath(symlinkPrefix + name)); err == nil && info.IsBlockDevice() && e.subscription == nil {
			entry := e.evaluateDevice(symlinkPrefix+name, info.Node, deviceNode{})
			if id, err := e.watcher.sysfs.Identity(info.Node); err == nil && hasName(id, name) {
				entry.Name = path.Join(hostDev, id.Name)
				return []Entry{entry}, nil
			}
		}
		return scanAll(e)
	}
	return s
}

// maxNameBytes is above the longest name that SCSI, NVMe and device-mapper allow.
const maxNameBytes = 1024

func selectByName(kind, name string, hasName func(Identity, string) bool) Selector {
	switch name = validate.Trim(name); {
	case name == "":
		return Invalid(fmt.Errorf("the %s is empty", kind))
	case len(name) > maxNameBytes:
		return Invalid(fmt.Errorf("the %s has %d bytes; the limit is %d", kind, len(name), maxNameBytes))
	}
	return Match(fmt.Sprintf("the disk with %s %q", kind, name), func(id Identity) bool { return hasName(id, name) })
}

// Match selects the whole disks whose identity satisfies predicate, which must not block. description names the disk in
// errors, as in "the disk at LUN 3". A timeout error lists the disks with the most similar names first.
func Match(description string, predicate func(Identity) bool) Selector {
	if predicate == nil {
		return Invalid(errors.New("the predicate of Match is nil"))
	}
	return selectByScan(description, func(id Identity) bool { return id.Partition == 0 && predicate(id) })
}

// All selects every disk and partition, for [Watcher.List] and [Watcher.Changes].
func All() Selector {
	return selectByScan("every device", func(Identity) bool { return true })
}

func selectByScan(description string, predicate func(Identity) bool) Selector {
	return Selector{description: description, match: func(e *evaluation) ([]Entry, error) {
		e.watchNodes()
		inventory, err := e.getInventory()
		if err != nil {
			return nil, err
		}
		e.needsPolling = e.needsPolling || inventory.incomplete
		var entries []Entry
		for _, id := range inventory.devices {
			if predicate(id) {
				entries = append(entries, e.evaluateScannedDevice(id, predicate))
			}
		}
		if len(entries) == 0 && e.collectHints {
			e.addDiskListHint(description, inventory.devices)
		}
		return append(entries, inventory.unreadable...), nil
	}}
}

// evaluateScannedDevice describes a device of the inventory, whose number may have been reused since the scan.
func (e *evaluation) evaluateScannedDevice(id Identity, predicate func(Identity) bool) Entry {
	name := path.Join(hostDev, id.Name)
	entry := e.evaluateDisk(name, id.Number, deviceNode{})
	current, err := e.watcher.sysfs.Identity(id.Number)
	switch {
	case err != nil && !sys.IsGone(err):
		return newUnreadableEntry(name, err)
	case err != nil || !predicate(current):
		e.needsPolling = true
		return newNotFoundEntry(name, "%s changed during the scan", name)
	}
	return entry
}
