package attach_test

import (
	"errors"
	"io/fs"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/blockdock/blockdock/attach"
	"github.com/blockdock/blockdock/internal/testutil/testenv"
	"github.com/blockdock/blockdock/internal/validate"
)

func TestFirstCallRemovesStateDirMounts(t *testing.T) {
	f := newBlankFixture(t, 16*mib)
	// Version 1 of StateDir: Mount leaves the record of Stage and Publish, with the staging mount below StateDir.
	f.Staging = f.Dir + "/elsewhere"
	f.StageAndPublish()
	f.writeData("data")
	hidden := testenv.Mkdir(t, f.Config.StateDir, "mounts", validate.Digest(f.Volume.ID))
	testenv.RunTool(t, "mount", "--bind", f.Staging, hidden)
	testenv.RunTool(t, "umount", f.Staging)
	testenv.RunTool(t, "sed", "-i", "s|"+f.Staging+"|"+hidden+"|", f.Config.StateDir+"/volumes/"+validate.Digest(f.Volume.ID))
	require.NoError(t, os.Symlink(f.Volume.ID, testenv.Mkdir(t, f.Config.StateDir, "targets")+"/"+validate.Digest(f.Target)))

	f.Restart()
	require.False(t, f.GetHealth(f.Target).Abnormal)
	require.Eventually(t, func() bool {
		_, err := os.Lstat(hidden)
		return errors.Is(err, fs.ErrNotExist)
	}, time.Minute, time.Millisecond)
	require.Equal(t, "data", f.readData())
	require.NoError(t, f.Mount(t.Context(), f.Volume, f.Target))
	require.NoError(t, f.Mount(t.Context(), f.Volume, f.Dir+"/second"))
	require.NoError(t, f.Unmount(t.Context(), f.Dir+"/second"))
	require.NoError(t, f.Unmount(t.Context(), f.Target))
	f.RequireClean()
}

func TestRemovingStateDirKeepsVolumeData(t *testing.T) {
	f := newBlankFixture(t, 16*mib)
	f.Volume.Source = attach.Path(testenv.AttachLoop(t, f.image))
	require.NoError(t, f.Mount(t.Context(), f.Volume, f.Target))
	f.writeData("data")
	require.NoError(t, os.RemoveAll(f.Config.StateDir))
	require.Equal(t, "data", f.readData())
}

func TestUnmountSyncsBeforeReleasingBusyDevice(t *testing.T) {
	f := newBlankFixture(t, 16*mib, withShortReleaseTimeout, func(config *attach.Config) { config.ReleaseWhenBusy = true })
	f.Volume.Source = attach.Path(testenv.AttachLoop(t, f.image))
	require.NoError(t, f.Mount(t.Context(), f.Volume, f.Target))
	f.writeData("not yet flushed")
	startMountNamespaceCopy(t)
	require.NoError(t, f.Unmount(t.Context(), f.Target))

	copyFixture := newImageFixture(t, testenv.CopyImage(t, f.image))
	copyFixture.StageAndPublish()
	require.Equal(t, "not yet flushed", copyFixture.readData())
}
