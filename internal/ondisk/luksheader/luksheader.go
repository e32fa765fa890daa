// Package luksheader reads the few fields of a LUKS header that blockdock needs. Only ReadVerified checks the checksum:
// cryptsetup does, and repairs the first copy from the second whenever it opens a volume.
package luksheader

import (
	"bytes"
	"encoding/binary"
	"strings"

	"github.com/blockdock/blockdock"
)

const (
	// Block is the size of the binary part, which Parse reads.
	Block = 4096
	// Size is the default size of one copy of a LUKS2 header. The second copy follows the first.
	Size = 16 << 10

	magic         = "LUKS\xba\xbe"
	maxHeaderSize = 4 << 20

	versionOffset, sizeOffset, payloadOffset, uuidOffset, subsystemOffset = 6, 8, 104, 168, 208
	uuidBytes, subsystemBytes                                             = 40, 48
)

// Header is the binary part of a header.
type Header struct {
	// Version is 1 or 2, and zero without the magic.
	Version int
	// UUID is read even without the magic, which cryptsetup wipes first when it formats again.
	UUID string
	// Subsystem is LUKS2's second label.
	Subsystem string

	size, dataOffset int64
}

// Parse decodes the first Block bytes of a header.
func Parse(block []byte) Header {
	if len(block) < Block {
		return Header{}
	}
	readString := func(offset, length int) string {
		value, _, _ := strings.Cut(string(block[offset:offset+length]), "\x00")
		return value
	}
	h := Header{UUID: readString(uuidOffset, uuidBytes)}
	if bytes.HasPrefix(block, []byte(magic)) {
		h.Version = int(binary.BigEndian.Uint16(block[versionOffset:]))
	}
	switch h.Version {
	case 1:
		h.dataOffset = 512 * int64(binary.BigEndian.Uint32(block[payloadOffset:]))
	case 2:
		h.Subsystem, h.size = readString(subsystemOffset, subsystemBytes), int64(binary.BigEndian.Uint64(block[sizeOffset:]))
	}
	return h
}

// Read returns the header at an offset of a disk.
func Read(disk blockdock.Disk, offset int64) (h Header, err error) {
	if disk.Info().Size < offset+Block {
		return h, nil
	}
	err = disk.Read([]blockdock.Range{{Offset: offset, Length: Block}}, func(_ int, block []byte) { h = Parse(block) })
	return h, err
}

// Encode returns the binary part of a LUKS2 header, for a fake.
func Encode(uuid, subsystem string) []byte {
	block := make([]byte, Block)
	copy(block, magic)
	binary.BigEndian.PutUint16(block[versionOffset:], 2)
	binary.BigEndian.PutUint64(block[sizeOffset:], Size)
	copy(block[uuidOffset:uuidOffset+uuidBytes-1], uuid)
	copy(block[subsystemOffset:subsystemOffset+subsystemBytes-1], subsystem)
	return block
}
