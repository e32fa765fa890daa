package attach_test

import (
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/blockdock/blockdock/attach"
	"github.com/blockdock/blockdock/attach/attachtest"
	"github.com/blockdock/blockdock/mount"
	"github.com/blockdock/blockdock/nsenter"
)

func TestPermissionErrorsMatchErrNotPrivileged(t *testing.T) {
	for op, errno := range map[string]syscall.Errno{"TryLock": syscall.EACCES, "OpenDisk": syscall.EPERM, "Mount": syscall.EPERM} {
		t.Run(op, func(t *testing.T) {
			node, host := attachtest.New(t, attach.Config{})
			volume := attach.Volume{ID: "v", Source: attach.Path(host.Plug(attachtest.DiskSpec{}).Node())}
			stop := host.Fail(attachtest.Fault{Op: op, Err: errno})
			err := node.Stage(t.Context(), volume, "/staging")
			stop()
			require.ErrorIs(t, err, attach.ErrNotPrivileged)
			require.ErrorIs(t, err, nsenter.ErrNotPrivileged)
			require.ErrorIs(t, err, mount.ErrRefused)
			require.NotErrorIs(t, err, attach.ErrRefused)
			require.NoError(t, node.Unstage(t.Context(), "v", "/staging"))
		})
	}
	require.NotErrorIs(t, attach.ErrRefused, nsenter.ErrNotPrivileged)
}
