//go:build guest && full

package mount_test

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/blockdock/blockdock/internal/sys"
	"github.com/blockdock/blockdock/internal/testutil/guest"
	"github.com/blockdock/blockdock/internal/testutil/testenv"
	"github.com/blockdock/blockdock/mount"
	"github.com/blockdock/blockdock/nsenter"
)

func TestGuestOverlayLifeCycle(t *testing.T) {
	m, d := newSystem(t), attachImage(t, testenv.NewDirtyImage(t, "xfs"))
	t.Run("udev ignores it", func(t *testing.T) {
		d.mount(t, m, "", "ro")
		defer d.unmount(t, m)
		guest.Settle(t)
		require.Empty(t, guest.Shell(t, `find /dev/disk /dev/mapper -lname "*/$(basename "$(findmnt -no SOURCE --nocanonicalize "$1")")"`, d.target))
	})
	t.Run("a failed mount removes it", func(t *testing.T) {
		failing := mount.New(mount.Config{Namespace: testenv.WithInterceptor(nil, func(call sys.Call, do func() error) error {
			if call.Op == "Mount" && filepath.Base(call.Args[0])[:3] == "dm-" {
				return unix.ENOMEM
			}
			return do()
		})})
		require.ErrorIs(t, d.tryMount(t, failing, "", "ro"), unix.ENOMEM)
		requireUnclaimed(t, d.device)
	})
	t.Run("a broken mount reports the origin", func(t *testing.T) {
		d.mount(t, m, "", "ro")
		defer d.unmount(t, m)
		guest.Run(t, "xfs_io", "-x", "-c", "shutdown", d.target)
		info, err := m.Inspect(t.Context(), d.target)
		require.NoError(t, err)
		require.Equal(t, mount.Broken, info.State)
		require.Equal(t, getDeviceNumber(t, d.device), info.Device)
	})
	t.Run("a namespace whose /dev has no node for it", func(t *testing.T) {
		volumes := []testenv.Volume{{From: filepath.Dir(d.target), To: "/volume"}}
		loops, err := filepath.Glob("/dev/loop*")
		require.NoError(t, err)
		for _, node := range append(loops, "/dev/mapper/control") {
			volumes = append(volumes, testenv.Volume{From: node, To: node})
		}
		host := testenv.NewHost(t, testenv.Layout{Volumes: volumes})
		ns, err := nsenter.Open(host.Proc)
		require.NoError(t, err)
		defer ns.Close()
		inside := mount.New(mount.Config{Namespace: ns})
		_, err = inside.MountDevice(t.Context(), mount.Filesystem{Device: d.device, Target: "/volume/target", Options: []string{"ro"}, MultiNode: true})
		require.NoError(t, err)
		require.Equal(t, testenv.CommittedFileCount, testenv.CountCommittedFiles(host.Proc+"/root/volume/target"))
		require.NoError(t, inside.Unmount(t.Context(), "/volume/target"))
		requireUnclaimed(t, d.device)
	})
	t.Run("a writer removes an orphan", func(t *testing.T) {
		killed := newInterceptedSystem("RemoveMap", func(func() error) error { return unix.EINTR })
		require.ErrorIs(t, d.tryMount(t, killed, "", "ro"), unix.EINTR)
		require.False(t, d.mount(t, m, "").ReadOnly)
		d.unmount(t, m)
	})
	requireNoOverlays(t)
}

func TestGuestExternalJournalGetsNoOverlay(t *testing.T) {
	m, origin, log := newSystem(t), newDisk(t, 320*mib), newDisk(t, 64*mib)
	guest.Run(t, "mkfs.xfs", "-q", "-l", "logdev="+log.device, origin.device)
	origin.mount(t, m, "xfs", "logdev="+log.device)
	testenv.WriteCommittedFiles(t, origin.target)
	d, option := attachImage(t, testenv.CopyImage(t, origin.image)), "logdev="+testenv.AttachLoop(t, testenv.CopyImage(t, log.image))
	origin.unmount(t, m)

	require.ErrorIs(t, d.tryMountMultiNode(t, m, option), mount.ErrReplayRequired)
	for _, access := range []string{"ro", "rw"} {
		d.mount(t, m, "xfs", access, option)
		require.Equal(t, testenv.CommittedFileCount, testenv.CountCommittedFiles(d.target), access)
		d.unmount(t, m)
	}
}

func TestGuestCleanXFSWithQuotasMountsReadOnly(t *testing.T) {
	m, d := newSystemWithoutMapper(t), newDisk(t, 320*mib)
	d.mount(t, m, "xfs", "prjquota")
	d.writeFile(t, "text")
	d.unmount(t, m)
	require.NoError(t, d.tryMountMultiNode(t, m))
	require.Equal(t, "text", d.readFile(t))
}
