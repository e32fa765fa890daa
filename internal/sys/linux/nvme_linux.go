package linux

import (
	"fmt"
	"runtime"
	"unsafe"

	"golang.org/x/sys/unix"
)

// From linux/nvme_ioctl.h and the NVMe specification.
const (
	nvmeIoctlID       = 0x4e40
	nvmeIoctlAdmin    = 0xc0484e41
	nvmeIdentify      = 0x06
	nvmeIdentifyBytes = 4096
)

// nvmeCommand is struct nvme_admin_cmd.
type nvmeCommand struct {
	opcode  uint8
	_       [3]uint8
	nsid    uint32
	_       [2]uint64
	address uint64
	_       uint32
	length  uint32
	_       [8]uint32
}

func (d *disk) IdentifyNamespace() ([]byte, error) {
	nsid, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(d.fd), nvmeIoctlID, 0)
	if errno != 0 {
		return nil, pathError("identify", d.info.Path, errno)
	}
	data := newAlignedBuffer(nvmeIdentifyBytes)
	var pinner runtime.Pinner
	pinner.Pin(&data[0])
	defer pinner.Unpin()
	command := nvmeCommand{opcode: nvmeIdentify, nsid: uint32(nsid), address: uint64(uintptr(unsafe.Pointer(&data[0]))), length: nvmeIdentifyBytes}
	status, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(d.fd), nvmeIoctlAdmin, uintptr(unsafe.Pointer(&command)))
	switch {
	case errno != 0:
		return nil, pathError("identify", d.info.Path, errno)
	case status != 0:
		return nil, pathError("identify", d.info.Path, fmt.Errorf("NVMe status %#x: %w", status, unix.EIO))
	}
	return data, nil
}
