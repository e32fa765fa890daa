package linux

import (
	"errors"
	"fmt"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/internal/sys"
)

// maxAllocatedRanges bounds the walk over a fragmented file. The last range then reaches to the device's end.
const maxAllocatedRanges = 4096

func (d *disk) Allocation(from int64) (blockdock.Allocation, error) {
	directory := "/sys/dev/block/" + d.info.Number.String()
	if backing, err := sys.ReadAttribute(threadBackend{}, directory+"/loop/backing_file"); err == nil {
		return d.readLoopAllocation(backing, from)
	}
	if _, err := stat(directory+"/dm", 0); err == nil {
		return d.readThinAllocation(from)
	}
	return blockdock.Allocation{}, errors.ErrUnsupported
}

// writeBack passes dirty pages to the storage, which has not allocated them yet. Unlike Sync, it flushes no cache below.
func (d *disk) writeBack(from int64) error {
	return pathError("write back", d.info.Path, unix.SyncFileRange(d.fd, from, 0, unix.SYNC_FILE_RANGE_WRITE_AND_WAIT))
}

func (d *disk) readLoopAllocation(backing string, from int64) (allocation blockdock.Allocation, err error) {
	status, err := unix.IoctlLoopGetStatus64(d.fd)
	if err != nil {
		return allocation, pathError("read the loop status of", d.info.Path, err)
	}
	// The file may be deleted, or in another mount namespace, where its path names another file or none.
	file, err := stat(backing, 0)
	if err != nil || !file.Mode.IsRegular() || file.Filesystem != toNumber(status.Device) || file.Inode != status.Inode {
		return allocation, errors.ErrUnsupported
	}
	fd, err := open(unix.AT_FDCWD, backing, unix.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return allocation, errors.Join(errors.ErrUnsupported, err)
	}
	defer unix.Close(fd)
	if err := d.writeBack(from); err != nil {
		return allocation, err
	}
	base, size := int64(status.Offset), d.info.Size
	for from < size {
		start, err := unix.Seek(fd, base+from, unix.SEEK_DATA)
		if errors.Is(err, unix.ENXIO) || err == nil && start-base >= size {
			break
		}
		end := base + size
		if err == nil && len(allocation.Ranges) < maxAllocatedRanges-1 {
			end, err = unix.Seek(fd, start, unix.SEEK_HOLE)
		}
		if errors.Is(err, unix.EINVAL) || err == nil && end <= base+from {
			return blockdock.Allocation{}, errors.ErrUnsupported
		} else if err != nil {
			return blockdock.Allocation{}, pathError("seek data in", backing, err)
		}
		start, from = (start-base)/alignment*alignment, min(size, (end-base+alignment-1)/alignment*alignment)
		allocation.Ranges = append(allocation.Ranges, blockdock.Range{Offset: start, Length: from - start})
		allocation.Bytes += from - start
	}
	return allocation, nil
}

// readThinAllocation uses dm-thin's status: the count of mapped sectors, and the highest one. The exact ranges are only
// in the pool's metadata.
func (d *disk) readThinAllocation(from int64) (blockdock.Allocation, error) {
	if _, isThin := readThinStatus(d.info.Number); !isThin {
		return blockdock.Allocation{}, errors.ErrUnsupported
	}
	if err := d.writeBack(from); err != nil {
		return blockdock.Allocation{}, err
	}
	status, _ := readThinStatus(d.info.Number)
	if status == "0 -" {
		return blockdock.Allocation{}, nil
	}
	const sectorSize = 512
	var mappedSectors, highestSector int64
	if _, err := fmt.Sscan(status, &mappedSectors, &highestSector); err != nil {
		return blockdock.Allocation{}, fmt.Errorf("the thin volume %s has the status %q: %w", d.info.Path, status, unix.EIO)
	}
	end := min(d.info.Size, (highestSector+1)*sectorSize)
	if end <= from {
		return blockdock.Allocation{}, nil
	}
	return blockdock.Allocation{Ranges: []blockdock.Range{{Offset: from, Length: end - from}}, Bytes: mappedSectors * sectorSize}, nil
}

// readThinStatus returns the status line of a map that is one thin target.
func readThinStatus(device blockdock.Number) (status string, isThin bool) {
	var request struct {
		header unix.DmIoctl
		target unix.DmTargetSpec
		status [256]byte
	}
	request.header = unix.DmIoctl{
		Version: [3]uint32{unix.DM_VERSION_MAJOR}, Data_size: uint32(unsafe.Sizeof(request)), Data_start: unix.SizeofDmIoctl,
		Dev: unix.Mkdev(device.Major, device.Minor), Flags: unix.DM_NOFLUSH_FLAG,
	}
	err := withOpenFile("/dev/mapper/control", unix.O_RDWR, func(control int) error {
		return ioctl(control, unix.DM_TABLE_STATUS, unsafe.Pointer(&request))
	})
	isThin = err == nil && request.header.Target_count == 1 && unix.ByteSliceToString(request.target.Target_type[:]) == "thin"
	return strings.TrimSpace(unix.ByteSliceToString(request.status[:])), isThin
}
