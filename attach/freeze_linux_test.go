package attach_test

import (
	"os"
	"os/exec"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/blockdock/blockdock/attach"
	"github.com/blockdock/blockdock/internal/freeze"
	"github.com/blockdock/blockdock/internal/sys/linux"
	"github.com/blockdock/blockdock/internal/testutil/testenv"
	"github.com/blockdock/blockdock/mount"
)

// forEachFilesystem runs test for each filesystem type, on a device that mkfs has formatted.
func forEachFilesystem(t *testing.T, test func(t *testing.T, f *kernelFixture, device string)) {
	for _, fsType := range []string{"ext4", "xfs", "btrfs"} {
		t.Run(fsType, func(t *testing.T) {
			f, device := newFormattedFixture(t, fsType)
			test(t, f, device)
		})
	}
}

func newFormattedFixture(t *testing.T, fsType string, mkfsOptions ...string) (f *kernelFixture, device string) {
	f = newBlankFixture(t, 300*mib, withShortReleaseTimeout)
	device = testenv.AttachLoop(t, f.image)
	testenv.RunTool(t, "mkfs."+fsType, append(mkfsOptions, "-q", device)...)
	f.Volume.Source, f.Volume.FSType = attach.Path(device), fsType
	rescue := testenv.Mkdir(t, f.Dir, "rescue")
	t.Cleanup(func() { // A failed test must not leave a frozen superblock on the machine.
		if t.Failed() {
			_ = exec.Command("sh", "-c", `mount "$1" "$2" && fsfreeze -u "$2"; umount "$2"`, "sh", device, rescue).Run()
		}
	})
	return f, device
}

// thawIfFrozen reports whether the filesystem at path was frozen.
func thawIfFrozen(path string) bool { return exec.Command("fsfreeze", "--unfreeze", path).Run() == nil }

func requireUnclaimed(t *testing.T, device string) {
	t.Helper()
	file, err := os.OpenFile(device, os.O_RDONLY|os.O_EXCL, 0)
	require.NoError(t, err)
	require.NoError(t, file.Close())
}

func TestUnstageThawsFrozenFilesystem(t *testing.T) {
	forEachFilesystem(t, func(t *testing.T, f *kernelFixture, device string) {
		f.StageAndPublish()
		testenv.RunTool(t, "fsfreeze", "--freeze", f.Target)
		require.NoError(t, f.TryUnpublish())
		require.NoError(t, f.TryUnstage())
		requireUnclaimed(t, device)

		// Another program unmounts it while it is frozen.
		require.NoError(t, f.TryStage())
		testenv.RunTool(t, "fsfreeze", "--freeze", f.Staging)
		testenv.RunTool(t, "umount", f.Staging)
		require.NoError(t, f.TryUnstage())
		requireUnclaimed(t, device)

		require.NoError(t, f.Mount(t.Context(), f.Volume, f.Target))
		testenv.RunTool(t, "fsfreeze", "--freeze", f.Target)
		require.NoError(t, f.Unmount(t.Context(), f.Target))
		requireUnclaimed(t, device)
	})
}

func TestPublishThawsOnlyUnpublishedFilesystem(t *testing.T) {
	forEachFilesystem(t, func(t *testing.T, f *kernelFixture, _ string) {
		f.StageAndPublish()
		testenv.RunTool(t, "fsfreeze", "--freeze", f.Target)
		second := f.Publication()
		second.Target += "2"
		require.NoError(t, f.TryStage())
		require.NoError(t, f.Publish(t.Context(), second))
		require.NoError(t, f.Unpublish(t.Context(), f.Volume.ID, second.Target))
		require.True(t, thawIfFrozen(f.Target), "the first pod's backup must keep its freeze")

		testenv.RunTool(t, "fsfreeze", "--freeze", f.Target)
		require.NoError(t, f.TryUnpublish())
		require.NoError(t, f.TryPublish())
		require.False(t, thawIfFrozen(f.Target))
	})
}

func TestStageThawsUnreachableSuperblock(t *testing.T) {
	forEachFilesystem(t, func(t *testing.T, f *kernelFixture, device string) {
		for _, access := range []attach.Access{attach.SingleNodeWriter, attach.SingleNodeReaderOnly} {
			testenv.RunTool(t, "sh", "-c", `mount "$1" "$2" && fsfreeze --freeze "$2" && umount "$2"`, "sh", device, f.Staging)
			f.Volume.Access = access
			f.StageAndPublish()
			require.False(t, thawIfFrozen(f.Target))
			require.NoError(t, f.TryUnpublish())
			require.NoError(t, f.TryUnstage())
			requireUnclaimed(t, device)
		}
	})
}

func TestAdapterThawsOnlyAtLastUnmount(t *testing.T) {
	forEachFilesystem(t, func(t *testing.T, f *kernelFixture, device string) {
		mounter := mount.Kube(mount.New(mount.Config{Namespace: f.Config.Namespace}))
		testenv.RunTool(t, "sh", "-c", `mount "$1" "$2" && mkdir "$3" && mount --bind "$2" "$3" && fsfreeze --freeze "$2"`, "sh", device, f.Staging, f.Target)
		require.NoError(t, mounter.Unmount(f.Target))
		require.True(t, thawIfFrozen(f.Staging))
		testenv.RunTool(t, "fsfreeze", "--freeze", f.Staging)
		require.NoError(t, mounter.Unmount(f.Staging))
		requireUnclaimed(t, device)
	})
}

func TestThawDeviceDoesNotWriteToUnclaimedDevice(t *testing.T) {
	forEachFilesystem(t, func(t *testing.T, f *kernelFixture, path string) {
		device, err := attach.Path(path).Find(t.Context(), f.Host(), attach.Request{})
		require.NoError(t, err)
		before := testenv.ComputeChecksum(t, f.image)
		require.False(t, freeze.ThawDevice(linux.BackendFor(f.Config.Namespace), device, f.Volume.FSType))
		require.Equal(t, before, testenv.ComputeChecksum(t, f.image))
	})
}
