package linux

import (
	"encoding/binary"
	"strconv"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/blockdock/blockdock/internal/sys"
)

// GrowFilesystem makes the calls that resize2fs, xfs_growfs and btrfs make for a mounted filesystem, so that the
// host needs none of them. None shrinks anything.
func (threadBackend) GrowFilesystem(path string, request sys.GrowRequest) error {
	return withOpenFile(path, unix.O_RDONLY|unix.O_DIRECTORY, func(fd int) error {
		switch request.FSType {
		case "xfs":
			return pathError("grow", path, growXFS(fd, request.Size))
		case "btrfs":
			return pathError("grow", path, growBtrfs(fd, request.DeviceID))
		}
		return pathError("grow", path, growExt(fd, request.Size))
	})
}

func growExt(fd int, size int64) error {
	const ext4IocResizeFS = 0x40086610
	var st unix.Statfs_t
	if err := unix.Fstatfs(fd, &st); err != nil {
		return err
	}
	blocks := uint64(size / st.Bsize)
	return ioctl(fd, ext4IocResizeFS, unsafe.Pointer(&blocks))
}

func growXFS(fd int, size int64) error {
	const xfsIocGeometryV1, xfsIocGrowData = 0x80705864, 0x4010586e
	var geometry [112]byte
	if err := ioctl(fd, xfsIocGeometryV1, unsafe.Pointer(&geometry)); err != nil {
		return err
	}
	request := struct {
		blocks                 uint64
		inodeSpacePercent, pad uint32
	}{
		blocks:            uint64(size) / uint64(binary.NativeEndian.Uint32(geometry[0:])),
		inodeSpacePercent: binary.NativeEndian.Uint32(geometry[28:]),
	}
	// Since Linux 5.13 this call shrinks too.
	if request.blocks <= binary.NativeEndian.Uint64(geometry[32:]) {
		return nil
	}
	return ioctl(fd, xfsIocGrowData, unsafe.Pointer(&request))
}

func growBtrfs(fd int, deviceID uint64) error {
	const btrfsIocResize = 0x50009403
	var request [4096]byte
	copy(request[8:], strconv.FormatUint(deviceID, 10)+":max")
	return ioctl(fd, btrfsIocResize, unsafe.Pointer(&request))
}
