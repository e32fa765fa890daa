package mount_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/blockdock/blockdock/blockdocktest"
	"github.com/blockdock/blockdock/mount"
)

func TestFakeReaderOfDirtyFilesystem(t *testing.T) {
	for _, fsType := range []string{"ext3", "ext4", "xfs", "btrfs"} {
		ctx, host := t.Context(), blockdocktest.New()
		m, disk := mount.New(mount.Config{Namespace: host}), host.Plug(blockdocktest.DiskSpec{})
		disk.Format(blockdocktest.Filesystem{Type: fsType, Dirty: true, Files: map[string]string{"file": "text"}})
		f := mount.Filesystem{Device: disk.Path(), Target: host.Mkdir("/target"), Options: []string{"ro"}, MultiNode: true}
		_, err := m.MountDevice(ctx, f)
		require.ErrorIs(t, err, mount.ErrReplayRequired, fsType)

		f.MultiNode = false
		for _, options := range []string{"ro,norecovery", "ro"} {
			f.Options = []string{options}
			_, err = m.MountDevice(ctx, f)
			require.NoError(t, err, fsType)
			require.Equal(t, options == "ro", host.Exists("/target/file"), "%s with %s", fsType, options)
			require.NoError(t, m.Unmount(ctx, f.Target))
		}
		require.NoError(t, host.CheckLeaks())
	}
}
