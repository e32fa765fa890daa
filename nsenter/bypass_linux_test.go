package nsenter_test

import (
	"errors"
	"os"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/blockdock/blockdock/attach"
	"github.com/blockdock/blockdock/internal/testutil/testenv"
	"github.com/blockdock/blockdock/mount"
	"github.com/blockdock/blockdock/nsenter"
)

// withEmptyRoot runs fn while the whole process is chrooted to an empty directory, so that any access that bypasses a
// Namespace fails. The calling test must not be parallel.
func withEmptyRoot(t *testing.T, fn func()) {
	root, err := os.Open("/")
	require.NoError(t, err)
	defer root.Close()
	workDir, err := os.Getwd()
	require.NoError(t, err)
	require.NoError(t, unix.Chroot(t.TempDir()))
	defer func() { require.NoError(t, errors.Join(root.Chdir(), unix.Chroot("."), os.Chdir(workDir))) }()
	fn()
}

func TestCallWithoutNamespaceFailsInEmptyRoot(t *testing.T) {
	dir := testenv.NewTmpfsDir(t)
	spec := mount.Spec{Source: "tmpfs", Target: testenv.Mkdir(t, dir, "target"), FSType: "tmpfs"}
	ns := testenv.OpenOwnNamespace(t)
	withEmptyRoot(t, func() {
		require.ErrorIs(t, mount.New(mount.Config{}).Mount(t.Context(), spec), mount.ErrNotFound)
		require.NoError(t, mount.New(mount.Config{Namespace: ns}).Mount(t.Context(), spec))
	})
	require.Equal(t, spec.Target, testenv.RunTool(t, "findmnt", "-no", "TARGET", spec.Target))
}

func TestLifeCycleInEmptyRoot(t *testing.T) {
	for name, decorate := range map[string]func(attach.Namespace) attach.Namespace{
		"plain":     func(ns attach.Namespace) attach.Namespace { return ns },
		"decorated": func(ns attach.Namespace) attach.Namespace { return struct{ attach.Namespace }{ns} },
	} {
		t.Run(name, func(t *testing.T) {
			ctx, dir := t.Context(), testenv.NewTmpfsDir(t)
			volume := attach.Volume{ID: "pvc-1", Source: attach.Path(testenv.NewLoop(t, 16<<20))}
			publication := attach.Publication{ID: volume.ID, Staging: testenv.Mkdir(t, dir, "staging"), Target: dir + "/target", FSGroup: &mount.Group{ID: 7}}
			ns := decorate(openNamespace(t, "/proc/self", nsenter.Config{}))
			withEmptyRoot(t, func() {
				node, err := attach.New(attach.Config{Namespace: ns, StateDir: dir + "/state"})
				require.NoError(t, err)
				defer node.Close()
				require.NoError(t, node.Stage(ctx, volume, publication.Staging))
				require.NoError(t, node.Publish(ctx, publication))
				_, err = node.Stats(ctx, volume.ID, publication.Target)
				require.NoError(t, err)
				require.NoError(t, node.Unpublish(ctx, volume.ID, publication.Target))
				require.NoError(t, node.Unstage(ctx, volume.ID, publication.Staging))
			})
		})
	}
}
