// Package blockdev reads what the kernel knows about a block device from sysfs.
package blockdev

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"strconv"
	"strings"
	"syscall"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/internal/sys"
)

// sectorSize is the unit of sysfs sizes, regardless of the device's logical block size.
const sectorSize = 512

// Sysfs reads one host's sysfs.
type Sysfs struct {
	Backend sys.Backend
	// Root and DevRoot are the mount points of sysfs and the device nodes. They default to /sys and /dev.
	Root, DevRoot string
}

// Dir returns a device's directory in sysfs.
func (s Sysfs) Dir(number blockdock.Number) string {
	return cmp.Or(s.Root, "/sys") + "/dev/block/" + number.String()
}

// Attribute reads a device's attribute. It is empty if the attribute or the device does not exist.
func (s Sysfs) Attribute(number blockdock.Number, name string) (string, error) {
	value, err := sys.ReadAttribute(s.Backend, s.Dir(number)+"/"+name)
	// Device-mapper returns EINVAL for a device that is being removed.
	if sys.IsGone(err) || errors.Is(err, syscall.EINVAL) && strings.HasPrefix(name, "dm/") {
		return "", nil
	}
	return value, err
}

// Size returns a device's size in bytes. The error satisfies sys.IsGone if there is no such device.
func (s Sysfs) Size(number blockdock.Number) (int64, error) {
	value, err := sys.ReadAttribute(s.Backend, s.Dir(number)+"/size")
	if err != nil {
		return 0, err
	}
	sectors, err := strconv.ParseInt(value, 10, 54)
	if err != nil {
		return 0, fmt.Errorf("size of device %s: %w", number, err)
	}
	return sectors * sectorSize, nil
}

// uevent is the part of a device's uevent file that Describe uses.
type uevent struct {
	name, partition string
	sequence        uint64
}

func (s Sysfs) readUevent(number blockdock.Number) (uevent, error) {
	content, err := sys.ReadAttribute(s.Backend, s.Dir(number)+"/uevent")
	var event uevent
	for line := range strings.SplitSeq(content, "\n") {
		switch key, value, _ := strings.Cut(line, "="); key {
		case "DEVNAME":
			event.name = value
		case "PARTN":
			event.partition = value
		case "DISKSEQ":
			event.sequence, _ = strconv.ParseUint(value, 10, 64) // Zero means unknown.
		}
	}
	return event, err
}

// Describe returns the device with a number. The error satisfies sys.IsGone if there is none.
func (s Sysfs) Describe(number blockdock.Number) (blockdock.Device, error) {
	// Read the size first: a loop device that is being attached gets its new sequence number before its size.
	size, err := s.Size(number)
	if err != nil {
		return blockdock.Device{}, err
	}
	event, err := s.readUevent(number)
	if err != nil {
		return blockdock.Device{}, err
	}
	device := blockdock.Device{Path: path.Join(cmp.Or(s.DevRoot, "/dev"), event.name), Number: number, Size: size, Sequence: event.sequence}
	readOnly, err := s.Attribute(number, "ro")
	if err != nil {
		return blockdock.Device{}, err
	}
	device.ReadOnly = readOnly == "1"
	device.ID, err = s.readDeviceID(device, event)
	if err != nil {
		return blockdock.Device{}, err
	}
	return device, nil
}

// DescribeAt is Describe for the device with a sysfs directory.
func (s Sysfs) DescribeAt(dir string) (blockdock.Device, error) {
	number, err := s.NumberAt(dir)
	if err != nil {
		return blockdock.Device{}, err
	}
	return s.Describe(number)
}

// NumberAt returns the number of the device with a sysfs directory.
func (s Sysfs) NumberAt(dir string) (blockdock.Number, error) {
	value, err := sys.ReadAttribute(s.Backend, dir+"/dev")
	if err != nil {
		return blockdock.Number{}, err
	}
	return blockdock.ParseNumber(value)
}

// IsCurrent reports whether a device that was described earlier in this boot still exists under its number.
func (s Sysfs) IsCurrent(device blockdock.Device) (bool, error) {
	event, err := s.readUevent(device.Number)
	switch {
	case sys.IsGone(err):
		return false, nil
	case err != nil:
		return false, err
	case event.sequence != 0 && device.Sequence != 0:
		return event.sequence == device.Sequence, nil
	}
	id, err := s.readDeviceID(device, event)
	return id == device.ID && err == nil, err
}
