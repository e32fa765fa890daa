package blockdev

import (
	"cmp"
	"path"
	"strconv"
	"strings"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/internal/sys"
)

// ListNumbers lists all block devices. The paths of a native NVMe multipath disk have no number, so they are omitted.
func (s Sysfs) ListNumbers() ([]blockdock.Number, error) {
	names, err := s.Backend.ReadDir(cmp.Or(s.Root, "/sys") + "/dev/block")
	numbers := make([]blockdock.Number, 0, len(names))
	for _, name := range names {
		if number, err := blockdock.ParseNumber(name); err == nil {
			numbers = append(numbers, number)
		}
	}
	return numbers, err
}

// FindHolder returns the first device-mapper device on top of a device whose UUID starts with prefix, or zero.
func (s Sysfs) FindHolder(number blockdock.Number, prefix string) (blockdock.Number, error) {
	holders, err := s.Backend.ReadDir(s.Dir(number) + "/holders")
	if sys.IsGone(err) {
		return blockdock.Number{}, nil
	}
	reader := attributeReader{files: s.Backend, dir: s.Dir(number) + "/holders/", err: err}
	for _, holder := range holders {
		if strings.HasPrefix(reader.readString(holder+"/dm/uuid"), prefix) {
			if dev := reader.readString(holder + "/dev"); dev != "" {
				return blockdock.ParseNumber(dev)
			}
		}
	}
	return blockdock.Number{}, reader.err
}

// FindPartition returns partition n of a disk, or zero if there is none. For a multipath map it is the kpartx map.
func (s Sysfs) FindPartition(disk blockdock.Number, n int) (blockdock.Number, error) {
	event, err := s.readUevent(disk)
	if err != nil {
		return blockdock.Number{}, err
	}
	if strings.HasPrefix(event.name, "dm-") {
		return s.FindHolder(disk, "part"+strconv.Itoa(n)+"-")
	}
	name := path.Base(event.name)
	if strings.TrimRight(name, "0123456789") != name {
		name += "p"
	}
	dev, err := s.Attribute(disk, name+strconv.Itoa(n)+"/dev")
	if dev == "" {
		return blockdock.Number{}, err
	}
	return blockdock.ParseNumber(dev)
}
