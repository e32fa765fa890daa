package linux

import (
	"errors"
	"fmt"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/blockdock/blockdock"
)

// maxLoopAttempts bounds the race with other programs for a free device.
const maxLoopAttempts = 1000

func (threadBackend) AttachLoop(request blockdock.LoopRequest) (attached blockdock.Disk, err error) {
	config, access := unix.LoopConfig{Size: 512}, unix.O_RDWR
	copy(config.Info.File_name[:len(config.Info.File_name)-1], request.Tag)
	if request.ReadOnly {
		config.Info.Flags, access = unix.LO_FLAGS_READ_ONLY, unix.O_RDONLY
	}
	if request.AutoClear {
		config.Info.Flags |= unix.LO_FLAGS_AUTOCLEAR
	}
	err = withLoopBacking(request, access, func(backing int) error {
		config.Fd = uint32(backing)
		// Over a device, keep its sector size and bypass its cache, which other writers would leave stale.
		if sectorSize, err := unix.IoctlGetUint32(backing, unix.BLKSSZGET); err == nil {
			config.Size = sectorSize
			config.Info.Flags |= unix.LO_FLAGS_DIRECT_IO
		}
		return withOpenFile("/dev/loop-control", unix.O_RDWR, func(control int) (err error) {
			for range maxLoopAttempts {
				if attached, err = attachFreeLoop(control, access, &config); !errors.Is(err, unix.EBUSY) && !errors.Is(err, unix.ENXIO) {
					break
				}
			}
			return err
		})
	})
	if err != nil {
		return nil, fmt.Errorf("attach a loop device to %s: %w", request.Backing, err)
	}
	return attached, nil
}

func withLoopBacking(request blockdock.LoopRequest, access int, use func(fd int) error) error {
	if request.MemorySize == 0 {
		return withOpenFile(request.Backing, access, use)
	}
	fd, err := unix.MemfdCreate(request.Backing, unix.MFD_CLOEXEC)
	if err != nil {
		return pathError("memfd_create", request.Backing, err)
	}
	defer unix.Close(fd)
	if err := unix.Ftruncate(fd, request.MemorySize); err != nil {
		return pathError("truncate", request.Backing, err)
	}
	return use(fd)
}

func attachFreeLoop(control, access int, config *unix.LoopConfig) (blockdock.Disk, error) {
	index, err := unix.IoctlRetInt(control, unix.LOOP_CTL_GET_FREE)
	if err != nil {
		return nil, err
	}
	path := "/dev/loop" + strconv.Itoa(index)
	fd, err := open(unix.AT_FDCWD, path, access|unix.O_DIRECT, 0)
	if errors.Is(err, unix.ENOENT) {
		return nil, fmt.Errorf("%w; the kernel has this device, so /dev is a static copy: mount the host's /dev there, or work in the host's namespace", err)
	} else if err != nil {
		return nil, err
	}
	if err := configureLoop(fd, config); err != nil {
		_ = unix.Close(fd)
		return nil, pathError("configure", path, err)
	}
	if access == unix.O_RDWR {
		// The "blockdev --setro" of an earlier user persists after detach. A failure shows as a read-only device.
		_ = unix.IoctlSetPointerInt(fd, unix.BLKROSET, 0)
	}
	return newDisk(fd, path)
}

func configureLoop(fd int, config *unix.LoopConfig) error {
	err := unix.IoctlLoopConfigure(fd, config)
	if !errors.Is(err, unix.EINVAL) && !errors.Is(err, unix.ENOTTY) {
		return err
	}
	// Before Linux 5.8 it takes several calls.
	if err := unix.IoctlSetInt(fd, unix.LOOP_SET_FD, int(config.Fd)); err != nil {
		return err
	}
	err = errors.Join(unix.IoctlLoopSetStatus64(fd, &config.Info), unix.IoctlSetInt(fd, unix.LOOP_SET_BLOCK_SIZE, int(config.Size)))
	if err == nil && config.Info.Flags&unix.LO_FLAGS_DIRECT_IO != 0 {
		err = unix.IoctlSetInt(fd, unix.LOOP_SET_DIRECT_IO, 1)
	}
	if err != nil {
		return errors.Join(err, unix.IoctlSetInt(fd, unix.LOOP_CLR_FD, 0))
	}
	return nil
}

func (threadBackend) LoopStatus(path string) (status blockdock.LoopStatus, err error) {
	err = withOpenFile(path, unix.O_RDONLY, func(fd int) error {
		info, err := unix.IoctlLoopGetStatus64(fd)
		if err != nil {
			return pathError("read the loop status of", path, err)
		}
		status = blockdock.LoopStatus{
			Filesystem: toNumber(info.Device), Inode: info.Inode, Node: toNumber(info.Rdevice),
			Offset: int64(info.Offset), SizeLimit: int64(info.Sizelimit), Tag: unix.ByteSliceToString(info.File_name[:]),
			ReadOnly: info.Flags&unix.LO_FLAGS_READ_ONLY != 0, AutoClear: info.Flags&unix.LO_FLAGS_AUTOCLEAR != 0,
		}
		return nil
	})
	return status, err
}

func (threadBackend) DetachLoop(path string) error {
	return ioctlLoop("detach", path, unix.LOOP_CLR_FD)
}
func (threadBackend) ResizeLoop(path string) error {
	return ioctlLoop("resize", path, unix.LOOP_SET_CAPACITY)
}

func ioctlLoop(op, path string, request uint) error {
	return withOpenFile(path, unix.O_RDONLY, func(fd int) error { return pathError(op, path, unix.IoctlSetInt(fd, request, 0)) })
}

// IsUnopened requests a write lease, which the kernel grants only on a file that has no other open descriptor.
func (threadBackend) IsUnopened(path string) bool {
	return withOpenFile(path, unix.O_RDONLY|unix.O_NONBLOCK, func(fd int) error {
		if _, err := unix.FcntlInt(uintptr(fd), unix.F_SETLEASE, unix.F_WRLCK); err != nil {
			return err
		}
		_, err := unix.FcntlInt(uintptr(fd), unix.F_SETLEASE, unix.F_UNLCK)
		return err
	}) == nil
}
