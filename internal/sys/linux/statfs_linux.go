package linux

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/internal/sys"
)

func (t threadBackend) StatFS(path string, mountStat sys.MountStat) (sys.FSStat, error) {
	var st unix.Statfs_t
	if err := callStatfs(path, mountStat, &st); err != nil {
		return sys.FSStat{}, pathError("statfs", path, err)
	}
	size := cmp.Or(st.Frsize, st.Bsize)
	fsStat := sys.FSStat{
		FSType: cmp.Or(mountStat.FSType, magicToFSType(st.Type)), Flags: statfsToMountFlags(st.Flags),
		Usage: blockdock.Usage{
			TotalBytes: int64(st.Blocks) * size, UsedBytes: int64(st.Blocks-st.Bfree) * size, AvailableBytes: int64(st.Bavail) * size,
			TotalInodes: int64(st.Files), UsedInodes: int64(st.Files - st.Ffree), AvailableInodes: int64(st.Ffree),
		},
	}
	if !mountStat.Node.IsZero() {
		return fsStat, nil
	}
	if mountStat.Filesystem.Major != 0 {
		fsStat.Device = mountStat.Filesystem
	}
	var err error
	switch {
	case st.Type == unix.BTRFS_SUPER_MAGIC && (mountStat.Type.IsDir() || mountStat.Type.IsRegular()):
		fsStat.Device, err = t.findBtrfsDevice(path)
	case st.Type == unix.EXT4_SUPER_MAGIC:
		err = checkExtShutdown(path, mountStat)
	case fsStat.FSType == "" && mountStat.Mounted:
		fsStat.FSType, err = t.findFSTypeInTable(path)
	}
	return fsStat, err
}

// callStatfs calls statfs(2). A call that never returns keeps its mount busy, so a network or FUSE filesystem is queried
// through a detached clone of the mount, if the kernel supports open_tree.
func callStatfs(path string, mountStat sys.MountStat, st *unix.Statfs_t) error {
	if mountStat.IsLocal() {
		if _, err := stat(path, 0); err != nil { // xfs fails this once it is shut down.
			return errors.Unwrap(err)
		}
		return unix.Statfs(path, st)
	}
	fd, err := unix.OpenTree(unix.AT_FDCWD, path, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
	if err != nil {
		if fd, err = unix.Open(path, unix.O_PATH|unix.O_CLOEXEC, 0); err != nil {
			return err
		}
	}
	defer unix.Close(fd)
	_, err = retryOnEINTR(func() (int, error) { return 0, unix.Fstatfs(fd, st) })
	return err
}

// checkExtShutdown detects an ext filesystem that has shut down or become read-only after an error, which stat and statfs do not show.
func checkExtShutdown(path string, mountStat sys.MountStat) error {
	if _, err := unix.Getxattr(path, "user.blockdock", nil); errors.Is(err, unix.EIO) {
		return pathError("statfs", path, err)
	}
	// From Linux 6.15, errors=remount-ro refuses writes without setting the read-only flag.
	if slices.Contains(strings.FieldsFunc(readExtOptions(mountStat), func(r rune) bool { return r == ',' || r == '\n' }), "emergency_ro") {
		return fmt.Errorf("the filesystem at %s stopped writing after an error: %w", path, unix.EROFS)
	}
	return nil
}

// readExtOptions returns the options of an ext mount, or "" before Linux 6.8, whose mount IDs are small.
func readExtOptions(mountStat sys.MountStat) string {
	const firstUniqueID = 1 << 31
	switch {
	case mountStat.FSType != "":
		return getStatmountString(mountStat.MountID, statmountOptions)
	case mountStat.MountID < firstUniqueID:
		return ""
	}
	// A seccomp profile blocks statmount.
	dir, _ := readLink(unix.AT_FDCWD, "/sys/dev/block/"+mountStat.Filesystem.String())
	proc, _ := getOwnProcFD()
	options, _ := readFile(proc, "fs/ext4/"+filepath.Base(dir)+"/options")
	return string(options)
}

func (t threadBackend) findFSTypeInTable(path string) (string, error) {
	id, err := getMountID(path)
	if err != nil {
		return "", err
	}
	entry, err := t.findMountEntry(id)
	return entry.FSType, err
}

func magicToFSType(magic int64) string {
	switch magic {
	case unix.EXT4_SUPER_MAGIC:
		return "ext4"
	case unix.XFS_SUPER_MAGIC:
		return "xfs"
	case unix.BTRFS_SUPER_MAGIC:
		return "btrfs"
	case unix.TMPFS_MAGIC:
		return "tmpfs"
	}
	return ""
}

func statfsToMountFlags(reported int64) sys.Flags {
	const stNoSymFollow = 0x2000
	flags := sys.Flags(reported) & (sys.ReadOnly | sys.NoSuid | sys.NoDev | sys.NoExec | sys.NoAtime | sys.NoDirAtime)
	if reported&stNoSymFollow != 0 {
		flags |= sys.NoSymFollow
	}
	if reported&unix.ST_RELATIME != 0 {
		flags |= sys.RelAtime
	} else if flags&sys.NoAtime == 0 {
		flags |= sys.StrictAtime
	}
	return flags
}
