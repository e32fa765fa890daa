package fakelvm

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"slices"
)

// poolState holds the fields that only a thin pool has.
type poolState struct {
	metadata  allocation
	chunkSize int64
	zeroes    bool
	// minDataPercent and minMetadataPercent are percentages that a test has set.
	minDataPercent, minMetadataPercent float64
}

func (v *volume) thinVolumes() []*volume {
	return v.group.filterVolumes(func(other *volume) bool { return other.pool == v })
}

func (v *volume) initPool(c *command, free freeSpace) error {
	g := v.group
	v.chunkSize, v.zeroes = cmp.Or(c.intOption("chunksize"), 64*kib), c.stringOption("zero") != "n"
	extents := divideUp(cmp.Or(c.intOption("poolmetadatasize"), 4*mib), g.extentSize)
	spare, err := free.allocate(g.spare, 1, extents-g.spare.length())
	if err != nil {
		return err
	}
	data, err := free.allocate(nil, 1, max(1, c.intOption("extents")))
	if err != nil {
		return err
	}
	v.metadata, err = free.forMetadata(data, extents).allocate(nil, 1, extents)
	if err != nil {
		return err
	}
	g.spare = spare
	v.assignExtents(data)
	return nil
}

func (v *volume) growMetadata(size int64, free freeSpace) error {
	g := v.group
	extents := divideUp(size, g.extentSize)
	if v.kind != thinPool || extents <= v.metadata.length() {
		return newLVMError("%s is not a thin pool, or its metadata is not smaller than the new size", v.qualifiedName())
	}
	metadata, err := free.allocate(v.metadata, 1, extents-v.metadata.length())
	if err != nil {
		return err
	}
	spare, err := free.allocate(g.spare, 1, extents-g.spare.length())
	if err == nil {
		v.metadata, g.spare = metadata, spare
	}
	return err
}

func (v *volume) initThin(c *command) error {
	pool, err := v.group.findVolume(c.stringOption("thinpool"))
	if err != nil {
		return err
	}
	if pool.kind != thinPool || c.intOption("virtualsize") == 0 {
		return newLVMError("Logical volume %s is not a thin pool, or no size is given", pool.qualifiedName())
	}
	v.pool, v.lineage, v.size = pool, v.id, divideUp(c.intOption("virtualsize"), v.group.extentSize)*v.group.extentSize
	return nil
}

// chunk identifies a chunk of a pool. Volumes of one lineage share a chunk while its content is equal.
type chunk struct {
	lineage uuid
	index   int64
	sum     [sha256.Size]byte
}

func (v *volume) chunks() (chunks []chunk) {
	for offset, data := range v.bytes.Blocks(0, v.size) {
		if index := offset / v.pool.chunkSize; len(chunks) == 0 || chunks[len(chunks)-1].index != index {
			chunks = append(chunks, chunk{lineage: v.lineage, index: index})
		}
		last := &chunks[len(chunks)-1]
		last.sum = sha256.Sum256(slices.Concat(binary.AppendVarint(last.sum[:], offset), data))
	}
	return chunks
}

func (v *volume) thinPercent() float64 {
	return computePercent(int64(len(v.chunks()))*v.pool.chunkSize, v.size)
}

// poolPercents returns the use of a pool's data and metadata.
func (v *volume) poolPercents() (data, metadata float64) {
	used, volumes := map[chunk]bool{}, v.thinVolumes()
	for _, member := range volumes {
		for _, c := range member.chunks() {
			used[c] = true
		}
	}
	// The kernel reserves a tenth of the metadata, up to 16 MiB. An empty pool uses 11 blocks, and each volume one.
	size := v.metadata.length() * v.group.extentSize
	usedBytes := min(size/10, 16*mib) + int64(11+len(volumes))*4*kib + int64(len(used))*32
	return max(v.minDataPercent, computePercent(int64(len(used))*v.chunkSize, v.size)), max(v.minMetadataPercent, computePercent(usedBytes, size))
}

// computePercent, like lvm, never rounds to 0 or 100.
func computePercent(part, whole int64) float64 {
	switch {
	case part == 0:
		return 0
	case part >= whole:
		return 100
	}
	return min(max(100*float64(part)/float64(whole), 0.01), 99.99)
}
