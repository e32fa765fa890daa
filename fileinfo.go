package blockdock

import (
	"io/fs"
	"time"
)

// FileInfo is the part of stat(2) that blockdock uses.
type FileInfo struct {
	Mode    fs.FileMode
	Size    int64
	ModTime time.Time
	// Filesystem and Inode identify the file.
	Filesystem Number
	Inode      uint64
	// Node is the device number of a device node (st_rdev).
	Node Number
}

// IsBlockDevice reports whether the file is the node of a block device.
func (i FileInfo) IsBlockDevice() bool { return i.Mode.Type() == fs.ModeDevice }
