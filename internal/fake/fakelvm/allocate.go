package fakelvm

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"
)

// extentRun is a range of consecutive extents of one device.
type extentRun struct {
	device       *device
	first, count int64
}

func (r extentRun) end() int64 { return r.first + r.count }

// allocation is a set of parallel images of equal length, each on its own devices.
type allocation [][]extentRun

func countExtents(runs []extentRun) (extents int64) {
	for _, r := range runs {
		extents += r.count
	}
	return extents
}

func (a allocation) length() int64 {
	if len(a) == 0 {
		return 0
	}
	return countExtents(a[0])
}

func (a allocation) devices() (devices []*device) {
	for _, r := range slices.Concat(a...) {
		if !slices.Contains(devices, r.device) {
			devices = append(devices, r.device)
		}
	}
	return devices
}

func (d *device) usedRuns() (used []extentRun) {
	add := func(a allocation) {
		for _, image := range a {
			for _, r := range image {
				if r.device == d {
					used = append(used, r)
				}
			}
		}
	}
	add(d.group.spare)
	for _, v := range d.group.volumes {
		add(v.images)
		add(v.metadata)
	}
	slices.SortFunc(used, func(a, b extentRun) int { return cmp.Compare(a.first, b.first) })
	return used
}

func (d *device) freeRuns() (free []extentRun) {
	var next int64
	for _, r := range append(d.usedRuns(), extentRun{first: d.extents()}) {
		if r.first > next {
			free = append(free, extentRun{d, next, r.first - next})
		}
		next = r.end()
	}
	return free
}

// freeSpace is the free runs that one command may allocate, in the order of the group's devices. A command allocates all
// that it needs before it changes anything.
type freeSpace [][]extentRun

// findFreeSpace returns the free runs selected by path, path:first-last or @tag or, if named is empty, all.
func (l *LVM) findFreeSpace(g *group, named []string) (free freeSpace, _ error) {
	allowed := map[*device][]extentRun{}
	for _, name := range named {
		first, last := int64(0), int64(math.MaxInt32)
		path, extents, limited := strings.Cut(name, ":")
		if _, err := fmt.Sscanf(extents, "%d-%d", &first, &last); limited && name[0] != '@' && err != nil {
			return nil, newLVMError("Physical extent parsing error at %s", extents)
		}
		namedDevice, _ := l.findDevice(path)
		found := false
		for _, d := range g.devices {
			if d == namedDevice || name[0] == '@' && slices.Contains(d.tags, name[1:]) {
				allowed[d], found = append(allowed[d], extentRun{d, first, last - first + 1}), true
			}
		}
		if !found {
			return nil, newLVMError("Physical Volume %q not found in Volume Group %q", name, g.name)
		}
	}
	for _, d := range g.devices {
		if len(named) == 0 {
			free = append(free, d.freeRuns())
		} else if len(allowed[d]) > 0 {
			free = append(free, intersectRuns(d.freeRuns(), slices.Compact(allowed[d])))
		}
	}
	return free, nil
}

func intersectRuns(a, b []extentRun) (common []extentRun) {
	for _, x := range a {
		for _, y := range b {
			if first, end := max(x.first, y.first), min(x.end(), y.end()); first < end {
				common = append(common, extentRun{x.device, first, end - first})
			}
		}
	}
	return common
}

// allocate returns a with count images that are each longer by extents. It follows lvm's normal policy: directly after
// an image's end, then on the same device, and then in the best-fitting run.
func (s freeSpace) allocate(a allocation, count int, extents int64) (allocation, error) {
	grown := make(allocation, count)
	for i := range a {
		grown[i] = slices.Clone(a[i])
	}
	for extents > 0 {
		chosen := s.chooseRuns(grown, extents)
		if chosen == nil {
			return nil, newLVMError("Insufficient suitable allocatable extents: %d more required", extents*int64(count))
		}
		step := extents
		for _, free := range chosen {
			step = min(step, free.count)
		}
		for i, free := range chosen {
			grown[i] = append(grown[i], extentRun{free.device, free.first, step})
			free.first, free.count = free.first+step, free.count-step
		}
		extents -= step
	}
	return grown, nil
}

// chooseRuns returns a free run for each image, or nil if there are too few.
func (s freeSpace) chooseRuns(a allocation, extents int64) []*extentRun {
	chosen := make([]*extentRun, len(a))
	var others []*extentRun
	for _, runs := range s {
		best := findBestFit(runs, extents)
		if best == nil {
			continue
		}
		i := slices.IndexFunc(a, func(image []extentRun) bool { return len(image) > 0 && image[len(image)-1].device == best.device })
		if i < 0 {
			others = append(others, best)
			continue
		}
		end := a[i][len(a[i])-1].end()
		if next := slices.IndexFunc(runs, func(r extentRun) bool { return r.first == end && r.count > 0 }); next >= 0 {
			chosen[i] = &runs[next]
		} else {
			chosen[i] = findLongestRun(runs)
		}
	}
	slices.SortStableFunc(others, func(a, b *extentRun) int { return cmp.Compare(min(b.count, extents), min(a.count, extents)) })
	for i := range chosen {
		if chosen[i] != nil {
			continue
		}
		if len(others) == 0 {
			return nil
		}
		chosen[i], others = others[0], others[1:]
	}
	return chosen
}

func findLongestRun(runs []extentRun) (best *extentRun) {
	for i, r := range runs {
		if r.count > 0 && (best == nil || r.count > best.count) {
			best = &runs[i]
		}
	}
	return best
}

// findBestFit returns the shortest run that is long enough, or else the longest.
func findBestFit(runs []extentRun, extents int64) *extentRun {
	best := findLongestRun(runs)
	for i, r := range runs {
		if r.count >= extents && r.count <= best.count {
			best = &runs[i]
		}
	}
	return best
}

// forMetadata returns the space for a pool's metadata. Like lvm, it prefers a device without the data, and among those
// the last one with the least space usable for the data.
func (s freeSpace) forMetadata(data allocation, extents int64) freeSpace {
	chosen, minUsable := s, data.length()
	for _, runs := range s {
		if free := findLongestRun(runs); free != nil && free.count >= extents && !slices.Contains(data.devices(), free.device) {
			if usable := min(free.count, data.length()); usable <= minUsable {
				chosen, minUsable = freeSpace{runs}, usable
			}
		}
	}
	return chosen
}
