package blank_test

import (
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/internal/ondisk/blank"
)

func TestSubtract(t *testing.T) {
	rng := rand.New(rand.NewPCG(3, 0))
	generate := func() (ranges []blockdock.Range) {
		for offset := rng.Int64N(10); offset < 100; offset += rng.Int64N(10) {
			ranges = append(ranges, blockdock.Range{Offset: offset, Length: 1 + rng.Int64N(20)})
			offset = ranges[len(ranges)-1].End()
		}
		return ranges
	}
	for range 500 {
		ranges, excluded := generate(), generate()
		remaining := blank.Subtract(ranges, excluded)
		for offset := range int64(130) {
			one := blockdock.Range{Offset: offset, Length: 1}
			if covers(remaining, one) != (covers(ranges, one) && !covers(excluded, one)) {
				t.Fatalf("offset %d: %v without %v gives %v", offset, ranges, excluded, remaining)
			}
		}
	}
}

func TestAllocatedRangesInvariants(t *testing.T) {
	rng := rand.New(rand.NewPCG(4, 0))
	for range 50 {
		var allocation blockdock.Allocation
		size := int64(0)
		for range 1 << rng.IntN(8) {
			r := blockdock.Range{Offset: size + blank.BlockSize, Length: blank.BlockSize * (1 + rng.Int64N(1<<rng.IntN(28)))}
			allocation.Ranges, allocation.Bytes, size = append(allocation.Ranges, r), allocation.Bytes+r.Length, r.End()
		}
		ranges, total := blank.AllocatedRanges(allocation, size), int64(0)
		for _, r := range ranges {
			total += r.Length
		}
		require.LessOrEqual(t, total, blank.SmallSize)
		for _, r := range allocation.Ranges {
			require.True(t, covers(ranges, blockdock.Range{Offset: r.Offset, Length: blank.BlockSize}))
			require.True(t, covers(ranges, blockdock.Range{Offset: r.End() - blank.BlockSize, Length: blank.BlockSize}))
		}
	}
}

// lvm zeroes the GainedRanges of each extension, and the filesystem may grow only after several.
func TestGainedRangesCompose(t *testing.T) {
	rng := rand.New(rand.NewPCG(5, 0))
	for range 300 {
		first := 8 * randomSize(rng)
		second := first + 8*randomSize(rng)
		third := second + 8*randomSize(rng)
		notZeroed := blank.Subtract(blank.GainedRanges(first, third), blank.GainedRanges(first, second))
		require.Empty(t, blank.Subtract(notZeroed, blank.GainedRanges(second, third)), "%d, %d, %d", first, second, third)
	}
}
