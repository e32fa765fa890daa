package blockdev_test

import (
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/blockdocktest"
	"github.com/blockdock/blockdock/internal/blockdev"
)

func TestOpenVerifiedRefusesReusedNumber(t *testing.T) {
	host := blockdocktest.New()
	sysfs := blockdev.Sysfs{Backend: host.Machine()}
	oldDisk, old := plugDisk(t, host, blockdocktest.DiskSpec{Serial: "old"})
	oldDisk.Unplug()
	_, current := plugDisk(t, host, blockdocktest.DiskSpec{Serial: "new"})
	require.Equal(t, old.Number, current.Number)
	for range 2 {
		_, err := sysfs.OpenVerified(old, blockdock.DiskExclusive)
		require.ErrorIs(t, err, blockdev.ErrReplaced)
		require.ErrorIs(t, err, blockdock.ErrNotFound)
		require.Equal(t, blockdock.CodeUnavailable, blockdock.Code(err))
		require.NoError(t, sysfs.UseIfPresent(old, 0, func(blockdock.Disk) error { return syscall.EIO }), "a removed device is skipped")

		disk, err := sysfs.OpenVerified(current, blockdock.DiskExclusive)
		require.NoError(t, err, "the refused disk must be closed")
		require.ErrorIs(t, sysfs.Verify(old, disk.Info()), blockdev.ErrReplaced)
		_, err = sysfs.CheckUnclaimed(current)
		require.ErrorIs(t, err, syscall.EBUSY)
		_, err = sysfs.CheckUnclaimed(old)
		require.NoError(t, err, "the claim is on another disk")
		require.NoError(t, disk.Close())
		old.Sequence, current.Sequence = 0, 0 // As before Linux 5.15.
	}
}

func TestOpenRefusesStaleNode(t *testing.T) {
	host := blockdocktest.New()
	sysfs := blockdev.Sysfs{Backend: host.Machine()}
	_, device := plugDisk(t, host, blockdocktest.DiskSpec{})
	disk, err := sysfs.OpenVerified(device, 0)
	require.NoError(t, err)
	defer disk.Close()
	info := disk.Info()
	device.Path = host.Plug(blockdocktest.DiskSpec{}).Node()
	info.Path = device.Path

	require.ErrorIs(t, sysfs.UseIfPresent(device, 0, func(blockdock.Disk) error { return nil }), blockdev.ErrReplaced)
	_, err = blockdev.Reopen(sysfs.Backend, info, 0)
	require.ErrorIs(t, err, blockdev.ErrReplaced)
}

func TestFindMap(t *testing.T) {
	host := blockdocktest.New()
	sysfs := blockdev.Sysfs{Backend: host.Machine()}
	lower := host.Plug(blockdocktest.DiskSpec{})
	mapped := host.Plug(blockdocktest.DiskSpec{Prefix: "dm-", Holds: []*blockdocktest.Disk{lower}, Attributes: map[string]string{"dm/name": "data"}})
	for _, hint := range []blockdock.Number{lower.Number(), {}} {
		number, err := sysfs.FindMap("data", hint)
		require.NoError(t, err)
		require.Equal(t, mapped.Number(), number)
		number, err = sysfs.FindMap("other", hint)
		require.NoError(t, err)
		require.Zero(t, number)
	}
	numbers, err := sysfs.LowerDevices(mapped.Number())
	require.NoError(t, err)
	require.Equal(t, []blockdock.Number{lower.Number()}, numbers)

	host.Fail(blockdocktest.Fault{Op: "ReadFile", Arg: "dm/name"})
	_, err = sysfs.ListMaps()
	require.ErrorIs(t, err, syscall.EIO)
}
