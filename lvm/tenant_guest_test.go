//go:build guest

package lvm_test

import (
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/internal/testutil/guest"
	"github.com/blockdock/blockdock/internal/testutil/lvmfixture"
	"github.com/blockdock/blockdock/internal/testutil/testenv"
	"github.com/blockdock/blockdock/lvm"
)

func TestGuestIgnoreNestedGroup(t *testing.T) {
	guest.StopUdev(t) // The guest's own lvm.conf would let udev activate the tenant's group.
	f := newGuestFixture(t, 4)
	image := testenv.NewLoop(t, 2*extent)
	writeTenantLabels["same name"](f, image) // lvm refuses the name once /dev has a directory for it, which a pod's /dev does not.
	hostDevice, raw := f.DevicePaths[0], f.CreateVolume(lvm.Spec{Name: "raw", Size: 2 * extent})
	loop := testenv.AttachLoop(t, raw.Path)
	name := f.Name() + "_mapped"
	testenv.RunTool(t, "dmsetup", "create", "--noudevsync", name, "--addnodeoncreate", "--table", "0 16384 linear "+raw.Path+" 0")
	t.Cleanup(func() { testenv.RunTool(t, "dmsetup", "remove", "--noudevsync", name) })
	defer f.Configure(lvmfixture.NoMonitoring) // The cleanup's lvm must see one group.
	devices := f.DevicePaths
	defer func() { f.DevicePaths = devices }()

	f.WriteDevice(loop, f.ReadDevice(image, blockdock.Range{Length: mib}), 0)
	f.allowDevices(lvmfixture.NoMonitoring+"devices { scan_lvs = 1 }", loop, raw.Path, "/dev/mapper/"+name)
	f.requireMembers(hostDevice)

	f.WriteDevice(loop, f.ReadDevice(hostDevice, blockdock.Range{Length: mib}), 0)
	require.NoError(t, os.RemoveAll(f.Config.RunDir))
	members, err := f.Reopen(nil).Devices(t.Context())
	require.NoError(t, err)
	require.Equal(t, hostDevice, members[0].Path)

	// With the node's disk filtered out, the copy must not replace it.
	f.DevicePaths = f.DevicePaths[1:]
	f.Configure(lvmfixture.NoMonitoring)
	require.ErrorIs(t, discardResult(lvm.Open(t.Context(), f.Name(), f.Config)), lvm.ErrNotFound)
}
