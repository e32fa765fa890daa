package lvm_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/internal/ondisk/blank"
	"github.com/blockdock/blockdock/internal/sys/linux"
	"github.com/blockdock/blockdock/internal/testutil/testenv"
	"github.com/blockdock/blockdock/lvm"
)

func TestMissingDeviceBlocksAllocation(t *testing.T) {
	f, ctx := newFixture(t, activationDisabled, 10, 10), t.Context()
	f.CreateVolume(lvm.Spec{Name: "v", Size: 15 * extent})
	head := f.ReadDevice(f.DevicePaths[1], blockdock.Range{Length: blank.BlockSize})
	f.Fill(f.DevicePaths[1], 0, 0, blank.BlockSize)

	assert.Equal(t, []string{"v"}, f.ListNames())
	assert.Zero(t, f.LargestSize(lvm.Layout{}))
	_, err := f.Create(ctx, lvm.Spec{Name: "w", Size: 1})
	assert.ErrorContains(t, err, "is missing")
	status, err := f.Status(ctx, "v")
	require.NoError(t, err)
	assert.Equal(t, "a device is missing", status.Problem)

	f.WriteDevice(f.DevicePaths[1], head, 0)
	assert.Equal(t, 5*extent, f.LargestSize(lvm.Layout{}))
}

func TestErasePlainDevice(t *testing.T) {
	const size = 300*mib + 512
	f, device := newBlankFixture(t, activationDisabled), testenv.NewLoop(t, size)
	ranges := []blockdock.Range{{Length: mib}, {Offset: 255 * mib, Length: 2 * mib}, {Offset: 299 * mib, Length: mib + 512}}
	for _, written := range ranges {
		f.Fill(device, 'A', written.Offset, written.Length)
	}
	var progress []lvm.Progress
	config := lvm.Config{Progress: func(p lvm.Progress) { progress = append(progress, p) }}

	exclusive, err := linux.BackendFor(nil).OpenDisk(device, blockdock.DiskExclusive)
	require.NoError(t, err)
	require.ErrorIs(t, lvm.Erase(t.Context(), device, config), lvm.ErrBusy)
	require.NoError(t, exclusive.Close())
	f.RequireFilled(device, 'A', 0, mib)

	require.NoError(t, lvm.Erase(t.Context(), device, config))
	assert.True(t, blank.IsZero(f.ReadDevice(device, ranges...)))
	assert.Equal(t, []lvm.Progress{{Work: "erase", Subject: device, Done: 256 * mib, Total: size}, {Work: "erase", Subject: device, Done: size, Total: size}}, progress)
}
