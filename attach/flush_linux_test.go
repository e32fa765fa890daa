package attach_test

import (
	"bytes"
	"context"
	"os"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/blockdock/blockdock/attach"
	"github.com/blockdock/blockdock/internal/sys/linux"
	"github.com/blockdock/blockdock/internal/testutil/testenv"
)

// stageWithDirtyPages leaves data in the page cache of a raw volume that is unpublished and has a second opener.
func stageWithDirtyPages(t *testing.T, image string, data []byte) (f *kernelFixture, device string) {
	f, device = newImageFixture(t, image), testenv.AttachLoop(t, image)
	f.Volume.Source, f.Volume.Block = attach.Path(device), true
	f.StageAndPublish()
	opener, err := os.Open(device)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, opener.Close()) })
	require.NoError(t, os.WriteFile(f.Target, data, 0))
	require.NoError(t, f.TryUnpublish())
	return f, device
}

func TestUnstageFlushesPageCache(t *testing.T) {
	data := bytes.Repeat([]byte("unsynced"), 1024)
	f, device := stageWithDirtyPages(t, testenv.NewImage(t, 4*mib), data)
	if pageCount, err := linux.BackendFor(nil).UnwrittenPages(device); err == nil {
		require.NotZero(t, pageCount)
	} else {
		require.ErrorIs(t, err, syscall.ENOSYS)
	}
	require.NoError(t, f.TryUnstage())
	stored, err := os.ReadFile(f.image)
	require.NoError(t, err)
	require.True(t, bytes.HasPrefix(stored, data), "the image lacks the data")
}

func TestUnstageReportsWritebackErrorOnce(t *testing.T) {
	directory := testenv.NewTmpfsDir(t)
	testenv.RunTool(t, "sh", "-c", `mount -o remount,size=1m "$1" && truncate -s 8m "$1/image"`, "sh", directory)
	f, _ := stageWithDirtyPages(t, directory+"/image", bytes.Repeat([]byte("unsynced"), mib/2))
	err := f.TryUnstage()
	requireCode(t, err, attach.ErrUnreachable, "Unavailable")
	require.ErrorContains(t, err, "may be lost")
	require.NoError(t, f.TryUnstage())
}

// disconnectedPath is a device whose Source reports that its connection is down.
type disconnectedPath struct{ attach.Path }

func (disconnectedPath) Kind() string { return "disconnected" }

func (disconnectedPath) IsConnected(context.Context, attach.Host, attach.Request) (bool, error) {
	return false, nil
}

func TestUnstageKeepsDisconnectedDeviceWithDirtyPages(t *testing.T) {
	f := newBlankFixture(t, 4*mib, func(config *attach.Config) { config.Kinds = []attach.Source{disconnectedPath{}} })
	device := testenv.AttachLoop(t, f.image)
	f.Volume.Source, f.Volume.Block = disconnectedPath{attach.Path(device)}, true
	require.NoError(t, f.TryStage())
	writer, err := os.OpenFile(device, os.O_WRONLY, 0)
	require.NoError(t, err)
	defer writer.Close()
	_, err = writer.Write(make([]byte, 4096))
	require.NoError(t, err)
	require.ErrorContains(t, f.TryUnstage(), "has no working path")
	require.NoError(t, writer.Sync())
	require.NoError(t, f.TryUnstage())
}
