package blockdocktest

import (
	"io/fs"
	"maps"
	"slices"
	"syscall"
	"time"

	"github.com/blockdock/blockdock"
)

// Attribute is a fake file of /sys, /proc or /dev, for [Host.SetAttribute]. Its handlers may call any method of the
// Host.
type Attribute struct {
	// Value is the result of a read, to which a newline is appended.
	Value string
	// Read, if set, computes the value for each read instead.
	Read func() (string, error)
	// Write, if set, handles each write. Otherwise a write replaces the value.
	Write func(value string) error
}

// SetAttribute creates or replaces an attribute, with its parent directories.
func (m *model) SetAttribute(path string, attribute Attribute) {
	defer m.lock()()
	m.putFile(path, newStaticAttribute(attribute.Value)).handlers = &attribute
}

// SetSymlink creates or replaces a symlink, with its parent directories.
func (m *model) SetSymlink(path, target string) {
	defer m.lock()()
	m.putFile(path, newSymlinkInode(target))
}

// CreateDir creates a directory with its parents, in sysfs too.
func (m *model) CreateDir(path string) {
	defer m.lock()()
	m.makeDirs(path)
}

// RemoveAll removes path and its children, in sysfs too. It does nothing if path does not exist.
func (m *model) RemoveAll(path string) {
	defer m.lock()()
	if e, err := m.lookupEntry(path); err == nil && e.file != nil {
		m.unlink(e.file)
	}
}

func (v *namespaceView) ReadFile(path string) ([]byte, error) {
	data, handler, err := v.readFile(path)
	if handler != nil {
		var value string
		if value, err = handler(); err == nil {
			data = []byte(value + "\n")
		}
	}
	return data, pathError("open", path, err)
}

func (v *namespaceView) ReadProcessFile(name string) ([]byte, error) {
	return v.ReadFile("/proc/self/" + name)
}

func (v *namespaceView) readFile(path string) ([]byte, func() (string, error), error) {
	defer v.m.lock()()
	p, err := v.openPath(path)
	switch n := p.inode; {
	case err != nil:
		return nil, nil, err
	case n.mode.IsDir():
		return nil, nil, syscall.EISDIR
	case n.handlers != nil && n.handlers.Read != nil:
		return nil, n.handlers.Read, nil
	case n.computeValue != nil:
		return []byte(n.computeValue() + "\n"), nil, nil
	case n.content != nil:
		return n.content.Bytes(0, n.size), nil, nil
	default:
		return []byte(n.value), nil, nil
	}
}

func (v *namespaceView) ReadDir(path string) ([]string, error) {
	defer v.m.lock()()
	p, err := v.openDir(path)
	if err == nil && p.inode.removed { // A bind mount survives the removal of its source directory.
		err = syscall.ENOENT
	}
	if err != nil {
		return nil, pathError("open", path, err)
	}
	return slices.Sorted(maps.Keys(p.inode.children)), nil
}

func (v *namespaceView) openDir(path string) (pathRef, error) {
	p, err := v.openPath(path)
	if err == nil && !p.inode.mode.IsDir() {
		err = syscall.ENOTDIR
	}
	return p, err
}

func (v *namespaceView) ReadLink(path string) (string, error) {
	defer v.m.lock()()
	p, err := v.lookupPath(path, false)
	if err == nil && !p.inode.isSymlink() {
		err = syscall.EINVAL
	}
	if err != nil {
		return "", pathError("readlink", path, err)
	}
	return p.inode.value, nil
}

func (v *namespaceView) Stat(path string) (blockdock.FileInfo, error)  { return v.stat(path, true) }
func (v *namespaceView) Lstat(path string) (blockdock.FileInfo, error) { return v.stat(path, false) }

func (v *namespaceView) stat(path string, follow bool) (blockdock.FileInfo, error) {
	defer v.m.lock()()
	p, err := v.lookupPath(path, follow)
	if err == nil {
		err = p.mount.fs.statFailure()
	}
	if err != nil {
		return blockdock.FileInfo{}, pathError("stat", path, err)
	}
	n := p.inode
	return blockdock.FileInfo{
		Mode: n.mode.Type() | n.mode.Perm(), Size: n.size + int64(len(n.value)), ModTime: n.modified,
		Filesystem: n.fs.number, Inode: n.number, Node: n.deviceNumber,
	}, nil
}

func (v *namespaceView) Resolve(path string) (string, error) {
	defer v.m.lock()()
	p, err := v.resolvePath(path)
	if err != nil {
		return "", pathError("open", path, err)
	}
	return p.path(), nil
}

func (v *namespaceView) WriteAttribute(path, value string) error {
	handler, err := v.writeAttribute(path, value)
	if handler != nil {
		err = handler(value)
	}
	return pathError("write", path, err)
}

func (v *namespaceView) writeAttribute(path, value string) (func(string) error, error) {
	defer v.m.lock()()
	p, err := v.openPath(path)
	switch n := p.inode; {
	case err != nil:
		return nil, err
	case n.mode.IsDir():
		return nil, syscall.EISDIR
	case n.handlers != nil && n.handlers.Write != nil:
		return n.handlers.Write, nil
	case n.computeValue != nil:
		return nil, syscall.EACCES
	case n.content == nil:
		n.value = value
		return nil, nil
	}
	return nil, v.m.writeInode(p, 0, []byte(value))
}

func (v *namespaceView) WriteFile(path string, data []byte) error {
	defer v.m.lock()()
	p, err := v.createFile(path)
	if err == nil {
		p.inode.resize(0)
		err = v.m.writeInode(p, 0, data)
	}
	return pathError("open", path, err)
}

func (v *namespaceView) AppendFile(path string, data []byte) error {
	defer v.m.lock()()
	p, err := v.createFile(path)
	if err == nil {
		err = v.m.writeInode(p, p.inode.size, data)
	}
	return pathError("open", path, err)
}

// createFile opens a regular file with O_CREAT and O_NOFOLLOW.
func (v *namespaceView) createFile(path string) (pathRef, error) {
	e, err := v.lookupEntry(path)
	if err == nil && e.file == nil {
		e.file = &inode{mode: 0o600, content: new(Store)}
		err = v.m.createEntry(e, e.file)
	}
	if err != nil {
		return pathRef{}, err
	}
	p := v.m.followMounts(pathRef{e.dir.mount, e.file})
	if p.inode.isSymlink() {
		return p, syscall.ELOOP
	}
	return p, p.checkWritableFile()
}

func (p pathRef) checkWritableFile() error {
	switch {
	case p.inode.mode.IsDir():
		return syscall.EISDIR
	case p.inode.content == nil:
		return syscall.EINVAL
	}
	return p.checkWritable()
}

func (m *model) createEntry(e dirEntry, n *inode) error {
	if e.dir.inode.removed {
		return syscall.ENOENT
	}
	if err := e.dir.checkWritable(); err != nil {
		return err
	}
	if e.dir.mount.fs == m.sys {
		return syscall.EPERM
	}
	if f := e.dir.mount.fs; f.disk != nil {
		if usage := f.usage(); usage.UsedInodes > 0 && usage.AvailableInodes == 0 {
			return syscall.ENOSPC
		}
	}
	m.linkInode(e.dir.inode, e.name, n)
	return nil
}

func (m *model) writeInode(p pathRef, offset int64, data []byte) error {
	if err := p.checkWritable(); err != nil {
		return err
	}
	n := p.inode
	if n.fs.disk != nil && int64(len(data)) > n.fs.usage().AvailableBytes {
		return syscall.ENOSPC
	}
	n.content.Put(offset, data)
	n.size, n.modified = max(n.size, offset+int64(len(data))), time.Now()
	m.markUnsaved(n.fs)
	return nil
}

func (n *inode) resize(size int64) {
	n.content.Zero(size, n.size-size)
	n.size, n.modified = size, time.Now()
}

func (v *namespaceView) Truncate(path string, size int64) error {
	defer v.m.lock()()
	p, err := v.openPath(path)
	if size < 0 {
		err = syscall.EINVAL
	}
	if err == nil {
		err = p.checkWritableFile()
	}
	if err == nil {
		p.inode.resize(size)
		v.m.markUnsaved(p.inode.fs)
	}
	return pathError("truncate", path, err)
}

func (v *namespaceView) Mkdir(path string, mode fs.FileMode) error {
	const umask = 0o022
	return v.createExclusive("mkdir", path, &inode{mode: fs.ModeDir | mode.Perm()&^umask})
}

func (v *namespaceView) Symlink(target, path string) error {
	if err := validatePath(target); err != nil {
		return pathError("symlink", path, err)
	}
	return v.createExclusive("symlink", path, newSymlinkInode(target))
}

func (v *namespaceView) createExclusive(op, path string, n *inode) error {
	defer v.m.lock()()
	e, err := v.lookupEntry(path)
	if err == nil && e.file != nil {
		err = syscall.EEXIST
	}
	if err == nil {
		err = v.m.createEntry(e, n)
	}
	return pathError(op, path, err)
}

func (v *namespaceView) Rename(from, to string) error {
	defer v.m.lock()()
	return pathError("rename", from, v.rename(from, to))
}

func (v *namespaceView) rename(from, to string) error {
	old, err := v.lookupEntry(from)
	if err != nil {
		return err
	}
	next, err := v.lookupEntry(to)
	switch {
	case err != nil:
		return err
	case old.dir.mount != next.dir.mount:
		return syscall.EXDEV
	case old.dir.checkWritable() != nil:
		return old.dir.checkWritable()
	case old.file == nil || next.dir.inode.removed:
		return syscall.ENOENT
	case old.file == next.file:
		return nil
	case next.dir.inode.isWithin(old.file):
		return syscall.EINVAL
	case next.file == nil:
	case old.dir.inode.isWithin(next.file):
		return syscall.ENOTEMPTY
	case old.file.mode.IsDir() && !next.file.mode.IsDir():
		return syscall.ENOTDIR
	case !old.file.mode.IsDir() && next.file.mode.IsDir():
		return syscall.EISDIR
	}
	if old.file.mountCount > 0 {
		return syscall.EBUSY
	}
	if next.file != nil {
		if err := v.m.removeInode(next.file); err != nil {
			return err
		}
	}
	delete(old.dir.inode.children, old.name)
	v.m.notifyEntryChanged(old.dir.inode, old.name)
	v.m.linkInode(next.dir.inode, next.name, old.file)
	v.m.notifyMoved(old.file)
	return nil
}

func (v *namespaceView) Remove(path string) error {
	defer v.m.lock()()
	e, err := v.lookupEntry(path)
	switch {
	case err != nil:
	case e.name == "." || e.name == "..":
		err = syscall.EINVAL
	case e.dir.checkWritable() != nil:
		err = e.dir.checkWritable()
	case e.file == nil:
		err = syscall.ENOENT
	default:
		err = v.m.removeInode(e.file)
	}
	return pathError("remove", path, err)
}

func (m *model) removeInode(n *inode) error {
	switch {
	case n.fs == m.sys:
		return syscall.EPERM
	case n.mountCount > 0:
		return syscall.EBUSY
	case len(n.children) > 0:
		return syscall.ENOTEMPTY
	}
	m.unlink(n)
	return nil
}
