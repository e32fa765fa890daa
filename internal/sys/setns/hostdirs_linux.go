package setns

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/blockdock/blockdock/internal/sys"
)

// hostDirs are the host directories that are bind-mounted for a container's tool, parents first. The container's /dev
// may lack a device or use its name for another, and /run holds the locks and udev state of the host's tools.
var hostDirs = []string{"/dev", "/run", "/run/lock"}

// bindMount is a detached bind mount of one of the host's directories.
type bindMount struct {
	dir      string
	original os.FileInfo
	treeFD   int
	// err is the error of open_tree. It matters only if the container has not mounted the directory itself.
	err error
}

// bindHostDirs moves the calling thread, irreversibly, to the mount namespace that DoWithDevices describes.
func (ns *Namespace) bindHostDirs(extraDirs []string) error {
	var bindMounts []bindMount
	defer func() {
		for _, g := range bindMounts {
			if g.err == nil {
				_ = unix.Close(g.treeFD)
			}
		}
	}()
	err := ns.Do(context.Background(), func() (err error) {
		for _, dir := range slices.Concat(hostDirs, extraDirs) {
			g := bindMount{dir: dir}
			g.original, err = os.Stat(dir)
			if sys.IsAbsent(err) && dir != "/dev" {
				continue
			} else if err != nil {
				return err
			}
			g.treeFD, g.err = unix.OpenTree(unix.AT_FDCWD, dir, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
			bindMounts = append(bindMounts, g)
		}
		return nil
	})
	if err == nil {
		err = ns.target.joinNamespaces(func() error {
			if err := unix.Unshare(unix.CLONE_NEWNS); err != nil {
				return err
			}
			// Mounts must not propagate out of the copy, while unmounts must still propagate into it.
			return unix.Mount("", "/", "", unix.MS_SLAVE|unix.MS_REC, "")
		})
	}
	for _, g := range bindMounts {
		if err == nil {
			err = g.attach()
		}
	}
	return err
}

func (g bindMount) attach() error {
	existing, err := os.Stat(g.dir)
	if err == nil && g.err != nil && os.SameFile(existing, g.original) {
		return nil
	}
	if sys.IsAbsent(err) {
		// A tool cannot depend on a directory that its read-only image lacks.
		if err = os.MkdirAll(g.dir, 0o755); errors.Is(err, unix.EROFS) {
			return nil
		}
	}
	if err = errors.Join(err, g.err); err == nil {
		err = unix.MoveMount(g.treeFD, "", unix.AT_FDCWD, g.dir, unix.MOVE_MOUNT_F_EMPTY_PATH|unix.MOVE_MOUNT_T_SYMLINKS)
	}
	if err == nil {
		// The copy starts as a peer of the host's mount, which would receive the next bind mount.
		err = unix.Mount("", g.dir, "", unix.MS_SLAVE, "")
	}
	if err != nil {
		return fmt.Errorf("bind-mount the host's %[1]s for the container's tool: %[2]w; mount %[1]s at the same path with a hostPath volume", g.dir, err)
	}
	return nil
}
