// Package blank defines which bytes of a device must be zero for it to count as blank. mount reads them and
// lvm zeroes them.
package blank

import (
	"bytes"
	"cmp"
	"math/bits"
	"slices"

	"github.com/blockdock/blockdock"
)

const (
	kib = int64(1) << 10
	mib = kib << 10
	gib = mib << 10

	// BlockSize is the unit of every range.
	BlockSize = 4 * kib
	// edgeSize is the number of bytes read at each end, and sampleSize the number at each other offset.
	edgeSize   = mib
	sampleSize = 16 * kib

	// SmallSize is the largest device that is read whole.
	SmallSize = 64 * mib
)

// Ranges returns the sorted, disjoint ranges that must be zero on a device of the given size whose storage does not
// report its allocation: all of it up to SmallSize, and otherwise Samples.
//
// Below its old end, a device that has grown needs no range that it did not need before. So a blank volume stays
// blank when it is extended, provided that the ranges in the new space are zeroed.
func Ranges(size int64) []blockdock.Range {
	if size <= SmallSize {
		return mergeRanges([]blockdock.Range{{Length: size}}, size)
	}
	return Samples(size)
}

// GainedRanges returns the sorted, disjoint ranges that must be zero for a filesystem of oldSize to grow automatically
// on a device of the given size: the first SmallSize bytes after oldSize, and the Ranges beyond them.
func GainedRanges(oldSize, size int64) []blockdock.Range {
	from := oldSize / BlockSize * BlockSize
	return mergeRanges(append(Subtract(Ranges(size), []blockdock.Range{{Length: from}}), blockdock.Range{Offset: from, Length: SmallSize}), size)
}

// Samples returns the part of Ranges that is read on any storage: both ends, the backup superblocks, the format markers
// and 64 to 128 evenly spaced samples.
func Samples(size int64) []blockdock.Range {
	ranges := []blockdock.Range{{Offset: 0, Length: edgeSize}}
	tail := max(0, size-edgeSize) / BlockSize * BlockSize
	ranges = append(ranges, blockdock.Range{Offset: tail, Length: size - tail})
	// A stride that is a power of two keeps the samples of a larger device among those of a smaller one.
	stride := max(sampleSize, int64(1)<<bits.Len64(uint64(size-1))/128)
	for offset := stride; offset < size; offset += stride {
		ranges = append(ranges, blockdock.Range{Offset: offset, Length: sampleSize})
	}
	// Filesystems fill from the start, so sample it more densely.
	for offset := edgeSize; offset < stride; offset *= 2 {
		ranges = append(ranges, blockdock.Range{Offset: offset, Length: sampleSize})
	}
	for _, offset := range append(Backups(), fixedMarkerOffset) {
		ranges = append(ranges, blockdock.Range{Offset: offset, Length: BlockSize})
	}
	return mergeRanges(ranges, size)
}

// Backups returns the blocks that hold backup superblocks: those of ext's groups 1, 3 and 5 for each block size,
// and btrfs's two mirrors.
func Backups() []int64 {
	offsets := []int64{64 * mib, 256 * gib}
	for _, group := range []int64{8 * mib, 32 * mib, 128 * mib} {
		offsets = append(offsets, group, 3*group, 5*group)
	}
	return offsets
}

// fixedMarkerOffset ends a block group of ext, where mkfs seldom writes.
const fixedMarkerOffset = 8*mib - BlockSize

// Markers returns the blocks in which a format records that it is in progress. The first keeps its offset when the
// device grows. The second survives an ext journal that overwrites the first: mkfs wipes the last 128 KiB, and ends no
// group with less than 200 KiB free.
func Markers(size int64) []int64 {
	last := size/BlockSize*BlockSize - 132*kib
	switch {
	case size >= 10*mib:
		return []int64{fixedMarkerOffset, last}
	case size >= edgeSize:
		return []int64{edgeSize - 129*BlockSize, last}
	}
	return nil
}

// FallbackMarkers returns the offsets, in ascending order, at which the format of an ext filesystem may have put a third
// marker when the device had this size or a smaller one. It uses the last. After the device has grown, that marker can
// be found even if mke2fs overwrote the first of Markers.
func FallbackMarkers(size int64) (offsets []int64) {
	for power := mib; power > 0 && power <= size; power *= 2 {
		offsets = append(offsets, power-132*kib)
	}
	return offsets
}

func mergeRanges(ranges []blockdock.Range, size int64) []blockdock.Range {
	slices.SortFunc(ranges, func(a, b blockdock.Range) int { return cmp.Compare(a.Offset, b.Offset) })
	merged := ranges[:0]
	for _, r := range ranges {
		r.Length = min(r.Length, size-r.Offset)
		last := len(merged) - 1
		switch {
		case r.Length <= 0:
		case last >= 0 && r.Offset <= merged[last].End():
			merged[last].Length = max(merged[last].End(), r.End()) - merged[last].Offset
		default:
			merged = append(merged, r)
		}
	}
	return merged
}

// IsZero reports whether data holds only zeros.
func IsZero(data []byte) bool {
	return len(data) == 0 || data[0] == 0 && bytes.Equal(data[1:], data[:len(data)-1])
}
