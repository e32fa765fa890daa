package mount_test

import (
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	mountutils "k8s.io/mount-utils"

	"github.com/blockdock/blockdock/blockdocktest"
	"github.com/blockdock/blockdock/internal/sys"
	"github.com/blockdock/blockdock/internal/testutil/contract"
	"github.com/blockdock/blockdock/mount"
)

func newFakeKubeMounter(t *testing.T) (*mount.KubeMounter, *contract.Fixture, *blockdocktest.Host) {
	fixture := contract.New(t, contract.NewFakeRig(t))
	return mount.Kube(mount.New(mount.Config{Namespace: fixture.Namespace})), fixture, fixture.FakeHost
}

// Callers mount over a path that is "not a mount point", and unmount one that is "corrupted".
func TestKubeErrorClassification(t *testing.T) {
	kube, fixture, host := newFakeKubeMounter(t)
	disk, target := fixture.NewFormattedDisk("ext4"), fixture.Mkdir("target")
	for op, errno := range map[string]error{"Mount": syscall.ENODEV, "DiskRead": syscall.EIO} {
		stop := host.Fail(blockdocktest.Fault{Op: op, Err: errno})
		err := kube.Mount(disk.Path, target, "", nil)
		stop()
		require.ErrorIs(t, err, errno)
		require.False(t, mountutils.IsCorruptedMnt(err), op)
	}
	defer host.Fail(blockdocktest.Fault{Op: "StatMount", Err: syscall.ENOMEM})()
	notMounted, err := kube.IsLikelyNotMountPoint(target)
	require.Error(t, err)
	require.False(t, notMounted)
}

func TestKubeForcesOnlyAfterTimeout(t *testing.T) {
	kube, fixture, host := newFakeKubeMounter(t)
	target := fixture.MountDisk(fixture.NewFormattedDisk("ext4"), "ext4", "target")
	defer host.Fail(blockdocktest.Fault{Op: "Unmount", Err: syscall.ENOMEM, Times: 1})()
	require.ErrorIs(t, kube.UnmountWithForce(target, time.Minute), syscall.ENOMEM)
}

func TestKubeRedactsSensitiveOptions(t *testing.T) {
	kube, fixture, _ := newFakeKubeMounter(t)
	err := kube.FormatAndMountSensitive(fixture.NewFormattedDisk("ext4").Path, fixture.Mkdir("target"), "ext4", nil, []string{"unknown=hunter22"})
	require.ErrorContains(t, err, "<redacted>")
	require.NotContains(t, err.Error(), "hunter22")
}

func TestKubeMountRefsExcludeSubdirectories(t *testing.T) {
	kube, fixture, _ := newFakeKubeMounter(t)
	target := fixture.MountDisk(fixture.NewFormattedDisk("ext4"), "ext4", "target")
	fixture.MountDisk(fixture.NewFormattedDisk("ext4"), "ext4", "other")
	subdirectory := fixture.Mkdir("target/subdirectory")
	require.NoError(t, fixture.Backend.Bind(subdirectory, fixture.Mkdir("bind"), false, sys.Flags(0)))

	references, err := kube.GetMountRefs(target)
	require.NoError(t, err)
	require.Empty(t, references)
	device, count, err := kube.GetDeviceNameFromMount(subdirectory)
	require.NoError(t, err)
	require.Empty(t, device)
	require.Zero(t, count)
}

func TestMountIgnoresStaleMapperName(t *testing.T) {
	host := blockdocktest.New()
	disk := host.Plug(blockdocktest.DiskSpec{Prefix: "dm-", Attributes: map[string]string{"dm/name": "volume"}})
	disk.Format(blockdocktest.Filesystem{Files: map[string]string{"expected": ""}})
	host.Plug(blockdocktest.DiskSpec{Links: []string{"/dev/mapper/volume"}}).Format(blockdocktest.Filesystem{})
	require.NoError(t, mount.Kube(mount.New(mount.Config{Namespace: host})).Mount(disk.Node(), host.Mkdir("/target"), "ext4", nil))
	require.True(t, host.Exists("/target/expected"))
}

func TestInspectForeignReadOnlyLoop(t *testing.T) {
	_, fixture, host := newFakeKubeMounter(t)
	upper := fixture.Attach(fixture.NewFormattedDisk("ext4").Path, true)
	info, err := mount.New(mount.Config{Namespace: host}).Inspect(t.Context(), fixture.MountDisk(upper, "ext4", "target"))
	require.NoError(t, err)
	require.Equal(t, upper.Number, info.Device)
}
