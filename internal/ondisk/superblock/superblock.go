// Package superblock parses filesystem superblocks, other signatures and format markers.
package superblock

import (
	"bytes"
	"strings"
	"uuid"
)

// HeadSize is how much of a device's start Parse needs to include btrfs's superblock, which has the highest offset.
const HeadSize = btrfsOffset + 4096

// Filesystem is an ext2, ext3, ext4, xfs or btrfs superblock.
type Filesystem struct {
	Type, Label string
	UUID        uuid.UUID
	// Size is how many bytes of the device the filesystem covers.
	Size int64
	// Unfinished indicates that mkfs has not marked the filesystem complete.
	Unfinished bool
	// Dirty indicates that a mount would replay a log. xfs does not record that in its superblock.
	Dirty bool
	// Orphans indicates that a mount, even a read-only one, would write to free deleted files.
	Orphans bool
	// BadChecksum indicates that ext's superblock fails its checksum.
	BadChecksum bool
	// NeedsRepair indicates that ext's superblock records errors, or an unclean shutdown that no journal covers.
	NeedsRepair bool
	// NeverMounted indicates that an ext filesystem has had no writable mount.
	NeverMounted bool
	// AllocationUnit divides every size that the filesystem can have, and MaxSize is the largest, in bytes.
	AllocationUnit, MaxSize int64
	// LogSize is the bytes of xfs's internal log, which statfs leaves out.
	LogSize int64
	// DeviceID is this device's number within a btrfs, which has DeviceCount devices.
	DeviceID, DeviceCount uint64
	// IOUnit is the smallest I/O of the filesystem in bytes: ext's block size, or the sector size of xfs and btrfs.
	IOUnit int64
	// MultiDevice is true if the filesystem has an external journal, or more devices than this one.
	MultiDevice bool

	// needsFullCheck and checkDueTime are the conditions under which e2fsck -p checks the whole filesystem.
	needsFullCheck bool
	checkDueTime   int64
	// growthStep is the smallest size increase that the filesystem can use.
	growthStep int64
}

// IsExt reports whether a filesystem type is ext2, ext3 or ext4.
func IsExt(fsType string) bool { return fsType == "ext2" || fsType == "ext3" || fsType == "ext4" }

// IsSupported reports whether fsType is one that blockdock formats, grows and thaws: ext2, ext3, ext4, xfs or btrfs.
func IsSupported(fsType string) bool { return IsExt(fsType) || fsType == "xfs" || fsType == "btrfs" }

// NeedsCheck reports whether e2fsck -p would do any work at the given Unix time.
func (f Filesystem) NeedsCheck(now int64) bool {
	return IsExt(f.Type) && (f.Dirty || f.Orphans || f.needsFullCheck || f.checkDueTime != 0 && now >= f.checkDueTime)
}

// CanGrowTo reports whether the filesystem could use more of a device of the given size.
func (f Filesystem) CanGrowTo(size int64) bool {
	return size-f.Size >= max(f.growthStep, f.AllocationUnit)
}

// Parse returns every filesystem whose primary superblock is in head, the start of a device.
func Parse(head []byte) []Filesystem {
	var found []Filesystem
	for _, format := range []struct {
		offset int
		parse  func([]byte) (Filesystem, bool)
	}{{extOffset, parseExt}, {0, parseXFS}, {btrfsOffset, parseBtrfs}} {
		if f, ok := format.parse(sliceFrom(head, format.offset)); ok {
			found = append(found, f)
		}
	}
	return found
}

// ParseBackup returns the filesystem whose backup superblock is in block, which starts on a 4096-byte boundary.
func ParseBackup(block []byte) (Filesystem, bool) {
	for _, parse := range []func([]byte) (Filesystem, bool){parseExt, parseXFS, parseBtrfs} {
		if f, ok := parse(block); ok {
			return f, true
		}
	}
	// With 1024-byte blocks, each ext group starts one block in.
	return parseExt(sliceFrom(block, extOffset))
}

// XFSBackups returns where mkfs.xfs puts the second allocation group of a device, for each layout that it chooses.
func XFSBackups(size int64) []int64 {
	const block, largestGroup = 4096, 1<<40 - 4096
	var offsets []int64
	for _, groups := range []int64{4, 8, 16, 32} {
		if offset := min((size/block+groups-1)/groups*block, largestGroup); offset > 0 && offset+block <= size {
			offsets = append(offsets, offset)
		}
	}
	return offsets
}

func sliceFrom(data []byte, offset int) []byte { return data[min(offset, len(data)):] }

func parseLabel(field []byte) string {
	value, _, _ := bytes.Cut(field, []byte{0})
	return strings.ToValidUTF8(string(value), "?")
}
