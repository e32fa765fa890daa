package linux

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"unsafe"
	"uuid"

	"golang.org/x/sys/unix"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/internal/sys"
)

const (
	btrfsIocScanDev   = 0x50009404
	btrfsIocForgetDev = 0x50009405
	btrfsIocDevInfo   = 0xd000941e
)

// mountBtrfs keeps stale entries in btrfs's registry of scanned devices from failing a mount.
//
// A failed mount or a scan leaves an entry that outlives the device. From Linux 6.7, a clone on a device with that
// number joins the entry instead of getting a temporary UUID, and collides with its origin in sysfs (EEXIST).
func (t threadBackend) mountBtrfs(source string, mount func() error) error {
	// This fails for a mounted device, for one without an entry, and before Linux 5.0. The mount scans the device again.
	_ = controlBtrfs(btrfsIocForgetDev, source)
	err := mount()
	if !errors.Is(err, unix.EEXIST) {
		return err
	}
	if _, statErr := stat("/sys/fs/btrfs/features/temp_fsid", 0); statErr == nil {
		return mount() // Without /dev/btrfs-control, only the failed mount has removed the entry.
	}
	// Before Linux 6.7, the entry of a copy with a later generation blocks the mount, even if that copy is unplugged.
	// Such an entry can only be removed with those of all unmounted devices.
	id, readErr := t.readBtrfsUUID(source)
	if _, statErr := stat("/sys/fs/btrfs/"+id+"/devices", 0); readErr != nil || statErr == nil || controlBtrfs(btrfsIocForgetDev, "") != nil {
		return err
	}
	defer t.rescanBtrfsDevices(id)
	return mount()
}

func controlBtrfs(request uintptr, device string) error {
	var arguments struct {
		_    int64
		name [4088]byte
	}
	copy(arguments.name[:len(arguments.name)-1], device)
	return withOpenFile("/dev/btrfs-control", unix.O_RDWR, func(fd int) error { return ioctl(fd, request, unsafe.Pointer(&arguments)) })
}

func (t threadBackend) readBtrfsUUID(device string) (id string, err error) {
	disk, err := t.OpenDisk(device, 0)
	if err != nil {
		return "", err
	}
	defer disk.Close()
	err = disk.Read([]blockdock.Range{{Offset: 64 << 10, Length: alignment}}, func(_ int, sb []byte) { id = uuid.UUID(sb[32:48]).String() })
	return id, err
}

// rescanBtrfsDevices restores the entries that udev had registered, which a multi-device filesystem needs to mount.
func (t threadBackend) rescanBtrfsDevices(exceptUUID string) {
	const database = "/run/udev/data/"
	names, _ := t.ReadDir(database)
	for _, name := range names {
		number, isBlockDevice := strings.CutPrefix(name, "b")
		if !isBlockDevice {
			continue
		}
		properties, _ := t.ReadFile(database + name)
		if bytes.Contains(properties, []byte("E:ID_FS_TYPE=btrfs\n")) && !bytes.Contains(properties, []byte("E:ID_FS_UUID="+exceptUUID)) {
			if directory, err := t.ReadLink("/sys/dev/block/" + number); err == nil {
				_ = controlBtrfs(btrfsIocScanDev, "/dev/"+path.Base(directory))
			}
		}
	}
}

// findBtrfsCloneDevice returns the device of the btrfs at mountPoint if sysfs does not list it under the UUID in fsInfo,
// the result of BTRFS_IOC_FS_INFO. A second mount of a clone resets its temporary UUID to its origin's, but not in
// sysfs.
func (t threadBackend) findBtrfsCloneDevice(mountPoint string, fsInfo []byte) (blockdock.Number, bool) {
	const root, pathOffset = "/sys/fs/btrfs/", 3072
	var deviceInfo [4096]byte
	copy(deviceInfo[:8], fsInfo) // The highest device ID.
	if binary.NativeEndian.Uint64(fsInfo[8:]) != 1 ||
		withOpenFile(mountPoint, unix.O_RDONLY, func(fd int) error { return ioctl(fd, btrfsIocDevInfo, unsafe.Pointer(&deviceInfo)) }) != nil {
		return blockdock.Number{}, false
	}
	node, err := stat(unix.ByteSliceToString(deviceInfo[pathOffset:]), 0)
	if err != nil || !node.IsBlockDevice() {
		return blockdock.Number{}, false
	}
	directory, err := t.ReadLink("/sys/dev/block/" + node.Node.String())
	listsNode := func(id string) bool {
		_, err := stat(root+id+"/devices/"+path.Base(directory), 0)
		return err == nil
	}
	if err != nil || listsNode(uuid.UUID(fsInfo[16:32]).String()) {
		return blockdock.Number{}, false
	}
	ids, _ := t.ReadDir(root)
	return node.Node, slices.ContainsFunc(ids, listsNode)
}

// findBtrfsDevice returns the first device of the btrfs at path, whose st_dev is anonymous.
func (t threadBackend) findBtrfsDevice(path string) (blockdock.Number, error) {
	const btrfsIocFSInfo = 0x8400941f
	var info [1024]byte
	err := withOpenFile(path, unix.O_RDONLY, func(fd int) error {
		return pathError("identify the btrfs at", path, ioctl(fd, btrfsIocFSInfo, unsafe.Pointer(&info)))
	})
	if err != nil {
		return blockdock.Number{}, err
	}
	if device, isClone := t.findBtrfsCloneDevice(path, info[:]); isClone {
		return device, nil
	}
	dir := "/sys/fs/btrfs/" + uuid.UUID(info[16:32]).String() + "/devices/"
	names, err := t.ReadDir(dir)
	if err == nil && len(names) > 0 {
		var attribute string
		if attribute, err = sys.ReadAttribute(t, dir+names[0]+"/dev"); err == nil {
			return blockdock.ParseNumber(attribute)
		}
	}
	if err == nil || sys.IsGone(err) {
		err = unix.ENODEV
	}
	return blockdock.Number{}, fmt.Errorf("find the device of the btrfs at %s: %w", path, err)
}
