package lvmfixture

import (
	"bytes"
	"errors"

	"github.com/stretchr/testify/require"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/internal/fake/fakelvm"
	"github.com/blockdock/blockdock/internal/ondisk/blank"
	"github.com/blockdock/blockdock/lvm"
)

// ReadDevice returns the concatenated ranges of a device or, without ranges, all of it.
func (f *Fixture) ReadDevice(device string, ranges ...blockdock.Range) (content []byte) {
	f.T.Helper()
	disk, err := f.Backend.OpenDisk(device, 0)
	require.NoError(f.T, err)
	defer disk.Close()
	if ranges == nil {
		ranges = []blockdock.Range{{Length: disk.Info().Size}}
	}
	for _, r := range ranges {
		start := len(content)
		content = append(content, make([]byte, r.Length)...) // The fake passes nil for a range of zeros.
		require.NoError(f.T, disk.Read([]blockdock.Range{r}, func(_ int, data []byte) { copy(content[start:], data) }))
	}
	return content
}

// WriteDevice writes data to a device at offset, and syncs it.
func (f *Fixture) WriteDevice(device string, data []byte, offset int64) {
	f.T.Helper()
	require.NoError(f.T, f.tryWrite(device, data, offset))
}

func (f *Fixture) tryWrite(device string, data []byte, offset int64) error {
	disk, err := f.Backend.OpenDisk(device, blockdock.DiskWrite)
	if err != nil {
		return err
	}
	return errors.Join(disk.WriteAt(data, offset), disk.Sync(), disk.Close())
}

// Fill sets each byte in a range of a device to value.
func (f *Fixture) Fill(device string, value byte, offset, length int64) {
	f.T.Helper()
	require.NoError(f.T, f.TryFill(device, value, offset, length))
}

// TryFill is Fill for a write that may fail.
func (f *Fixture) TryFill(device string, value byte, offset, length int64) error {
	return f.tryWrite(device, bytes.Repeat([]byte{value}, int(length)), offset)
}

// FillExtents fills the first extentCounts[i] extents of DevicePaths[i] with 'o', as stale data of a removed volume.
func (f *Fixture) FillExtents(extentCounts ...int64) {
	f.T.Helper()
	for i, count := range extentCounts {
		f.Fill(f.DevicePaths[i], 'o', fakelvm.DataStart, count*f.ExtentSize)
	}
}

// RequireFilled checks that each byte in a range of a device is value.
func (f *Fixture) RequireFilled(device string, value byte, offset, length int64) {
	f.T.Helper()
	start := offset / blank.BlockSize * blank.BlockSize // A direct read must be aligned.
	end := (offset + length + blank.BlockSize - 1) / blank.BlockSize * blank.BlockSize
	data := f.ReadDevice(device, blockdock.Range{Offset: start, Length: end - start})[offset-start:][:length]
	require.Equal(f.T, int(length), bytes.Count(data, []byte{value}), "bytes of %q in %s", value, device)
}

// RequireBlank checks that a volume passes the blank check.
func (f *Fixture) RequireBlank(volume lvm.Volume) {
	f.T.Helper()
	for _, r := range blank.Ranges(volume.Size) {
		require.True(f.T, blank.IsZero(f.ReadDevice(volume.Path, r)), "%s is not blank at offset %d", volume.Name, r.Offset)
	}
}

// RequireErased checks that no device of DevicePaths holds a whole block of value.
func (f *Fixture) RequireErased(value byte) {
	f.T.Helper()
	block := bytes.Repeat([]byte{value}, int(blank.BlockSize))
	for _, device := range f.DevicePaths {
		require.False(f.T, bytes.Contains(f.ReadDevice(device), block), "%s still holds %q", device, value)
	}
}
