//go:build guest

package mount_test

import (
	"context"
	"os"
	"runtime"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/blockdock/blockdock/internal/testutil/guest"
	"github.com/blockdock/blockdock/internal/testutil/testenv"
	"github.com/blockdock/blockdock/lvm"
	"github.com/blockdock/blockdock/mount"
)

// exportFromLVM serves a new LVM volume as 127.0.0.1:/, and returns the directory that it is mounted on.
func exportFromLVM(t *testing.T) string {
	host, err := lvm.NewHost(lvm.Config{})
	require.NoError(t, err)
	group, err := host.CreateGroup(t.Context(), lvm.GroupSpec{Name: "shares", Devices: []string{guest.Plug(t, guest.Virtio{Serial: "nfs"}, 64<<20).Path()}})
	require.NoError(t, err)
	volume, err := group.Create(t.Context(), lvm.Spec{Name: "share", Size: 32 << 20})
	require.NoError(t, err)
	exported := testenv.Mkdir(t, "/srv/share")
	_, err = mount.New(mount.Config{}).MountDevice(t.Context(), mount.Filesystem{Device: volume.Path, Target: exported, FSType: "ext4"})
	require.NoError(t, err)
	guest.Shell(t, `modprobe nfsd; mount -t nfsd nfsd /proc/fs/nfsd
		mkdir -p /var/lib/nfs/{v4recovery,rpc_pipefs} "$1/claim"; touch /var/lib/nfs/{etab,rmtab}
		exportfs -o rw,fsid=0,no_root_squash,no_subtree_check "127.0.0.1:$1"
		rpc.mountd -N 3 --foreground & echo $! >/run/mountd.pid`, exported)
	guest.Run(t, "rpc.nfsd", "-N", "3", "-G", "10", "-L", "10", "2") // The shortest grace period, in which no file can be opened.
	t.Cleanup(func() {
		guest.Shell(t, `rpc.nfsd 0; exportfs -ua; exportfs -f; kill "$(cat /run/mountd.pid)"; umount "$1"; vgchange --activate n shares`, exported)
	})
	return exported
}

func requireState(t *testing.T, m *mount.System, target string, expected mount.State) mount.Info {
	t.Helper()
	info, err := m.Inspect(contextWithTimeout(t, time.Minute), target)
	require.NoError(t, err)
	require.Equal(t, expected, info.State, "%v", info.Cause)
	return info
}

func TestGuestNFS(t *testing.T) {
	exported := exportFromLVM(t)
	t.Run("MountsAShare", func(t *testing.T) { testMountShare(t, nil, exported) })
	t.Run("MountsAShareThroughANamespace", func(t *testing.T) { testMountShare(t, testenv.OpenOwnNamespace(t), exported) })
	t.Run("RemovesAStaleShare", func(t *testing.T) { testRemoveStaleShare(t, exported) })
	t.Run("OutlastsAStoppedServer", testStoppedServer)
}

func newShareSpec(source, target string, options ...string) mount.Spec {
	return mount.Spec{Source: source, Target: target, FSType: "nfs", Options: append(options, "vers=4.2")}
}

func testMountShare(t *testing.T, ns mount.Namespace, exported string) {
	ctx, dir := t.Context(), testenv.NewTmpfsDir(t)
	m := mount.New(mount.Config{Namespace: ns, AnswerTimeout: 30 * time.Second})
	target, pod := testenv.Mkdir(t, dir, "target"), testenv.Mkdir(t, dir, "pod")
	require.ErrorIs(t, m.Mount(ctx, newShareSpec("127.0.0.1:/absent", target)), mount.ErrNotFound)
	require.ErrorIs(t, m.Mount(ctx, newShareSpec("127.0.0.1:/claim", target, "noresvport")), mount.ErrRefused)
	require.ErrorIs(t, m.Mount(ctx, newShareSpec("127.0.0.1:/claim", target, "port=1", "retry=0", "soft", "timeo=10", "retrans=1")), mount.ErrUnreachable)
	for _, spelling := range []string{"127.0.0.1:/claim", "127.0.0.1:/claim", "127.0.0.1:/claim/", "127.0.0.1://claim"} {
		require.NoError(t, m.Mount(ctx, newShareSpec(spelling, target)), spelling)
	}
	require.ErrorIs(t, m.Mount(ctx, newShareSpec("127.0.0.1:/", target)), mount.ErrConflict)
	require.ErrorIs(t, m.Mount(ctx, newShareSpec("127.0.0.1:/claim", target, "ro")), mount.ErrConflict)
	info := requireState(t, m, target, mount.Healthy)
	require.Equal(t, "nfs4", info.FSType)
	require.InDelta(t, 28<<20, info.Usage.TotalBytes, 4<<20)

	require.NoError(t, os.WriteFile(target+"/file", []byte(t.Name()), 0o600))
	require.NoError(t, m.Bind(ctx, target, pod, "ro"))
	for _, dir := range []string{exported + "/claim", pod} {
		content, err := os.ReadFile(dir + "/file")
		require.NoError(t, err)
		require.Equal(t, t.Name(), string(content))
	}
	require.ErrorIs(t, os.WriteFile(pod+"/file", nil, 0o600), syscall.EROFS)
	for _, dir := range []string{pod, target} {
		require.NoError(t, m.Remove(ctx, dir))
		requireState(t, m, dir, mount.Absent)
	}
	require.FileExists(t, exported+"/claim/file")
}

func testRemoveStaleShare(t *testing.T, exported string) {
	m, target := mount.New(mount.Config{AnswerTimeout: 30 * time.Second}), testenv.Mkdir(t, testenv.NewTmpfsDir(t), "target")
	deleted := testenv.Mkdir(t, exported, "deleted")
	require.NoError(t, m.Mount(t.Context(), newShareSpec("127.0.0.1:/deleted", target)))
	require.NoError(t, os.Remove(deleted))
	for range 2 { // The client detects the deletion only during the first call.
		require.ErrorIs(t, requireState(t, m, target, mount.Broken).Cause, syscall.ESTALE)
	}
	require.NoError(t, m.Remove(t.Context(), target))
	requireState(t, m, target, mount.Absent)
}

// Every call here has a deadline, and the server is never restarted, so one that ignored it would never return.
func testStoppedServer(t *testing.T) {
	dir, m := testenv.NewTmpfsDir(t), mount.New(mount.Config{})
	brokenErr, forced, plain, late := testenv.Mkdir(t, dir, "dead"), testenv.Mkdir(t, dir, "forced"), testenv.Mkdir(t, dir, "plain"), testenv.Mkdir(t, dir, "late")
	for _, target := range []string{brokenErr, forced, plain} {
		require.NoError(t, m.Mount(t.Context(), newShareSpec("127.0.0.1:/claim", target, "hard", "actimeo=0")))
	}
	guest.Run(t, "rpc.nfsd", "0")

	require.ErrorIs(t, requireState(t, m, brokenErr, mount.Broken).Cause, mount.ErrBroken)
	goroutines := runtime.NumGoroutine()
	for range 50 {
		requireState(t, m, brokenErr, mount.Broken)
	}
	require.Less(t, runtime.NumGoroutine(), goroutines+10)
	_, err := m.Usage(contextWithTimeout(t, time.Minute), brokenErr)
	require.ErrorIs(t, err, mount.ErrBroken)
	require.ErrorIs(t, m.Mount(contextWithTimeout(t, time.Minute), newShareSpec("127.0.0.1:/claim", brokenErr)), mount.ErrBroken)

	// Another volume is mounted and removed while a mount of the share is blocked.
	blockedCtx, cancel := context.WithCancel(t.Context())
	var mounting sync.WaitGroup
	mounting.Go(func() {
		err := m.Mount(blockedCtx, newShareSpec("127.0.0.1:/", late))
		assert.ErrorIs(t, err, context.Canceled)
		assert.ErrorIs(t, err, mount.ErrUnreachable)
	})
	other := testenv.Mkdir(t, dir, "other")
	_, err = m.MountDevice(contextWithTimeout(t, time.Minute), mount.Filesystem{Device: testenv.NewLoop(t, 16<<20), Target: other, FSType: "ext4"})
	require.NoError(t, err)
	requireState(t, m, other, mount.Healthy)
	_, err = m.List(contextWithTimeout(t, time.Minute))
	require.NoError(t, err)
	require.NoError(t, m.Remove(contextWithTimeout(t, time.Minute), other))
	cancel()
	mounting.Wait()
	requireState(t, m, late, mount.NotMounted)
	require.Eventually(t, func() bool { return guest.Shell(t, "pgrep -c mount.nfs || true") == "0" }, 20*time.Second, 200*time.Millisecond, "mount.nfs is still running")

	require.NoError(t, m.Unmount(contextWithTimeout(t, time.Minute), plain))
	for _, target := range []string{forced, brokenErr} {
		require.NoError(t, m.ForceUnmount(contextWithTimeout(t, 10*time.Second), target))
		require.NoError(t, m.Remove(contextWithTimeout(t, time.Minute), target))
	}
}
