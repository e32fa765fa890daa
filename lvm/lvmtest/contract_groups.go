package lvmtest

import (
	"bytes"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/blockdock/blockdock/lvm"
)

func testAddResizeRemoveDevice(t *testing.T, s suite) {
	f := newBlankFixture(t, s, 4, 5)
	f.Group = f.routeCalls(f.CreateGroup(1), f.Config)
	g, ctx, first, second := f.Group, f.ctx, f.Disks[0].Path, f.Disks[1].Path
	f.RequireError(g.RemoveDevice(ctx, first), lvm.ErrBusy, "FailedPrecondition")
	f.RequireError(g.ResizeDevice(ctx, second), lvm.ErrNotFound, "NotFound")

	f.requireIdempotent(func() error { return f.NewHost().CreatePhysicalVolume(ctx, second) })
	f.requireIdempotent(func() error { return g.AddDevice(ctx, second) })
	f.Disks[1].Enlarge(2 * extent)
	f.requireIdempotent(func() error { return g.ResizeDevice(ctx, second) })
	symlink := f.Symlink(first, f.Path("by-id"))
	f.requireIdempotent(func() error { return g.TagDevice(ctx, symlink, lvm.TagChange{Add: []string{"fast"}}) })
	assert.Equal(t, 11*extent, f.LargestSize(lvm.Layout{}))
	devices := requireValue(g.Devices(ctx))(t)
	assert.Len(t, devices, 2)
	assert.ElementsMatch(t, requireValue(f.NewHost().PhysicalVolumes(ctx))(t), devices)

	f.CreateVolume(lvm.Spec{Name: "v", Size: 4 * extent, ExtraArgs: []string{"@fast"}})
	f.RequireError(g.RemoveDevice(ctx, first), lvm.ErrBusy, "FailedPrecondition")
	f.RequireError(f.NewHost().RemovePhysicalVolume(ctx, second), lvm.ErrBusy, "FailedPrecondition")
	f.requireIdempotent(func() error { return g.RemoveDevice(ctx, second) })
	assert.Zero(t, f.LargestSize(lvm.Layout{}))
}

func testGroupLifeCycle(t *testing.T, s suite) {
	f := newBlankFixture(t, s, 4, 4)
	host, ctx, spec := s.openGroupManager(f.NewHost(), f.Config), f.ctx, f.GroupSpec(1)
	spec.Devices, spec.Tags = append(spec.Devices, f.Symlink(spec.Devices[0], f.Path("by-id"))), []string{"a"}
	f.requireIdempotent(func() (err error) {
		f.Group, err = host.CreateGroup(ctx, spec)
		return err
	})
	f.RequireError(errorOf(host.CreateGroup(ctx, f.GroupSpec(2))), lvm.ErrConflict, "AlreadyExists")
	f.RequireError(errorOf(host.CreateGroup(ctx, lvm.GroupSpec{Name: spec.Name, Devices: spec.Devices, ExtentSize: 2 * extent})), lvm.ErrConflict, "AlreadyExists")
	f.RequireError(errorOf(host.CreateGroup(ctx, lvm.GroupSpec{Name: spec.Name + "-2", Devices: spec.Devices})), lvm.ErrOccupied, "FailedPrecondition")
	f.requireIdempotent(func() error { return f.TagGroup(ctx, lvm.TagChange{Add: []string{"b"}, Remove: []string{"a"}}) })

	info := requireValue(f.Info(ctx))(t)
	assert.ElementsMatch(t, []string{"b", f.Config.Owner}, info.Tags)
	assert.Equal(t, lvm.GroupInfo{Name: spec.Name, UUID: info.UUID, Size: 4 * extent, Free: 4 * extent, ExtentSize: extent, Tags: info.Tags}, info)
	assert.Equal(t, []lvm.GroupInfo{info}, requireValue(host.Groups(ctx))(t))

	f.createExternalVolume("v")
	f.RequireError(host.RemoveGroup(ctx, spec.Name), lvm.ErrHasDependants, "FailedPrecondition")
	f.RunLVM("lvremove", "--yes", spec.Name+"/v")
	f.requireIdempotent(func() error { return host.RemoveGroup(ctx, spec.Name) })
	f.requireIdempotent(func() error { return f.NewHost().RemovePhysicalVolume(ctx, spec.Devices[0]) })
	assert.Empty(t, requireValue(f.NewHost().PhysicalVolumes(ctx))(t))
}

func testRefuseOccupiedDevice(t *testing.T, s suite) {
	f := newBlankFixture(t, s, 4, 4)
	g, host, ctx, used := f.CreateGroup(1), s.openGroupManager(f.NewHost(), f.Config), f.ctx, f.Disks[1].Path
	// lvm itself would accept this disk, since it has no signature.
	f.WriteBlock(used, 2*extent, "raw data")
	before := f.ReadDevice(used)

	f.RequireError(errorOf(host.CreateGroup(ctx, lvm.GroupSpec{Name: f.GroupName + "-2", Devices: []string{used}})), lvm.ErrOccupied, "FailedPrecondition")
	require.ErrorIs(t, g.AddDevice(ctx, used), lvm.ErrOccupied)
	require.ErrorIs(t, f.NewHost().CreatePhysicalVolume(ctx, used), lvm.ErrOccupied)
	require.NoError(t, f.NewHost().RemovePhysicalVolume(ctx, used))
	assert.True(t, bytes.Equal(before, f.ReadDevice(used)))

	require.ErrorIs(t, g.AddDevice(ctx, f.NewImage(extent)), lvm.ErrInvalid)
	require.ErrorIs(t, g.AddDevice(ctx, "--force"), lvm.ErrInvalid)
	require.NoError(t, lvm.Erase(ctx, used, f.Config))
	require.NoError(t, g.AddDevice(ctx, used))
}
