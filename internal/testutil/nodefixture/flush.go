package nodefixture

import (
	"syscall"

	"github.com/stretchr/testify/require"

	"github.com/blockdock/blockdock/attach"
	"github.com/blockdock/blockdock/internal/sys"
)

// CheckFailedFlush checks that Unstage fails, and detaches nothing, if the flush of a volume's device fails, and that a
// retry succeeds. It leaves the volume unstaged.
func (f *Fixture) CheckFailedFlush(volume attach.Volume) {
	f.t.Helper()
	f.Stage(volume)
	device := f.StagedDevice(volume)
	err := f.NewInterceptedNode(func(call sys.Call, next func() error) error {
		if call.Op == "DiskSync" && call.Args[0] == device.Path {
			return syscall.EIO
		}
		return next()
	}).Unstage(f.t.Context(), volume.ID, f.Staging(volume))
	require.ErrorIs(f.t, err, syscall.EIO)
	require.Equal(f.t, "Unavailable", attach.Code(err).String())
	require.True(f.t, f.Exists(device.Path), "%s was detached", device.Path)
	f.Unstage(volume)
}

// CheckLostDevice checks that a volume can be unstaged, after at most one failure, once loseDevice has run.
func (f *Fixture) CheckLostDevice(volume attach.Volume, loseDevice func()) {
	f.t.Helper()
	f.Stage(volume)
	loseDevice()
	f.UnstageUnreachable(volume)
}

// UnstageUnreachable unstages a raw volume whose device does not respond. The first call may report that writes can be
// lost, as it does before Linux 6.5, which cannot count a device's dirty pages.
func (f *Fixture) UnstageUnreachable(volume attach.Volume) {
	f.t.Helper()
	if err := f.TryUnstage(volume); err != nil {
		require.ErrorIs(f.t, err, attach.ErrUnreachable)
		f.Unstage(volume)
	}
}
