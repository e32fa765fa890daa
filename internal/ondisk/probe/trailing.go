package probe

import (
	"context"
	"slices"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/internal/ondisk/blank"
	"github.com/blockdock/blockdock/internal/ondisk/superblock"
	"github.com/blockdock/blockdock/internal/task"
)

// HasTrailingData reports whether the space from filesystemSize to the device's end fails the blank check. With
// allowNoise, random-looking sectors pass. So do format markers.
func HasTrailingData(ctx context.Context, disk blockdock.Disk, filesystemSize int64, allowNoise bool) (found bool, err error) {
	size, from := disk.Info().Size, filesystemSize/blank.BlockSize*blank.BlockSize
	err = task.RunStep(ctx, "probe", func() error {
		samples := blank.Subtract(blank.Samples(size), []blockdock.Range{{Length: from}})
		remaining, err := listRemainingRanges(disk, from, samples, blank.GainedRanges(from, size))
		if err != nil {
			return err
		}
		return readBlocks(disk, slices.Concat(samples, remaining), func(block []byte, offset int64) {
			if _, isMarker := superblock.ParseMarker(block, offset); found || isMarker {
				return
			}
			// A filesystem with small blocks may end inside the first block.
			for data := range slices.Chunk(block[max(0, filesystemSize-offset):], sectorSize) {
				found = found || !blank.IsZero(data) && (!allowNoise || !superblock.IsNoise(data))
			}
		})
	})
	return found, wrapReadError(disk, err)
}
