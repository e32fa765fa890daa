package superblock

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
)

const (
	extSize           = 1024
	extChecksumOffset = extSize - 4
)

func computeExtChecksum(sb []byte) uint32 {
	return ^crc32.Checksum(sb[:extChecksumOffset], crc32.MakeTable(crc32.Castagnoli))
}

// GetExtBackupOffset returns the offset of the first backup of the ext superblock in head, the start of a device, or zero if
// there is no valid geometry.
func GetExtBackupOffset(head []byte) int64 {
	le, sb := binary.LittleEndian, sliceFrom(head, extOffset)
	if _, found := parseExt(sb); !found {
		return 0
	}
	firstBlock, blocksPerGroup := int64(le.Uint32(sb[20:])), int64(le.Uint32(sb[32:]))
	return (firstBlock + blocksPerGroup) * extSize << le.Uint32(sb[24:])
}

// RepairExtChecksum gives the ext superblock in head a correct checksum and the error state, which makes e2fsck check
// everything. It returns false and changes nothing unless backup is intact and differs only in fields that change in use.
func RepairExtChecksum(head, backup []byte) bool {
	le, sb := binary.LittleEndian, sliceFrom(head, extOffset)
	if len(sb) < extSize || len(backup) < extSize || computeExtChecksum(backup) != le.Uint32(backup[extChecksumOffset:]) {
		return false
	}
	if !bytes.Equal(maskVolatileFields(sb), maskVolatileFields(backup)) {
		return false
	}
	const errorState = 2
	sb[58] |= errorState
	le.PutUint32(sb[extChecksumOffset:], computeExtChecksum(sb))
	return true
}

// maskVolatileFields returns a copy of an ext superblock without what the kernel and e2fsck update only in the primary.
func maskVolatileFields(sb []byte) []byte {
	le, masked := binary.LittleEndian, bytes.Clone(sb[:extChecksumOffset])
	for _, field := range [][2]int{
		{12, 20},   // free blocks and inodes
		{44, 54},   // mount time, write time and mount count
		{58, 60},   // state
		{64, 68},   // check time
		{90, 92},   // group of this copy
		{136, 200}, // last mount point
		{232, 236}, // first orphan
		{344, 348}, // free blocks, high half
		{376, 384}, // KiB written
		{404, 512}, // error log
		{584, 588}, // overhead
		{628, 636}, // high bytes of the times, and error codes
	} {
		clear(masked[field[0]:field[1]])
	}
	le.PutUint32(masked[96:], le.Uint32(masked[96:])&^extNeedsRecovery)
	le.PutUint32(masked[100:], le.Uint32(masked[100:])&^extOrphanPresent)
	return masked
}
