package lvmtest_test

import (
	"context"
	"syscall"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/blockdock/blockdock/attach"
	"github.com/blockdock/blockdock/attach/attachtest"
	"github.com/blockdock/blockdock/attach/lv"
	"github.com/blockdock/blockdock/lvm"
	"github.com/blockdock/blockdock/lvm/lvmtest"
)

const gib = int64(1) << 30

func createVolume(t testing.TB, group *lvm.Group, spec lvm.Spec) lvm.Volume {
	t.Helper()
	volume, err := group.Create(t.Context(), spec)
	require.NoError(t, err)
	return volume
}

// forEachLayout runs test on a new fake group, in a synctest bubble, for a thick and a thin layout.
func forEachLayout(t *testing.T, test func(*testing.T, *lvm.Group, *lvmtest.Host, lvm.Layout)) {
	for name, layout := range map[string]lvm.Layout{"thick": {}, "thin": {Pool: "pool"}} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				group, host := lvmtest.New(t, lvm.Config{Owner: "driver"})
				_, err := group.CreatePool(t.Context(), lvm.PoolSpec{Name: "pool", Size: 10 * gib})
				require.NoError(t, err)
				test(t, group, host, layout)
			})
		})
	}
}

func TestMountedVolumeAcrossReboot(t *testing.T) {
	forEachLayout(t, func(t *testing.T, group *lvm.Group, host *lvmtest.Host, layout lvm.Layout) {
		ctx, config := t.Context(), attach.Config{Namespace: host, Kinds: []attach.Source{lv.Volume{}}}
		volume := attach.Volume{ID: "data", Source: lv.Volume{Group: lvmtest.GroupName, Name: "data"}}
		createVolume(t, group, lvm.Spec{Name: "data", Size: gib, Layout: layout})
		node, _ := attachtest.New(t, config)
		require.NoError(t, node.Stage(ctx, volume, "/staging"))
		require.NoError(t, host.WriteFile("/staging/file", []byte("text")))
		require.ErrorIs(t, group.Remove(ctx, "data"), lvm.ErrBusy)
		require.ErrorIs(t, group.Deactivate(ctx, "data"), lvm.ErrBusy)

		host.Reboot()
		group, err := lvm.Open(ctx, lvmtest.GroupName, lvm.Config{Namespace: host})
		require.NoError(t, err)
		found, err := group.Volume(ctx, "data")
		require.NoError(t, err)
		assert.False(t, found.Active)
		assert.Nil(t, host.Disk(found.Path))

		node, _ = attachtest.New(t, config)
		require.NoError(t, node.Stage(ctx, volume, "/staging"))
		content, err := host.ReadFile("/staging/file")
		require.NoError(t, err)
		assert.Equal(t, "text", string(content))
		require.NoError(t, node.Unstage(ctx, "data", "/staging"))
		require.ErrorContains(t, host.CheckLeaks(), "logical volume vg0/data")
		require.NoError(t, group.Remove(ctx, "data"))
		require.NoError(t, host.CheckLeaks())
	})
}

func TestRetryAfterHungCommand(t *testing.T) {
	forEachLayout(t, func(t *testing.T, group *lvm.Group, host *lvmtest.Host, layout lvm.Layout) {
		spec := lvm.Spec{Name: "data", Size: gib, Layout: layout}
		release := host.Hang(lvmtest.Fault{Op: "lvm", Arg: "lvcreate"})
		_, err := group.Create(t.Context(), spec)
		require.ErrorIs(t, err, lvm.ErrInProgress)
		release()
		assert.Equal(t, lvm.Ready, createVolume(t, group, spec).State)
	})
}

func TestExtendRetryPreservesWrites(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		group, host := lvmtest.New(t, lvm.Config{})
		path := createVolume(t, group, lvm.Spec{Name: "data", Size: gib}).Path
		defer host.Hold(path)()
		clearFault := host.Fail(lvmtest.Fault{Op: "lvm", Arg: "fullreport"}) // The call ends just after lvextend.
		_, err := group.Extend(t.Context(), "data", 2*gib, 0)
		require.Error(t, err)
		clearFault()

		host.Disk(path).Put(gib, []byte("text"))
		_, err = group.Extend(t.Context(), "data", 2*gib, 0)
		require.NoError(t, err)
		assert.Equal(t, "text", string(host.Disk(path).Bytes(gib, 4)))
	})
}

func TestDeviceBeingRemovedIsInactive(t *testing.T) {
	group, host := lvmtest.New(t, lvm.Config{})
	createVolume(t, group, lvm.Spec{Name: "data", Size: gib})
	host.Fail(lvmtest.Fault{Op: "ReadFile", Arg: "/dm/", Err: syscall.EINVAL})
	volume, err := group.Volume(t.Context(), "data")
	require.NoError(t, err)
	assert.False(t, volume.Active)
}

func TestUnpluggedDiskIsMissing(t *testing.T) {
	ctx, host := t.Context(), lvmtest.NewHost()
	disks := lvmtest.AddGroup(host, "vg", gib, gib)
	group, err := lvm.Open(ctx, "vg", lvm.Config{Namespace: host})
	require.NoError(t, err)
	host.Disk(createVolume(t, group, lvm.Spec{Name: "data", Size: 2 * gib}).Path).Put(gib, []byte("text"))
	require.NoError(t, group.Deactivate(ctx, "data"))

	second := disks[1].Spec()
	disks[1].Unplug()
	status, err := group.Status(ctx, "data")
	require.NoError(t, err)
	assert.Equal(t, "a device is missing", status.Problem)
	_, err = group.Activate(ctx, "data")
	require.ErrorContains(t, err, "partial")

	host.Plug(second)
	volume, err := group.Activate(ctx, "data")
	require.NoError(t, err)
	assert.Equal(t, "text", string(host.Disk(volume.Path).Bytes(gib, 4)))

	for _, device := range []string{"/dev/sda", "/dev/sdb"} {
		host.Disk(device).Unplug()
	}
	_, err = group.Volume(ctx, "data")
	require.ErrorIs(t, err, lvm.ErrUnreadable)
}

func TestSource(t *testing.T) {
	for name, layout := range map[string]lvm.Layout{"thick": {}, "thin": {Pool: "pool"}} {
		t.Run(name, func(t *testing.T) {
			attachtest.TestSource(t, func(t *testing.T) attachtest.SourceRig {
				rig := attachtest.FakeRig(t)
				group, _ := lvmtest.New(t, lvm.Config{Namespace: rig.Namespace})
				_, err := group.CreatePool(t.Context(), lvm.PoolSpec{Name: "pool", Size: 10 * gib})
				require.NoError(t, err)
				return attachtest.SourceRig{
					Rig: rig, Kinds: []attach.Source{lv.Volume{}},
					Create: func(id string, size int64) attach.Source {
						createVolume(t, group, lvm.Spec{Name: id, Size: size, Layout: layout})
						t.Cleanup(func() { assert.NoError(t, group.Remove(context.Background(), id)) })
						return lv.Volume{Group: group.Name(), Name: id}
					},
					Grow:    func(attach.Source, int64) {},
					Missing: lv.Volume{Group: group.Name(), Name: "missing"},
				}
			})
		})
	}
}

func BenchmarkLifeCycle(b *testing.B) {
	group, host := lvmtest.New(b, lvm.Config{})
	for b.Loop() {
		createVolume(b, group, lvm.Spec{Name: "data", Size: gib})
		require.NoError(b, group.Remove(b.Context(), "data"))
		host.Calls()
		lvmtest.Calls(host)
	}
}
