package lvm

import (
	"cmp"
	"slices"
	"sort"
)

// This file models lvm's allocator under its default policy. For a volume that needs several devices in parallel, an
// optimal packing would report more capacity than lvcreate can allocate.

// largestVolumeSize returns the size of the largest thick volume with layout l that can be allocated.
func (s *groupState) largestVolumeSize(l Layout) int64 {
	var free int64
	for _, run := range slices.Concat(s.freeRuns()...) {
		free += run
	}
	images := l.imageCount()
	if images == 1 {
		return free * s.ExtentSize
	}
	extents := sort.Search(int(free)/images, func(n int) bool {
		length := int64(n + 1)
		if l.isRAID() {
			length += s.raidMetadataExtents(length)
		}
		return !fitsParallelImages(s.freeRuns(), images, geometries[l.Type].parity, length)
	})
	return int64(extents) * l.dataStripes() * s.ExtentSize
}

// freeRuns returns the free runs of each device that lvm would allocate from, longest first.
func (s *groupState) freeRuns() (devices [][]int64) {
	if s.isPartial() {
		return nil
	}
	for _, d := range s.devices {
		if d.allocatable {
			devices = append(devices, sortLongestFirst(slices.Clone(d.freeRunLengths)))
		}
	}
	return devices
}

func sortLongestFirst(runs []int64) []int64 {
	runs = slices.DeleteFunc(runs, func(length int64) bool { return length == 0 })
	slices.SortFunc(runs, func(a, b int64) int { return cmp.Compare(b, a) })
	return runs
}

// raidMetadataExtents returns the metadata extents of each RAID image: two superblocks, and one bit per 2 MiB region.
func (s *groupState) raidMetadataExtents(extents int64) int64 {
	return divideUp(8*kib+divideUp(extents*s.ExtentSize/(2*mib), 8), s.ExtentSize)
}

// candidate is the free run chosen on one device, and its usable length.
type candidate struct {
	device, run int
	length      int64
}

// fitsParallelImages reports whether lvm can allocate needed extents for each image. In each round lvm takes the longest
// candidates: from the devices that already hold data of the volume if there are enough, and otherwise from all. Until
// one of the first round's devices is full, it takes the longest runs of those devices.
func fitsParallelImages(devices [][]int64, images, parity int, needed int64) bool {
	holdsData := make([]bool, len(devices))
	for round, onFirstDevices := 0, true; needed > 0; round++ {
		candidates := collectCandidates(devices, needed, holdsData, onFirstDevices)
		if len(candidates) < images {
			onFirstDevices = round == 0 && parity == 0
			candidates = collectCandidates(devices, needed, nil, false)
		}
		if len(candidates) < images {
			return false
		}
		slices.SortStableFunc(candidates, func(a, b candidate) int { return cmp.Compare(b.length, a.length) })
		step := candidates[images-1].length
		for i, o := range candidates[:images] {
			devices[o.device][o.run] -= step
			devices[o.device] = sortLongestFirst(devices[o.device])
			holdsData[o.device] = holdsData[o.device] || i < images-parity
		}
		needed -= step
	}
	return true
}

// collectCandidates chooses one run on each preferred device, or on every device if preferred is nil. Unless longest is
// set, that is the shortest run of a preferred device, and the shortest sufficient run of any other.
func collectCandidates(devices [][]int64, needed int64, preferred []bool, longest bool) (candidates []candidate) {
	for device, runs := range devices {
		if len(runs) == 0 || preferred != nil && !preferred[device] {
			continue
		}
		chosen := 0
		for i := 1; !longest && i < len(runs) && (preferred != nil || runs[i] >= needed); i++ {
			// lvm reinserts the remainder of a run further down its sorted list, and continues from there.
			if remainder := runs[chosen] - needed; remainder <= 0 || runs[i] < remainder {
				chosen = i
			}
		}
		candidates = append(candidates, candidate{device, chosen, min(runs[chosen], needed)})
	}
	return candidates
}
