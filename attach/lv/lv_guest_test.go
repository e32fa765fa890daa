//go:build guest

package lv_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/blockdock/blockdock/attach"
	"github.com/blockdock/blockdock/attach/lv"
	"github.com/blockdock/blockdock/blockdocktest"
	"github.com/blockdock/blockdock/internal/testutil/guest"
	"github.com/blockdock/blockdock/internal/testutil/nodefixture"
	"github.com/blockdock/blockdock/internal/testutil/testenv"
	"github.com/blockdock/blockdock/lvm"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func TestGuestStageExpandAndSnapshot(t *testing.T) {
	ctx, dir := t.Context(), testenv.NewTmpfsDir(t)
	guest.Run(t, "modprobe", "dm_thin_pool")
	config := lvm.Config{Namespace: testenv.Namespace(t)}
	host, err := lvm.NewHost(config)
	require.NoError(t, err)
	disk := guest.Plug(t, guest.Virtio{Serial: "lv"}, 256<<20)
	group, err := host.CreateGroup(ctx, lvm.GroupSpec{Name: "c-d", Devices: []string{disk.Path()}})
	require.NoError(t, err)
	deactivate := func() { guest.Run(t, "vgchange", "--activate", "n", "c-d") }
	t.Cleanup(deactivate)
	_, err = group.CreatePool(ctx, lvm.PoolSpec{Name: "pool"})
	require.NoError(t, err)
	_, err = group.Create(ctx, lvm.Spec{Name: "a-b", Size: 32 << 20, Layout: lvm.Layout{Pool: "pool"}})
	require.NoError(t, err)
	deactivate() // As after a reboot.

	node := nodefixture.NewWithConfig(t, blockdocktest.Rig{Dir: dir}, attach.Config{Kinds: []attach.Source{lv.Volume{}}}).NewNode()
	staging := testenv.Mkdir(t, dir, "staging")
	file := filepath.Join(staging, "file")
	require.NoError(t, node.Stage(ctx, attach.Volume{ID: "v", Source: lv.Volume{Group: "c-d", Name: "a-b"}, FSType: "ext4"}, staging))
	require.NoError(t, os.WriteFile(file, []byte("before"), 0o600))
	_, err = group.Snapshot(ctx, lvm.SnapshotSpec{Name: "s", Source: "a-b"})
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(file, []byte("after"), 0o600))

	_, err = node.Expand(ctx, attach.Expansion{ID: "v", Path: staging, Size: 64 << 20})
	require.NoError(t, err)
	var usage unix.Statfs_t
	require.NoError(t, unix.Statfs(staging, &usage))
	assert.Greater(t, int64(usage.Blocks)*usage.Bsize, int64(48<<20))
	require.ErrorIs(t, group.Remove(ctx, "a-b"), lvm.ErrBusy)
	require.NoError(t, node.Unstage(ctx, "v", staging))

	staging = testenv.Mkdir(t, staging)
	require.ErrorIs(t, node.Stage(ctx, attach.Volume{ID: "x", Source: lv.In(group, "absent"), FSType: "ext4"}, staging), attach.ErrNotFound)
	require.ErrorIs(t, node.Stage(ctx, attach.Volume{ID: "x", Source: lv.In(group, "pool"), FSType: "ext4"}, staging), attach.ErrInvalid)
	require.ErrorIs(t, node.Stage(ctx, attach.Volume{ID: "x", Source: lv.In(group, "../x"), FSType: "ext4"}, staging), attach.ErrInvalid)
	require.NoError(t, node.Stage(ctx, attach.Volume{ID: "s", Source: lv.In(group, "s"), FSType: "ext4"}, staging))
	content, err := os.ReadFile(file)
	require.NoError(t, err)
	assert.Equal(t, "before", string(content))
	require.NoError(t, node.Unstage(ctx, "s", staging))
}
