package devwatch

import (
	"errors"
	"io/fs"
	"path"
	"strings"
	"syscall"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/internal/errdefs"
	"github.com/blockdock/blockdock/internal/sys"
)

// maxSymlinks is the kernel's limit on the symlinks in one path.
const maxSymlinks = 40

// symlink is a symlink that was followed. name is a host path.
type symlink struct{ name, target string }

// resolvedPath is the result of resolving a path.
type resolvedPath struct {
	// path contains no symlink. If the input does not exist, path ends at the first nonexistent component.
	path string
	// symlinks holds the symlinks that resolved the final component, not a parent directory.
	symlinks []symlink
}

var errOutsideRoot = errors.New("symlink target is outside the device root")

// resolvePath resolves a path component by component as the host would, with the root in place of /dev. It watches each
// component before reading it, so any change that could alter the result wakes the wait.
func (e *evaluation) resolvePath(name string) (resolvedPath, error) {
	resolved := resolvedPath{path: "/"}
	confined, symlinkCount := false, 0
	for rest := name; rest != ""; {
		var element string
		element, rest, _ = strings.Cut(strings.TrimLeft(rest, "/"), "/")
		dir := resolved.path
		resolved.path = e.watcher.toHostPath(path.Join(dir, element))
		if element == "" || element == "." || element == ".." || resolved.path == hostDev {
			continue
		}
		if confined && !sys.IsWithin(resolved.path, hostDev) {
			return resolved, errOutsideRoot
		}
		e.watchEntry(dir, element)
		target, err := e.watcher.sysfs.Backend.ReadLink(e.watcher.toLocalPath(resolved.path))
		if errors.Is(err, syscall.EINVAL) {
			continue // The component exists and is not a symlink.
		} else if err != nil {
			return resolved, err
		}
		if symlinkCount++; symlinkCount > maxSymlinks {
			return resolved, syscall.ELOOP
		}
		if rest == "" {
			resolved.symlinks = append(resolved.symlinks, symlink{resolved.path, target})
		} else {
			target += "/" + rest
		}
		// A host path outside /dev is not the same file as the local path with that name.
		confined = confined || sys.IsWithin(dir, hostDev) && e.watcher.sysfs.DevRoot != hostDev
		rest, resolved.path = e.watcher.toHostPath(target), dir
		if path.IsAbs(target) {
			resolved.path = "/"
		}
	}
	return resolved, nil
}

// evaluatePath returns the entry for the device that a path resolves to.
func (e *evaluation) evaluatePath(name string) Entry {
	resolved, err := e.resolvePath(e.watcher.toHostPath(name))
	target := deviceNode{path: e.watcher.toLocalPath(resolved.path)}
	if err == nil {
		target.info, err = e.watcher.sysfs.Backend.Stat(target.path)
	}
	newInvalidEntry := func(reason string) Entry {
		return Entry{Name: name, Err: errdefs.Errorf(blockdock.ErrInvalid, "%s is not a block device: %s", name, reason)}
	}
	switch {
	case errors.Is(err, syscall.ENOENT):
		return e.newAbsentEntry(name, resolved)
	case errors.Is(err, errOutsideRoot):
		return newInvalidEntry("the symlink target is " + resolved.path + ", outside the device root " + e.watcher.sysfs.DevRoot)
	case errors.Is(err, syscall.ENOTDIR):
		return newInvalidEntry(path.Dir(target.path) + " is not a directory")
	case errors.Is(err, syscall.ELOOP), errors.Is(err, syscall.ENAMETOOLONG):
		return newInvalidEntry(err.Error())
	case err != nil:
		return newUnreadableEntry(name, err)
	case !target.info.IsBlockDevice():
		return newInvalidEntry(target.path + " is " + describeFileType(target.info.Mode))
	}
	// The identity is compared last, so that it belongs to the disk that was described, or to a later one.
	entry := e.evaluateDisk(name, target.info.Node, target)
	if staleEntry, stale := e.checkStaleSymlinks(name, resolved.symlinks, target.info.Node); stale {
		return staleEntry
	}
	return entry
}

func describeFileType(mode fs.FileMode) string {
	switch {
	case mode.IsRegular():
		return "a regular file; attach it to a loop device first"
	case mode.IsDir():
		return "a directory"
	case mode&fs.ModeCharDevice != 0:
		return "a character device"
	}
	return "a socket or a pipe"
}
