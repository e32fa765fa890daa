package mount

import (
	"context"
	"errors"
	"fmt"
	"syscall"
	"uuid"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/internal/errdefs"
	"github.com/blockdock/blockdock/internal/ondisk/probe"
	"github.com/blockdock/blockdock/internal/ondisk/superblock"
	"github.com/blockdock/blockdock/internal/sys"
	"github.com/blockdock/blockdock/internal/task"
	"github.com/blockdock/blockdock/internal/validate"
)

// Grow makes the ext2, ext3, ext4, xfs or btrfs that is mounted at path fill its device, and reports whether it
// became larger. It does nothing if the device has no unused space, and runs no program. Growing ext needs
// CAP_SYS_RESOURCE. A btrfs grows on each of its devices.
//
// It overwrites whatever follows the filesystem. Mounted.CanGrow reports whether that space is blank.
func (s *System) Grow(ctx context.Context, path string) (grew bool, err error) {
	if err := validate.Path("the path", path); err != nil {
		return false, err
	}
	operation := "grow " + path
	return task.Call(ctx, s.config.Timeout, operation, func(ctx context.Context) (bool, error) {
		before, err := s.requireHealthyMount(ctx, operation, path)
		if err != nil {
			return false, err
		}
		if before.Block || !superblock.IsSupported(before.FSType) {
			return false, errdefs.Errorf(ErrInvalid, "%s: the path is not an ext2, ext3, ext4, xfs or btrfs mount", operation)
		}
		release, err := s.deviceSlots.acquire(ctx, before.Device, "the device of "+path)
		if err != nil {
			return false, err
		}
		defer release()
		requests, err := s.listGrowRequests(ctx, before.Device)
		switch {
		case err != nil || len(requests) == 0:
			return false, wrapSyscallError(operation, err)
		case before.ReadOnly:
			return false, errdefs.Errorf(ErrReadOnly, "%s: the mount is read-only; pass a writable mount of the filesystem", operation)
		}
		for _, request := range requests {
			err = task.RunStep(ctx, "grow", func() error { return s.backend.GrowFilesystem(path, request) })
			switch {
			case errors.Is(err, syscall.EPERM):
				return false, errdefs.Errorf(blockdock.ErrNotPrivileged, "%s to %d bytes: %w; this needs CAP_SYS_ADMIN, and for ext also CAP_SYS_RESOURCE and a filesystem without errors", operation, request.Size, err)
			case errors.Is(err, syscall.EOPNOTSUPP):
				return false, errdefs.WithCode(blockdock.CodeOutOfRange, fmt.Errorf("%s to %d bytes: %w; a feature such as sparse_super2 prevents online growth, so unmount it and run resize2fs", operation, request.Size, err))
			case err != nil:
				return false, fmt.Errorf("%s to %d bytes: %w", operation, request.Size, err)
			}
		}
		after, err := s.requireHealthyMount(ctx, operation, path)
		if grew = err == nil && after.Usage.TotalBytes > before.Usage.TotalBytes; grew {
			s.config.Logger.InfoContext(ctx, "grew", "path", path, "from", before.Usage.TotalBytes, "to", after.Usage.TotalBytes)
		}
		return grew, err
	})
}

// listGrowRequests returns a request for each device of which the filesystem could use more. The superblock of a
// mounted filesystem may lag behind a recent growth; requesting the same size again is harmless.
func (s *System) listGrowRequests(ctx context.Context, number Number) (requests []sys.GrowRequest, err error) {
	first, err := s.readMember(ctx, number)
	if err != nil {
		return nil, err
	}
	members := []memberDevice{first}
	if first.filesystem.DeviceCount > 1 {
		if members, err = s.listBtrfsMembers(ctx, first.filesystem.UUID); err != nil {
			return nil, err
		}
	}
	for _, m := range members {
		f := m.filesystem
		// A device of 16 TiB is one block more than ext's 32-bit block numbers reach.
		size := min(m.disk.Size, f.MaxSize)
		if m.disk.Size-size > f.AllocationUnit {
			return nil, errdefs.WithCode(blockdock.CodeOutOfRange, fmt.Errorf("%s has %d bytes and its %s, without the 64bit feature, can have %d; unmount it and run resize2fs -b",
				m.disk.Path, m.disk.Size, f.Type, f.MaxSize))
		}
		if f.CanGrowTo(size) {
			requests = append(requests, sys.GrowRequest{FSType: f.Type, Size: size / f.AllocationUnit * f.AllocationUnit, DeviceID: f.DeviceID})
		}
	}
	return requests, nil
}

// memberDevice is a device of a mounted filesystem.
type memberDevice struct {
	disk       blockdock.DiskInfo
	filesystem superblock.Filesystem
}

func (s *System) readMember(ctx context.Context, number Number) (memberDevice, error) {
	device, err := s.sysfs().Describe(number)
	if err != nil {
		return memberDevice{}, err
	}
	disk, err := s.openExpected(device.Path, number)
	if err != nil {
		return memberDevice{}, err
	}
	defer disk.Close()
	probed, err := probe.Identify(ctx, disk)
	if err == nil && !probed.Mountable() {
		err = errdefs.Errorf(ErrCorrupt, "%s no longer has the superblock of its mounted filesystem", device.Path)
	}
	return memberDevice{disk.Info(), probed.Filesystem}, err
}

func (s *System) listBtrfsMembers(ctx context.Context, id uuid.UUID) (members []memberDevice, err error) {
	directory := "/sys/fs/btrfs/" + id.String() + "/devices/"
	names, err := s.backend.ReadDir(directory)
	if err != nil {
		return nil, err
	}
	for _, name := range names {
		attribute, err := sys.ReadAttribute(s.backend, directory+name+"/dev")
		if err != nil {
			return nil, err
		}
		number, err := blockdock.ParseNumber(attribute)
		if err != nil {
			return nil, err
		}
		m, err := s.readMember(ctx, number)
		if err != nil {
			return nil, err
		}
		if m.filesystem.UUID == id { // A seed device has another UUID, and is read-only.
			members = append(members, m)
		}
	}
	return members, nil
}
