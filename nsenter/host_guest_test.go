//go:build guest

package nsenter_test

import (
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/blockdock/blockdock/attach/preflight"
	"github.com/blockdock/blockdock/internal/testutil/guest"
	"github.com/blockdock/blockdock/internal/testutil/testenv"
	"github.com/blockdock/blockdock/lvm"
	"github.com/blockdock/blockdock/nsenter"
)

func TestGuestStageHotPluggedDiskFromPod(t *testing.T) {
	if testenv.IsInSandbox() {
		stageFromPod(t, "/dev/disk/by-id/virtio-cinder")
		return
	}
	runHostForDriverPod(t, testenv.GuestHost(t), func() string { return guest.Plug(t, guest.Virtio{Serial: "cinder"}, 16<<20).Path() })
}

// lvcreate returns only if udev can signal its semaphore, which requires the host's IPC namespace.
func TestGuestLVMFromPod(t *testing.T) {
	const dir = "/run/volume"
	if !testenv.IsInSandbox() {
		host := testenv.GuestHost(t)
		guest.Run(t, "modprobe", "dm_mod")
		guest.Run(t, "vgcreate", "pod", guest.Plug(t, guest.Virtio{Serial: "lvm"}, 64<<20).Path())
		host.Mkdir(t, dir, "/var/lib/k0s/kubelet/pods")
		host.NewPod(t, testenv.Layout{SharedPIDs: true}).Rerun(t)()
		require.Equal(t, "/dev/mapper/pod-host", host.Mounts(t, dir)[0].Source)
		require.NoError(t, nsenter.NewMounter(openNamespace(t, "/proc/1", nsenter.Config{})).CleanupMountPoint(dir))
		guest.Run(t, "vgremove", "--force", "pod")
		return
	}
	ns := openNamespace(t, "/proc/1", nsenter.Config{})
	for name, ns := range map[string]*nsenter.Namespace{"host": ns, "own": openNamespace(t, "/proc/1", nsenter.Config{OwnTools: []string{"lvm"}})} {
		group, err := lvm.Open(t.Context(), "pod", lvm.Config{Namespace: ns})
		require.NoError(t, err)
		volume, err := group.Create(t.Context(), lvm.Spec{Name: name, Size: 8 << 20})
		require.NoError(t, err)
		require.NoFileExists(t, volume.Path)
		require.NoError(t, ns.Do(t.Context(), func() error { _, err := os.Stat(volume.Path); return err }))
	}
	require.NoError(t, nsenter.NewMounter(ns).FormatAndMount("/dev/pod/host", dir, "", nil))

	report := preflight.Run(t.Context(), preflight.Config{
		Namespace: ns, KubeletDir: "/var/lib/k0s/kubelet", // Another test of this guest has a kubelet directory too.
		FSTypes: []string{"xfs"}, Tools: []string{"lvm"}, Modules: []string{"dm_mod"}, Timeout: time.Minute,
	})
	for _, check := range report.Checks {
		if check.Name != "loop devices" && check.Name != "propagation" {
			require.Equal(t, preflight.Pass, check.Status, "%v", check)
		}
	}
}
