//go:build guest && full

package lvm_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/blockdock/blockdock/internal/ondisk/blank"
	"github.com/blockdock/blockdock/internal/testutil/guest"
	"github.com/blockdock/blockdock/lvm"
)

func TestGuestFullRAIDCapacityIsExact(t *testing.T) {
	guest.StopUdev(t) // It doubles the cost.
	guest.Run(t, "modprobe", "dm_raid")
	for i, kind := range []lvm.Type{lvm.RAID1, lvm.RAID5, lvm.RAID6, lvm.RAID10} {
		for seed := range uint64(5) {
			t.Run(fmt.Sprint(kind, "/", seed), func(t *testing.T) {
				t.Parallel()
				f := newFragmentedFixture(t, seed+10*uint64(i), []int{2, 3, 5, 4}[i], newGuestFixture)
				f.checkCapacity(lvm.Layout{Type: kind}, "lvcreate", "--type", string(kind))
			})
		}
	}
}

func TestGuestFullPoolCapacityIsExact(t *testing.T) {
	guest.StopUdev(t) // It doubles the cost.
	for seed := range uint64(5) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Parallel()
			f, ctx := newFragmentedFixture(t, seed, 2, newGuestFixture), t.Context()
			if seed%2 == 1 { // A second pool shares the first one's spare.
				require.NoError(t, discardResult(f.CreatePool(ctx, lvm.PoolSpec{Name: "first", Size: 1})))
			}
			largest := f.LargestSize(lvm.Layout{Type: lvm.ThinPool})
			require.ErrorIs(t, discardResult(f.CreatePool(ctx, lvm.PoolSpec{Name: "pool", Size: largest + extent})), lvm.ErrNoSpace)
			require.NoError(t, discardResult(f.CreatePool(ctx, lvm.PoolSpec{Name: "pool", Size: largest})))
			assert.Zero(t, f.LargestSize(lvm.Layout{}))

			thin := lvm.Layout{Pool: "pool"}
			f.Group = f.Reopen(func(c *lvm.Config) { c.Overcommit = 1 + float64(seed)/3 })
			largest = f.LargestSize(thin)
			require.ErrorIs(t, discardResult(f.Create(ctx, lvm.Spec{Name: "v", Size: largest + extent, Layout: thin})), lvm.ErrNoSpace)
			f.CreateVolume(lvm.Spec{Name: "v", Size: largest, Layout: thin})
			assert.Zero(t, f.LargestSize(thin))
		})
	}
}

func TestGuestFullCopyBetweenLayouts(t *testing.T) {
	t.Parallel()
	f, ctx := newGuestFixture(t, 12, 12), t.Context()
	f.FillExtents(12)
	require.NoError(t, discardResult(f.CreatePool(ctx, lvm.PoolSpec{Name: "pool", Size: 8 * extent})))
	thick := f.CreateVolume(lvm.Spec{Name: "thick", Size: 2 * extent})
	f.Fill(thick.Path, 'A', extent, blank.BlockSize)
	expected := f.ReadDevice(thick.Path)

	spec := lvm.Spec{Name: "thin", Source: "thick", Layout: lvm.Layout{Pool: "pool"}}
	f.crashAt("DiskWrite", func() error { return discardResult(f.Create(ctx, spec)) })
	assert.Equal(t, lvm.Pending, f.FindVolume("thin").State)
	assert.Equal(t, expected, f.ReadDevice(f.CreateVolume(spec).Path))
	status, err := f.Status(ctx, "thin")
	require.NoError(t, err)
	assert.InDelta(t, 50, status.DataPercent, 0.01, "zero chunks must not be allocated")

	striped := f.CreateVolume(lvm.Spec{Name: "striped", Source: "thin", Layout: lvm.Layout{Stripes: 2}})
	assert.Equal(t, expected, f.ReadDevice(striped.Path))
	require.ErrorIs(t, discardResult(f.Create(ctx, lvm.Spec{Name: "small", Source: "thin", Limit: extent})), lvm.ErrOutOfRange)
	require.ErrorIs(t, discardResult(f.Create(ctx, lvm.Spec{Name: "orphan", Source: "absent"})), lvm.ErrNotFound)

	// The scratch snapshot of a crashed copy does not block the removal of its source.
	f.crashAt("DiskWrite", func() error { return discardResult(f.Create(ctx, lvm.Spec{Name: "abandoned", Source: "thick"})) })
	require.NoError(t, f.Remove(ctx, "thick"))
	require.NoError(t, f.Remove(ctx, "abandoned"))
	left, err := f.Snapshots(ctx)
	require.NoError(t, err)
	assert.Empty(t, left)
	assert.Equal(t, []string{"striped", "thin"}, f.ListNames())
}

func TestGuestFullThickSnapshotLimits(t *testing.T) {
	t.Parallel()
	f, ctx := newGuestFixture(t, 12), t.Context()
	origin := f.CreateVolume(lvm.Spec{Name: "origin", Size: 2 * extent})
	f.Fill(origin.Path, 'A', 0, origin.Size)
	spec := lvm.SnapshotSpec{Name: "s", Source: "origin", StoreSize: 1}
	f.crashAt("--deltag", func() error { return discardResult(f.Snapshot(ctx, spec)) })
	snapshot, err := f.Snapshot(ctx, spec)
	require.NoError(t, err)
	assert.Equal(t, extent, snapshot.StoreSize)
	require.ErrorIs(t, discardResult(f.Snapshot(ctx, lvm.SnapshotSpec{Name: "s", Source: "other"})), lvm.ErrConflict)

	release := f.HoldOpen(snapshot.Path)
	require.ErrorIs(t, f.Remove(ctx, "s"), lvm.ErrBusy)
	require.ErrorIs(t, discardResult(f.Extend(ctx, "origin", 3*extent, 0)), lvm.ErrBusy)
	release()
	extended, err := f.Extend(ctx, "origin", 3*extent, 0)
	require.NoError(t, err)
	f.RequireFilled(extended.Path, 'A', 0, origin.Size)

	f.Fill(origin.Path, 'B', 0, origin.Size)
	status, err := f.Status(ctx, "s")
	require.NoError(t, err)
	assert.Contains(t, status.Problem, "overflowed")
	assert.ErrorContains(t, discardResult(f.Create(ctx, lvm.Spec{Name: "restored", Source: "s"})), "overflowed")
	require.NoError(t, f.Remove(ctx, "s"))
	f.RequireErased('A')
	assert.Equal(t, []string{"origin"}, f.ListNames())
}

func TestGuestFullMaxNameLength(t *testing.T) {
	t.Parallel()
	guest.Run(t, "modprobe", "dm_raid")
	f, ctx := newGuestFixture(t, 6, 6), t.Context()
	name := "a"
	for lvm.ValidateName(f.Name(), name+"-") == nil {
		name += "-"
	}
	v := f.CreateVolume(lvm.Spec{Name: name, Size: 1, Layout: lvm.Layout{Mirrors: 1}})
	f.Fill(v.Path, 'A', 0, v.Size)
	require.NoError(t, discardResult(f.Extend(ctx, name, 2*extent, 0)))
	v, err := f.Rename(ctx, name, strings.Replace(name, "a", "b", 1))
	require.NoError(t, err)
	assert.True(t, v.Active)
	f.RequireFilled(v.Path, 'A', 0, extent)
}

func TestGuestFullOpenThinVolumeAndInactivePool(t *testing.T) {
	f, ctx := newGuestFixture(t, 8), t.Context()
	f.Configure("") // dmeventd watches the pool.
	require.NoError(t, discardResult(f.CreatePool(ctx, lvm.PoolSpec{Name: "pool"})))
	thin := lvm.Layout{Pool: "pool"}
	v := f.CreateVolume(lvm.Spec{Name: "v", Size: extent, Layout: thin})
	pools, err := f.Pools(ctx)
	require.NoError(t, err)
	require.Len(t, pools, 1)
	assert.True(t, pools[0].Monitored)

	release := f.HoldOpen(v.Path)
	require.ErrorIs(t, f.Remove(ctx, "v"), lvm.ErrBusy)
	require.ErrorIs(t, f.Deactivate(ctx, "v"), lvm.ErrBusy)
	release()

	f.RunLVM("vgchange", "--activate", "n", f.Name())
	assert.Equal(t, 5*extent, f.LargestSize(thin))
	assert.True(t, f.CreateVolume(lvm.Spec{Name: "w", Source: "v", Layout: thin}).Active)
}

func TestGuestFullEraseCheckpoint(t *testing.T) {
	t.Parallel()
	f := newGuestFixture(t, 2)
	f.CreateVolume(lvm.Spec{Name: "v", Size: 2 * extent})
	g := f.Reopen(func(c *lvm.Config) { c.Progress = func(lvm.Progress) { time.Sleep(30 * time.Second) } })
	f.crashAt("lvremove", func() error { return g.Remove(t.Context(), "v") })
	assert.Equal(t, fmt.Sprint("blockdock:erasing=", 2*extent), f.RunLVM("lvs", "--noheadings", "-o", "lv_tags", f.QualifiedName("v")))
	require.NoError(t, g.Remove(t.Context(), "v"))
	assert.Empty(t, f.ListNames())
}

func TestGuestFullListForeignLayouts(t *testing.T) {
	t.Parallel()
	guest.Run(t, "modprobe", "-a", "dm_raid", "dm_writecache", "dm_integrity", "dm_mirror", "dm_zero")
	f := newGuestFixture(t, 30, 30)
	f.RunLVM("lvcreate", "-y", "--type", "mirror", "-m1", "--mirrorlog", "core", "-l2", "-n", "mirror", f.Name())
	f.RunLVM("lvcreate", "-y", "--type", "raid1", "--raidintegrity", "y", "-l2", "-n", "integrity", f.Name())
	f.RunLVM("lvcreate", "-y", "--snapshot", "-V", "1g", "-l2", "-n", "sparse", f.Name())
	f.RunLVM("lvcreate", "-y", "-l4", "-an", "-Zn", "-n", "fast", f.Name())
	f.RunLVM("lvcreate", "-y", "-l4", "-n", "cached", f.Name())
	f.RunLVM("lvconvert", "-y", "--type", "writecache", "--cachevol", "fast", f.QualifiedName("cached"))
	assert.Equal(t, []string{"cached", "integrity", "mirror", "sparse"}, f.ListNames())
	assert.Equal(t, 1024*mib, f.FindVolume("sparse").Size)
	require.ErrorIs(t, discardResult(f.Create(t.Context(), lvm.Spec{Name: "cached", Size: 1})), lvm.ErrConflict)
}

func TestGuestFullRemoveRefusesExternalOrigin(t *testing.T) {
	t.Parallel()
	f, ctx := newGuestFixture(t, 10), t.Context()
	for _, name := range []string{"pool", "other"} {
		require.NoError(t, discardResult(f.CreatePool(ctx, lvm.PoolSpec{Name: name, Size: 2 * extent})))
	}
	f.CreateVolume(lvm.Spec{Name: "base", Size: 1, Layout: lvm.Layout{Pool: "pool"}})
	f.RunLVM("lvchange", "--permission", "r", f.QualifiedName("base"))
	require.NoError(t, f.Deactivate(ctx, "base"))
	f.RunLVM("lvcreate", "--snapshot", "--thinpool", "other", "-n", "user", f.QualifiedName("base"))
	require.ErrorIs(t, f.Remove(ctx, "base"), lvm.ErrHasDependants)
	assert.Equal(t, "base", f.FindVolume("user").Source)
}

func TestGuestFullCopyToNonZeroingPool(t *testing.T) {
	t.Parallel()
	f := newGuestFixture(t, 10)
	f.FillExtents(10)
	f.RunLVM("lvcreate", "-y", "--type", "thin-pool", "-l4", "--chunksize", "8m", "--zero", "n", "--discards", "ignore", "-n", "pool", f.Name())
	f.Group = f.Reopen(func(c *lvm.Config) { c.NoErase = true })
	source := f.CreateVolume(lvm.Spec{Name: "source", Size: 2 * extent})
	f.Fill(source.Path, 'A', 0, extent)
	clone := f.CreateVolume(lvm.Spec{Name: "clone", Source: "source", Layout: lvm.Layout{Pool: "pool"}})
	f.RequireFilled(clone.Path, 'A', 0, extent)
	f.RequireFilled(clone.Path, 0, extent, extent)
}
