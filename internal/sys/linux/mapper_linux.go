package linux

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"strconv"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/blockdock/blockdock/internal/sys"
)

// mapperCall is the argument of a device-mapper ioctl, and then its result.
type mapperCall struct {
	header  unix.DmIoctl
	payload []byte
}

func (c *mapperCall) run(request uintptr) error {
	c.header.Version[0], c.header.Data_start = unix.DM_VERSION_MAJOR, unix.SizeofDmIoctl
	c.header.Data_size = uint32(unix.SizeofDmIoctl + len(c.payload))
	buffer := newAlignedBuffer(int64(c.header.Data_size))
	header := (*unix.DmIoctl)(unsafe.Pointer(&buffer[0]))
	*header = c.header
	copy(buffer[unix.SizeofDmIoctl:], c.payload)
	control, err := open(unix.AT_FDCWD, "/dev/mapper/control", unix.O_RDWR, 0)
	if sys.IsGone(err) || errors.Is(err, unix.EPERM) || errors.Is(err, unix.EACCES) {
		return fmt.Errorf("%w (%w)", err, errors.ErrUnsupported)
	} else if err != nil {
		return err
	}
	defer unix.Close(control)
	err = ioctl(control, request, unsafe.Pointer(header))
	c.header, c.payload = *header, buffer[min(header.Data_start, header.Data_size):header.Data_size]
	return err
}

func (c *mapperCall) runOnMap(request uintptr, op, name string) error {
	// With an empty name the kernel selects the map by UUID or device number, and it would truncate a long name.
	if name == "" || copy(c.header.Name[:], name) == len(c.header.Name) {
		return pathError(op, name, unix.ENXIO)
	}
	return pathError(op, name, c.run(request))
}

// queryMapper returns the output of an ioctl that lists something.
func queryMapper(request uintptr) ([]byte, error) {
	for size := 16 << 10; ; size *= 4 {
		call := mapperCall{payload: make([]byte, size)}
		if err := call.run(request); err != nil || call.header.Flags&unix.DM_BUFFER_FULL_FLAG == 0 {
			return call.payload, err
		}
	}
}

func (t threadBackend) MapOpeners(name string) (int, error) {
	status, err := t.MapStatus(name)
	return status.OpenCount, err
}

func (threadBackend) MapStatus(name string) (sys.MapStatus, error) {
	var call mapperCall
	if err := call.runOnMap(unix.DM_DEV_STATUS, "status of map", name); err != nil {
		return sys.MapStatus{}, err
	}
	return sys.MapStatus{
		Number: toNumber(call.header.Dev), UUID: unix.ByteSliceToString(call.header.Uuid[:]),
		OpenCount: int(call.header.Open_count), RemovalDeferred: call.header.Flags&unix.DM_DEFERRED_REMOVE != 0,
	}, nil
}

func (threadBackend) ListMaps() (names []string, err error) {
	const nextOffset, nameOffset = 8, 12 // In struct dm_name_list, which starts with a device number.
	list, err := queryMapper(unix.DM_LIST_DEVICES)
	for err == nil && len(list) > nameOffset && binary.NativeEndian.Uint64(list) != 0 {
		names = append(names, unix.ByteSliceToString(list[nameOffset:]))
		next := int(binary.NativeEndian.Uint32(list[nextOffset:]))
		if next == 0 {
			break
		}
		list = list[min(next, len(list)):]
	}
	return names, err
}

func (threadBackend) CreateMap(name, uuid string) error {
	var call mapperCall
	copy(call.header.Uuid[:len(call.header.Uuid)-1], uuid)
	return call.runOnMap(unix.DM_DEV_CREATE, "create map", name)
}

func (threadBackend) LoadMap(name string, table sys.MapTable) error {
	target := unix.DmTargetSpec{Length: uint64(table.Size / 512)}
	copy(target.Target_type[:len(target.Target_type)-1], table.Target)
	payload, err := binary.Append(nil, binary.NativeEndian, target)
	if err != nil {
		return err
	}
	call := mapperCall{header: unix.DmIoctl{Target_count: 1}, payload: append(payload, table.Parameters+"\x00"...)}
	err = call.runOnMap(unix.DM_TABLE_LOAD, "load the table of map", name)
	if errors.Is(err, unix.EINVAL) { // The kernel has tried to load the target's module by now.
		if targets, listErr := queryMapper(unix.DM_LIST_VERSIONS); listErr == nil && !bytes.Contains(targets, []byte("\x00"+table.Target+"\x00")) {
			return fmt.Errorf("the kernel has no device-mapper target %q (%w)", table.Target, errors.ErrUnsupported)
		}
	}
	return err
}

// udevIgnoreCookie is a cookie without a semaphore. Its flags are libdevmapper's DM_UDEV_PRIMARY_SOURCE_FLAG and
// DM_UDEV_DISABLE_{DM,SUBSYSTEM,DISK,OTHER}_RULES_FLAG. Without them udev points /dev/disk/by-uuid at the map.
const udevIgnoreCookie = (0x40 | 0x1 | 0x2 | 0x4 | 0x8) << 16

func (threadBackend) ActivateMap(name string) (string, error) {
	call := mapperCall{header: unix.DmIoctl{Event_nr: udevIgnoreCookie}}
	if err := call.runOnMap(unix.DM_DEV_SUSPEND, "resume map", name); err != nil {
		return "", err
	}
	node := "/dev/dm-" + strconv.FormatUint(uint64(unix.Minor(call.header.Dev)), 10)
	if _, err := stat(node, 0); !sys.IsAbsent(err) {
		return node, err
	}
	return node, pathError("mknod", node, unix.Mknod(node, unix.S_IFBLK|0o600, int(call.header.Dev)))
}

func (threadBackend) ProtectMap(node string) error {
	return withOpenFile(node, unix.O_RDONLY, func(fd int) error {
		return pathError("write-protect", node, unix.IoctlSetPointerInt(fd, unix.BLKROSET, 1))
	})
}

func (threadBackend) RemoveMap(name string) error {
	call := mapperCall{header: unix.DmIoctl{Flags: unix.DM_DEFERRED_REMOVE, Event_nr: udevIgnoreCookie}}
	return call.runOnMap(unix.DM_DEV_REMOVE, "remove map", name)
}
