package mount_test

import (
	"context"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/blockdock/blockdock/blockdocktest"
	"github.com/blockdock/blockdock/internal/testutil/testenv"
	"github.com/blockdock/blockdock/mount"
)

// This runs on the fake: without the check, a real kernel would remount the root read-only.
func TestUnmountRefusesRootDirectory(t *testing.T) {
	host := blockdocktest.New()
	require.NoError(t, host.Machine().Symlink("/", "/symlink"))
	for _, path := range []string{"/", "/symlink"} {
		require.ErrorIs(t, mount.New(mount.Config{Namespace: host}).Unmount(t.Context(), path), mount.ErrInvalid)
	}
}

func TestRemoveTargetMovesNoFileOfMountedVolume(t *testing.T) {
	dir := testenv.NewTmpfsDir(t)
	target := testenv.Mkdir(t, dir, "pods/uid/volumes/kubernetes.io~csi/pv/mount")
	require.NoError(t, os.WriteFile(target+"/stray", nil, 0o600))
	m := newSystemWithHook("Remove", 1, func() {
		assert.NoError(t, unix.Mount("tmpfs", target, "tmpfs", 0, ""))
		assert.NoError(t, os.Mkdir(target+"/sub", 0o700))
		assert.NoError(t, unix.Mount("tmpfs", target+"/sub", "tmpfs", 0, ""))
	})
	require.ErrorIs(t, m.RemoveTarget(t.Context(), target), unix.EBUSY)
	require.Equal(t, mount.Healthy, inspectState(t, m, target+"/sub"))
}

func TestUnmountTreeFollowsNoSymlink(t *testing.T) {
	dir := testenv.NewTmpfsDir(t)
	target, outside := testenv.Mkdir(t, dir, "target"), testenv.Mkdir(t, dir, "outside")
	for _, path := range []string{target, target + "/parent/sub", outside + "/sub"} {
		testenv.RunTool(t, "mount", "-t", "tmpfs", "tmpfs", testenv.Mkdir(t, path))
	}
	// The third read of the table lists the submounts to unmount.
	m := newSystemWithHook("MountTable", 3, func() {
		assert.NoError(t, os.Rename(target+"/parent", target+"/renamed"))
		assert.NoError(t, os.Symlink(outside, target+"/parent"))
	})
	require.ErrorIs(t, m.UnmountTree(t.Context(), target), mount.ErrBusy)
	require.NoError(t, m.UnmountTree(t.Context(), target))
	require.Equal(t, mount.Healthy, inspectState(t, m, outside+"/sub"))
}

func TestCanceledUnmountStopsBeforeNextMount(t *testing.T) {
	target := testenv.Mkdir(t, testenv.NewTmpfsDir(t), "target")
	for range 2 {
		require.NoError(t, unix.Mount("tmpfs", target, "tmpfs", 0, ""))
	}
	ctx, cancel := context.WithCancel(t.Context())
	require.ErrorIs(t, newSystemWithHook("Unmount", 1, cancel).Unmount(ctx, target), context.Canceled)
	require.Equal(t, mount.Healthy, inspectState(t, newSystem(t), target))
}
