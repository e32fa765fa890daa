package mount_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/blockdock/blockdock/blockdocktest"
	"github.com/blockdock/blockdock/mount"
)

func TestSELinuxLabelMismatchConflicts(t *testing.T) {
	host := blockdocktest.New()
	host.Mkdir("/source")
	host.Mkdir("/target")
	require.NoError(t, host.Machine().Remove("/proc/filesystems"))
	require.NoError(t, host.Machine().WriteFile("/proc/filesystems", []byte("nodev\tselinuxfs\n\text4")))
	m, ctx := mount.New(mount.Config{Namespace: host}), t.Context()
	device := host.Plug(blockdocktest.DiskSpec{Size: 8 << 20}).Node()
	mountWith := func(options ...string) error {
		_, err := m.MountDevice(ctx, mount.Filesystem{Device: device, Target: "/source", Options: options})
		return err
	}
	const label, respelled, other = `context="u:r:t:s0:c1,c2"`, "context=u:r:t:s0:c2,c1", `context="u:r:t:s0:c1,c3"`
	require.NoError(t, mountWith(label))
	require.NoError(t, mountWith(respelled))
	require.ErrorIs(t, mountWith(other), mount.ErrConflict)
	require.ErrorIs(t, mountWith(), mount.ErrConflict)
	for range 2 {
		require.ErrorIs(t, m.Bind(ctx, "/source", "/target", other), mount.ErrConflict)
		require.NoError(t, m.Bind(ctx, "/source", "/target", respelled))
	}
	require.NoError(t, m.Bind(ctx, "/source", "/target"))
}
