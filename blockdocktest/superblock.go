package blockdocktest

import (
	"bytes"
	"encoding/binary"
	"strings"
	"uuid"
)

// Health is the state of a filesystem on a disk.
type Health uint8

// The states of a filesystem.
const (
	// Healthy has no errors.
	Healthy Health = iota
	// Repairable has errors that e2fsck -p repairs. Only ext filesystems can be in this state.
	Repairable
	// Corrupt has errors that e2fsck -p refuses to repair, or that prevent xfs and btrfs from mounting.
	Corrupt
)

// superblock is a decoded superblock. On disk it has the real layout, with the fields that blkid and blockdock read.
// The fake has its own decoder, so that it cannot mask a bug in internal/ondisk/superblock.
type superblock struct {
	fsType, label string
	id            uuid.UUID
	size          int64
	dirty         bool
	health        Health
}

// superblockLayout holds the offsets of the superblock and its fields for one filesystem type.
type superblockLayout struct {
	offset                                               int64
	magic                                                string
	magicOffset, uuidOffset, labelOffset, maxLabelLength int
	minSize                                              int64
}

const (
	superblockSize = 1024
	// The fake's own fields lie in space that ext, xfs and btrfs all reserve.
	healthOffset, dirtyOffset = 1000, 1001

	extJournal, extRecover, extExtents, ext64Bit = 0x4, 0x4, 0x40, 0x80
	extGroupBlocks                               = 32768
)

func isExt(fsType string) bool { return strings.HasPrefix(fsType, "ext") }

func layoutOf(fsType string) superblockLayout {
	switch fsType {
	case "xfs":
		return superblockLayout{offset: 0, magic: "XFSB", uuidOffset: 32, labelOffset: 108, maxLabelLength: 12, minSize: 300 << 20}
	case "btrfs":
		return superblockLayout{offset: 64 << 10, magic: "_BHRfS_M", magicOffset: 64, uuidOffset: 32, labelOffset: 299, maxLabelLength: 255, minSize: 109 << 20}
	}
	return superblockLayout{offset: 1024, magic: "\x53\xef", magicOffset: 56, uuidOffset: 104, labelOffset: 120, maxLabelLength: 16, minSize: 256 << 10}
}

// mountsAs reports whether the kernel driver for fsType accepts the filesystem.
func (s superblock) mountsAs(fsType string) bool {
	return s.fsType == fsType || fsType == "ext4" || fsType == "ext2" && s.fsType == "ext3" && !s.dirty
}

// backupOffset returns the offset of the first backup superblock.
func (s superblock) backupOffset() int64 {
	switch s.fsType {
	case "xfs":
		return (s.size/pageSize + 3) / 4 * pageSize
	case "btrfs":
		return 64 << 20
	}
	return extGroupBlocks * pageSize
}

// encode writes s to sb, which must be zeroed.
func (s superblock) encode(sb []byte) {
	le, be, layout, blocks := binary.LittleEndian, binary.BigEndian, layoutOf(s.fsType), uint64(s.size/pageSize)
	copy(sb[layout.magicOffset:], layout.magic)
	copy(sb[layout.uuidOffset:], s.id[:])
	copy(sb[layout.labelOffset:][:layout.maxLabelLength], s.label)
	sb[healthOffset] = byte(s.health)
	if s.dirty {
		sb[dirtyOffset] = 1
	}
	switch s.fsType {
	case "xfs":
		be.PutUint32(sb[4:], pageSize)
		be.PutUint64(sb[8:], blocks)
		be.PutUint32(sb[84:], uint32(min((blocks+3)/4, 1<<28-1)))
	case "btrfs":
		le.PutUint64(sb[112:], uint64(s.size))
		le.PutUint64(sb[136:], 1) // devices
		if s.dirty {
			le.PutUint64(sb[96:], filesOffset) // the root of the log tree
		}
		le.PutUint32(sb[144:], pageSize)
		le.PutUint64(sb[209:], uint64(s.size))
	default:
		s.encodeExt(sb, blocks)
	}
}

func (s superblock) encodeExt(sb []byte, blocks uint64) {
	const clean, hasErrors = 1, 2
	le := binary.LittleEndian
	le.PutUint32(sb[4:], uint32(blocks))
	le.PutUint32(sb[24:], 2) // blocks of 1024<<2 bytes
	le.PutUint32(sb[32:], extGroupBlocks)
	le.PutUint32(sb[40:], 8192) // inodes per group
	le.PutUint32(sb[76:], 1)    // revision
	le.PutUint16(sb[88:], 256)  // inode size
	sb[58] = clean
	if s.fsType != "ext2" {
		sb[92] = extJournal
	}
	if s.fsType == "ext4" {
		sb[96] = extExtents | ext64Bit
		le.PutUint32(sb[336:], uint32(blocks>>32))
	}
	if s.dirty && s.fsType == "ext2" {
		sb[58] = 0
	} else if s.dirty {
		sb[96] |= extRecover
	}
	if s.health != Healthy {
		sb[58] |= hasErrors
	}
}

func (d *Disk) writeSuperblock(s superblock) { d.writeSuperblockAt(layoutOf(s.fsType).offset, s) }

func (d *Disk) writeSuperblockAt(offset int64, s superblock) {
	var sb [superblockSize]byte
	s.encode(sb[:])
	d.write(offset, sb[:])
}

// readSuperblock returns the superblock of type fsType, if the disk has one. "ext4" also matches ext2 and ext3.
func (d *Disk) readSuperblock(fsType string) (superblock, bool) {
	le, layout := binary.LittleEndian, layoutOf(fsType)
	sb := d.read(layout.offset, superblockSize)
	if !bytes.HasPrefix(sb[layout.magicOffset:], []byte(layout.magic)) {
		return superblock{}, false
	}
	label, _, _ := bytes.Cut(sb[layout.labelOffset:][:layout.maxLabelLength], []byte{0})
	s := superblock{fsType: fsType, label: string(label), id: uuid.UUID(sb[layout.uuidOffset:]), health: Health(sb[healthOffset]), dirty: sb[dirtyOffset] != 0}
	switch fsType {
	case "xfs":
		const inProgressOffset = 126
		s.size = int64(binary.BigEndian.Uint64(sb[8:])) * pageSize
		return s, sb[inProgressOffset] == 0
	case "btrfs":
		s.size = int64(le.Uint64(sb[209:]))
		return s, true
	}
	s.fsType, s.size = "ext2", (int64(le.Uint32(sb[336:]))<<32|int64(le.Uint32(sb[4:])))*pageSize
	if sb[96]&extExtents != 0 {
		s.fsType = "ext4"
	} else if sb[92]&extJournal != 0 {
		s.fsType = "ext3"
	}
	return s, true
}

func (d *Disk) probeSuperblock() (superblock, bool) {
	for _, fsType := range []string{"ext4", "xfs", "btrfs"} {
		if s, found := d.readSuperblock(fsType); found {
			return s, true
		}
	}
	return superblock{}, false
}
