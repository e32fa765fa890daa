package linux

import (
	"encoding/binary"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/internal/sys"
)

func (t threadBackend) FilesystemErrors(path, fsType string, device blockdock.Number) (description string, err error) {
	var describe func(fd int) (string, error)
	switch {
	case strings.HasPrefix(fsType, "ext"):
		return t.describeExtErrors(device)
	case fsType == "xfs":
		describe = describeXFSErrors
	case fsType == "btrfs":
		describe = describeBtrfsErrors
	default:
		return "", nil
	}
	err = withOpenFile(path, unix.O_RDONLY|unix.O_NONBLOCK, func(fd int) (err error) {
		description, err = describe(fd)
		return pathError("read the error state of", path, err)
	})
	return description, err
}

func (t threadBackend) describeExtErrors(device blockdock.Number) (string, error) {
	const stateOffset, stateHasErrors = 58, 0x2
	directory, err := readLink(unix.AT_FDCWD, "/sys/dev/block/"+device.String())
	if err != nil {
		return "", err
	}
	count, err := sys.ReadAttribute(t, "/sys/fs/ext4/"+filepath.Base(directory)+"/errors_count")
	switch {
	case err == nil && count != "0":
		return "errors_count is " + count, nil
	case err != nil && !sys.IsAbsent(err): // The ext2 driver has no such attribute.
		return "", err
	}
	// A container's /dev may lack the node, and the kernel counts every error that it flags itself.
	if _, superblock, err := readActiveExtSuperblock(device); err == nil && superblock[stateOffset]&stateHasErrors != 0 {
		return "the superblock has the error flag", nil
	}
	return "", nil
}

// describeXFSErrors reads the "sick" masks of struct xfs_fsop_geom and struct xfs_ag_geometry, which Linux 5.2 added.
func describeXFSErrors(fd int) (string, error) {
	const xfsIocGeometry, xfsIocAGGeometry = 0x8100587e, 0xc080583d
	const groupCountOffset, sickOffset, groupSickOffset = 12, 112, 20
	var geometry [256]byte
	if err := ioctl(fd, xfsIocGeometry, unsafe.Pointer(&geometry)); errors.Is(err, unix.ENOTTY) {
		return "", nil
	} else if err != nil {
		return "", err
	}
	if sick := binary.NativeEndian.Uint32(geometry[sickOffset:]); sick != 0 {
		return fmt.Sprintf("global metadata is corrupt (sick mask %#x)", sick), nil
	}
	for index := range binary.NativeEndian.Uint32(geometry[groupCountOffset:]) {
		var group [128]byte
		binary.NativeEndian.PutUint32(group[:], index)
		err := ioctl(fd, xfsIocAGGeometry, unsafe.Pointer(&group))
		switch sick := binary.NativeEndian.Uint32(group[groupSickOffset:]); {
		case errors.Is(err, unix.EUCLEAN) || errors.Is(err, unix.EBADMSG):
			return fmt.Sprintf("the header of allocation group %d is corrupt", index), nil
		case err != nil:
			return "", err
		case sick != 0:
			return fmt.Sprintf("allocation group %d is corrupt (sick mask %#x)", index, sick), nil
		}
	}
	return "", nil
}

// describeBtrfsErrors reads the counters that "btrfs device stats" prints.
func describeBtrfsErrors(fd int) (string, error) {
	const btrfsIocFSInfo, btrfsIocGetDevStats = 0x8400941f, 0xc4089434
	var info struct {
		maxID, deviceCount uint64
		_                  [1008]byte
	}
	if err := ioctl(fd, btrfsIocFSInfo, unsafe.Pointer(&info)); err != nil {
		return "", err
	}
	names := [...]string{"write_io_errs", "read_io_errs", "flush_io_errs", "corruption_errs", "generation_errs"}
	var nonzero []string
	for id, remaining := info.maxID, info.deviceCount; id > 0 && remaining > 0; id-- {
		stats := struct {
			id, count, flags uint64
			values           [126]uint64
		}{id: id, count: uint64(len(names))}
		if err := ioctl(fd, btrfsIocGetDevStats, unsafe.Pointer(&stats)); errors.Is(err, unix.ENODEV) {
			continue
		} else if err != nil {
			return "", err
		}
		remaining--
		for i, name := range names {
			if stats.values[i] != 0 {
				nonzero = append(nonzero, fmt.Sprintf("%s of devid %d is %d", name, id, stats.values[i]))
			}
		}
	}
	return strings.Join(nonzero, ", "), nil
}

func (threadBackend) UnwrittenPages(device string) (uint64, error) {
	var stats unix.Cachestat_t
	err := withOpenFile(device, unix.O_RDONLY|unix.O_NONBLOCK, func(fd int) error {
		return pathError("count the dirty pages of", device, unix.Cachestat(uint(fd), &unix.CachestatRange{}, &stats, 0))
	})
	return stats.Dirty + stats.Writeback, err
}
