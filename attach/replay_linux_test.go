package attach_test

import (
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/blockdock/blockdock/attach"
	"github.com/blockdock/blockdock/internal/sys"
	"github.com/blockdock/blockdock/internal/testutil/testenv"
	"github.com/blockdock/blockdock/mount"
)

func withoutMapper(config *attach.Config) { config.Namespace = testenv.WithoutMapper(config.Namespace) }

// requireCommittedFiles runs a reader's life cycle, and checks that each committed file is present.
func (f *kernelFixture) requireCommittedFiles() {
	f.t.Helper()
	for range 2 {
		f.StageAndPublish()
		f.Restart()
	}
	require.Equal(f.t, testenv.CommittedFileCount, testenv.CountCommittedFiles(f.Target))
	require.False(f.t, f.GetHealth(f.Target).Abnormal)
	stats, err := f.Stats(f.t.Context(), f.Volume.ID, f.Target)
	require.NoError(f.t, err)
	require.Positive(f.t, stats.TotalBytes)
	f.TearDown()
}

func TestReaderOfDirtyImageWithoutDeviceMapper(t *testing.T) {
	for _, fsType := range []string{"ext4", "xfs", "btrfs"} {
		t.Run(fsType, func(t *testing.T) {
			f := newImageFixture(t, testenv.NewDirtyImage(t, fsType), withoutMapper)
			checksum := testenv.ComputeChecksum(t, f.image)
			f.Volume.Access = attach.MultiNodeReaderOnly
			requireCode(t, f.TryStage(), mount.ErrReplayRequired, "FailedPrecondition")
			f.RequireClean()
			require.Equal(t, checksum, testenv.ComputeChecksum(t, f.image))

			f.Volume.Access = attach.SingleNodeReaderOnly
			f.requireCommittedFiles()
		})
	}
}

func TestReaderOfDirtyImageOnReadOnlyFilesystem(t *testing.T) {
	f := newImageFixture(t, testenv.NewDirtyImage(t, "ext4"), withoutMapper)
	testenv.RunTool(t, "sh", "-c", `mount -o remount,ro "$(dirname "$1")"`, "sh", f.image)
	f.Volume.Options = []string{"ro"}
	requireCode(t, f.TryStage(), mount.ErrReplayRequired, "FailedPrecondition")
	f.RequireClean()
}

func TestPublishReplaysWhenItStagesAgain(t *testing.T) {
	dirty := testenv.NewDirtyImage(t, "ext4")
	f := newImageFixture(t, testenv.CopyImage(t, dirty), withoutMapper)
	f.Volume.Access = attach.SingleNodeReaderOnly
	require.NoError(t, f.TryStage())
	testenv.RunTool(t, "umount", f.Staging)
	testenv.RunTool(t, "losetup", "--detach", "/dev/"+findLoops(t, f.image)[0])
	require.Eventually(t, func() bool { return len(findLoops(t, f.image)) == 0 }, 10*time.Second, 10*time.Millisecond)
	testenv.RunTool(t, "cp", "--sparse=always", dirty, f.image)

	require.NoError(t, f.TryPublish())
	require.Equal(t, testenv.CommittedFileCount, testenv.CountCommittedFiles(f.Target))
	f.TearDown()
}

func TestMultiNodeReaderIsNeverAttachedWritable(t *testing.T) {
	var attachCount atomic.Int32
	f := newImageFixture(t, testenv.NewDirtyImage(t, "ext4"), withoutMapper, func(config *attach.Config) {
		config.Namespace = testenv.WithInterceptor(config.Namespace, func(call sys.Call, next func() error) error {
			if call.Op == "AttachLoop" {
				attachCount.Add(1)
			}
			return next()
		})
	})
	f.Volume.Access = attach.MultiNodeReaderOnly
	require.ErrorIs(t, f.TryStage(), mount.ErrReplayRequired)
	require.EqualValues(t, 1, attachCount.Load())
}
