package mounttest_test

import (
	"context"
	"fmt"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/blockdock/blockdock/internal/testutil/rigs"
	"github.com/blockdock/blockdock/internal/testutil/testenv"
	"github.com/blockdock/blockdock/mount"
	"github.com/blockdock/blockdock/mount/mounttest"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func newSystem(rig mounttest.Rig) *mount.System {
	return mount.New(mount.Config{Namespace: rig.Namespace})
}

func TestContract(t *testing.T) {
	rigs.Each(t, func(t *testing.T, newRig func(*testing.T) mounttest.Rig) {
		mounttest.TestInterface(t, newRig, func(rig mounttest.Rig) mount.Interface { return newSystem(rig) })
		t.Run("Kube", func(t *testing.T) {
			mounttest.TestKubeMounter(t, newRig, func(rig mounttest.Rig) mounttest.KubeMounter { return mount.Kube(newSystem(rig)) })
		})
	})
}

func Example() {
	host := mounttest.NewHost()
	disk := host.Plug(mounttest.DiskSpec{Size: 1 << 30})
	disk.Format(mounttest.Filesystem{Type: "ext4", Dirty: true, Files: map[string]string{"greeting": "hello"}})

	m := mount.New(mount.Config{Namespace: host})
	_, err := m.MountDevice(context.Background(), mount.Filesystem{Device: disk.Node(), Target: host.Mkdir("/mnt")})
	greeting, _ := host.ReadFile("/mnt/greeting")
	fmt.Println(string(greeting), err)
	fmt.Println(strings.Join(host.Calls(), "\n"))
	// Output:
	// hello <nil>
	// e2fsck -p -C 1 /dev/sda
	// mount /dev/sda /mnt ext4
}

func TestMountDeviceWithInjectedFaults(t *testing.T) {
	for name, testCase := range map[string]struct {
		injectFault func(*mounttest.Host, *mounttest.Disk)
		expected    error
	}{
		"repairable": {func(_ *mounttest.Host, d *mounttest.Disk) {
			d.Format(mounttest.Filesystem{Health: mounttest.Repairable})
		}, nil},
		"corrupt":    {func(_ *mounttest.Host, d *mounttest.Disk) { d.Format(mounttest.Filesystem{Health: mounttest.Corrupt}) }, mount.ErrCorrupt},
		"unreadable": {func(_ *mounttest.Host, d *mounttest.Disk) { d.FailIO(syscall.EIO) }, mount.ErrUnreadable},
		"unplugged":  {func(_ *mounttest.Host, d *mounttest.Disk) { d.Unplug() }, mount.ErrNotFound},
		"protected":  {func(_ *mounttest.Host, d *mounttest.Disk) { d.SetReadOnly(true) }, mount.ErrNoFilesystem},
		"no mkfs":    {func(h *mounttest.Host, _ *mounttest.Disk) { h.Install("mkfs.ext4", nil) }, mount.ErrToolMissing},
		"held":       {func(h *mounttest.Host, d *mounttest.Disk) { h.Plug(mounttest.DiskSpec{Prefix: "dm-", Over: d}) }, mount.ErrBusy},
		"stuck":      {func(h *mounttest.Host, _ *mounttest.Disk) { h.Hang(mounttest.Fault{Op: "mkfs.ext4"}) }, mount.ErrInProgress},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				host := mounttest.NewHost()
				defer host.Crash()
				disk := host.Plug(mounttest.DiskSpec{})
				testCase.injectFault(host, disk)
				_, err := mount.New(mount.Config{Namespace: host}).MountDevice(t.Context(), mount.Filesystem{Device: disk.Node(), Target: host.Mkdir("/mnt")})
				require.ErrorIs(t, err, testCase.expected)
				require.Equal(t, testCase.expected == nil, len(host.Mounts()) == 1)
			})
		})
	}
}

func TestStaleShareKeepsFiles(t *testing.T) {
	host := mounttest.NewHost()
	m := mount.New(mount.Config{Namespace: host})
	spec := mount.Spec{Source: "server:/export", Target: host.Mkdir("/mnt"), FSType: "nfs", Options: []string{"vers=4.1"}}
	require.NoError(t, m.Mount(t.Context(), spec))
	require.NoError(t, host.WriteFile("/mnt/file", nil))
	host.Break("/mnt", syscall.ESTALE)
	require.ErrorIs(t, m.Mount(t.Context(), spec), mount.ErrBroken)
	require.NoError(t, m.Unmount(t.Context(), "/mnt"))
	require.NoError(t, m.Mount(t.Context(), spec))
	_, err := host.ReadFile("/mnt/file")
	require.NoError(t, err)
	require.Equal(t, []mounttest.Mount{{Source: "server:/export", Target: "/mnt", FSType: "nfs"}}, host.Mounts())
}
