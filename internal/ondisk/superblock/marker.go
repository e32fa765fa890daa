package superblock

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"uuid"
)

// markerMagic starts version 1 of the marker, the block that records a format in progress. The filesystem's UUID, the
// block's own offset (little endian) and the SHA-256 of all three follow, and then zeros. With the offset in it, a copy
// of the block inside a file or a partition is not a valid marker.
const markerMagic = "blockdock format unfinished v1\n\x00"

// Marker returns the block to write at offset before formatting with the given UUID.
func Marker(id uuid.UUID, offset int64) []byte {
	block := append(make([]byte, 0, 4096), markerMagic...)
	block = binary.LittleEndian.AppendUint64(append(block, id[:]...), uint64(offset))
	sum := sha256.Sum256(block)
	return append(block, sum[:]...)[:4096]
}

// ParseMarker returns the UUID in block, which was read at offset, if the block is exactly a marker.
func ParseMarker(block []byte, offset int64) (uuid.UUID, bool) {
	if len(block) != 4096 || !hasMagic(block, 0, markerMagic) {
		return uuid.Nil(), false
	}
	id := uuid.UUID(block[len(markerMagic):])
	return id, bytes.Equal(block, Marker(id, offset))
}
