package linux

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/internal/errdefs"
	"github.com/blockdock/blockdock/internal/sys"
)

func (t threadBackend) Mount(r sys.MountRequest) error {
	log := openKernelLog(r)
	defer log.close()
	mount := func() error {
		return unix.Mount(r.Source, r.Target, r.FSType, uintptr(r.Flags), strings.Join(r.Data, ","))
	}
	var err error
	if r.FSType == "btrfs" {
		err = t.mountBtrfs(r.Source, mount)
	} else {
		err = mount()
	}
	// Before Linux 6.5, ext refuses a journal whose superblock is still cached from the last mount. That happens while
	// something, such as udev, keeps the disk open in between.
	if errors.Is(err, unix.EINVAL) && (r.FSType == "ext3" || r.FSType == "ext4") && t.dropCache(r.Source) == nil {
		err = mount()
	}
	if err == nil {
		return nil
	}
	if reason := log.findMountFailureReason(r); reason != "" {
		return fmt.Errorf("%w: the kernel says: %s", err, errdefs.Redact(reason, r.Secrets))
	}
	return err
}

func (t threadBackend) MountWithHelper(ctx context.Context, r sys.HelperRequest) error {
	return mountWithHelper(ctx, t, r)
}

func (s namespaceBackend) MountWithHelper(ctx context.Context, r sys.HelperRequest) error {
	return mountWithHelper(ctx, s, r)
}

// mountWithHelper runs mount(8) with the command line that mount-utils builds.
func mountWithHelper(ctx context.Context, programs sys.Programs, r sys.HelperRequest) error {
	args := slices.Clone(r.Arguments)
	if r.FSType != "" {
		args = append(args, "-t", r.FSType)
	}
	if len(r.Options) > 0 {
		args = append(args, "-o", strings.Join(r.Options, ","))
	}
	if r.Source != "" {
		args = append(args, r.Source)
	}
	args = append(args, r.Target)
	_, err := programs.Run(ctx, blockdock.Command{Name: "mount", Args: args, Secrets: r.Secrets, Interruptible: true})
	return err
}

func (t threadBackend) Bind(source, target string, recursive bool, add sys.Flags) error {
	flags, scope := uintptr(unix.MS_BIND), uint(0)
	if recursive {
		flags, scope = unix.MS_BIND|unix.MS_REC, unix.AT_RECURSIVE
	}
	if add != 0 {
		if err := bindAtomically(source, target, scope, add); !isSyscallUnavailable(err) {
			return err
		}
	}
	if err := unix.Mount(source, target, "", flags, ""); err != nil || add == 0 {
		return err
	}
	if err := t.addFlags(target, recursive, add); err != nil {
		// Lazy, since the bind mount may have submounts or users already, and must not stay with the wrong flags.
		return errors.Join(err, sys.UndoMount(t, target, recursive))
	}
	if recursive {
		return nil
	}
	return replaceWithClone(target)
}

// replaceWithClone replaces a mount with its clone. A remount does not propagate, so the copies of a bind in other namespaces
// get its flags only this way. It needs open_tree, from Linux 5.2, and does nothing without it.
func replaceWithClone(target string) error {
	tree, err := unix.OpenTree(unix.AT_FDCWD, target, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
	if isSyscallUnavailable(err) {
		return nil
	}
	if err != nil {
		return errors.Join(err, unix.Unmount(target, unix.MNT_DETACH))
	}
	defer unix.Close(tree)
	if err := unix.Unmount(target, unix.MNT_DETACH); err != nil {
		return err
	}
	return unix.MoveMount(tree, "", unix.AT_FDCWD, target, unix.MOVE_MOUNT_F_EMPTY_PATH|unix.MOVE_MOUNT_T_SYMLINKS)
}

func bindAtomically(source, target string, scope uint, add sys.Flags) error {
	tree, err := unix.OpenTree(unix.AT_FDCWD, source, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|scope)
	if err != nil {
		return err
	}
	defer unix.Close(tree)
	if err := unix.MountSetattr(tree, "", unix.AT_EMPTY_PATH|scope, toMountAttr(add)); err != nil {
		return err
	}
	return unix.MoveMount(tree, "", unix.AT_FDCWD, target, unix.MOVE_MOUNT_F_EMPTY_PATH|unix.MOVE_MOUNT_T_SYMLINKS)
}

func toMountAttr(add sys.Flags) *unix.MountAttr {
	// These four have the same values in mount(2) and mount_setattr(2).
	attr := &unix.MountAttr{Attr_set: uint64(add & (sys.ReadOnly | sys.NoSuid | sys.NoDev | sys.NoExec))}
	if add&sys.NoDirAtime != 0 {
		attr.Attr_set |= unix.MOUNT_ATTR_NODIRATIME
	}
	if add&sys.NoSymFollow != 0 {
		attr.Attr_set |= unix.MOUNT_ATTR_NOSYMFOLLOW
	}
	if add&sys.AtimeModes != 0 {
		attr.Attr_clr = unix.MOUNT_ATTR__ATIME
	}
	if add&sys.StrictAtime != 0 {
		attr.Attr_set |= unix.MOUNT_ATTR_STRICTATIME
	} else if add&sys.NoAtime != 0 {
		attr.Attr_set |= unix.MOUNT_ATTR_NOATIME
	}
	return attr
}

// addFlags remounts a new bind, and its submounts, with their current flags plus add.
func (t threadBackend) addFlags(target string, recursive bool, add sys.Flags) error {
	targets := []string{target}
	if recursive {
		top, err := getMountID(target)
		if err != nil {
			return err
		}
		table, err := t.MountTable()
		if err != nil {
			return err
		}
		for _, entry := range sys.Descendants(table, top) {
			targets = append(targets, entry.Target)
		}
	}
	for _, target := range targets {
		var st unix.Statfs_t
		if err := unix.Statfs(target, &st); err != nil {
			return pathError("read the flags of", target, err)
		}
		if err := t.Remount(target, statfsToMountFlags(st.Flags).With(add)|sys.Bind, ""); err != nil {
			return pathError("set the flags of", target, err)
		}
	}
	return nil
}

func (threadBackend) Remount(target string, flags sys.Flags, data string) error {
	return unix.Mount("", target, "", uintptr(flags|sys.Remount), data)
}

func (threadBackend) Propagate(target string, propagation sys.Flags) error {
	return unix.Mount("", target, "", uintptr(propagation), "")
}

func (threadBackend) Unmount(target string, flags sys.UnmountFlags) error {
	return unix.Unmount(target, int(flags))
}

func (threadBackend) SyncFilesystem(path string) error {
	return withOpenFile(path, unix.O_RDONLY, func(fd int) error { return pathError("sync", path, unix.Syncfs(fd)) })
}
