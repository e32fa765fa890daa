package lvmtest

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/blockdock/blockdock/lvm"
)

func testUnwrittenExtentsAreZero(t *testing.T, s suite) {
	f := newDirtyGroupFixture(t, s, 12, 8)
	v := f.CreateVolume(lvm.Spec{Name: "v", Size: 2 * extent, Layout: lvm.Layout{Stripes: 2}})
	f.RequireFilled(v.Path, 0, 0, v.Size)
	f.Fill(v.Path, 'A', 0, v.Size)
	clone := f.CreateVolume(lvm.Spec{Name: "clone", Source: "v", Size: 5 * extent})
	f.RequireFilled(clone.Path, 'A', 0, v.Size)
	f.RequireFilled(clone.Path, 0, v.Size, clone.Size-v.Size)

	release := f.HoldOpen(v.Path)
	defer release()
	extended := requireValue(f.Extend(f.ctx, "v", 8*extent, 0))(t)
	f.RequireFilled(v.Path, 'A', 0, v.Size)
	f.RequireFilled(v.Path, 0, v.Size, extended.Size-v.Size)
	assert.Equal(t, []string{"clone", "v"}, f.ListNames())
}

func testFilesystemOnlyInheritance(t *testing.T, s suite) {
	f := newDirtyGroupFixture(t, s, 12)
	spec := lvm.Spec{Name: "v", Size: extent, FilesystemOnly: true}
	require.True(t, f.CreateVolume(spec).FilesystemOnly)
	f.RequireBlank(requireValue(f.Extend(f.ctx, "v", 2*extent, 0))(t))
	spec.FilesystemOnly = false
	f.RequireError(errorOf(f.Create(f.ctx, spec)), lvm.ErrConflict, "AlreadyExists")

	assert.True(t, requireValue(f.Snapshot(f.ctx, lvm.SnapshotSpec{Name: "s", Source: "v"}))(t).FilesystemOnly)
	assert.True(t, f.CreateVolume(lvm.Spec{Name: "restored", Source: "s"}).FilesystemOnly)
	const withoutUdev = "activation/udev_sync=0 activation/udev_rules=0" // A rig may have no udev to create the node.
	f.RunLVM("lvcreate", "--config", withoutUdev, "--yes", "--snapshot", "--name", "untagged", "--extents", "1", f.GroupName+"/v")
	assert.True(t, f.FindVolume("untagged").FilesystemOnly)
}
