// Package pvheader reads the two headers that LVM keeps on a physical volume: the label, and the header of each
// metadata area. Every change to a group rewrites the second, so unchanged headers prove an unchanged group.
// Of the metadata itself, only the sequence number is read.
package pvheader

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"regexp"
	"strconv"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/internal/sys"
)

const (
	sectorSize = 512
	blockSize  = 4096
	// headSize holds the label, which is in one of the first four sectors, and usually the first area's header.
	headSize = 2 * blockSize

	labelMagic = "LABELONE"
	labelType  = "LVM2 001"
	areaMagic  = " LVM2 x[5A%r0N*>"
	uuidLength = 32
	// ignoredAreaFlag marks an area that lvm does not keep up to date.
	ignoredAreaFlag = 1
)

// ErrNoLabel indicates that a device was read, and is not a physical volume.
var ErrNoLabel = errors.New("no LVM label")

// ErrDamaged indicates that a header was read and is invalid.
var ErrDamaged = errors.New("damaged LVM header")

// Headers describes the metadata on one physical volume.
type Headers struct {
	// Fingerprint holds the headers' bytes.
	Fingerprint []byte
	// Tracks indicates that the volume holds a copy of a group's metadata, so that each change alters Fingerprint.
	Tracks bool
	// Revision counts the group's changes. Only ReadRevision sets it, and it is zero if it cannot be found.
	Revision uint64
}

var le = binary.LittleEndian

// Read reads a device's headers past the page cache.
func Read(disks sys.Disks, path string) (Headers, error) { return readDevice(disks, path, false) }

// ReadRevision is Read, with one more read for the Revision.
func ReadRevision(disks sys.Disks, path string) (Headers, error) {
	return readDevice(disks, path, true)
}

func readDevice(disks sys.Disks, path string, withRevision bool) (Headers, error) {
	disk, err := disks.OpenDisk(path, 0)
	if err != nil {
		return Headers{}, err
	}
	defer disk.Close()
	size := disk.Info().Size
	return parse(size, withRevision, func(offset, length int64) ([]byte, error) {
		data := make([]byte, min(length, size-offset))
		return data, disk.Read([]blockdock.Range{{Offset: offset, Length: int64(len(data))}}, func(_ int, read []byte) { copy(data, read) })
	})
}

func parse(size int64, withRevision bool, read func(offset, length int64) ([]byte, error)) (Headers, error) {
	if size < headSize {
		return Headers{}, ErrNoLabel
	}
	start, err := read(0, headSize)
	if err != nil {
		return Headers{}, err
	}
	label, areas, err := parseLabel(start)
	if err != nil {
		return Headers{}, err
	}
	headers := Headers{Fingerprint: append(le.AppendUint64(nil, uint64(size)), label...)}
	for _, offset := range areas {
		if offset%sectorSize != 0 || offset > uint64(size-sectorSize) {
			return Headers{}, fmt.Errorf("%w: a metadata area at offset %d", ErrDamaged, offset)
		}
		data, blockOffset := start, offset
		if offset >= headSize {
			blockOffset = offset % blockSize
			if data, err = read(int64(offset-blockOffset), blockSize); err != nil {
				return Headers{}, err
			}
		}
		area := data[blockOffset:][:sectorSize]
		if le.Uint32(area) != computeChecksum(area[4:]) || string(area[4:20]) != areaMagic || le.Uint32(area[20:]) != 1 {
			return Headers{}, fmt.Errorf("%w: the metadata area at offset %d", ErrDamaged, offset)
		}
		// The first slot locates the committed metadata: offset, size, checksum and flags.
		metadataOffset := le.Uint64(area[40:])
		headers.Fingerprint = append(headers.Fingerprint, area...)
		if metadataOffset == 0 || le.Uint32(area[60:])&ignoredAreaFlag != 0 {
			continue
		}
		headers.Tracks = true
		if withRevision && metadataOffset < uint64(size)-offset {
			blockOffset := (offset + metadataOffset) % blockSize
			if data, err = read(int64(offset+metadataOffset-blockOffset), blockSize); err != nil {
				return Headers{}, err
			}
			headers.Revision = max(headers.Revision, parseRevision(data[blockOffset:]))
		}
	}
	return headers, nil
}

var revisionPattern = regexp.MustCompile(`^[\w+.-]+ \{\nid = "[^"\n]+"\nseqno = (\d{1,10})\n`)

func parseRevision(metadata []byte) uint64 {
	// The pattern is slow on long input, and a group's name has at most 127 bytes.
	match := revisionPattern.FindSubmatch(metadata[:min(len(metadata), 256)])
	if match == nil {
		return 0
	}
	revision, _ := strconv.ParseUint(string(match[1]), 10, 64) // The pattern matches only digits.
	return revision
}

// parseLabel returns the label's sector and the offsets of the metadata areas.
func parseLabel(head []byte) (label []byte, areas []uint64, err error) {
	for i := range 4 {
		if candidate := head[i*sectorSize:][:sectorSize]; bytes.HasPrefix(candidate, []byte(labelMagic)) && le.Uint64(candidate[8:]) == uint64(i) {
			label = candidate
			break
		}
	}
	if label == nil {
		return nil, nil, ErrNoLabel
	}
	if le.Uint32(label[16:]) != computeChecksum(label[20:]) || string(label[24:32]) != labelType {
		return nil, nil, fmt.Errorf("%w: the label", ErrDamaged)
	}
	// After the UUID and the size come two lists of (offset, size), each ended by a zero: data, then metadata.
	entryOffset := uint64(le.Uint32(label[20:])) + uuidLength + 8
	for listCount := 0; listCount < 2; entryOffset += 16 {
		if entryOffset+16 > sectorSize {
			return nil, nil, fmt.Errorf("%w: the label's list of areas", ErrDamaged)
		}
		if offset := le.Uint64(label[entryOffset:]); offset == 0 {
			listCount++
		} else if listCount == 1 {
			areas = append(areas, offset)
		}
	}
	return label, areas, nil
}

// computeChecksum is CRC-32 with LVM's own start value and without the final inversion.
func computeChecksum(data []byte) uint32 {
	return ^crc32.Update(^uint32(0xf597a6cf), crc32.IEEETable, data)
}

// Encode returns the first 8 KiB of a physical volume, for a fake lvm to write. Each revision above zero gives
// another Fingerprint; zero stands for a volume that is in no group.
func Encode(uuid string, revision uint32) []byte {
	data := make([]byte, headSize)
	label, area := data[sectorSize:][:sectorSize], data[blockSize:][:sectorSize]
	copy(label, labelMagic)
	le.PutUint64(label[8:], 1)
	le.PutUint32(label[20:], 32)
	copy(label[24:], labelType)
	copy(label[32:][:uuidLength], uuid)
	le.PutUint64(label[72:], 1<<20)
	le.PutUint64(label[104:], blockSize)
	le.PutUint32(label[16:], computeChecksum(label[20:]))
	copy(area[4:], areaMagic)
	le.PutUint32(area[20:], 1)
	le.PutUint64(area[40:], uint64(revision)*sectorSize)
	le.PutUint32(area, computeChecksum(area[4:]))
	return data
}
