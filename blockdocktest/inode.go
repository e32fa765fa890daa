package blockdocktest

import (
	"io/fs"
	"path"
	"strings"
	"time"

	"github.com/blockdock/blockdock"
)

// inode is a file together with its directory entry, since the fake has no hard links.
type inode struct {
	fs       *filesystem
	parent   *inode
	name     string
	number   uint64
	mode     fs.FileMode
	gid      uint32
	modified time.Time
	removed  bool

	children map[string]*inode
	// value is a symlink's target, or the value of a static attribute.
	value        string
	content      *Store
	size         int64
	deviceNumber blockdock.Number
	// computeValue runs with the model locked. The functions in handlers run with it unlocked.
	computeValue func() string
	handlers     *Attribute

	// mountCount counts the mounts on this inode, and loopCount counts the loop devices that it backs.
	mountCount, loopCount int
}

func newDirInode() *inode { return &inode{mode: fs.ModeDir | 0o755} }

func newSymlinkInode(target string) *inode {
	return &inode{mode: fs.ModeSymlink | 0o777, value: target}
}

func newStaticAttribute(value string) *inode { return &inode{mode: 0o644, value: value + "\n"} }

func newDynamicAttribute(compute func() string) *inode {
	return &inode{mode: 0o444, computeValue: compute}
}

func (n *inode) isSymlink() bool { return n.mode&fs.ModeSymlink != 0 }

func (n *inode) isBlockNode() bool { return n.mode.Type() == fs.ModeDevice }

func (n *inode) isWithin(ancestor *inode) bool {
	for ; n != nil; n = n.parent {
		if n == ancestor {
			return true
		}
	}
	return false
}

// pathBelow returns the path of n relative to ancestor, with a leading slash, or "" if n is ancestor.
func (n *inode) pathBelow(ancestor *inode) string {
	if n == ancestor || n.parent == nil {
		return ""
	}
	return n.parent.pathBelow(ancestor) + "/" + n.name
}

func (n *inode) walk(visit func(*inode)) {
	for _, child := range n.children {
		child.walk(visit)
	}
	visit(n)
}

// linkInode adds n to the directory parent under name.
func (m *model) linkInode(parent *inode, name string, n *inode) *inode {
	if parent.children == nil {
		parent.children = map[string]*inode{}
	}
	if n.fs == nil {
		parent.fs.lastInode++
		n.fs, n.number, n.modified = parent.fs, parent.fs.lastInode, time.Now()
		if parent.mode&fs.ModeSetgid != 0 {
			n.gid = parent.gid
		}
	}
	n.parent, n.name, parent.children[name] = parent, name, n
	m.notifyEntryChanged(parent, name)
	return n
}

func (m *model) unlink(n *inode) {
	delete(n.parent.children, n.name)
	n.walk(func(descendant *inode) {
		descendant.removed = true
		m.notifyRemoved(descendant)
	})
	m.notifyEntryChanged(n.parent, n.name)
}

// makeDirs is mkdir -p without permission checks.
func (m *model) makeDirs(name string) pathRef { return m.makeDirsAt(m.root.rootRef(), name) }

func (m *model) makeDirsAt(current pathRef, name string) pathRef {
	for component := range strings.SplitSeq(name, "/") {
		if component != "" && component != "." && component != ".." && current.inode.children[component] == nil {
			m.linkInode(current.inode, component, newDirInode())
		}
		next, err := m.walkPath(current, component, true, new(int))
		panicOnError(pathError("create", name, err))
		current = next
	}
	return current
}

// putFile creates or replaces a file, with its parent directories.
func (m *model) putFile(name string, n *inode) *inode { return m.putFileAt(m.root.rootRef(), name, n) }

func (m *model) putFileAt(dir pathRef, name string, n *inode) *inode {
	parent, base := path.Split(name)
	dir = m.makeDirsAt(dir, parent)
	if old := dir.inode.children[base]; old != nil {
		old.removed = true
	}
	return m.linkInode(dir.inode, base, n)
}

func newRegularInode(content string) *inode {
	n := &inode{mode: fs.FileMode(0o644), content: new(Store), size: int64(len(content))}
	n.content.Put(0, []byte(content))
	return n
}
