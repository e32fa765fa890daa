package blockdev_test

import (
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/blockdocktest"
	"github.com/blockdock/blockdock/internal/blockdev"
	"github.com/blockdock/blockdock/internal/blockdev/diskname"
	"github.com/blockdock/blockdock/internal/sys"
)

func plugDisk(t *testing.T, host *blockdocktest.Host, spec blockdocktest.DiskSpec) (*blockdocktest.Disk, blockdock.Device) {
	disk := host.Plug(spec)
	device, err := blockdev.Sysfs{Backend: host.Machine()}.Describe(disk.Number())
	require.NoError(t, err)
	return disk, device
}

func TestIsCurrentDetectsReusedNumber(t *testing.T) {
	host := blockdocktest.New()
	sysfs := blockdev.Sysfs{Backend: host.Machine()}
	disk, old := plugDisk(t, host, blockdocktest.DiskSpec{Serial: "old"})
	disk.Unplug()
	_, current := plugDisk(t, host, blockdocktest.DiskSpec{Serial: "new"})
	require.Equal(t, old.Number, current.Number)
	for device, expected := range map[blockdock.Device]bool{old: false, current: true} {
		for _, device.Sequence = range []uint64{device.Sequence, 0} { // Before Linux 5.15, there is no sequence.
			isCurrent, err := sysfs.IsCurrent(device)
			require.NoError(t, err)
			require.Equal(t, expected, isCurrent, "%+v", device)
			isOpen, err := sysfs.IsOpenAs(device, blockdock.DiskInfo{Number: current.Number, Sequence: current.Sequence})
			require.NoError(t, err)
			require.Equal(t, expected, isOpen, "%+v", device)
		}
	}
	isOpen, err := sysfs.IsOpenAs(current, blockdock.DiskInfo{Number: blockdock.Number{Major: 7}})
	require.NoError(t, err)
	require.False(t, isOpen, "another number")
}

func TestPartitionID(t *testing.T) {
	host := blockdocktest.New()
	disk, whole := plugDisk(t, host, blockdocktest.DiskSpec{Serial: "a"})
	_, partition := plugDisk(t, host, blockdocktest.DiskSpec{Over: disk, Partition: 1})
	require.Equal(t, whole.ID+"-part1", partition.ID)
	require.False(t, diskname.SameID("", ""))
}

func TestDescribeReportsIDReadError(t *testing.T) {
	host := blockdocktest.New()
	disk := host.Plug(blockdocktest.DiskSpec{})
	host.Fail(blockdocktest.Fault{Op: "ReadFile", Arg: "wwid"})
	_, err := blockdev.Sysfs{Backend: host.Machine()}.Describe(disk.Number())
	require.ErrorIs(t, err, syscall.EIO)
}

func TestFindClaimedSkipsMultipathMap(t *testing.T) {
	for uuid, expected := range map[string]error{"mpath-3600": nil, "LVM-abc": syscall.EBUSY} {
		host := blockdocktest.New()
		disk, device := plugDisk(t, host, blockdocktest.DiskSpec{})
		host.Plug(blockdocktest.DiskSpec{Prefix: "dm-", Holds: []*blockdocktest.Disk{disk}, Attributes: map[string]string{"dm/uuid": uuid}})
		_, err := blockdev.Sysfs{Backend: host.Machine()}.FindClaimed(device, func(part blockdock.Device) error {
			if part == device {
				return syscall.EBUSY
			}
			return nil
		})
		require.Equal(t, expected, err, uuid)
	}
}

func TestGCENameIgnoresStaleNode(t *testing.T) {
	host := blockdocktest.New()
	disk := host.Plug(blockdocktest.DiskSpec{Prefix: "nvme0n", Attributes: map[string]string{"device/model": diskname.GCEModel}})
	other := host.Plug(blockdocktest.DiskSpec{})
	identity, err := blockdev.Sysfs{Backend: redirectingBackend{host.Machine(), other.Node()}}.Identity(disk.Number())
	require.NoError(t, err)
	require.Empty(t, identity.VendorID)
}

// redirectingBackend opens node regardless of the requested path, like a stale /dev.
type redirectingBackend struct {
	sys.Backend
	node string
}

func (m redirectingBackend) OpenDisk(_ string, mode blockdock.DiskMode) (blockdock.Disk, error) {
	disk, err := m.Backend.OpenDisk(m.node, mode)
	return namedDisk{disk}, err
}

type namedDisk struct{ blockdock.Disk }

func (namedDisk) IdentifyNamespace() ([]byte, error) {
	return append(make([]byte, 384), `{"device_name":"other"}`...), nil
}
