package blockdev

import (
	"cmp"
	"errors"
	"strings"
	"syscall"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/internal/sys"
)

// ListMaps returns every device-mapper map, including those without a table or a device node. It skips maps that are
// being removed, and fails on any other read error.
func (s Sysfs) ListMaps() ([]blockdock.MapEntry, error) {
	blockDir := cmp.Or(s.Root, "/sys") + "/block"
	disks, err := s.Backend.ReadDir(blockDir)
	if err != nil && !sys.IsAbsent(err) {
		return nil, err
	}
	var entries []blockdock.MapEntry
	for _, disk := range disks {
		if !strings.HasPrefix(disk, "dm-") {
			continue
		}
		dir := blockDir + "/" + disk
		switch name, err := sys.ReadAttribute(s.Backend, dir+"/dm/name"); {
		case err == nil:
			entries = append(entries, blockdock.MapEntry{Name: name, Dir: dir})
		case !sys.IsGone(err) && !errors.Is(err, syscall.EINVAL): // EINVAL: the map is being removed.
			return nil, err
		}
	}
	return entries, nil
}

// FindMap returns the number of the device-mapper map with the given name, or zero. It checks the first map on lower
// before it scans all maps.
func (s Sysfs) FindMap(name string, lower blockdock.Number) (blockdock.Number, error) {
	holder, err := s.FindHolder(lower, "")
	if err != nil {
		return blockdock.Number{}, err
	}
	if holderName, err := s.Attribute(holder, "dm/name"); err != nil || holderName == name {
		return holder, err
	}
	entries, err := s.ListMaps()
	for _, entry := range entries {
		if entry.Name == name {
			return s.NumberAt(entry.Dir)
		}
	}
	return blockdock.Number{}, err
}

// LowerDevices returns the devices that a stacked device is built on (its "slaves"), except those that were removed.
func (s Sysfs) LowerDevices(number blockdock.Number) ([]blockdock.Number, error) {
	slavesDir := s.Dir(number) + "/slaves"
	names, err := s.Backend.ReadDir(slavesDir)
	if err != nil {
		return nil, err
	}
	var numbers []blockdock.Number
	for _, name := range names {
		if lower, err := s.NumberAt(slavesDir + "/" + name); err == nil {
			numbers = append(numbers, lower)
		} else if !sys.IsGone(err) {
			return nil, err
		}
	}
	return numbers, nil
}
