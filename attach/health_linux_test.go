package attach_test

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/blockdock/blockdock/attach"
	"github.com/blockdock/blockdock/internal/testutil/testenv"
	"github.com/blockdock/blockdock/mount"
)

var healthy = attach.Health{Usable: true, Message: "healthy"}

func TestHealthReportsFreezeAndKeepsIt(t *testing.T) {
	for _, fsType := range []string{"ext4", "xfs"} {
		t.Run(fsType, func(t *testing.T) {
			f, _ := newFormattedFixture(t, fsType)
			require.NoError(t, f.TryStage())
			reader := f.Publication()
			reader.ReadOnly = true
			require.NoError(t, f.Publish(t.Context(), reader))
			require.Equal(t, healthy, f.GetHealth(f.Target))

			testenv.RunTool(t, "fsfreeze", "--freeze", f.Staging)
			for _, path := range []string{f.Staging, f.Target} {
				health := f.GetHealth(path)
				require.True(t, health.Abnormal && !health.Usable, health)
				require.Contains(t, health.Message, "frozen")
			}
			_, err := f.Expand(t.Context(), attach.Expansion{ID: f.Volume.ID, Path: f.Target})
			requireCode(t, err, attach.ErrBusy, "Unavailable")
			require.True(t, thawIfFrozen(f.Staging))
			require.Equal(t, healthy, f.GetHealth(f.Target))
		})
	}
}

func TestHealthDoesNotMistakeOtherStatesForFreeze(t *testing.T) {
	forEachFilesystem(t, func(t *testing.T, f *kernelFixture, _ string) {
		f.Volume.Access = attach.SingleNodeReaderOnly
		f.StageAndPublish()
		require.Equal(t, healthy, f.GetHealth(f.Target))
	})
	t.Run("no journal", func(t *testing.T) {
		f, _ := newFormattedFixture(t, "ext4", "-O", "^has_journal")
		f.StageAndPublish()
		require.Equal(t, healthy, f.GetHealth(f.Target))
	})
}

func requireRecordedErrors(t *testing.T, f *kernelFixture, detail string) {
	t.Helper()
	health := f.GetHealth(f.Target)
	require.True(t, health.Abnormal && health.Usable, health)
	require.Contains(t, health.Message, detail)
}

func TestHealthReportsExtErrors(t *testing.T) {
	f, device := newFormattedFixture(t, "ext4", "-e", "continue")
	f.StageAndPublish()
	require.NoError(t, os.WriteFile("/sys/fs/ext4/"+filepath.Base(device)+"/trigger_fs_error", []byte("test"), 0))
	require.Eventually(t, func() bool { return f.GetHealth(f.Target).Abnormal }, 5*time.Second, 10*time.Millisecond)
	requireRecordedErrors(t, f, "errors_count is 1")

	// Apply the remedy that the message gives.
	require.NoError(t, f.TryUnpublish())
	require.NoError(t, f.TryUnstage())
	f.StageAndPublish()
	require.Equal(t, healthy, f.GetHealth(f.Target))

	require.NoError(t, f.TryUnpublish())
	require.NoError(t, f.TryUnstage())
	testenv.RunTool(t, "debugfs", "-w", "-R", "ssv state 3", device)
	f.Volume.Check = mount.CheckNever
	f.StageAndPublish()
	requireRecordedErrors(t, f, "error flag")
}

func TestHealthReportsBtrfsErrorCounters(t *testing.T) {
	f, device := newFormattedFixture(t, "btrfs")
	f.StageAndPublish()
	content := bytes.Repeat([]byte("checksummed data"), 1024)
	f.writeData(string(content))
	require.Equal(t, healthy, f.GetHealth(f.Target))
	require.NoError(t, f.TryUnpublish())
	require.NoError(t, f.TryUnstage())
	image, err := os.Open(f.image)
	require.NoError(t, err)
	defer image.Close()
	head := make([]byte, 32*mib)
	_, err = image.ReadAt(head, 0)
	require.NoError(t, err)
	offset := bytes.Index(head, content)
	require.Positive(t, offset)
	testenv.WriteAt(t, device, int64(offset), []byte("corrupt"))
	f.StageAndPublish()
	_, err = os.ReadFile(f.Target + "/file")
	require.Error(t, err)
	requireRecordedErrors(t, f, "corruption_errs of devid 1")
}

func TestHealthReportsXFSCorruption(t *testing.T) {
	f, device := newFormattedFixture(t, "xfs")
	f.StageAndPublish()
	require.Equal(t, healthy, f.GetHealth(f.Target))
	require.NoError(t, f.TryUnpublish())
	require.NoError(t, f.TryUnstage())
	testenv.RunTool(t, "xfs_db", "-x", "-c", "agf 3", "-c", "addr bnoroot", "-c", "write -c magic 0", device)
	f.StageAndPublish()
	// GETFSMAP reads the damaged tree without a transaction that would shut the filesystem down.
	testenv.RunTool(t, "sh", "-c", `xfs_io -c fsmap "$1" || true`, "sh", f.Target)
	requireRecordedErrors(t, f, "allocation group 3")
}
