// Package mounttable looks up paths in the mount table, including those of mounts that no longer respond.
package mounttable

import (
	"path"
	"strings"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/internal/sys"
)

// ResolvePath returns name as the mount table spells it, without symlinks. If name itself cannot be resolved, as with a
// stale NFS mount, it falls back to ResolveParent. name need not exist.
func ResolvePath(files sys.Files, name string) (string, error) {
	resolved, err := sys.Canonicalize(files, name)
	if err == nil {
		return resolved, nil
	}
	if resolved, parentErr := ResolveParent(files, name); parentErr == nil {
		return resolved, nil
	}
	return "", err
}

// ResolveParent resolves the symlinks in all but the last element of name, so it never accesses a filesystem that is
// mounted at name.
func ResolveParent(files sys.Files, name string) (string, error) {
	parent, err := sys.Canonicalize(files, path.Dir(path.Clean(name)))
	if err != nil {
		return "", err
	}
	return path.Join(parent, path.Base(name)), nil
}

// FindTopMount returns the visible mount whose mount point is target, a path without symlinks.
func FindTopMount(table []blockdock.MountEntry, target string) (top blockdock.MountEntry, found bool) {
	if top, found = sys.Holder(table, target); !found || top.Target != target {
		return blockdock.MountEntry{}, false
	}
	return top, true
}

// FindDevice returns the block device of a mount. btrfs reports an anonymous device number, so its source is looked up.
func FindDevice(files sys.Files, entry blockdock.MountEntry) (blockdock.Number, error) {
	if entry.FSType != "btrfs" {
		return entry.Filesystem, nil
	}
	source, err := files.Stat(entry.Source)
	return source.Node, err
}

// Index is a mount table keyed by mount ID.
type Index map[int]blockdock.MountEntry

// NewIndex indexes table.
func NewIndex(table []blockdock.MountEntry) Index {
	index := make(Index, len(table))
	for _, entry := range table {
		index[entry.ID] = entry
	}
	return index
}

// MountPoint identifies a directory by its filesystem and its path within that filesystem. The copies of a mount that
// propagation creates have different targets and the same MountPoint.
type MountPoint struct {
	Filesystem blockdock.Number
	Path       string
}

// MountPoint returns the directory on which entry is mounted.
func (index Index) MountPoint(entry blockdock.MountEntry) MountPoint {
	parent := index[entry.Parent]
	return MountPoint{parent.Filesystem, path.Join(parent.Root, strings.TrimPrefix(entry.Target, parent.Target))}
}
