package lvmtest_test

import (
	"bytes"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/blockdocktest"
	"github.com/blockdock/blockdock/internal/sys"
	"github.com/blockdock/blockdock/lvm"
	"github.com/blockdock/blockdock/lvm/lvmtest"
)

// These tests add the device-mapper state that another program, or a killed lvm, leaves in the kernel.

var thinSpec = lvm.Spec{Name: "thin", Size: 1, Layout: lvm.Layout{Pool: "pool"}}

func newPoolFixture(t *testing.T) *fixture {
	f := newFixture(t)
	require.NoError(t, errorOf(f.CreatePool(t.Context(), lvm.PoolSpec{Name: "pool", Size: 4 * extentSize})))
	return f
}

func (f *fixture) addMap(name string, lower ...*lvmtest.Disk) *lvmtest.Disk {
	return f.FakeHost.Plug(lvmtest.DiskSpec{Prefix: "dm-", Holds: lower, Attributes: map[string]string{"dm/name": name}})
}

func (f *fixture) suspendMap(name string) {
	f.FakeHost.SetAttribute(f.FakeHost.Disk("/dev/mapper/"+name).Folder()+"/dm/suspended", blockdocktest.Attribute{Value: "1"})
}

// finishRemovals calls FinishRemovals with the Owner "driver", and returns the maps that it tried to remove and the
// volumes that it refreshed, sorted.
func (f *fixture) finishRemovals() (removed, refreshed []string) {
	f.FakeHost.Install("dmsetup", func(p *blockdocktest.Process) int {
		removed = append(removed, p.Args[len(p.Args)-1])
		return 0
	})
	group := f.Reopen(func(c *lvm.Config) { c.Owner = "driver" })
	lvmtest.Calls(f.FakeHost)
	require.NoError(f.T, group.FinishRemovals(f.T.Context()))
	for _, call := range lvmtest.Calls(f.FakeHost) {
		if name, found := strings.CutPrefix(call, "lvchange --refresh vg/"); found {
			refreshed = append(refreshed, name)
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(removed))), slices.Compact(slices.Sorted(slices.Values(refreshed)))
}

func (f *fixture) createOwned(names ...string) {
	for _, name := range names {
		f.CreateVolume(lvm.Spec{Name: name, Size: 1, Tags: []string{"driver"}})
	}
}

func TestRemoveRefusesPoolWithUnknownUsage(t *testing.T) {
	f := newPoolFixture(t)
	f.spy.EditOutput = func(_ blockdock.Command, out *blockdock.Output) {
		out.Stdout = regexp.MustCompile(`(LVM2_DATA_PERCENT=)[0-9.]+`).ReplaceAll(out.Stdout, []byte("$1"))
	}
	require.ErrorIs(t, f.Remove(t.Context(), "pool"), lvm.ErrUnreadable)
}

func TestRefusePoolWithForeignHolder(t *testing.T) {
	f := newPoolFixture(t)
	f.addMap("containerd-snap-1", f.addMap("vg-pool-tpool"))
	assert.ErrorIs(t, errorOf(f.Create(t.Context(), thinSpec)), lvm.ErrUnsafe)
	assert.ErrorIs(t, f.Remove(t.Context(), "pool"), lvm.ErrBusy)
}

func TestPoolUsageFromQueuedDeletionIsNotForeign(t *testing.T) {
	f := newPoolFixture(t)
	lvmtest.SetPoolUse(f.FakeHost, "vg", "pool", 10, 0)
	f.spy.RunOnceBefore(func(call sys.Call) bool { return slices.Contains(call.Args, "--refresh") }, func() {
		lvmtest.SetPoolUse(f.FakeHost, "vg", "pool", 0, 0)
	})
	f.CreateVolume(thinSpec)
}

func TestCreateChecksNextThinID(t *testing.T) {
	for name, c := range map[string]struct {
		// hitCount is the number of probes that find the thin device.
		hitCount int
		expected error
	}{"unused": {0, nil}, "deletion queued": {1, nil}, "foreign": {2, lvm.ErrUnsafe}} {
		t.Run(name, func(t *testing.T) {
			f := newPoolFixture(t)
			f.spy.EditOutput = func(_ blockdock.Command, out *blockdock.Output) {
				out.Stdout = bytes.ReplaceAll(out.Stdout, []byte("THIN_ID=|"), []byte("THIN_ID=7|"))
			}
			f.CreateVolume(lvm.Spec{Name: "first", Size: 1, Layout: thinSpec.Layout})
			lvmtest.SetPoolUse(f.FakeHost, "vg", "pool", 10, 0)
			probeCount := 0
			f.FakeHost.Install("dmsetup", func(p *blockdocktest.Process) int {
				assert.Equal(t, []string{"message", "vg-pool-tpool", "0", "create_snap", "8", "8"}, p.Args)
				if probeCount++; probeCount <= c.hitCount {
					return p.Exit(1, "message ioctl failed: File exists")
				}
				return p.Exit(1, "message ioctl failed: No data available")
			})
			require.ErrorIs(t, errorOf(f.Create(t.Context(), thinSpec)), c.expected)
			assert.Equal(t, c.expected == nil, slices.Contains(f.ListNames(), "thin"))
		})
	}
}

func TestRepairRemovesOnlyOrphanedMaps(t *testing.T) {
	f := newFixture(t)
	f.createOwned("orphaned", "open", "origin", "empty")
	f.CreateVolume(lvm.Spec{Name: "foreign", Size: 1})
	require.NoError(t, errorOf(f.Snapshot(t.Context(), lvm.SnapshotSpec{Name: "s", Source: "origin", Tags: []string{"driver"}})))
	for _, name := range []string{"orphaned-real", "orphaned-cow", "origin-real", "s-cow", "foreign-real"} {
		f.addMap("vg-" + name)
	}
	defer f.FakeHost.Hold(f.addMap("vg-open-real").Node())()
	f.FakeHost.Disk("/dev/vg/empty").Resize(0)
	removed, _ := f.finishRemovals()
	assert.Equal(t, []string{"vg-empty", "vg-orphaned-cow", "vg-orphaned-real"}, removed)
}

func TestRepairRefreshesOnlyOwnedVolumes(t *testing.T) {
	f := newPoolFixture(t)
	f.createOwned("owned", "healthy")
	f.CreateVolume(lvm.Spec{Name: "foreign", Size: 1})
	for _, name := range []string{"vg-owned", "vg-foreign", "vg-pool_tdata"} {
		f.suspendMap(name)
	}
	_, refreshed := f.finishRemovals()
	assert.Equal(t, []string{"owned"}, refreshed)

	f.CreateVolume(lvm.Spec{Name: "thin", Size: 1, Layout: thinSpec.Layout, Tags: []string{"driver"}})
	_, refreshed = f.finishRemovals()
	assert.Equal(t, []string{"owned", "pool"}, refreshed, "the pool now holds an owned volume")
}

// An lvm that is still running has the same intermediate state as a killed one.
func TestRepairWaitsForRunningLVM(t *testing.T) {
	f := newFixture(t)
	f.createOwned("v")
	layer, reportCount := f.addMap("vg-v-real"), 0
	f.spy.RunOnceBefore(func(call sys.Call) bool {
		if slices.Contains(call.Args, "fullreport") {
			reportCount++
		}
		return reportCount == 2 // The first report belongs to Open.
	}, layer.Unplug)
	removed, refreshed := f.finishRemovals()
	assert.Empty(t, removed)
	assert.Empty(t, refreshed)
}

// The map looks as if it has no table, because the volume is activated between two reads of the kernel's state.
func TestRepairKeepsMapActivatedDuringScan(t *testing.T) {
	f := newFixture(t)
	f.createOwned("v")
	require.NoError(t, f.Deactivate(t.Context(), "v"))
	f.spy.RunOnceBefore(func(call sys.Call) bool { return call.Op == "MapOpeners" }, func() {
		f.RunLVM("lvchange", "--activate", "y", "vg/v")
		f.spy.TakeCommands()
	})
	removed, _ := f.finishRemovals()
	assert.Empty(t, removed)
	assert.Empty(t, f.spy.TakeCommands(), "no repair may start")
}

func TestEraseRefusesReplacedDevice(t *testing.T) {
	f := newFixture(t)
	spec := lvmtest.DiskSpec{Size: extentSize}
	disk := f.FakeHost.Plug(spec)
	path := disk.Node()
	f.spy.RunOnceBefore(func(call sys.Call) bool { return call.Op == "OpenDisk" }, func() {
		disk.Unplug()
		require.Equal(t, path, f.FakeHost.Plug(spec).Node())
		f.Fill(path, 'A', 0, extentSize)
	})
	err := lvm.Erase(t.Context(), path, f.Config)
	require.ErrorIs(t, err, lvm.ErrUnreadable)
	require.NotErrorIs(t, err, lvm.ErrNotFound)
	f.RequireFilled(path, 'A', 0, extentSize)
}
