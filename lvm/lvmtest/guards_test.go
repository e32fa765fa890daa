package lvmtest_test

import (
	"fmt"
	"slices"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/blockdock/blockdock/attach"
	"github.com/blockdock/blockdock/attach/lv"
	"github.com/blockdock/blockdock/internal/sys"
	"github.com/blockdock/blockdock/internal/testutil/contract"
	"github.com/blockdock/blockdock/internal/testutil/lvmfixture"
	"github.com/blockdock/blockdock/lvm"
	"github.com/blockdock/blockdock/lvm/lvmtest"
)

const extentSize = int64(4) << 20

// fixture is the group "vg" on a fake host. The library reaches it through spy.
type fixture struct {
	*lvmfixture.Fixture
	spy *lvmfixture.Spy
}

func newFixture(t *testing.T) *fixture {
	host := lvmtest.NewHost()
	base := contract.New(t, lvmtest.Rig{Namespace: host, Dir: host.Mkdir("/tmp/test")})
	disks := []*contract.Disk{{Path: lvmtest.AddGroup(host, "vg", 32*extentSize)[0].Node()}}
	f := &fixture{lvmfixture.NewWith(t, base, lvmfixture.Options{GroupName: "vg", ExtentSize: extentSize, Disks: disks}), lvmfixture.NewSpy(host.Machine())}
	f.Config.Namespace = f.spy
	f.Group = f.Reopen(nil)
	return f
}

func (f *fixture) createFilled(name string, value byte) lvm.Volume {
	v := f.CreateVolume(lvm.Spec{Name: name, Size: extentSize})
	f.Fill(v.Path, value, 0, extentSize)
	return v
}

func errorOf[T any](_ T, err error) error { return err }

func TestEraseRefusesStaleSymlink(t *testing.T) {
	f := newFixture(t)
	v, other := f.createFilled("v", 'A'), f.createFilled("other", 'B')
	f.spy.RunOnceBefore(func(call sys.Call) bool { return call.Op == "OpenDisk" && slices.Contains(call.Args, v.Path) }, func() { f.FakeHost.Disk(other.Path).Link(v.Path) })
	require.ErrorIs(t, f.Remove(t.Context(), "v"), lvm.ErrUnreadable)
	f.RequireFilled(other.Path, 'B', 0, extentSize)
	require.NoError(t, f.Remove(t.Context(), "v"))
	f.RequireFilled(other.Path, 'B', 0, extentSize)
}

func TestRefuseWrongVolumeType(t *testing.T) {
	f, ctx := newFixture(t), t.Context()
	f.CreateVolume(lvm.Spec{Name: "v", Size: 2 * extentSize})
	require.NoError(t, errorOf(f.CreatePool(ctx, lvm.PoolSpec{Name: "pool", Size: extentSize})))
	require.NoError(t, errorOf(f.Snapshot(ctx, lvm.SnapshotSpec{Name: "s", Source: "v"})))
	f.CreateVolume(lvm.Spec{Name: "clone", Source: "v"})

	assert.ErrorIs(t, f.Deactivate(ctx, "s"), lvm.ErrInvalid)
	assert.ErrorIs(t, errorOf(f.Extend(ctx, "s", 3*extentSize, 0)), lvm.ErrInvalid)
	assert.ErrorIs(t, errorOf(f.Extend(ctx, "pool", 3*extentSize, 0)), lvm.ErrInvalid)
	assert.ErrorIs(t, errorOf(f.Create(ctx, lvm.Spec{Name: "copy", Source: "pool"})), lvm.ErrInvalid)
	assert.ErrorIs(t, errorOf(f.CreatePool(ctx, lvm.PoolSpec{Name: "v"})), lvm.ErrConflict)
	assert.ErrorIs(t, errorOf(f.Snapshot(ctx, lvm.SnapshotSpec{Name: "clone", Source: "v"})), lvm.ErrConflict)
	assert.ErrorContains(t, errorOf(f.Create(ctx, lvm.Spec{Name: "copy", Source: "v", Limit: extentSize})), "the source v has 8 MiB")
}

func TestRestoreRefusesOverflowedSnapshot(t *testing.T) {
	f, ctx := newFixture(t), t.Context()
	v := f.CreateVolume(lvm.Spec{Name: "v", Size: 2 * extentSize})
	require.NoError(t, errorOf(f.Snapshot(ctx, lvm.SnapshotSpec{Name: "s", Source: "v", StoreSize: 1})))
	f.Fill(v.Path, 'A', 0, v.Size)
	err := errorOf(f.Create(ctx, lvm.Spec{Name: "restored", Source: "s"}))
	require.ErrorContains(t, err, "overflowed")
	assert.Equal(t, "FailedPrecondition", lvm.Code(err).String())
}

// The state is that of a volume without FilesystemOnly whose extension was recorded in a tag and then interrupted.
func TestInterruptedExtendZeroesOnlyBlankVolume(t *testing.T) {
	for name, c := range map[string]struct {
		content, expected byte
		offset            int64
	}{"blank": {0, 0, extentSize}, "written": {'A', 'o', extentSize}, "malformed tag": {'A', 'o', -1}} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			f.FillExtents(2)
			v := f.createFilled("v", c.content)
			f.RunLVM("lvchange", "--addtag", fmt.Sprint("blockdock:growing=", c.offset), "vg/v")
			f.RunLVM("lvextend", "--size", fmt.Sprint(2*extentSize, "b"), "vg/v")
			require.NoError(t, errorOf(f.Activate(t.Context(), "v")))
			f.RequireFilled(v.Path, c.content, 0, extentSize)
			f.RequireFilled(v.Path, c.expected, extentSize, extentSize)
		})
	}
}

func TestIgnoreOutOfRangeCheckpoint(t *testing.T) {
	f := newFixture(t)
	f.createFilled("v", 'A')
	f.RunLVM("lvchange", "--addtag", fmt.Sprint("blockdock:erasing=", 2*extentSize), "vg/v")
	require.NoError(t, f.FinishRemovals(t.Context()))
	f.RequireFilled(f.DevicePaths[0], 0, 1<<20, extentSize)
}

func TestFinishRemovalsSkipsRecreatedVolume(t *testing.T) {
	f := newFixture(t)
	f.createFilled("v", 'A')
	f.RunLVM("lvchange", "--addtag", "blockdock:erasing=0", "vg/v")
	require.NoError(t, errorOf(f.Info(t.Context())))
	f.spy.RunOnceBefore(func(call sys.Call) bool { return slices.Contains(call.Args, "fullreport") }, func() {
		f.RunLVM("lvremove", "--yes", "vg/v")
		f.RunLVM("lvcreate", "--name", "v", "--extents", "1", "vg")
	})
	require.NoError(t, f.FinishRemovals(t.Context()))
	require.NoError(t, errorOf(f.Volume(t.Context(), "v")))
}

func TestRemovePoolRacesWithCreate(t *testing.T) {
	f, ctx := newFixture(t), t.Context()
	require.NoError(t, errorOf(f.CreatePool(ctx, lvm.PoolSpec{Name: "pool", Size: extentSize})))
	reported := false
	f.spy.RunOnceBefore(func(call sys.Call) bool {
		matches := reported
		reported = reported || slices.Contains(call.Args, "fullreport")
		return matches
	}, func() {
		f.RunLVM("lvcreate", "--name", "thin", "--type", "thin", "--virtualsize", "4194304b", "--thinpool", "pool", "vg")
	})
	require.ErrorContains(t, f.Remove(ctx, "pool"), "thin was created in the pool concurrently")
}

func TestRefusePoolWithForeignData(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, ctx := newFixture(t), t.Context()
		require.NoError(t, errorOf(f.CreatePool(ctx, lvm.PoolSpec{Name: "pool", Size: extentSize})))
		lvmtest.SetPoolUse(f.FakeHost, "vg", "pool", 10, 0)
		assert.ErrorIs(t, f.Remove(ctx, "pool"), lvm.ErrHasDependants)
		assert.ErrorIs(t, errorOf(f.Create(ctx, lvm.Spec{Name: "thin", Size: 1, Layout: lvm.Layout{Pool: "pool"}})), lvm.ErrUnsafe)
	})
}

func TestRefuseZeroSizeDevice(t *testing.T) {
	f := newFixture(t)
	disk := f.FakeHost.Plug(lvmtest.DiskSpec{Size: extentSize})
	disk.Resize(0)
	require.ErrorContains(t, f.AddDevice(t.Context(), disk.Node()), "has a size of zero")
}

func TestSourceRefusesRawAccess(t *testing.T) {
	f, ctx := newFixture(t), t.Context()
	require.NoError(t, errorOf(f.CreatePool(ctx, lvm.PoolSpec{Name: "pool", Size: extentSize})))
	f.CreateVolume(lvm.Spec{Name: "v", Size: extentSize, FilesystemOnly: true})
	node, err := attach.New(attach.Config{Namespace: f.FakeHost, Kinds: []attach.Source{lv.Volume{}}})
	require.NoError(t, err)
	defer node.Close()
	stageRaw := func(name string) error {
		return node.Stage(ctx, attach.Volume{ID: name, Source: lv.Volume{Group: "vg", Name: name}, Block: true}, f.FakeHost.Mkdir("/"+name))
	}
	assert.ErrorContains(t, stageRaw("pool"), "is a thin pool")
	assert.ErrorContains(t, stageRaw("v"), "raw block")
}
