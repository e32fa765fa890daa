package fakelvm

import (
	"bytes"
	"maps"
	"slices"
	"syscall"
)

// A thick snapshot's store has a header, and then an index chunk before each 256 chunks of data.
const (
	snapshotChunk  = 4 * kib
	chunksPerIndex = 256
)

func computeStoreSize(chunks int64) int64 {
	return (2 + chunks + chunks/chunksPerIndex) * snapshotChunk
}

func (v *volume) initSnapshot(c *command, originName string, free freeSpace) error {
	origin, err := v.group.findVolume(originName)
	switch {
	case err != nil:
		return err
	case origin.kind == thickSnapshot || origin.kind == thinPool:
		return newLVMError("Snapshots of a %s are not supported", origin.kind)
	case c.has("extents"):
		images, err := free.allocate(nil, 1, min(c.intOption("extents"), divideUp(computeStoreSize(origin.size/snapshotChunk), v.group.extentSize)))
		if err != nil {
			return err
		}
		v.kind, v.origin, v.originSize, v.snapshotData = thickSnapshot, origin, origin.size, origin.bytes.Copy(0, origin.size)
		v.assignExtents(images)
	case origin.kind == thin:
		v.kind, v.origin, v.pool, v.lineage = thin, origin, origin.pool, origin.lineage
		v.size, v.bytes, v.skipsActivation = origin.size, origin.bytes.Copy(0, origin.size), c.stringOption("setactivationskip") != "n"
	default:
		return newLVMError("Please specify either size or extents with snapshots")
	}
	return nil
}

// exceptions returns where a thick snapshot differs from its origin.
func (v *volume) exceptions() []int64 {
	differing := maps.Collect(v.origin.bytes.Blocks(0, v.originSize))
	for offset, data := range v.snapshotData.Blocks(0, v.originSize) {
		if bytes.Equal(bytes.TrimRight(data, "\x00"), bytes.TrimRight(differing[offset], "\x00")) {
			delete(differing, offset)
		} else {
			differing[offset] = data
		}
	}
	return slices.Sorted(maps.Keys(differing))
}

func (v *volume) snapshotPercent() float64 {
	if v.invalid {
		return 100
	}
	if changed := int64(len(v.exceptions())); changed > 0 {
		return computePercent(computeStoreSize(changed), v.size)
	}
	return 0
}

// invalidateOverflows invalidates each snapshot whose store has overflowed. The kernel does that at the overflowing
// write, and the fake at the start of the next command.
func (l *LVM) invalidateOverflows() {
	for _, g := range l.groups {
		for _, v := range g.volumes {
			if v.kind != thickSnapshot || v.invalid || v.size >= computeStoreSize(v.originSize/snapshotChunk) {
				continue
			}
			v.invalid = computeStoreSize(int64(len(v.exceptions()))) > v.size
			if v.invalid && v.isActive() {
				v.disk.FailIO(syscall.EIO)
			}
		}
	}
}

// convertToLinear turns a thick snapshot into a plain volume that holds its store, and so some of the origin's old data.
func (v *volume) convertToLinear() {
	for i, offset := range v.exceptions() {
		if storeOffset := computeStoreSize(int64(i)); storeOffset < v.size {
			v.bytes.Paste(storeOffset, v.snapshotData, offset, snapshotChunk)
		}
	}
	v.kind, v.origin, v.snapshotData, v.invalid = linear, nil, nil, false
}

func (l *LVM) splitSnapshot(c *command, v *volume) error {
	if !c.has("splitsnapshot") || v.kind != thickSnapshot {
		return newLVMError("Command on LV %s does not accept its type, or is not --splitsnapshot", v.qualifiedName())
	}
	return l.update(v.group, func() error {
		wasActive := v.isActive()
		if err := l.removeDisk(v); err != nil {
			return err
		}
		v.convertToLinear()
		if wasActive {
			return l.activate(v)
		}
		return nil
	})
}
