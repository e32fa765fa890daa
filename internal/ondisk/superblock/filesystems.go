package superblock

import (
	"encoding/binary"
	"math"
	"uuid"
)

const (
	extOffset   = 1024
	btrfsOffset = 64 << 10
)

// ext's feature bits.
const (
	extHasJournal = 0x4 // compatible

	extNeedsRecovery = 0x4 // incompatible
	extJournalDevice = 0x8
	ext64Bit         = 0x80
	ext3Incompatible = 0x2 | extNeedsRecovery | 0x10

	extBigalloc      = 0x200 // read-only compatible
	extChecksums     = 0x400
	extOrphanPresent = 0x10000
	ext3ReadOnly     = 0x7
)

func parseExt(sb []byte) (Filesystem, bool) {
	le := binary.LittleEndian
	if len(sb) < 1024 || le.Uint16(sb[56:]) != 0xef53 {
		return Filesystem{}, false
	}
	shift, blocksPerGroup := le.Uint32(sb[24:]), int64(le.Uint32(sb[32:]))
	compatible, incompatible, readOnly := le.Uint32(sb[92:]), le.Uint32(sb[96:]), le.Uint32(sb[100:])
	blocks := int64(le.Uint32(sb[4:]))
	if incompatible&ext64Bit != 0 {
		blocks |= int64(le.Uint16(sb[336:])) << 32
	}
	// The magic has two bytes, so random data matches it once in 65,536 blocks. These fields rule out such a match.
	if shift > 6 || le.Uint32(sb[76:]) > 1 || blocksPerGroup == 0 || blocks > math.MaxInt64>>(10+shift) {
		return Filesystem{}, false
	}
	blockSize := int64(1024) << shift
	journalUUID, journalDevice := uuid.UUID(sb[208:224]), le.Uint32(sb[228:])
	f := Filesystem{
		Type: "ext2", Label: parseLabel(sb[120:136]), UUID: uuid.UUID(sb[104:120]), Size: blocks * blockSize, growthStep: max(blockSize, 4096),
		Dirty:        incompatible&extNeedsRecovery != 0,
		Orphans:      le.Uint32(sb[232:]) != 0 || readOnly&extOrphanPresent != 0,
		NeverMounted: le.Uint32(sb[44:]) == 0, AllocationUnit: blockSize, MaxSize: math.MaxInt64, IOUnit: blockSize,
		MultiDevice: journalDevice != 0 || journalUUID != uuid.Nil(),
	}
	if readOnly&extBigalloc != 0 {
		f.AllocationUnit = max(blockSize, 1024<<min(le.Uint32(sb[28:]), 20))
	}
	if incompatible&ext64Bit == 0 {
		f.MaxSize = math.MaxUint32 * blockSize
	}
	switch {
	case incompatible&extJournalDevice != 0:
		f.Type = "jbd"
	case incompatible&^ext3Incompatible != 0 || readOnly&^ext3ReadOnly != 0:
		f.Type = "ext4"
	case compatible&extHasJournal != 0:
		f.Type = "ext3"
	}

	const cleanState = 1
	mountCount, maxMountCount := le.Uint16(sb[52:]), int16(le.Uint16(sb[54:]))
	f.BadChecksum = readOnly&extChecksums != 0 && computeExtChecksum(sb) != le.Uint32(sb[extChecksumOffset:])
	f.NeedsRepair = le.Uint16(sb[58:]) != cleanState || f.BadChecksum
	f.needsFullCheck = f.NeedsRepair || maxMountCount > 0 && mountCount >= uint16(maxMountCount)
	if interval := le.Uint32(sb[68:]); interval != 0 {
		f.checkDueTime = int64(le.Uint32(sb[64:])) + int64(interval)
	}

	// A new group must have room for its own tables, or mke2fs and the kernel leave it out.
	if (blocks-int64(le.Uint32(sb[20:])))%blocksPerGroup == 0 {
		inodeTable := int64(le.Uint32(sb[40:])) * int64(max(128, le.Uint16(sb[88:])))
		descriptors := blocks/blocksPerGroup*64 + int64(le.Uint16(sb[206:]))*blockSize
		f.growthStep = inodeTable + descriptors + 64*blockSize
	}
	return f, true
}

func parseXFS(sb []byte) (Filesystem, bool) {
	be := binary.BigEndian
	if len(sb) < 512 || string(sb[:4]) != "XFSB" {
		return Filesystem{}, false
	}
	blockSize, blocks, groupBlocks := uint64(be.Uint32(sb[4:])), be.Uint64(sb[8:]), uint64(be.Uint32(sb[84:]))
	if blockSize < 512 || blockSize > 64<<10 || groupBlocks == 0 || blocks > math.MaxInt64/blockSize {
		return Filesystem{}, false
	}
	f := Filesystem{
		Type: "xfs", Label: parseLabel(sb[108:120]), UUID: uuid.UUID(sb[32:48]), Size: int64(blocks * blockSize), growthStep: int64(blockSize),
		Unfinished: sb[126] != 0, AllocationUnit: int64(blockSize), MaxSize: math.MaxInt64, IOUnit: int64(be.Uint16(sb[102:])),
	}
	realtimeBlocks, logStart, logBlocks := be.Uint64(sb[16:]), be.Uint64(sb[48:]), be.Uint32(sb[96:])
	if logStart != 0 {
		f.LogSize = int64(logBlocks) * int64(blockSize)
	}
	f.MultiDevice = logStart == 0 && logBlocks != 0 || realtimeBlocks != 0
	if blocks%groupBlocks == 0 {
		f.growthStep = 64 * int64(blockSize) // The smallest allocation group that the kernel adds.
	}
	return f, true
}

func parseBtrfs(sb []byte) (Filesystem, bool) {
	const complete, temporary = "_BHRfS_M", "!BHRfS_M"
	le := binary.LittleEndian
	if len(sb) < 1024 || string(sb[64:72]) != complete && string(sb[64:72]) != temporary {
		return Filesystem{}, false
	}
	deviceCount, sectorSize := le.Uint64(sb[136:]), int64(le.Uint32(sb[144:]))
	return Filesystem{
		Type: "btrfs", Label: parseLabel(sb[299:555]), UUID: uuid.UUID(sb[32:48]),
		Size: int64(min(le.Uint64(sb[209:]), math.MaxInt64)), growthStep: max(4096, sectorSize),
		Unfinished: string(sb[64:72]) == temporary, Dirty: le.Uint64(sb[96:]) != 0,
		AllocationUnit: 4096, MaxSize: math.MaxInt64, DeviceID: le.Uint64(sb[201:]), DeviceCount: deviceCount,
		IOUnit: sectorSize, MultiDevice: deviceCount > 1,
	}, true
}
