//go:build guest

package differential

import (
	"cmp"
	"flag"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/blockdock/blockdock/internal/testutil/contract"
	"github.com/blockdock/blockdock/internal/testutil/guest"
	"github.com/blockdock/blockdock/internal/testutil/lvmfixture"
	"github.com/blockdock/blockdock/lvm"
)

var lvmSteps = flag.Int("lvm-steps", 25, "number of operations in TestGuestLVM")

const extent = lvmfixture.Extent

// sampleOffsets are where volumes are written and compared. They avoid the metadata that RAID and pools leave in freed extents.
var sampleOffsets = []int64{0, extent + extent/2, 3*extent + extent/2}

type lvmFixture struct {
	*lvmfixture.Fixture
	release func()
}

func TestGuestLVM(t *testing.T) {
	guest.Run(t, "modprobe", "-a", "dm_snapshot", "dm_thin_pool", "dm_raid", "raid1")
	guest.StopUdev(t) // It doubles the cost of a step. The contract suites run with it.
	// The clock is real, since lvm is polled while a volume is busy.
	compareWithConfig(t, runConfig{steps: *lvmSteps, roundSteps: 50, concurrency: 2, run: func(t *testing.T, round func(*testing.T)) { round(t) }}, newLVMFixture, lvmOperations)
}

func newLVMFixture(t *testing.T, base *contract.Fixture) *lvmFixture {
	f := &lvmFixture{Fixture: lvmfixture.New(t, base, 34, 26, 11), release: func() {}}
	// Without udev, nothing opens a volume briefly to probe it, and lvm creates the nodes.
	f.WriteConfigFile("lvmlocal.conf", "activation { retry_deactivation = 0 udev_sync = 0 udev_rules = 0 }\n")
	f.CreateGroup(2)
	return f
}

// listAll returns the snapshots, volumes and pools, in that order.
func (f *lvmFixture) listAll() []lvm.Volume {
	volumes, err := f.List(f.T.Context())
	require.NoError(f.T, err)
	snapshots, err := f.Snapshots(f.T.Context())
	require.NoError(f.T, err)
	for _, name := range volumeNames {
		if pool, err := f.Volume(f.T.Context(), name); err == nil && pool.Layout.Type == lvm.ThinPool {
			volumes = append(volumes, pool)
		}
	}
	return append(snapshots, volumes...)
}

func describeVolume(v lvm.Volume, err error) (string, error) {
	return fmt.Sprintf("%s %q %d+%d %s active=%t %s %s snapshot=%t from=%s %v",
		v.Name, v.Label, v.Size/extent, v.StoreSize/extent, v.Path, v.Active, v.Layout, v.State, v.IsSnapshot, v.Source, v.Tags), err
}

// describeStatus omits the usage percentages, which the fake only estimates.
func describeStatus(s lvm.Status, err error) (string, error) {
	return fmt.Sprintf("active=%t open=%t %q data=%t metadata=%t", s.Active, s.Open, s.Problem, s.DataPercent >= 0, s.MetadataPercent >= 0), err
}

func describePool(p lvm.Pool, err error) (string, error) {
	status, _ := describeStatus(p.Status, nil)
	return fmt.Sprint(p.Name, " ", p.Size, p.MetadataSize, p.ChunkSize, p.Promised, p.Headroom, p.Zeroes, p.Tags, " ", status), err
}

func (f *lvmFixture) describeState() (lines []string) {
	for _, v := range f.listAll() {
		line, _ := describeVolume(v, nil)
		for _, offset := range sampleOffsets {
			if v.Active && offset < v.Size {
				line += fmt.Sprintf(" %.20q", f.ReadBlock(v.Path, offset))
			}
		}
		lines = append(lines, f.normalize(line))
	}
	devices, err := f.Devices(f.T.Context())
	require.NoError(f.T, err)
	for _, d := range devices {
		lines = append(lines, f.normalize(fmt.Sprintf("%s has %d of %d free %v", d.Path, d.Free/extent, d.Size/extent, d.Tags)))
	}
	slices.Sort(lines)
	return lines
}

func (f *lvmFixture) tearDown() (leaks []string) {
	f.release()
	for range 3 { // Snapshots are removed before their origins, and thin volumes before their pools.
		leaks = nil
		for _, v := range f.listAll() {
			if err := cmp.Or(f.Adopt(f.T.Context(), v.Name), f.Remove(f.T.Context(), v.Name)); err != nil {
				leaks = append(leaks, err.Error())
			}
		}
	}
	info, err := f.Info(f.T.Context())
	require.NoError(f.T, err)
	if info.Free != info.Size {
		leaks = append(leaks, fmt.Sprint(info.Size-info.Free, " bytes"))
	}
	return leaks
}

func (f *lvmFixture) normalize(content string) string {
	content = strings.ReplaceAll(content+" ", f.GroupName, "vg")
	for i, disk := range f.Disks {
		content = strings.ReplaceAll(content, disk.Path+" ", fmt.Sprint("disk", i, " "))
	}
	return content
}

var (
	volumeNames = []string{"a", "b", "c-1", "d", "e", "p", "q"}
	layouts     = []lvm.Layout{{}, {}, {}, {}, {Pool: "p"}, {Pool: "p"}, {Pool: "p"}, {Pool: "p"}, {Pool: "q"}, {Stripes: 2}, {Mirrors: 1}, {Stripes: 3}}
)

func pickNewName(rng *recordingRNG) string {
	return pick(rng, "a", "b", "c-1", "d", "e", "a", "b", "c-1", "d", "e", "p", "snapshot")
}

// pickExistingName usually returns the name of an existing volume.
func (f *lvmFixture) pickExistingName(rng *recordingRNG) string {
	choices := []string{"e"}
	for _, v := range f.listAll() {
		choices = append(choices, v.Name, v.Name)
	}
	return pick(rng, choices...)
}

func pickSize(rng *recordingRNG) int64 {
	return pick[int64](rng, 1, 2*extent, 2*extent+1, 4*extent, 5*extent, 7*extent, 29*extent)
}

func pickLimit(rng *recordingRNG) int64 { return pick[int64](rng, 0, 0, 0, 0, 0, 0, 0, 4*extent+1) }

func (f *lvmFixture) withActiveVolume(rng *recordingRNG, do func(lvm.Volume)) (string, error) {
	v, err := f.Volume(f.T.Context(), f.pickExistingName(rng))
	if err == nil && v.Active {
		do(v)
	}
	return describeVolume(v, err)
}

var lvmOperations = map[string]operation[*lvmFixture]{
	"create": {10, func(f *lvmFixture, rng *recordingRNG) (string, error) {
		return describeVolume(f.Create(f.T.Context(), lvm.Spec{
			Name: pickNewName(rng), Label: pick(rng, "", "a label"), Size: pickSize(rng), Limit: pickLimit(rng), Layout: pick(rng, layouts...),
			Tags: pick(rng, nil, []string{"y", "x"}), FilesystemOnly: pick(rng, false, false, true),
		}))
	}},
	"clone": {4, func(f *lvmFixture, rng *recordingRNG) (string, error) {
		return describeVolume(f.Create(f.T.Context(), lvm.Spec{
			Name: pickNewName(rng), Source: f.pickExistingName(rng), Size: pick(rng, 0, 5*extent), Limit: pickLimit(rng), Layout: pick(rng, layouts...),
		}))
	}},
	"snapshot": {4, func(f *lvmFixture, rng *recordingRNG) (string, error) {
		return describeVolume(f.Snapshot(f.T.Context(), lvm.SnapshotSpec{Name: pickNewName(rng), Source: f.pickExistingName(rng), StoreSize: pick(rng, 0, extent)}))
	}},
	"extend": {4, func(f *lvmFixture, rng *recordingRNG) (string, error) {
		return describeVolume(f.Extend(f.T.Context(), f.pickExistingName(rng), pickSize(rng), pickLimit(rng)))
	}},
	"remove": {4, func(f *lvmFixture, rng *recordingRNG) (string, error) {
		return "", f.Remove(f.T.Context(), f.pickExistingName(rng))
	}},
	"activate": {2, func(f *lvmFixture, rng *recordingRNG) (string, error) {
		return describeVolume(f.Activate(f.T.Context(), f.pickExistingName(rng)))
	}},
	"deactivate": {3, func(f *lvmFixture, rng *recordingRNG) (string, error) {
		return "", f.Deactivate(f.T.Context(), f.pickExistingName(rng))
	}},
	"rename": {2, func(f *lvmFixture, rng *recordingRNG) (string, error) {
		return describeVolume(f.Rename(f.T.Context(), f.pickExistingName(rng), pickNewName(rng)))
	}},
	"tag": {1, func(f *lvmFixture, rng *recordingRNG) (string, error) {
		return "", f.Tag(f.T.Context(), f.pickExistingName(rng), lvm.TagChange{Add: []string{pick(rng, "x", "z", "no good")}, Remove: []string{pick(rng, "x", "y")}})
	}},
	"status": {3, func(f *lvmFixture, rng *recordingRNG) (string, error) {
		return describeStatus(f.Status(f.T.Context(), f.pickExistingName(rng)))
	}},
	"capacity": {2, func(f *lvmFixture, rng *recordingRNG) (string, error) {
		c, err := f.Capacity(f.T.Context(), pick(rng, append(layouts, lvm.Layout{Type: lvm.ThinPool})...))
		pool, _ := describePool(c.Pool, nil)
		return fmt.Sprint(c.Largest, c.Unit, c.GroupFree, " ", pool), err
	}},
	"create pool": {4, func(f *lvmFixture, rng *recordingRNG) (string, error) {
		return describePool(f.CreatePool(f.T.Context(), lvm.PoolSpec{Name: pick(rng, "p", "p", "p", "q"), Size: pick(rng, 10*extent, 18*extent, 18*extent, 99*extent)}))
	}},
	"extend pool": {1, func(f *lvmFixture, rng *recordingRNG) (string, error) {
		return describePool(f.ExtendPool(f.T.Context(), lvm.PoolSpec{Name: pick(rng, "p", "p", "a"), Size: pick(rng, 1, 21*extent, 0), MetadataSize: pick(rng, 0, 5*extent)}))
	}},
	"add device": {1, func(f *lvmFixture, rng *recordingRNG) (string, error) {
		return "", f.AddDevice(f.T.Context(), f.Disks[pick(rng, 1, 2)].Path)
	}},
	"remove device": {1, func(f *lvmFixture, rng *recordingRNG) (string, error) {
		return "", f.RemoveDevice(f.T.Context(), f.Disks[pick(rng, 1, 2)].Path)
	}},
	"write": {6, func(f *lvmFixture, rng *recordingRNG) (string, error) {
		offset, content := pick(rng, sampleOffsets...), pick(rng, "one", "two", "three", "four")
		return f.withActiveVolume(rng, func(v lvm.Volume) { f.WriteBlock(v.Path, offset%v.Size, content) })
	}},
	"hold": {1, func(f *lvmFixture, rng *recordingRNG) (string, error) {
		f.release()
		return f.withActiveVolume(rng, func(v lvm.Volume) { f.release = f.HoldOpen(v.Path) })
	}},
	"release": {2, func(f *lvmFixture, _ *recordingRNG) (string, error) {
		f.release()
		return "", nil
	}},
	"create externally": {1, func(f *lvmFixture, rng *recordingRNG) (string, error) {
		_, err := f.TryLVM("lvcreate", "--yes", "--name", pick(rng, "d", "e"), "--extents", "1", f.GroupName)
		return "", err
	}},
	"adopt": {1, func(f *lvmFixture, rng *recordingRNG) (string, error) {
		return "", f.Adopt(f.T.Context(), f.pickExistingName(rng))
	}},
}
