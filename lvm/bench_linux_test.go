package lvm_test

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/blockdock/blockdock/internal/integration/bench"
	"github.com/blockdock/blockdock/internal/ondisk/pvheader"
	"github.com/blockdock/blockdock/internal/sys/linux"
	"github.com/blockdock/blockdock/internal/testutil/testenv"
	"github.com/blockdock/blockdock/lvm"
)

const owner = "bench"

// driver is the set of LVM operations that a storage driver uses.
type driver interface {
	lookup(name string) error
	readFreeSpace() error
	list(expected int) error
	create(name string) error
	extend(name string, size int64) error
	tag(name, tag string) error
	remove(name string) error
}

type libraryDriver struct {
	tb testing.TB
	*lvm.Group
}

func discardResult[T any](_ T, err error) error { return err }

func (l libraryDriver) lookup(name string) error {
	return discardResult(l.Volume(l.tb.Context(), name))
}
func (l libraryDriver) readFreeSpace() error {
	return discardResult(l.Capacity(l.tb.Context(), lvm.Layout{}))
}
func (l libraryDriver) remove(name string) error { return l.Remove(l.tb.Context(), name) }

func (l libraryDriver) list(matches int) error {
	volumes, err := l.List(l.tb.Context(), owner)
	assert.Len(l.tb, volumes, matches)
	return err
}

func (l libraryDriver) create(name string) error {
	return discardResult(l.Create(l.tb.Context(), lvm.Spec{Name: name, Size: extent, FilesystemOnly: true}))
}

func (l libraryDriver) extend(name string, size int64) error {
	return discardResult(l.Extend(l.tb.Context(), name, size, 0))
}

func (l libraryDriver) tag(name, tag string) error {
	return l.Tag(l.tb.Context(), name, lvm.TagChange{Add: []string{tag}})
}

// commandDriver runs one lvm process for each query and each change, as TopoLVM and OpenEBS do. It takes the library's
// safety steps: a lookup before each change, the pending tag, and a lookup of the result where one is returned.
type commandDriver struct{ *fixture }

func (p commandDriver) report(command string, expected int, args ...string) error {
	out, err := p.TryLVM(slices.Concat([]string{command, "--reportformat", "json", "--units", "b", "--nosuffix"}, args)...)
	if err != nil {
		return err
	}
	var parsed struct {
		Report []map[string][]map[string]string
	}
	if err := json.Unmarshal([]byte(out), &parsed); err != nil {
		return err
	}
	if rows := parsed.Report[0][strings.TrimSuffix(command, "s")]; len(rows) != expected {
		return fmt.Errorf("%s gave %d rows, not %d", command, len(rows), expected)
	}
	return nil
}

const peerColumns = "lv_name,lv_uuid,lv_size,lv_path,lv_attr,lv_tags,origin,pool_lv"

func (p commandDriver) lookup(name string) error {
	return p.report("lvs", 1, "-o", peerColumns, p.QualifiedName(name))
}
func (p commandDriver) readFreeSpace() error { return p.report("vgs", 1, "-o", "vg_free", p.Name()) }
func (p commandDriver) list(matches int) error {
	return p.report("lvs", matches, "-o", peerColumns, p.Name())
}
func (p commandDriver) run(args ...string) error { return discardResult(p.TryLVM(args...)) }

func (p commandDriver) newLookupStep(name string) func() error {
	return func() error { return p.lookup(name) }
}
func (p commandDriver) newRunStep(args ...string) func() error {
	return func() error { return p.run(args...) }
}

func (p commandDriver) isAbsent(name string) func() error {
	return func() error { return p.report("lvs", 0, "-o", peerColumns, "--select", "lv_name="+name, p.Name()) }
}

func (p commandDriver) create(name string) error {
	return bench.RunInOrder(p.isAbsent(name),
		p.newRunStep("lvcreate", "-y", "-n", name, "-l", "1", "--addtag", owner, "--addtag", "pending", p.Name()),
		p.newRunStep("lvchange", "--deltag", "pending", p.QualifiedName(name)), p.newLookupStep(name))
}

func (p commandDriver) extend(name string, size int64) error {
	return bench.RunInOrder(p.newLookupStep(name), p.newRunStep("lvextend", "-L", fmt.Sprint(size, "b"), p.QualifiedName(name)), p.newLookupStep(name))
}

func (p commandDriver) tag(name, tag string) error {
	return bench.RunInOrder(p.newLookupStep(name), p.newRunStep("lvchange", "--addtag", tag, p.QualifiedName(name)))
}

func (p commandDriver) remove(name string) error {
	return bench.RunInOrder(p.newLookupStep(name), p.newRunStep("lvremove", "-y", p.QualifiedName(name)))
}

// populateGroup gives the group volumes v0, v1... in one restore, since a thousand creates would take a minute.
func (f *fixture) populateGroup(count int) {
	file := filepath.Join(f.Config.SystemDir, "populated")
	f.RunLVM("vgcfgbackup", "--file", file, f.Name())
	metadata, err := os.ReadFile(file)
	require.NoError(f.T, err)
	var volumes strings.Builder
	for i := range count {
		fmt.Fprintf(&volumes, `v%d { id = "%032d" status = ["READ", "WRITE", "VISIBLE"] flags = [] tags = [%q] creation_time = 1700000000 `+
			`creation_host = "node" segment_count = 1 segment1 { start_extent = 0 extent_count = 1 type = "striped" stripe_count = 1 stripes = ["pv0", %[1]d] } }`+"\n", i, i, owner)
	}
	end := strings.LastIndexByte(string(metadata), '}')
	f.WriteConfigFile("populated", string(metadata[:end])+"logical_volumes {\n"+volumes.String()+"}\n}\n")
	f.RunLVM("vgcfgrestore", "--file", file, f.Name())
}

// compareDrivers runs work on each side, in a new group of each size.
func compareDrivers(b *testing.B, counts []int, work func(b *testing.B, d driver, count int)) {
	for _, count := range counts {
		for _, side := range []string{"blockdock", "lvm"} {
			b.Run(fmt.Sprintf("%d/%s", count, side), func(b *testing.B) {
				f := newFixture(b, activationDisabled, 50000)
				f.populateGroup(count)
				var d driver = commandDriver{f}
				if side == "blockdock" {
					d = libraryDriver{b, f.Reopen(func(c *lvm.Config) { c.Namespace, c.Owner = nil, owner })}
				}
				// The first change creates the mirror of lvm's configuration, and detects that activation is disabled.
				require.NoError(b, d.create("first"))
				require.NoError(b, d.remove("first"))
				require.NoError(b, d.readFreeSpace())
				work(b, d, count)
			})
		}
	}
}

var bothSizes = []int{10, 1000}

func runLoop(b *testing.B, work func(i int) error) {
	for i := 0; b.Loop(); i++ {
		require.NoError(b, work(i))
	}
}

func BenchmarkLookup(b *testing.B) {
	compareDrivers(b, bothSizes, func(b *testing.B, d driver, _ int) { runLoop(b, func(int) error { return d.lookup("v7") }) })
	b.Run("floor", func(b *testing.B) {
		f := newFixture(b, activationDisabled, 10)
		runLoop(b, func(int) error { return discardResult(pvheader.Read(linux.BackendFor(nil), f.DevicePaths[0])) })
	})
}

func BenchmarkFreeSpace(b *testing.B) {
	compareDrivers(b, bothSizes, func(b *testing.B, d driver, _ int) { runLoop(b, func(int) error { return d.readFreeSpace() }) })
}

func BenchmarkList(b *testing.B) {
	compareDrivers(b, []int{1000}, func(b *testing.B, d driver, count int) { runLoop(b, func(int) error { return d.list(count) }) })
}

// runUntimed runs steps that restore the group's size between two iterations.
func runUntimed(b *testing.B, steps ...func() error) error {
	b.StopTimer()
	defer b.StartTimer()
	return bench.RunInOrder(steps...)
}

func BenchmarkCreate(b *testing.B) {
	compareDrivers(b, bothSizes, func(b *testing.B, d driver, _ int) {
		runLoop(b, func(int) error {
			if err := d.create("new"); err != nil {
				return err
			}
			// The report that follows a removal is timed in BenchmarkRemove.
			return runUntimed(b, func() error { return d.remove("new") }, d.readFreeSpace)
		})
	})
}

func BenchmarkExtend(b *testing.B) {
	compareDrivers(b, bothSizes, func(b *testing.B, d driver, _ int) {
		runLoop(b, func(i int) error { return d.extend("v7", int64(i+2)*extent) })
	})
}

func BenchmarkTag(b *testing.B) {
	compareDrivers(b, bothSizes, func(b *testing.B, d driver, _ int) {
		runLoop(b, func(i int) error { return d.tag("v7", fmt.Sprint("t", i)) })
	})
}

func BenchmarkRemove(b *testing.B) {
	compareDrivers(b, bothSizes, func(b *testing.B, d driver, _ int) {
		runLoop(b, func(int) error {
			return bench.RunInOrder(func() error { return runUntimed(b, func() error { return d.create("new") }) }, func() error { return d.remove("new") })
		})
	})
}

// BenchmarkMixed runs 100 concurrent requests: 40 lookups, 20 free-space queries, and 10 each of create, extend, tag and
// remove.
func BenchmarkMixed(b *testing.B) {
	compareDrivers(b, bothSizes, func(b *testing.B, d driver, _ int) {
		name := func(round, i int) string { return fmt.Sprintf("r%d-%d", round, i) }
		for i := range 10 {
			require.NoError(b, d.create(name(0, i)))
		}
		runLoop(b, func(round int) error {
			var requests sync.WaitGroup
			for i := range 10 {
				old := fmt.Sprint("v", i)
				lookup := func() error { return d.lookup(old) }
				for _, request := range []func() error{
					lookup, func() error { return d.create(name(round+1, i)) }, d.readFreeSpace,
					lookup, func() error { return d.extend(old, int64(round+2)*extent) },
					lookup, func() error { return d.tag(old, fmt.Sprint("t", round)) }, d.readFreeSpace,
					lookup, func() error { return d.remove(name(round, i)) },
				} {
					requests.Go(func() { assert.NoError(b, request()) })
				}
			}
			requests.Wait()
			return nil
		})
	})
}

// BenchmarkOtherCalls compares each infrequent call with one equivalent lvm command.
func BenchmarkOtherCalls(b *testing.B) {
	for _, count := range bothSizes {
		ctx, f := b.Context(), newBlankFixture(b, activationDisabled, 5000, 8)
		spare := f.DevicePaths[1]
		f.DevicePaths = f.DevicePaths[:1]
		f.withGroup().populateGroup(count)
		g, vg, p := f.Reopen(func(c *lvm.Config) { c.Namespace = nil }), f.Name(), commandDriver{f}
		adopter := f.Reopen(func(c *lvm.Config) { c.Namespace, c.Owner = nil, "t" })
		add, drop := lvm.TagChange{Add: []string{"t"}}, lvm.TagChange{Remove: []string{"t"}}
		var librarySteps, commandSteps []bench.Step
		for _, call := range []struct {
			name    string
			library func() error
			plain   []string
		}{
			{"info", func() error { return discardResult(g.Info(ctx)) }, []string{"vgs", vg}},
			{"devices", func() error { return discardResult(g.Devices(ctx)) }, []string{"pvs"}},
			{"snapshots", func() error { return discardResult(g.Snapshots(ctx)) }, []string{"lvs", vg}},
			{"pools", func() error { return discardResult(g.Pools(ctx)) }, []string{"lvs", vg}},
			{"finish-removals", func() error { return g.FinishRemovals(ctx) }, []string{"lvs", vg}},
			{"status", func() error { return discardResult(g.Status(ctx, "v7")) }, []string{"lvs", f.QualifiedName("v7")}},
			{"statuses", func() error { return discardResult(g.Statuses(ctx)) }, []string{"lvs", vg}},
			{"open", func() error { return discardResult(f.host.Open(ctx, vg)) }, []string{"vgs", vg}},
			{"groups", func() error { return discardResult(f.host.Groups(ctx)) }, []string{"vgs"}},
			{"physical-volumes", func() error { return discardResult(f.host.PhysicalVolumes(ctx)) }, []string{"pvs"}},
			{"rename", func() error { return discardResult(g.Rename(ctx, "v7", "w")) }, []string{"lvrename", vg, "v7", "w"}},
			{"", func() error { return discardResult(g.Rename(ctx, "w", "v7")) }, []string{"lvrename", vg, "w", "v7"}},
			{"tag-group", func() error { return g.TagGroup(ctx, add) }, []string{"vgchange", "--addtag", "t", vg}},
			{"", func() error { return g.TagGroup(ctx, drop) }, []string{"vgchange", "--deltag", "t", vg}},
			{"adopt-group", func() error { return adopter.AdoptGroup(ctx) }, []string{"vgchange", "--addtag", "t", vg}},
			{"", func() error { return g.TagGroup(ctx, drop) }, []string{"vgchange", "--deltag", "t", vg}},
			{"adopt", func() error { return adopter.Adopt(ctx, "v7") }, []string{"lvchange", "--addtag", "t", f.QualifiedName("v7")}},
			{"", func() error { return g.Tag(ctx, "v7", drop) }, []string{"lvchange", "--deltag", "t", f.QualifiedName("v7")}},
			{"create-physical", func() error { return f.host.CreatePhysicalVolume(ctx, spare) }, []string{"pvcreate", spare}},
			{"add-device", func() error { return g.AddDevice(ctx, spare) }, []string{"vgextend", vg, spare}},
			{"tag-device", func() error { return g.TagDevice(ctx, spare, add) }, []string{"pvchange", "--addtag", "t", spare}},
			{"resize-device", func() error { return g.ResizeDevice(ctx, spare) }, []string{"pvresize", spare}},
			{"remove-device", func() error { return g.RemoveDevice(ctx, spare) }, []string{"vgreduce", vg, spare}},
			{"create-group", func() error {
				return discardResult(f.host.CreateGroup(ctx, lvm.GroupSpec{Name: vg + "2", Devices: []string{spare}}))
			}, []string{"vgcreate", vg + "2", spare}},
			{"remove-group", func() error { return f.host.RemoveGroup(ctx, vg+"2") }, []string{"vgremove", vg + "2"}},
			{"remove-physical", func() error { return f.host.RemovePhysicalVolume(ctx, spare) }, []string{"pvremove", spare}},
		} {
			librarySteps, commandSteps = append(librarySteps, bench.Timed(call.name, call.library)), append(commandSteps, bench.Timed(call.name, p.newRunStep(call.plain...)))
		}
		erase := bench.Untimed(bench.ProgramFunc("blkdiscard", "--force", spare), func() error { return discardResult(g.Info(ctx)) })
		bench.RunScript(b, fmt.Sprint(count, "/blockdock"), append(librarySteps, erase))
		bench.RunScript(b, fmt.Sprint(count, "/lvm"), append(commandSteps, erase))
	}
}

// BenchmarkErase zeroes a loop device of which 64 MiB are written. Its image is on the disk, since memory has no offload.
func BenchmarkErase(b *testing.B) {
	for _, size := range []int64{bench.GiB, 10 * bench.GiB} {
		f, device := newBlankFixture(b, activationDisabled, 1), testenv.AttachLoop(b, bench.NewImage(b, b.TempDir(), size).Image)
		f.Config.Namespace = nil
		dirty := bench.Untimed(func() error { f.Fill(device, 'A', 0, 64*mib); return nil })
		name := fmt.Sprint(size/bench.GiB, "GiB/")
		bench.RunScript(b, name+"blockdock", []bench.Step{dirty, bench.Timed("erase", func() error { return lvm.Erase(b.Context(), device, f.Config) })})
		bench.RunScript(b, name+"blkdiscard", []bench.Step{dirty, bench.Timed("erase", bench.ProgramFunc("blkdiscard", "--force", "--zeroout", device))})
	}
}
