package luksheader_test

import (
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/internal/ondisk/luksheader"
)

// image is a disk that holds some bytes, and zeros after them.
type image struct {
	blockdock.Disk
	data []byte
}

func (image) Info() blockdock.DiskInfo { return blockdock.DiskInfo{Path: "/dev/image", Size: 64 << 10} }

func (d image) Read(ranges []blockdock.Range, visit func(int, []byte)) error {
	for i, r := range ranges {
		if r.End() > d.Info().Size {
			return syscall.EIO
		}
		chunk := make([]byte, r.Length)
		copy(chunk, d.data[min(int(r.Offset), len(d.data)):])
		visit(i, chunk)
	}
	return nil
}

func FuzzReadSegment(f *testing.F) {
	for _, metadata := range []string{`{"segments":{"0":{"offset":"16777216","sector_size":4096}}}`, `{"segments":{"0":{"offset":"-1"}}}`, `{"segments":{"1":{}}}`} {
		f.Add(luksheader.Encode("uuid", "")[:256], metadata)
	}
	f.Fuzz(func(t *testing.T, binary []byte, metadata string) {
		data := make([]byte, luksheader.Block)
		copy(data, binary)
		if segment, err := luksheader.ReadSegment(image{data: append(data, metadata...)}); err == nil {
			require.NotZero(t, luksheader.Parse(data).Version)
			require.GreaterOrEqual(t, segment.Offset, int64(0))
			require.Contains(t, []int64{512, 1024, 2048, 4096}, segment.SectorSize)
		}
	})
}

func TestReadSegmentRejectsReencryption(t *testing.T) {
	const segment = `{"offset":"16777216","sector_size":512}`
	_, err := luksheader.ReadSegment(image{data: append(luksheader.Encode("uuid", ""), `{"segments":{"0":`+segment+`,"1":`+segment+`}}`...)})
	require.ErrorContains(t, err, "reencryption")
}

func TestReadVerifiedRejectsBadChecksum(t *testing.T) {
	disk := image{data: append(luksheader.Encode("uuid", ""), `{"segments":{"0":{"offset":"16777216","sector_size":512}}}`...)}
	_, _, err := luksheader.ReadVerified(disk)
	require.ErrorContains(t, err, "checksum")
}
