package blank

import (
	"math/bits"
	"slices"

	"github.com/blockdock/blockdock"
)

const (
	// allocatedSamples is about how many evenly spaced reads hit allocated space, and maxSamples how many are made in
	// all. A read of unallocated space needs no I/O.
	allocatedSamples = 2048
	maxSamples       = 64 << 10
	// edgeBudget is divided among the two ends of all allocated ranges. Each end gets at least one block.
	edgeBudget = 16 * mib
)

// AllocatedRanges returns the sorted, disjoint ranges to read on storage that reports its allocation. They cover all
// of allocation.Ranges up to a total of SmallSize. Beyond that, they are both ends of each range, and evenly spaced
// blocks at multiples of 1 MiB, where partitions and filesystems start.
func AllocatedRanges(allocation blockdock.Allocation, size int64) []blockdock.Range {
	var span int64
	for _, r := range allocation.Ranges {
		span += r.Length
	}
	if span <= SmallSize {
		return mergeRanges(slices.Clone(allocation.Ranges), size)
	}
	edge := max(BlockSize, edgeBudget/int64(2*len(allocation.Ranges))/BlockSize*BlockSize)
	stride := int64(1) << bits.Len64(uint64(max(mib, min(span, allocation.Bytes)/allocatedSamples, span/maxSamples)-1))
	var ranges []blockdock.Range
	for _, r := range allocation.Ranges {
		tail := max(r.Offset, (r.End()-edge)/BlockSize*BlockSize)
		ranges = append(ranges, blockdock.Range{Offset: r.Offset, Length: min(edge, r.Length)}, blockdock.Range{Offset: tail, Length: r.End() - tail})
		for offset := (r.Offset + stride - 1) / stride * stride; offset < r.End(); offset += stride {
			ranges = append(ranges, blockdock.Range{Offset: offset, Length: BlockSize})
		}
	}
	return mergeRanges(ranges, size)
}

// Subtract returns the parts of ranges that are not in excluded. Both are sorted and disjoint.
func Subtract(ranges, excluded []blockdock.Range) (remaining []blockdock.Range) {
	for _, r := range ranges {
		offset := r.Offset
		for len(excluded) > 0 && excluded[0].Offset < r.End() {
			if offset < excluded[0].Offset {
				remaining = append(remaining, blockdock.Range{Offset: offset, Length: excluded[0].Offset - offset})
			}
			if offset = max(offset, excluded[0].End()); offset > r.End() {
				break // The rest of excluded[0] may overlap the next range.
			}
			excluded = excluded[1:]
		}
		if offset < r.End() {
			remaining = append(remaining, blockdock.Range{Offset: offset, Length: r.End() - offset})
		}
	}
	return remaining
}
