package lvmtest

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/blockdock/blockdock/internal/ondisk/blank"
	"github.com/blockdock/blockdock/lvm"
)

func testThickSnapshots(t *testing.T, s suite) {
	f := newDirtyGroupFixture(t, s, 24)
	origin := f.CreateVolume(lvm.Spec{Name: "origin", Size: 5 * extent}) // Larger than one copy chunk.
	f.Fill(origin.Path, 'A', 0, origin.Size)

	spec := lvm.SnapshotSpec{Label: "snapshot-1", Source: "origin"}
	snapshot := requireValue(f.Snapshot(f.ctx, spec))(t)
	assert.Equal(t, origin.Size, snapshot.Size)
	assert.Equal(t, "snapshot-1", snapshot.Label)
	f.Fill(origin.Path, 'B', 0, origin.Size) // The default store survives a change of every block.
	assert.Equal(t, snapshot, requireValue(f.Snapshot(f.ctx, spec))(t))
	assert.Equal(t, []lvm.Volume{snapshot}, requireValue(f.Snapshots(f.ctx))(t))
	f.RequireError(f.Remove(f.ctx, "origin"), lvm.ErrHasDependants, "FailedPrecondition")

	restored := f.CreateVolume(lvm.Spec{Name: "restored", Source: snapshot.Name, Size: 6 * extent})
	f.RequireFilled(restored.Path, 'A', 0, origin.Size)
	f.RequireFilled(restored.Path, 0, origin.Size, extent)
	f.Fill(restored.Path, 'C', 0, restored.Size)

	require.NoError(t, f.Remove(f.ctx, snapshot.Name))
	f.RequireErased('A')
	assert.Equal(t, restored, f.CreateVolume(lvm.Spec{Name: "restored", Source: snapshot.Name}), "a retry needs no source")

	f.HoldOpen(origin.Path)
	g := f.Reopen(func(c *lvm.Config) {
		c.Progress = func(p lvm.Progress) {
			if p.Work == "copy" && p.Done < p.Total {
				assert.NoError(t, f.TryFill(origin.Path, 'D', 0, origin.Size))
			}
		}
	})
	clone := requireValue(g.Create(f.ctx, lvm.Spec{Name: "clone", Source: "origin"}))(t)
	f.RequireFilled(origin.Path, 'D', 0, origin.Size)
	f.RequireFilled(clone.Path, 'B', 0, origin.Size)
	assert.Empty(t, requireValue(f.Snapshots(f.ctx))(t))
	assert.Equal(t, []string{"clone", "origin", "restored"}, f.ListNames())
}

func testThinSnapshots(t *testing.T, s suite) {
	f := newDirtyGroupFixture(t, s, 18)
	require.NoError(t, errorOf(f.CreatePool(f.ctx, lvm.PoolSpec{Name: "pool", Size: 10 * extent})))
	v := f.CreateVolume(lvm.Spec{Name: "v", Size: 2 * extent, Layout: thin})
	f.Fill(v.Path, 'A', 0, blank.BlockSize)
	f.RequireFilled(v.Path, 0, blank.BlockSize, v.Size-blank.BlockSize)

	assert.False(t, requireValue(f.Snapshot(f.ctx, lvm.SnapshotSpec{Name: "s", Source: "v"}))(t).Active)
	f.Fill(v.Path, 'B', 0, blank.BlockSize)
	f.RequireError(errorOf(f.Snapshot(f.ctx, lvm.SnapshotSpec{Name: "s", Source: "other"})), lvm.ErrConflict, "AlreadyExists")
	f.RequireError(f.Remove(f.ctx, "pool"), lvm.ErrHasDependants, "FailedPrecondition")
	require.NoError(t, f.Remove(f.ctx, "v"))

	snapshot := requireValue(f.Activate(f.ctx, "s"))(t)
	assert.Equal(t, "v", snapshot.Source)
	f.RequireFilled(snapshot.Path, 'A', 0, blank.BlockSize)

	err := errorOf(f.Create(f.ctx, lvm.Spec{Name: "restored", Source: "s", Size: 9 * extent, Layout: thin}))
	f.RequireError(err, lvm.ErrNoSpace, "ResourceExhausted")
	assert.ErrorContains(t, err, "the maximum size is 8 MiB")
	restored := f.CreateVolume(lvm.Spec{Name: "restored", Source: "s", Size: 8 * extent, Layout: thin})
	assert.False(t, restored.IsSnapshot)
	assert.Equal(t, 8*extent, restored.Size)
	f.RequireFilled(restored.Path, 'A', 0, blank.BlockSize)

	for _, name := range []string{"restored", "s", "pool"} {
		require.NoError(t, f.Remove(f.ctx, name))
	}
	f.RequireErased('A')
	f.RequireErased('B')
	assert.Equal(t, 18*extent, f.LargestSize(lvm.Layout{}))
}
