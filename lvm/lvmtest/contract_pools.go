package lvmtest

import (
	"fmt"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/blockdock/blockdock/internal/testutil/lvmfixture"
	"github.com/blockdock/blockdock/lvm"
)

func testPoolLimits(t *testing.T, s suite) {
	f := newDirtyGroupFixture(t, s, 14)
	f.requireIdempotent(func() error { return errorOf(f.CreatePool(f.ctx, lvm.PoolSpec{Name: "pool", Size: 2 * extent})) })
	f.RequireError(errorOf(f.CreatePool(f.ctx, lvm.PoolSpec{Name: "pool", Size: 3 * extent})), lvm.ErrConflict, "AlreadyExists")
	f.Config.Overcommit = 2.5
	f.Group = f.Reopen(nil)
	assert.Equal(t, 5*extent, f.LargestSize(thin))

	// Two processes race for the headroom.
	other := f.Reopen(nil)
	var workers sync.WaitGroup
	for i, g := range []lvmfixture.Group{f.Group, other, f.Group, other} {
		workers.Go(func() {
			if _, err := g.Create(f.ctx, lvm.Spec{Name: fmt.Sprint("v", i), Size: 2 * extent, Layout: thin}); err != nil {
				assert.ErrorIs(t, err, lvm.ErrNoSpace)
			}
		})
	}
	workers.Wait()
	names := f.ListNames()
	require.Len(t, names, 2)

	f.Fill(f.FindVolume(names[0]).Path, 'A', 0, 2*extent)
	pool := requireValue(f.Pool(f.ctx, "pool"))(t)
	assert.InDelta(t, 100, pool.DataPercent, 0.01)
	assert.Positive(t, pool.MetadataPercent)
	assert.False(t, pool.Monitored)
	assert.Equal(t, [3]int64{0, 4 * extent, extent}, [3]int64{pool.Free, pool.Promised, pool.Headroom})
	assert.Zero(t, f.LargestSize(thin))
	for _, err := range []error{
		errorOf(f.Create(f.ctx, lvm.Spec{Name: "w", Size: 1, Layout: thin})),
		errorOf(f.Extend(f.ctx, names[1], 3*extent, 0)),
		errorOf(f.Snapshot(f.ctx, lvm.SnapshotSpec{Name: "s", Source: names[1]})),
	} {
		f.RequireError(err, lvm.ErrNoSpace, "ResourceExhausted")
		assert.Regexp(t, "100.00% full|out of data space", err)
	}

	// The metadata and its spare take one more extent each, and the data the rest of the group.
	pool = requireValue(f.ExtendPool(f.ctx, lvm.PoolSpec{Name: "pool", MetadataSize: 5 * extent}))(t)
	assert.Equal(t, [2]int64{4 * extent, 5 * extent}, [2]int64{pool.Size, pool.MetadataSize})
	capacity := requireValue(f.Capacity(f.ctx, thin))(t)
	assert.Equal(t, [2]int64{0, 6 * extent}, [2]int64{capacity.GroupFree, capacity.Largest})
	assert.ErrorContains(t, errorOf(f.Create(f.ctx, lvm.Spec{Name: "thick", Size: 1})), "thin volume in pool pool, which holds 4 MiB")
	f.RequireBlank(requireValue(f.Extend(f.ctx, names[1], 8*extent, 0))(t))

	f.RunLVM("lvchange", "--zero", "n", f.GroupName+"/pool")
	f.RequireError(errorOf(f.Create(f.ctx, lvm.Spec{Name: "w", Size: 1, Layout: thin})), lvm.ErrUnsafe, "FailedPrecondition")
	f.RequireError(f.Remove(f.ctx, names[0]), lvm.ErrUnsafe, "FailedPrecondition")
}
