package blank_test

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/internal/ondisk/blank"
)

// randomSize spreads evenly over the orders of magnitude up to 64 TiB.
func randomSize(rng *rand.Rand) int64 { return 512 * (1 + rng.Int64N(1<<rng.IntN(38))) }

func covers(ranges []blockdock.Range, part blockdock.Range) bool {
	return slices.ContainsFunc(ranges, func(r blockdock.Range) bool { return r.Offset <= part.Offset && part.End() <= r.End() })
}

func TestRangesInvariants(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 0))
	for range 2000 {
		size, total, end := randomSize(rng), int64(0), int64(-1)
		ranges := blank.Ranges(size)
		for _, r := range ranges {
			if r.Offset <= end || r.Length <= 0 || r.Offset%blank.BlockSize != 0 {
				t.Fatalf("size %d: %+v follows offset %d", size, r, end)
			}
			total, end = total+r.Length, r.End()
		}
		require.Equal(t, [2]int64{0, size}, [2]int64{ranges[0].Offset, end})
		if size <= blank.SmallSize {
			require.Equal(t, size, total)
		} else {
			require.Less(t, total, int64(5<<20), size)
		}
		for _, offset := range slices.Concat(blank.Backups(), blank.Markers(size)) {
			require.True(t, offset+blank.BlockSize > size || covers(ranges, blockdock.Range{Offset: offset, Length: blank.BlockSize}), size)
		}
	}
}

func TestRangesAreStableUnderGrowth(t *testing.T) {
	rng := rand.New(rand.NewPCG(2, 0))
	for range 2000 {
		old := randomSize(rng)
		grown, zeroed := old+randomSize(rng), blank.Ranges(old)
		for _, r := range blank.Ranges(grown) {
			r.Length = min(r.End(), old) - r.Offset
			if r.Length > 0 && !covers(zeroed, r) {
				t.Fatalf("growing from %d to %d needs %+v", old, grown, r)
			}
		}
	}
}

func TestIsZero(t *testing.T) {
	for length := range 70 {
		data := make([]byte, length)
		require.True(t, blank.IsZero(data))
		for i := range data {
			data[i] = 1
			require.False(t, blank.IsZero(data))
			data[i] = 0
		}
	}
}
