//go:build guest && full

package attach_test

import (
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/blockdock/blockdock/attach"
	"github.com/blockdock/blockdock/internal/sys"
	"github.com/blockdock/blockdock/internal/testutil/testenv"
)

func requireNoOverlays(t *testing.T) {
	t.Helper()
	require.Eventually(t, func() bool { return len(testenv.ListOverlayDevices(t)) == 0 }, 10*time.Second, 20*time.Millisecond)
}

func TestGuestReaderOfDirtyImage(t *testing.T) {
	for _, fsType := range []string{"ext4", "xfs", "btrfs"} {
		t.Run(fsType, func(t *testing.T) {
			f := newImageFixture(t, testenv.NewDirtyImage(t, fsType))
			checksum := testenv.ComputeChecksum(t, f.image)
			f.Volume.Access = attach.SingleNodeReaderOnly
			f.requireCommittedFiles()
			require.Equal(t, checksum, testenv.ComputeChecksum(t, f.image))
			requireNoOverlays(t)
		})
	}
}

// From the given backend call on, every call fails and descriptors are closed, as after a kill.
func TestGuestKillWhileCreatingOverlay(t *testing.T) {
	f := newImageFixture(t, testenv.NewDirtyImage(t, "ext4"))
	f.Volume.Access = attach.MultiNodeReaderOnly
	for _, op := range []string{"CreateMap", "LoadMap", "ActivateMap", "RemoveMap", "Mount", "ProtectMap"} {
		for _, retry := range []bool{true, false} {
			var killed atomic.Bool
			f.Config.Namespace = testenv.WithInterceptor(nil, func(call sys.Call, next func() error) error {
				if call.Op == op || killed.Load() {
					killed.Store(true)
					return syscall.EINTR
				}
				return next()
			})
			f.Restart()
			require.Error(t, f.TryStage(), op)
			require.True(t, killed.Load(), op)
			f.Config.Namespace = nil
			f.Restart()
			if retry {
				require.NoError(t, f.TryStage(), op)
				require.Equal(t, testenv.CommittedFileCount, testenv.CountCommittedFiles(f.Staging), op)
			}
			require.NoError(t, f.TryUnstage(), op)
			requireNoOverlays(t)
			f.RequireClean()
		}
	}
}
