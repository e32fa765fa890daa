package blockdocktest

import (
	"strings"
	"syscall"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/internal/sys"
)

// errCorrupt is Linux's EUCLEAN, which macOS lacks.
const errCorrupt = syscall.Errno(117)

// filesystem is a mounted filesystem, shared by all its mounts.
type filesystem struct {
	fsType     string
	number     blockdock.Number
	root       *inode
	lastInode  uint64
	mountCount int

	disk       *Disk
	superblock superblock
	// needsFsck is true if it has no journal and was not cleanly unmounted. Only e2fsck clears that state.
	needsFsck bool

	readOnly bool
	options  []string
	// failure is set once the filesystem has shut down or lost its server.
	failure error
	// frozen keeps the filesystem active without a mount.
	frozen bool
	// errorCount counts the errors that Host.RecordError has added.
	errorCount int
}

func (m *model) newFilesystem(fsType string) *filesystem {
	m.lastAnonymousMinor++
	f := &filesystem{fsType: fsType, number: blockdock.Number{Minor: uint32(20 + m.lastAnonymousMinor)}, root: newDirInode(), lastInode: 2}
	f.root.fs, f.root.number = f, 2
	return f
}

// statFailure returns the error of stat(2). After a shutdown, ext and btrfs still answer it from their caches.
func (f *filesystem) statFailure() error {
	if f.disk != nil && f.fsType != "xfs" {
		return nil
	}
	return f.failure
}

func (f *filesystem) formatOptions() string {
	access := "rw"
	if f.readOnly {
		access = "ro"
	}
	return strings.Join(append([]string{access}, f.options...), ",")
}

func (f *filesystem) usage() blockdock.Usage {
	const memorySize, bytesPerInode, metadataDivisor = 1 << 30, 16 << 10, 16
	usage := blockdock.Usage{TotalBytes: memorySize, UsedInodes: 1}
	if f.disk != nil {
		usage = blockdock.Usage{TotalBytes: (f.superblock.size - f.superblock.size/metadataDivisor - filesOffset) / pageSize * pageSize}
		f.root.walk(func(n *inode) {
			usage.UsedInodes++
			if n.content != nil {
				usage.UsedBytes += n.content.Allocated(0, n.size)
			} else if n.mode.IsDir() {
				usage.UsedBytes += pageSize
			}
		})
	}
	usage.AvailableBytes, usage.TotalInodes = max(0, usage.TotalBytes-usage.UsedBytes), usage.TotalBytes/bytesPerInode
	usage.AvailableInodes = max(0, usage.TotalInodes-usage.UsedInodes)
	if f.fsType == "btrfs" { // btrfs has no fixed inode count.
		usage.TotalInodes, usage.UsedInodes, usage.AvailableInodes = 0, 0, 0
	}
	return usage
}

// setDirty records in the superblock whether the filesystem is mounted read-write. The flag survives a crash.
func (f *filesystem) setDirty(dirty bool) {
	if f.superblock.dirty != dirty && f.failure == nil && !f.needsFsck {
		f.superblock.dirty = dirty
		f.disk.writeSuperblock(f.superblock)
	}
}

func (m *model) closeIfUnused(f *filesystem) {
	if f.mountCount > 0 || f.frozen || f.disk == nil || f.disk.mounted != f {
		return
	}
	m.saveFiles()
	if !f.readOnly {
		f.setDirty(false)
	}
	f.root.walk(m.notifyRemoved)
	f.disk.mounted = nil
	f.disk.release()
}

func (m *model) reconfigureFilesystem(f *filesystem, flags sys.Flags, data string) error {
	options, readOnly := splitOptions(data), flags&sys.ReadOnly != 0
	if err := checkOptions(f.fsType, options, nil); err != nil {
		return err
	}
	switch {
	case f.frozen:
		return syscall.EBUSY
	case f.disk != nil && f.disk.spec.ReadOnly && !readOnly:
		return syscall.EACCES
	case f.failure != nil && f.readOnly && !readOnly:
		return syscall.EROFS
	case f.disk != nil && readOnly != f.readOnly:
		m.saveFiles()
		f.setDirty(!readOnly)
	}
	f.readOnly = readOnly
	for _, option := range options {
		f.options = append(removeItem(f.options, option), option)
	}
	return nil
}

// shutDownFailedFilesystems shuts down each filesystem whose disk has failed.
func (m *model) shutDownFailedFilesystems() {
	for _, d := range m.disks {
		if f := d.mounted; f != nil && f.failure == nil && d.checkIO() != nil {
			f.failure = syscall.EIO
		}
	}
}

func (v *namespaceView) SyncFilesystem(path string) error {
	defer v.m.lock()()
	v.m.saveFiles()
	_, err := v.openPath(path)
	return pathError("sync", path, err)
}
