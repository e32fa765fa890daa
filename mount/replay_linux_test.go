package mount_test

import (
	"os"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/blockdock/blockdock/internal/sys"
	"github.com/blockdock/blockdock/internal/testutil/testenv"
	"github.com/blockdock/blockdock/mount"
)

var journalingTypes = []string{"ext3", "ext4", "xfs", "btrfs"}

func TestReaderWithoutDeviceMapper(t *testing.T) {
	for _, fsType := range journalingTypes {
		t.Run(fsType, func(t *testing.T) {
			m, d := newSystemWithoutMapper(t), attachImage(t, testenv.NewDirtyImage(t, fsType))
			checksum := testenv.ComputeChecksum(t, d.image)

			err := d.tryMountMultiNode(t, m)
			require.ErrorIs(t, err, mount.ErrReplayRequired)
			require.ErrorContains(t, err, "other nodes")
			err = d.writeProtected(t).tryMount(t, m, fsType)
			require.ErrorIs(t, err, mount.ErrReplayRequired)
			require.ErrorContains(t, err, "dm_snapshot")
			require.Equal(t, mount.NotMounted, inspectState(t, m, d.target))

			option := map[string]string{"ext3": "noload", "ext4": "norecovery", "xfs": "norecovery", "btrfs": "rescue=all"}[fsType]
			require.NoError(t, d.tryMountMultiNode(t, m, option))
			require.Less(t, testenv.CountCommittedFiles(d.target), testenv.CommittedFileCount)
			require.ErrorIs(t, m.Remount(t.Context(), d.target, "rw"), mount.ErrReadOnly)
			require.ErrorIs(t, d.withNewTarget(t).tryMount(t, m, fsType, "ro"), mount.ErrBusy, "a reader got the filesystem that was not replayed")
			d.unmount(t, m)
			require.Equal(t, checksum, testenv.ComputeChecksum(t, d.image))

			second := d.withNewTarget(t)
			for _, reader := range []disk{d, second} {
				require.True(t, reader.mount(t, m, fsType, "ro").ReadOnly)
				require.Equal(t, testenv.CommittedFileCount, testenv.CountCommittedFiles(reader.target))
			}
		})
	}
}

func TestCleanFilesystemNeedsNoOverlay(t *testing.T) {
	testenv.NeedRoot(t)
	m := mount.New(mount.Config{Namespace: testenv.WithInterceptor(testenv.Namespace(t), func(call sys.Call, do func() error) error {
		if call.Op == "CreateMap" {
			t.Error("an overlay was created")
		}
		return do()
	})})
	for _, fsType := range journalingTypes {
		d := newDisk(t, 320*mib)
		d.mount(t, m, fsType)
		d.writeFile(t, "text")
		d.unmount(t, m)
		checksum := testenv.ComputeChecksum(t, d.image)
		for _, reader := range []disk{d, d.writeProtected(t)} {
			require.NoError(t, reader.tryMountMultiNode(t, m), fsType)
			require.Equal(t, "text", reader.readFile(t))
			_, err := os.OpenFile(reader.device, unix.O_EXCL, 0)
			require.ErrorIs(t, err, unix.EBUSY, "%s does not claim the device", fsType)
			reader.unmount(t, m)
		}
		require.Equal(t, checksum, testenv.ComputeChecksum(t, d.image), fsType)
	}
}

func TestReaderDoesNotFreeOrphans(t *testing.T) {
	m, origin := newSystemWithoutMapper(t), newDisk(t, 32*mib)
	origin.mount(t, m, "ext4")
	orphan, err := os.Create(origin.target + "/orphan")
	require.NoError(t, err)
	defer orphan.Close()
	require.NoError(t, os.Remove(orphan.Name()))
	// A frozen filesystem has a clean journal.
	testenv.RunTool(t, "fsfreeze", "-f", origin.target)
	clone := testenv.CopyImage(t, origin.image)
	testenv.RunTool(t, "fsfreeze", "-u", origin.target)

	d, checksum := attachImage(t, clone), testenv.ComputeChecksum(t, clone)
	for range 2 { // The repeat must recognize the device below the loop device.
		require.NoError(t, d.tryMountMultiNode(t, m))
	}
	d.unmount(t, m)
	require.Equal(t, checksum, testenv.ComputeChecksum(t, clone))
	require.ErrorIs(t, origin.withNewTarget(t).tryMount(t, m, "ext4", "ro,noload"), mount.ErrBusy, "a reader bypassed the writer's mount")
}

func TestReaderSharesMountedBtrfs(t *testing.T) {
	m, writer := newSystem(t), newDisk(t, 128*mib)
	writer.mount(t, m, "btrfs")
	testenv.WriteCommittedFiles(t, writer.target)
	reader := writer.withNewTarget(t)
	require.NoError(t, reader.tryMountMultiNode(t, m))
	require.Equal(t, testenv.CommittedFileCount, testenv.CountCommittedFiles(reader.target))
}

func TestKubeReplaysLikeMount8(t *testing.T) {
	for _, fsType := range journalingTypes {
		kube, image := mount.Kube(newSystem(t)), testenv.NewDirtyImage(t, fsType)
		for _, mountDevice := range []func(source, target, fsType string, options []string) error{kube.Mount, kube.FormatAndMount} {
			d := attachImage(t, testenv.CopyImage(t, image))
			require.ErrorIs(t, mountDevice(d.writeProtected(t).device, d.target, fsType, []string{"ro"}), mount.ErrReplayRequired, fsType)
			require.NoError(t, mountDevice(d.device, d.target, fsType, []string{"ro"}))
			require.Equal(t, testenv.CommittedFileCount, testenv.CountCommittedFiles(d.target), fsType)
			source, _, err := kube.GetDeviceNameFromMount(d.target)
			require.NoError(t, err)
			require.Equal(t, d.device, source)
			require.NoError(t, kube.Unmount(d.target))

			require.NoError(t, mountDevice(d.device, d.target, fsType, []string{"ro"}))
			require.NoError(t, kube.Mount("", d.target, "", []string{"remount", "rw"}), fsType)
			require.NoError(t, kube.Unmount(d.target))
		}
	}
}
