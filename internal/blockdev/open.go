package blockdev

import (
	"errors"
	"fmt"
	"syscall"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/internal/errdefs"
	"github.com/blockdock/blockdock/internal/sys"
)

// ErrReplaced reports that a device node refers to a different disk than expected. It matches blockdock.ErrNotFound
// and has the code Unavailable.
var ErrReplaced = errdefs.WithCode(blockdock.CodeUnavailable, errdefs.Errorf(blockdock.ErrNotFound, "has become another device since it was found"))

// OpenMatching opens path and returns the disk only if isExpected accepts it; otherwise the error matches ErrReplaced.
// The check follows the open because the kernel does not reuse the number of an open disk.
func OpenMatching(disks sys.Disks, path string, mode blockdock.DiskMode, isExpected func(blockdock.DiskInfo) (bool, error)) (blockdock.Disk, error) {
	disk, err := disks.OpenDisk(path, mode)
	if err != nil {
		return nil, err
	}
	if err := verifyDiskInfo(path, disk.Info(), isExpected); err != nil {
		_ = disk.Close() // Nothing was written.
		return nil, err
	}
	return disk, nil
}

func verifyDiskInfo(path string, info blockdock.DiskInfo, isExpected func(blockdock.DiskInfo) (bool, error)) error {
	expected, err := isExpected(info)
	if err == nil && !expected {
		return fmt.Errorf("%s (now %s) %w; retry", path, info.Number, ErrReplaced)
	}
	return err
}

// OpenVerified opens a device that was described earlier in this boot. The error matches ErrReplaced unless the open
// disk has the device's number and its sequence number or, where either has none, its ID.
func (s Sysfs) OpenVerified(device blockdock.Device, mode blockdock.DiskMode) (blockdock.Disk, error) {
	return OpenMatching(s.Backend, device.Path, mode, func(info blockdock.DiskInfo) (bool, error) { return s.IsOpenAs(device, info) })
}

// Verify applies the check of OpenVerified to a disk that is already open.
func (s Sysfs) Verify(device blockdock.Device, info blockdock.DiskInfo) error {
	return verifyDiskInfo(device.Path, info, func(info blockdock.DiskInfo) (bool, error) { return s.IsOpenAs(device, info) })
}

// IsOpenAs reports whether info belongs to the device that was described earlier in this boot.
func (s Sysfs) IsOpenAs(device blockdock.Device, info blockdock.DiskInfo) (bool, error) {
	switch {
	case info.Number != device.Number:
		return false, nil
	case info.Sequence != 0 && device.Sequence != 0:
		return info.Sequence == device.Sequence, nil
	}
	return s.IsCurrent(device)
}

// Reopen opens a disk that the caller holds open, in another mode. The first descriptor pins the number, so no ID is read.
func Reopen(disks sys.Disks, original blockdock.DiskInfo, mode blockdock.DiskMode) (blockdock.Disk, error) {
	return OpenMatching(disks, original.Path, mode, func(info blockdock.DiskInfo) (bool, error) {
		return info.Number == original.Number && info.Sequence == original.Sequence, nil
	})
}

// UseIfPresent calls use with the result of OpenVerified, and closes the disk. It succeeds without calling use if the
// kernel no longer has the device. A missing or stale node of a device that still exists is an error.
func (s Sysfs) UseIfPresent(device blockdock.Device, mode blockdock.DiskMode, use func(blockdock.Disk) error) error {
	disk, err := s.OpenVerified(device, mode)
	if err == nil {
		defer disk.Close()
		return use(disk)
	}
	if errors.Is(err, syscall.ENXIO) || errors.Is(err, syscall.ENODEV) {
		return nil
	}
	if current, currentErr := s.IsCurrent(device); !current {
		return currentErr
	}
	return err
}

// CheckUnclaimed fails with EBUSY if device is mounted, in any namespace, or otherwise claimed, and returns the part of
// it that is claimed (see FindClaimed). A device that no longer exists is unclaimed.
func (s Sysfs) CheckUnclaimed(device blockdock.Device) (claimed blockdock.Device, err error) {
	return s.FindClaimed(device, func(part blockdock.Device) error {
		return s.UseIfPresent(part, blockdock.DiskUnclaimed, func(blockdock.Disk) error { return nil })
	})
}
