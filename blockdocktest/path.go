package blockdocktest

import (
	"cmp"
	"errors"
	"path"
	"strings"
	"syscall"

	"github.com/blockdock/blockdock/internal/sys"
)

// Linux's limits.
const (
	maxName     = 255
	maxPath     = 4095
	maxSymlinks = 40
)

// pathRef is an inode as reached through one mount.
type pathRef struct {
	mount *mount
	inode *inode
}

func (p pathRef) isMountRoot() bool { return p.inode == p.mount.root }

func (p pathRef) path() string { return cmp.Or(p.pathFromRoot(), "/") }

// pathFromRoot returns the absolute path of p, or "" for the root directory.
func (p pathRef) pathFromRoot() string {
	switch {
	case p.mount == nil || p.inode == nil:
		return ""
	case p.isMountRoot():
		return p.mount.mountPoint.pathFromRoot()
	}
	return pathRef{p.mount, p.inode.parent}.pathFromRoot() + "/" + p.inode.name
}

// checkWritable returns the error with which a change at p fails, or nil.
func (p pathRef) checkWritable() error {
	if p.mount.flags&sys.ReadOnly != 0 || p.mount.fs.readOnly {
		return syscall.EROFS
	}
	if p.mount.fs.frozen {
		return errFrozen
	}
	return p.mount.fs.failure
}

// followMounts returns the root of the top mount at p, or p if nothing is mounted there.
func (m *model) followMounts(p pathRef) pathRef {
	for p.inode.mountCount > 0 {
		mnt := m.mountsByPoint[p]
		if mnt == nil {
			break
		}
		p = mnt.rootRef()
	}
	return p
}

// lookupChild looks up name in the directory current. It does not follow a symlink.
func (v *namespaceView) lookupChild(current pathRef, name string) (pathRef, error) {
	switch {
	case !current.inode.mode.IsDir():
		return current, syscall.ENOTDIR
	case name == ".":
		return current, nil
	case name == "..":
		for current.isMountRoot() && current.mount.mountPoint.mount != nil {
			current = current.mount.mountPoint
		}
		if !current.isMountRoot() {
			current.inode = current.inode.parent
		}
		return v.m.followMounts(current), nil
	case len(name) > maxName:
		return current, syscall.ENAMETOOLONG
	case current.mount.fs.failure != nil:
		return current, current.mount.fs.failure
	case v.privateMounts != nil && current == v.m.root.rootRef() && v.privateMounts[name] != nil:
		return v.privateMounts[name].rootRef(), nil
	}
	child := current.inode.children[name]
	if child == nil {
		return current, syscall.ENOENT
	}
	return v.m.followMounts(pathRef{current.mount, child}), nil
}

func (v *namespaceView) walkPath(current pathRef, name string, follow bool, symlinkCount *int) (pathRef, error) {
	if strings.HasPrefix(name, "/") {
		current = v.m.root.rootRef()
	}
	for name != "" {
		component, rest, hasSlash := strings.Cut(name, "/")
		name = rest
		if component == "" {
			continue
		}
		next, err := v.lookupChild(current, component)
		if err == nil && next.inode.isSymlink() && (follow || hasSlash) {
			*symlinkCount++
			if *symlinkCount > maxSymlinks || next.mount.flags&sys.NoSymFollow != 0 {
				return current, syscall.ELOOP
			}
			next, err = v.walkPath(current, next.inode.value, true, symlinkCount)
		}
		if err == nil && hasSlash && !next.inode.mode.IsDir() {
			err = syscall.ENOTDIR
		}
		if err != nil {
			return current, err
		}
		current = next
	}
	return current, nil
}

func validatePath(name string) error {
	switch {
	case strings.IndexByte(name, 0) >= 0:
		return syscall.EINVAL
	case name == "":
		return syscall.ENOENT
	case len(name) > maxPath:
		return syscall.ENAMETOOLONG
	}
	return nil
}

func (v *namespaceView) lookupPath(name string, follow bool) (pathRef, error) {
	if err := validatePath(name); err != nil {
		return pathRef{}, err
	}
	return v.walkPath(v.m.root.rootRef(), name, follow, new(int))
}

// resolvePath resolves name. It succeeds even if name is the root of a failed filesystem.
func (v *namespaceView) resolvePath(name string) (pathRef, error) { return v.lookupPath(name, true) }

// openPath resolves name, and fails if its filesystem has failed.
func (v *namespaceView) openPath(name string) (pathRef, error) {
	p, err := v.resolvePath(name)
	if err == nil {
		err = p.mount.fs.failure
	}
	return p, err
}

// dirEntry is a name in a directory. Its file is nil if the name does not exist, and ignores any mount on it.
type dirEntry struct {
	dir  pathRef
	name string
	file *inode
}

func (v *namespaceView) lookupEntry(name string) (dirEntry, error) {
	if err := validatePath(name); err != nil {
		return dirEntry{}, err
	}
	parent, base := path.Split(strings.TrimRight(name, "/"))
	dir, err := v.walkPath(v.m.root.rootRef(), parent, true, new(int))
	if err != nil {
		return dirEntry{}, err
	}
	if base == "" {
		base = "."
	}
	found, err := v.lookupChild(dir, base)
	if errors.Is(err, syscall.ENOENT) {
		return dirEntry{dir: dir, name: base}, nil
	}
	if covered := dir.inode.children[base]; covered != nil {
		found.inode = covered
	}
	return dirEntry{dir, base, found.inode}, err
}
