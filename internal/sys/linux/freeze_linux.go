package linux

import (
	"encoding/binary"
	"errors"
	"path/filepath"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/internal/osthread"
	"github.com/blockdock/blockdock/internal/sys"
)

// FreezeState reads a side effect of the freeze. No system call reports the state itself: a write blocks
// uninterruptibly, and FIFREEZE and FITHAW change it.
func (t threadBackend) FreezeState(path string, mountStat sys.MountStat) sys.FreezeState {
	if mountStat.Filesystem.Major == 0 {
		return sys.FreezeUnknown
	}
	var st unix.Statfs_t
	fsType := mountStat.FSType
	if fsType == "" && unix.Statfs(path, &st) == nil {
		fsType = magicToFSType(st.Type)
	}
	var state sys.FreezeState
	if fsType == "xfs" {
		state = readXFSFreezeState(path)
	} else if strings.HasPrefix(fsType, "ext") {
		state = t.readExtFreezeState(mountStat.Filesystem)
	}
	// A read-only filesystem shows the same side effects.
	if state == sys.Frozen && (unix.Statfs(path, &st) != nil || st.Flags&unix.ST_RDONLY != 0) {
		return sys.FreezeUnknown
	}
	return state
}

// readXFSFreezeState relies on xfs_fs_freeze, which empties the reserve pool until the thaw.
func readXFSFreezeState(path string) sys.FreezeState {
	const xfsIocGetResBlks = 0x80105873
	var pool struct{ total, available uint64 }
	switch err := ioctlAt(path, xfsIocGetResBlks, unsafe.Pointer(&pool)); {
	case err != nil:
		return sys.FreezeUnknown
	case pool.total == 0:
		return sys.Frozen
	}
	return sys.NotFrozen
}

// readExtFreezeState relies on ext4_freeze, which clears the needs_recovery feature until the thaw.
func (t threadBackend) readExtFreezeState(device blockdock.Number) sys.FreezeState {
	const incompatOffset, needsRecovery = 96, 0x4
	name, superblock, err := readActiveExtSuperblock(device)
	if err != nil {
		return sys.FreezeUnknown
	}
	if binary.LittleEndian.Uint32(superblock[incompatOffset:])&needsRecovery != 0 {
		return sys.NotFrozen
	}
	if journal, err := sys.ReadAttribute(t, "/sys/fs/ext4/"+name+"/journal_task"); err != nil || journal == "<none>" {
		return sys.FreezeUnknown
	}
	return sys.Frozen
}

// readActiveExtSuperblock returns the kernel's name of a device and the superblock of the ext that is mounted from it.
// The read is buffered: the filesystem pins that block in the device's page cache, so it is current and needs no I/O.
func readActiveExtSuperblock(device blockdock.Number) (name string, superblock [1024]byte, err error) {
	const superblockOffset = 1024
	directory, err := readLink(unix.AT_FDCWD, "/sys/dev/block/"+device.String())
	if err != nil {
		return "", superblock, err
	}
	name = filepath.Base(directory)
	node := "/dev/" + strings.ReplaceAll(name, "!", "/")
	var st unix.Stat_t
	if err := unix.Stat(node, &st); err != nil || st.Mode&unix.S_IFMT != unix.S_IFBLK || toNumber(st.Rdev) != device {
		return name, superblock, pathError("open", node, unix.ENXIO)
	}
	err = withOpenFile(node, unix.O_RDONLY, func(fd int) error {
		count, err := retryOnEINTR(func() (int, error) { return unix.Pread(fd, superblock[:], superblockOffset) })
		if err == nil && count != len(superblock) {
			err = unix.EIO
		}
		return pathError("read the superblock of", node, err)
	})
	return name, superblock, err
}

// ioctlAt does not wait for the lease of a file that is bound at path.
func ioctlAt(path string, request uintptr, argument unsafe.Pointer) error {
	return withOpenFile(path, unix.O_RDONLY|unix.O_NONBLOCK, func(fd int) error { return ioctl(fd, request, argument) })
}

const fiThaw = 0xc0045878

func (threadBackend) ThawFilesystem(path string) error {
	return pathError("thaw", path, ioctlAt(path, fiThaw, nil))
}

func (threadBackend) ThawSuperblock(r sys.MountRequest) error {
	return pathError("thaw", r.Source, thawThroughDetachedMount(r))
}

func thawThroughDetachedMount(r sys.MountRequest) error {
	config, err := unix.Fsopen(r.FSType, unix.FSOPEN_CLOEXEC)
	if isSyscallUnavailable(err) {
		return thawInPrivateNamespace(r)
	} else if err != nil {
		return err
	}
	defer unix.Close(config)
	err = unix.FsconfigSetString(config, "source", r.Source)
	if r.Flags&sys.ReadOnly != 0 {
		err = errors.Join(err, unix.FsconfigSetFlag(config, "ro"))
	}
	for _, option := range r.Data {
		if key, value, hasValue := strings.Cut(option, "="); hasValue {
			err = errors.Join(err, unix.FsconfigSetString(config, key, value))
		} else {
			err = errors.Join(err, unix.FsconfigSetFlag(config, key))
		}
	}
	if err != nil {
		return err
	}
	if err := unix.FsconfigCreate(config); err != nil {
		return err
	}
	mount, err := unix.Fsmount(config, unix.FSMOUNT_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(mount)
	root, err := open(mount, ".", unix.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return err
	}
	defer unix.Close(root)
	return ioctl(root, fiThaw, nil)
}

// thawInPrivateNamespace is for kernels before 5.2. It mounts in a copy of the calling thread's mount namespace, so that
// no other process sees the mount and a crash cannot leave it behind.
func thawInPrivateNamespace(r sys.MountRequest) error {
	proc, procPath, err := getThreadProcPath("ns/mnt")
	if err != nil {
		return err
	}
	namespace, err := open(proc, procPath, unix.O_RDONLY, 0)
	if err != nil {
		return err
	}
	defer unix.Close(namespace)
	done := make(chan error)
	osthread.Go(func() {
		err := unix.Unshare(unix.CLONE_FS)
		if err == nil {
			err = unix.Setns(namespace, unix.CLONE_NEWNS)
		}
		if err == nil {
			err = unshareAndThaw(r)
		}
		done <- err
	})
	return <-done
}

// unshareAndThaw changes the calling thread's mount namespace, so that thread must not be reused.
func unshareAndThaw(r sys.MountRequest) error {
	if err := unix.Unshare(unix.CLONE_NEWNS); err != nil {
		return err
	}
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return err
	}
	const mountPoint = "/dev" // Any directory that exists.
	if err := unix.Mount(r.Source, mountPoint, r.FSType, uintptr(r.Flags), strings.Join(r.Data, ",")); err != nil {
		return err
	}
	return errors.Join(ioctlAt(mountPoint, fiThaw, nil), unix.Unmount(mountPoint, unix.MNT_DETACH))
}
