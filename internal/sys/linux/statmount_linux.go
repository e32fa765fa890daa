package linux

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"unsafe"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/internal/sys"
)

func (t threadBackend) StatMount(name string) (sys.MountStat, error) {
	return limitLookup(name, func() (sys.MountStat, error) { return t.statMount(name) })
}

func (t threadBackend) statMount(name string) (sys.MountStat, error) {
	var st unix.Statx_t
	_, err := retryOnEINTR(func() (int, error) {
		return 0, unix.Statx(unix.AT_FDCWD, name, unix.AT_STATX_DONT_SYNC|unix.AT_NO_AUTOMOUNT,
			unix.STATX_TYPE|unix.STATX_MNT_ID|unix.STATX_MNT_ID_UNIQUE, &st)
	})
	if sys.IsAbsent(err) {
		return sys.MountStat{}, pathError("stat", name, err)
	}
	mountStat := sys.MountStat{Type: fs.ModeIrregular}
	if err == nil {
		mountStat = sys.MountStat{
			Type: fileType(uint32(st.Mode)), Mounted: st.Attributes&unix.STATX_ATTR_MOUNT_ROOT != 0, MountID: st.Mnt_id,
			Filesystem: blockdock.Number{Major: st.Dev_major, Minor: st.Dev_minor},
		}
		if mountStat.Type == fs.ModeDevice {
			mountStat.Node = blockdock.Number{Major: st.Rdev_major, Minor: st.Rdev_minor}
		}
	}
	if err != nil || st.Attributes_mask&unix.STATX_ATTR_MOUNT_ROOT == 0 || st.Mask&(unix.STATX_MNT_ID|unix.STATX_MNT_ID_UNIQUE) == 0 {
		return t.statMountFromProc(name, mountStat)
	}
	if mountStat.Mounted && st.Mask&unix.STATX_MNT_ID_UNIQUE != 0 {
		mountStat.FSType = getMountFSType(mountStat.MountID)
	}
	return mountStat, nil
}

// statMountFromProc completes point where statx cannot: before Linux 5.8, and on a filesystem that is shut down.
func (t threadBackend) statMountFromProc(name string, mountStat sys.MountStat) (sys.MountStat, error) {
	resolved, err := t.Resolve(name)
	if err != nil {
		return mountStat, err
	}
	id, err := getMountID(name)
	if err != nil {
		return mountStat, err
	}
	parent, err := getMountID(path.Dir(resolved))
	if err != nil {
		return mountStat, err
	}
	mountStat.MountID, mountStat.Mounted = uint64(id), id != parent || resolved == "/"
	if mountStat.Type != fs.ModeIrregular {
		return mountStat, nil
	}
	entry, err := t.findMountEntry(id)
	mountStat.Filesystem, mountStat.FSType = entry.Filesystem, entry.FSType
	return mountStat, err
}

// getMountID returns the ID that the mount table gives the mount that contains a path.
func getMountID(name string) (int, error) { return getMountIDAt(unix.AT_FDCWD, name, 0) }

func getMountIDAt(dir int, name string, flags int) (id int, err error) {
	fd, err := open(dir, name, unix.O_PATH|flags, 0)
	if err != nil {
		return 0, err
	}
	defer unix.Close(fd)
	proc, file, err := getThreadProcPath("fdinfo/" + strconv.Itoa(fd))
	if err != nil {
		return 0, err
	}
	fdinfo, err := readFile(proc, file)
	if err != nil {
		return 0, err
	}
	_, rest, _ := strings.Cut(string(fdinfo), "mnt_id:")
	_, err = fmt.Sscan(rest, &id)
	return id, err
}

func (t threadBackend) findMountEntry(id int) (blockdock.MountEntry, error) {
	table, err := t.MountTable()
	if err != nil {
		return blockdock.MountEntry{}, err
	}
	if i := slices.IndexFunc(table, func(entry blockdock.MountEntry) bool { return entry.ID == id }); i >= 0 {
		return table[i], nil
	}
	return blockdock.MountEntry{}, fmt.Errorf("mount %d is not in the mount table: %w", id, unix.ESTALE)
}

func (threadBackend) MountTable() ([]blockdock.MountEntry, error) {
	proc, file, err := getThreadProcPath("mountinfo")
	if err != nil {
		return nil, err
	}
	fd, err := open(proc, file, unix.O_RDONLY, 0)
	if err != nil {
		return nil, err
	}
	table := os.NewFile(uintptr(fd), file)
	defer table.Close()
	data, err := io.ReadAll(table) // It is faster than readFile for large tables.
	if err != nil {
		return nil, err
	}
	return parseMountTable(data)
}

func parseMountTable(data []byte) ([]blockdock.MountEntry, error) {
	table := make([]blockdock.MountEntry, 0, bytes.Count(data, []byte("\n")))
	_, err := mountinfo.GetMountsFromReader(bytes.NewReader(data), func(m *mountinfo.Info) (skip, stop bool) {
		table = append(table, blockdock.MountEntry{
			ID: m.ID, Parent: m.Parent, Filesystem: blockdock.Number{Major: uint32(m.Major), Minor: uint32(m.Minor)},
			Root: m.Root, Target: m.Mountpoint, FSType: m.FSType, Source: m.Source,
			Options: m.Options, FSOptions: m.VFSOptions, Propagation: m.Optional,
		})
		return true, false
	})
	if err != nil {
		return nil, errors.Join(errors.New("parse the mount table"), err)
	}
	return table, nil
}

// fsTypeCache avoids most statmount calls. A mount's type never changes, and its unique ID is never reused.
var fsTypeCache [256]atomic.Pointer[sys.MountStat]

func getMountFSType(id uint64) string {
	slot := &fsTypeCache[id%uint64(len(fsTypeCache))]
	if cached := slot.Load(); cached != nil && cached.MountID == id {
		return cached.FSType
	}
	fsType := getStatmountString(id, statmountFSType)
	if fsType != "" {
		slot.Store(&sys.MountStat{MountID: id, FSType: fsType})
	}
	return fsType
}

// statmountField is a string field of statmount(2): its mask bit, and the position of its offset in struct statmount.
type statmountField struct {
	mask   uint64
	offset int
}

var (
	statmountFSType  = statmountField{mask: 0x20, offset: 36}
	statmountOptions = statmountField{mask: 0x80, offset: 4}
)

// getStatmountString returns a field of the mount with the unique ID id, or "" if this kernel does not provide it.
func getStatmountString(id uint64, field statmountField) string {
	const stringsOffset = 512 // The strings follow the fixed part of struct statmount.
	request := struct {
		size, _  uint32
		id, mask uint64
	}{size: unix.MNT_ID_REQ_SIZE_VER0, id: id, mask: field.mask}
	var reply [stringsOffset + 1536]byte
	_, _, errno := unix.Syscall6(unix.SYS_STATMOUNT, uintptr(unsafe.Pointer(&request)), uintptr(unsafe.Pointer(&reply)), uintptr(len(reply)), 0, 0, 0)
	if errno != 0 || binary.NativeEndian.Uint64(reply[8:])&field.mask == 0 {
		return ""
	}
	return unix.ByteSliceToString(reply[stringsOffset+binary.NativeEndian.Uint32(reply[field.offset:]):])
}
