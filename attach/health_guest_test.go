//go:build guest

package attach_test

import (
	"bytes"
	"os"
	"os/exec"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/blockdock/blockdock/attach"
	"github.com/blockdock/blockdock/internal/testutil/guest"
	"github.com/blockdock/blockdock/internal/testutil/testenv"
)

// createLinearMap returns the node of a new map over the first 300 MiB of lower.
func createLinearMap(t *testing.T, name, lower string) string {
	guest.Run(t, "dmsetup", "create", name, "--table", "0 614400 linear "+lower+" 0")
	t.Cleanup(func() {
		_ = exec.Command("dmsetup", "resume", name).Run()
		guest.Run(t, "dmsetup", "remove", "--retry", name)
	})
	return "/dev/mapper/" + name
}

func TestGuestHealthReportsSuspendedAndFrozen(t *testing.T) {
	for _, fsType := range []string{"ext4", "xfs"} {
		t.Run(fsType, func(t *testing.T) {
			f := newDeviceFixture(t, createLinearMap(t, "upper", createLinearMap(t, "lower", testenv.NewLoop(t, 300*mib))))
			f.Volume.FSType = fsType
			f.StageAndPublish()
			for _, name := range []string{"upper", "lower"} {
				guest.Run(t, "dmsetup", "suspend", name)
				health := f.GetHealth(f.Target)
				err := f.TryUnpublish()
				guest.Run(t, "dmsetup", "resume", name)
				require.NoError(t, err)
				require.Contains(t, health.Message, "("+name+") is suspended")
				require.NoError(t, f.TryPublish())
				require.Equal(t, healthy, f.GetHealth(f.Target))
			}
			guest.Run(t, "fsfreeze", "--freeze", f.Target)
			require.Contains(t, f.GetHealth(f.Target).Message, "frozen")
			require.NoError(t, f.TryUnpublish())
			guest.Run(t, "umount", f.Staging)
			f.TearDown()
		})
	}
}

func TestGuestPublishKeepsFreezeOfSuspendedMap(t *testing.T) {
	f := newDeviceFixture(t, createLinearMap(t, "origin", testenv.NewLoop(t, 300*mib)))
	require.NoError(t, f.TryStage())
	guest.Run(t, "dmsetup", "suspend", "origin")
	err := f.TryPublish()
	guest.Run(t, "dmsetup", "resume", "origin")
	require.ErrorContains(t, err, "is suspended")
	f.StageAndPublish()
	f.writeData("text")
	f.TearDown()
}

func TestGuestUnstageDoesNotBlockOnSuspendedMap(t *testing.T) {
	lower := testenv.NewLoop(t, 300*mib)
	device := createLinearMap(t, "raw", lower)
	f := newDeviceFixture(t, device)
	f.Volume.Block = true
	f.StageAndPublish()
	opener, err := os.Open(device)
	require.NoError(t, err)
	defer opener.Close()
	data := bytes.Repeat([]byte("unsynced"), 512)
	require.NoError(t, os.WriteFile(f.Target, data, 0))
	require.NoError(t, f.TryUnpublish())
	guest.Run(t, "dmsetup", "suspend", "--nolockfs", "raw")
	err = f.TryUnstage()
	guest.Run(t, "dmsetup", "resume", "raw")
	requireCode(t, err, attach.ErrUnreachable, "Unavailable")
	f.TearDown()
	require.Equal(t, string(data), guest.Run(t, "dd", "if="+lower, "iflag=direct", "bs=4096", "count=1", "status=none"))
}
