package probe_test

import (
	"encoding/binary"
	"errors"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/internal/ondisk/blank"
	"github.com/blockdock/blockdock/internal/ondisk/probe"
)

// sparseDisk is a disk of zeros except for data at offset.
type sparseDisk struct {
	blockdock.Disk
	size, offset int64
	data         []byte
	// failingRead, if positive, is the number of the read that fails.
	failingRead, readCount int
}

func (d *sparseDisk) Info() blockdock.DiskInfo {
	return blockdock.DiskInfo{Path: "/dev/patched", Size: d.size}
}

func (d *sparseDisk) Allocation(int64) (blockdock.Allocation, error) {
	return blockdock.Allocation{}, errors.ErrUnsupported
}

func (d *sparseDisk) Read(ranges []blockdock.Range, visit func(int, []byte)) error {
	for i, r := range ranges {
		d.readCount++
		if d.readCount == d.failingRead || r.Offset < 0 || r.End() > d.size {
			return syscall.EIO
		}
		var data []byte
		if from, to := max(r.Offset, d.offset), min(r.End(), d.offset+int64(len(d.data))); from < to {
			data = make([]byte, r.Length)
			copy(data[from-r.Offset:], d.data[from-d.offset:])
		}
		visit(i, data)
	}
	return nil
}

func TestReadErrorIsNotFormattable(t *testing.T) {
	healthy := &sparseDisk{size: 1 << 30}
	result, err := probe.Disk(t.Context(), healthy, false)
	require.NoError(t, err)
	require.Equal(t, blockdock.Blank, result.Verdict)
	for failingRead := 1; failingRead <= healthy.readCount; failingRead++ {
		result, err := probe.Disk(t.Context(), &sparseDisk{size: healthy.size, failingRead: failingRead}, false)
		require.ErrorIs(t, err, blockdock.ErrUnreadable)
		require.False(t, result.Formattable())
	}
}

func TestSingleNonzeroByteIsOccupied(t *testing.T) {
	const size = 1<<30 + 512
	for _, r := range blank.Ranges(size) {
		for _, offset := range []int64{r.Offset, r.End() - 1} {
			for _, allowNoise := range []bool{false, true} {
				result, err := probe.Disk(t.Context(), &sparseDisk{size: size, offset: offset, data: []byte{1}}, allowNoise)
				require.NoError(t, err)
				require.Equal(t, blockdock.Contents{Verdict: blockdock.Occupied, Offset: offset / 512 * 512}, result.Contents)
			}
		}
	}
}

// addSeeds adds the minimal input that each superblock parser accepts.
func addSeeds(f *testing.F) {
	ext, xfs, btrfs := make([]byte, 1024), make([]byte, 512), make([]byte, 1024)
	binary.LittleEndian.PutUint16(ext[56:], 0xef53)
	ext[5], ext[33], ext[58] = 0x20, 0x20, 1
	copy(xfs, "XFSB\x00\x00\x10\x00")
	xfs[14], xfs[86] = 0x10, 0x04
	copy(btrfs[64:], "_BHRfS_M")
	f.Add(ext, uint32(1024), uint32(1<<15))
	f.Add(ext, uint32(8<<20+1024), uint32(1<<15))
	f.Add(xfs, uint32(0), uint32(1<<15))
	f.Add(btrfs, uint32(64<<10), uint32(1<<18))
	f.Add([]byte("LUKS\xba\xbe"), uint32(0), uint32(7))
	f.Add([]byte("EFI PART"), uint32(1<<20), uint32(2048))
}

func FuzzSuperblocks(f *testing.F) {
	addSeeds(f)
	f.Fuzz(func(t *testing.T, data []byte, offset, sectors uint32) {
		disk := &sparseDisk{size: 512 * (int64(sectors) + 1), offset: int64(offset), data: data}
		holdsData := false
		require.NoError(t, disk.Read(blank.Ranges(disk.size), func(_ int, data []byte) { holdsData = holdsData || !blank.IsZero(data) }))

		result, err := probe.Disk(t.Context(), disk, false)
		require.NoError(t, err)
		require.NotEqual(t, blockdock.Unknown, result.Verdict)
		require.False(t, holdsData && result.Formattable(), result.Contents)
		require.False(t, result.Mountable() && result.Filesystem.CanGrowTo(result.Filesystem.Size), "CanGrowTo is true for the current size")
	})
}
