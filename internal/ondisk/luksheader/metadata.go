package luksheader

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/blockdock/blockdock"
)

// Metadata is the part of LUKS2's JSON that describes the encrypted data.
type Metadata struct {
	Segments map[string]Segment `json:"segments"`
	Config   struct {
		// Flags are options that apply to every activation, such as "allow-discards".
		Flags []string `json:"flags,omitempty"`
		// Requirements name features without which the volume must not be opened.
		Requirements json.RawMessage `json:"requirements,omitempty"`
	} `json:"config"`
}

// Segment is a contiguous range of encrypted data.
type Segment struct {
	Type   string `json:"type"`
	Offset int64  `json:"offset,string"`
	// Size is a number of bytes, or "dynamic" for the rest of the device.
	Size       string          `json:"size"`
	SectorSize int64           `json:"sector_size"`
	IVTweak    uint64          `json:"iv_tweak,string"`
	Encryption string          `json:"encryption"`
	Integrity  json.RawMessage `json:"integrity,omitempty"`
}

const (
	minSectorSize, maxSectorSize  = 512, 4096
	checksumOffset, checksumBytes = 448, 64
)

// ReadSegment returns the only data segment of a LUKS1 or LUKS2 volume.
func ReadSegment(disk blockdock.Disk) (Segment, error) {
	h, err := Read(disk, 0)
	if err != nil || h.Version == 1 {
		return Segment{Offset: h.dataOffset, SectorSize: minSectorSize}, err
	}
	metadata, _, err := readMetadata(disk, h)
	return metadata.Segments["0"], err
}

// ReadVerified returns the first copy of a LUKS2 header, if that has a valid SHA-256 checksum and exactly one segment.
func ReadVerified(disk blockdock.Disk) (Header, Metadata, error) {
	h, err := Read(disk, 0)
	if err != nil {
		return h, Metadata{}, err
	}
	metadata, raw, err := readMetadata(disk, h)
	if err != nil {
		return h, Metadata{}, err
	}
	stored := [sha256.Size]byte(raw[checksumOffset:])
	clear(raw[checksumOffset : checksumOffset+checksumBytes])
	if stored != sha256.Sum256(raw) {
		return h, Metadata{}, fmt.Errorf("the LUKS header of %s has no valid SHA-256 checksum", disk.Info().Path)
	}
	return h, metadata, nil
}

// readMetadata also returns the bytes of the whole header.
func readMetadata(disk blockdock.Disk, h Header) (metadata Metadata, raw []byte, err error) {
	path := disk.Info().Path
	if h.size < Size || h.size > maxHeaderSize || h.size%Block != 0 {
		return Metadata{}, nil, fmt.Errorf("%s has no LUKS header", path)
	}
	raw = make([]byte, h.size)
	readErr := disk.Read([]blockdock.Range{{Length: h.size}}, func(_ int, data []byte) { copy(raw, data) })
	if err = cmp.Or(readErr, json.NewDecoder(bytes.NewReader(raw[Block:])).Decode(&metadata)); err != nil {
		return Metadata{}, nil, fmt.Errorf("read the LUKS header of %s: %w", path, err)
	}
	if len(metadata.Segments) != 1 {
		return Metadata{}, nil, fmt.Errorf("%s has %d LUKS segments; finish its reencryption first", path, len(metadata.Segments))
	}
	segment, found := metadata.Segments["0"]
	if !found || segment.Offset < 0 {
		return Metadata{}, nil, errors.New("the LUKS header of " + path + " has no valid offset for segment 0")
	}
	if segment.SectorSize < minSectorSize || maxSectorSize%segment.SectorSize != 0 {
		return Metadata{}, nil, fmt.Errorf("the LUKS header of %s has the invalid sector size %d", path, segment.SectorSize)
	}
	return metadata, raw, nil
}
