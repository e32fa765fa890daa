package differential

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/blockdock/blockdock/attach"
	"github.com/blockdock/blockdock/attach/loop"
	"github.com/blockdock/blockdock/internal/testutil/contract"
	"github.com/blockdock/blockdock/internal/testutil/nodefixture"
	"github.com/blockdock/blockdock/mount"
)

type attachFixture struct {
	*baseFixture
	nodes   *nodefixture.Fixture
	ctx     context.Context
	node    *attach.Node
	image   string
	volumes []attach.Volume
	// loopCandidates are the fixture's loop devices as of the last attach.
	loopCandidates []string
}

func newAttachFixture(t *testing.T, base *contract.Fixture) *attachFixture {
	f := &attachFixture{
		baseFixture: newBaseFixture(base, base.NewDisk(contract.DiskSize), base.NewDisk(16*contract.MiB), base.Attach(base.NewFormattedDisk("ext4").Image, true)),
		ctx:         t.Context(), image: base.NewImage(contract.DiskSize),
	}
	f.volumes = []attach.Volume{
		{ID: "0", Source: attach.Path(f.disks[0].Path), FSType: "xfs"},
		{ID: "1", Source: attach.Path(f.disks[1].Path), Block: true},
		{ID: "2", Source: loop.Image{Path: f.image}},
	}
	base.Mkdir("w/staging0")
	f.nodes = nodefixture.NewWithConfig(t, base.Rig, attach.Config{
		Namespace: faultNamespace{f.baseFixture}, Kinds: []attach.Source{loop.Image{}}, Timeout: 2 * time.Second, ReleaseTimeout: 50 * time.Millisecond,
	})
	f.restartNode()
	t.Cleanup(func() {
		for _, node := range f.listLoops() {
			assert.NoError(t, base.Backend.DetachLoop(node))
		}
	})
	return f
}

func (f *attachFixture) restartNode() { f.node = f.nodes.NewNode() }

// listLoops returns the loop devices that the Node has attached, upper ones first. A machine can have hundreds, so it
// scans all of them only after an attach.
func (f *attachFixture) listLoops() []string {
	if f.loopsChanged {
		f.loopCandidates, f.loopsChanged = f.FindLoops(slices.Concat(f.FindLoops(f.image), f.backingFiles())...), false
	}
	filterByBacking := func(files ...string) []string {
		return slices.DeleteFunc(slices.Clone(f.loopCandidates), func(node string) bool { return !slices.Contains(files, f.ReadBackingFile(node)) })
	}
	imageLoops := filterByBacking(f.image)
	return append(filterByBacking(slices.Concat(imageLoops, f.backingFiles()[1:])...), imageLoops...)
}

func (f *attachFixture) backingFiles() []string {
	return []string{f.image, f.disks[0].Path, f.disks[1].Path, f.disks[2].Path}
}

func (f *attachFixture) describeState() []string {
	lines := append(f.baseFixture.describeState(), fmt.Sprint(len(f.listLoops()), " loop devices"))
	listed, err := f.node.List(f.ctx)
	for _, v := range listed {
		lines = append(lines, f.normalize(fmt.Sprintln(v.ID, v.Staging, v.Block, v.Kinds, v.Device.Path, v.Device.Size, v.Staged, v.Targets)))
	}
	return append(lines, classifyError(err))
}

// tearDown checks that every volume can still be unstaged, which equal results alone would not show.
func (f *attachFixture) tearDown() []string {
	f.release()
	f.faultCountdown = 0
	var errs []error
	for range 2 { // One volume's mount may have covered another's.
		listed, err := f.node.List(f.ctx)
		errs = append(errs[:0], err)
		for _, v := range listed {
			for _, target := range v.Targets {
				errs = append(errs, f.node.Unpublish(f.ctx, v.ID, target))
			}
			errs = append(errs, f.node.Unstage(f.ctx, v.ID, v.Staging))
		}
	}
	if listed, err := f.node.List(f.ctx); err == nil && len(listed)+len(f.Mounts())+len(f.listLoops()) == 0 {
		return nil
	}
	return append(f.describeState(), fmt.Sprint(errs))
}

// pickDeviation reports whether this step deviates from what kubelet would request.
func pickDeviation(rng *recordingRNG) bool { return rng.IntN(12) == 0 }

// pickVolume returns one of the volumes, sometimes with one field changed.
func (f *attachFixture) pickVolume(rng *recordingRNG) attach.Volume {
	v := f.volumes[pick(rng, 0, 1, 2)]
	switch pick(rng, "", "", "", "", "", "", "", "", "disk", "image", "absent", "block", "access", "type", "options", "group", "never") {
	case "disk":
		v.Source = attach.Path(f.pickDisk(rng).Path)
	case "image":
		v.Source = loop.Image{Path: f.image}
	case "absent":
		v.Source = pick[attach.Source](rng, attach.Path("/dev/blockdock-absent"), loop.Image{Path: "/blockdock-absent"}, attach.Path("relative"))
	case "block":
		v.Block = !v.Block
	case "access":
		v.Access = pick[attach.Access](rng, 1, 2, 3, 4, 5, 6, 7, 8)
	case "type":
		v.FSType = pickFSType(rng)
	case "options":
		v.Options = pickOptions(rng)
	case "group":
		v.FSGroup = &mount.Group{ID: 2000}
	case "never":
		v.NeverFormat = true
	}
	return v
}

func (f *attachFixture) pickAnyPath(rng *recordingRNG) string {
	return f.pickPath(rng, "staging0", "staging1", "staging2", "pod0a", "pod1a", "pod2a", "absent/pod")
}

func (f *attachFixture) pickStaging(rng *recordingRNG, id string) string {
	if pickDeviation(rng) {
		return f.pickAnyPath(rng)
	}
	return f.Path("w/staging" + id)
}

func (f *attachFixture) pickTarget(rng *recordingRNG, id string) string {
	if pickDeviation(rng) {
		return f.pickAnyPath(rng)
	}
	return f.Path("w/pod" + id + pick(rng, "a", "a", "b"))
}

func (f *attachFixture) pickIDAndPath(rng *recordingRNG) (id, path string) {
	id = pickVolumeID(rng)
	if pick(rng, true, false) {
		return id, f.pickStaging(rng, id)
	}
	return id, f.pickTarget(rng, id)
}

func pickVolumeID(rng *recordingRNG) string { return pick(rng, "0", "1", "2") }

func TestAttach(t *testing.T) {
	type fixture = *attachFixture
	compare(t, newAttachFixture, map[string]operation[fixture]{
		"Stage": {10, func(f fixture, rng *recordingRNG) (string, error) {
			v := f.pickVolume(rng)
			return "", f.node.Stage(f.ctx, v, f.pickStaging(rng, v.ID))
		}},
		"Publish": {10, func(f fixture, rng *recordingRNG) (string, error) {
			v := f.pickVolume(rng)
			return "", f.node.Publish(f.ctx, attach.Publication{
				ID: v.ID, Staging: f.pickStaging(rng, v.ID), Target: f.pickTarget(rng, v.ID), Block: v.Block, Options: v.Options, FSGroup: v.FSGroup,
				ReadOnly: pick(rng, false, false, true),
			})
		}},
		"Unpublish": {12, func(f fixture, rng *recordingRNG) (string, error) {
			id := pickVolumeID(rng)
			return "", f.node.Unpublish(f.ctx, id, f.pickTarget(rng, id))
		}},
		"Unstage": {7, func(f fixture, rng *recordingRNG) (string, error) {
			id := pickVolumeID(rng)
			return "", f.node.Unstage(f.ctx, id, f.pickStaging(rng, id))
		}},
		"Mount": {2, func(f fixture, rng *recordingRNG) (string, error) {
			v := f.pickVolume(rng)
			return "", f.node.Mount(f.ctx, v, f.pickTarget(rng, v.ID))
		}},
		"Unmount": {4, func(f fixture, rng *recordingRNG) (string, error) {
			return "", f.node.Unmount(f.ctx, f.pickTarget(rng, pickVolumeID(rng)))
		}},
		"Expand": {3, func(f fixture, rng *recordingRNG) (string, error) {
			id, path := f.pickIDAndPath(rng)
			size, err := f.node.Expand(f.ctx, attach.Expansion{ID: id, Path: path, Size: pick[int64](rng, 0, 0, 8, 384, 512, -1) * contract.MiB})
			return fmt.Sprint(size), err
		}},
		"Stats": {3, func(f fixture, rng *recordingRNG) (string, error) {
			id, path := f.pickIDAndPath(rng)
			stats, err := f.node.Stats(f.ctx, id, path)
			if !stats.Block { // A filesystem's overhead is not modeled to the byte.
				stats.TotalBytes = min(stats.TotalBytes, 1)
			}
			return fmt.Sprint(stats.Block, stats.TotalBytes), err
		}},
		"Health": {3, func(f fixture, rng *recordingRNG) (string, error) {
			id, path := f.pickIDAndPath(rng)
			health, err := f.node.Health(f.ctx, id, path)
			summary, _, _ := strings.Cut(health.Message, ":")
			return fmt.Sprint(health.Abnormal, summary), err
		}},
		"Restart": {1, func(f fixture, _ *recordingRNG) (string, error) {
			f.restartNode()
			return "", nil
		}},
		"Enlarge": {1, func(f fixture, rng *recordingRNG) (string, error) {
			f.disks[pick(rng, 0, 1)].Enlarge(64 * contract.MiB)
			return "", nil
		}},
		"UnmountExternally": {1, func(f fixture, rng *recordingRNG) (string, error) {
			return "", f.Backend.Unmount(f.pickAnyPath(rng), 0)
		}},
		"Fault": {2, fixture.armFault},
		"Write": {2, func(f fixture, rng *recordingRNG) (string, error) {
			return f.writeRandomFile(rng, f.pickTarget(rng, pickVolumeID(rng)))
		}},
		"Hold":     {2, func(f fixture, rng *recordingRNG) (string, error) { return f.holdOpen(f.pickAnyPath(rng)) }},
		"ShutDown": {1, func(f fixture, rng *recordingRNG) (string, error) { return f.shutDownIfWritable(f.pickAnyPath(rng)) }},
	})
}
