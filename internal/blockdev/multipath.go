package blockdev

import (
	"cmp"
	"errors"
	"regexp"
	"strconv"
	"syscall"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/internal/sys"
)

var multipathUUID = regexp.MustCompile(`^dm:(part\d+-)?mpath-`)

// FindClaimed calls tryClaim, which fails with EBUSY for a device in use, and returns the device that failed. Maps that
// multipathd and kpartx create automatically do not count as users, so tryClaim is called on them instead.
func (s Sysfs) FindClaimed(device blockdock.Device, tryClaim func(blockdock.Device) error) (blockdock.Device, error) {
	claimErr := tryClaim(device)
	if !errors.Is(claimErr, syscall.EBUSY) {
		return device, claimErr
	}
	parts, err := s.listMultipathParts(device)
	if err != nil || len(parts) == 0 {
		return device, cmp.Or(err, claimErr)
	}
	for _, part := range parts {
		if claimed, err := s.FindClaimed(part, tryClaim); err != nil {
			return claimed, err
		}
	}
	return device, nil
}

// listMultipathParts returns the multipath map on a path, or the kpartx partitions on a map. It returns none if the
// device has any other holder.
func (s Sysfs) listMultipathParts(device blockdock.Device) (parts []blockdock.Device, err error) {
	holders, err := s.Backend.ReadDir(s.Dir(device.Number) + "/holders")
	if err != nil && !sys.IsGone(err) {
		return nil, err
	}
	for _, holder := range holders {
		part, err := s.DescribeAt(s.Dir(device.Number) + "/holders/" + holder)
		if sys.IsGone(err) {
			continue
		}
		if err != nil || !multipathUUID.MatchString(part.ID) {
			return nil, err
		}
		parts = append(parts, part)
	}
	return parts, nil
}

// MultipathMap returns the map that a disk is a path of or, for a partition, the map's partition. ok is false if the
// device is not a path. The number is zero if the map lacks that partition.
func (s Sysfs) MultipathMap(number blockdock.Number) (mapped blockdock.Number, ok bool, err error) {
	reader := attributeReader{files: s.Backend, dir: s.Dir(number) + "/"}
	partition, _ := strconv.Atoi(reader.readString("partition"))
	if partition != 0 {
		if number, err = blockdock.ParseNumber(reader.readString("../dev")); err != nil {
			return blockdock.Number{}, false, reader.err
		}
	}
	if mapped, err = s.FindHolder(number, "mpath-"); mapped.IsZero() {
		return mapped, false, cmp.Or(reader.err, err)
	}
	if partition != 0 {
		mapped, err = s.FindPartition(mapped, partition)
	}
	return mapped, true, err
}
