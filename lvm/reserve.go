package lvm

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/internal/errdefs"
)

// lvextend makes new extents readable immediately, and a reader that has the device open cannot be paused. So the
// extents are first allocated to a scratch volume and zeroed there, and then lvextend is restricted to them. A kill at
// any step leaves at most the scratch volume, which is tagged as Erasing so that FinishRemovals removes it.

// extendZeroed grows a locked thick volume to size bytes, onto extents that are zero already.
func (g *Group) extendZeroed(ctx context.Context, s *groupState, v *volumeRecord, size int64) (err error) {
	scratch := formatScratchName(v.Name)
	ctx, unlock, err := g.acquireLock(ctx, "volume", scratch)
	if err != nil {
		return err
	}
	defer unlock()
	defer func() {
		if err != nil {
			err = g.rollBackCreate(ctx, scratch, err)
		}
	}()
	spec, err := g.reserveExtents(ctx, s, v, scratch, size)
	if err != nil {
		return err
	}
	ctx = context.WithoutCancel(ctx)
	if err := g.zeroNewVolume(ctx, s, spec, spec.Size); err != nil && !errors.Is(err, errActivationDisabled) {
		return err
	}
	zeroed, err := g.findExtents(ctx, s, scratch, spec.Size)
	if err != nil {
		return err
	}
	// The extents are free between the two commands, so no other call may allocate until both have run.
	lockedCtx, unlockAllocation, err := g.lockAllocation(ctx)
	if err != nil {
		return err
	}
	defer unlockAllocation()
	if err := g.runChange(lockedCtx, s, releaseExtents(s.qualifiedName(scratch))); err != nil {
		return err
	}
	err = g.runChange(lockedCtx, s, extendVolume(s.qualifiedName(v.Name), size).withArgs(formatRanges(zeroed)...))
	if err != nil && g.isAnyAllocated(ctx, s, zeroed) {
		return errdefs.WithCode(blockdock.CodeAborted, fmt.Errorf("the extents that were zeroed for %s are no longer free; retry: %w", s.qualifiedName(v.Name), err))
	}
	return classifyNoSpace(err)
}

// isAnyAllocated reports whether lvm lists any of the ranges as allocated to a volume.
func (g *Group) isAnyAllocated(ctx context.Context, s *groupState, ranges []extentRange) bool {
	all, _ := g.listExtents(ctx, s) // On error, the caller returns its original error.
	return slices.ContainsFunc(all, func(used extentRange) bool {
		return used.owner != "" && slices.ContainsFunc(ranges, func(r extentRange) bool {
			return r.device == used.device && r.start < used.start+used.count && used.start < r.start+r.count
		})
	})
}

func (g *Group) lockAllocation(ctx context.Context) (context.Context, func(), error) {
	return g.host.locks.Acquire(ctx, "free extents of "+g.name)
}

// reserveExtents creates the scratch volume, with one stripe for each image of v, and returns its Spec.
func (g *Group) reserveExtents(ctx context.Context, s *groupState, v *volumeRecord, scratch string, size int64) (Spec, error) {
	storage := s.findStorage(v)
	unit := s.ExtentSize * storage.dataImages()
	oldLength, newLength := v.Size/unit, divideUp(size, unit)
	length := newLength - oldLength
	if storage.Layout.isRAID() {
		length += s.raidMetadataExtents(newLength) - s.raidMetadataExtents(oldLength)
	}
	extents := length * int64(storage.imageCount)
	spec := Spec{Name: scratch, Size: extents * s.ExtentSize, Layout: Layout{Type: Linear}}
	if storage.imageCount > 1 {
		spec.Layout = Layout{Type: Striped, Stripes: storage.imageCount}
	}
	all, err := g.listExtents(ctx, s)
	if err != nil {
		return Spec{}, err
	}
	create := createThick(g.name, scratch, g.newTags(nil, "", tagPending, tagErasing+"0"), spec.Layout, extents, nil)
	checkSpace := func(s *groupState) error { return s.checkSpaceToExtend(v.Layout, size-v.Size) }
	for _, preferred := range listPreferredRanges(all, v.Name, storage.imageCount, length) {
		if err := g.runAllocation(ctx, s, checkSpace, create.withArgs(formatRanges(preferred)...)); !errors.Is(err, ErrNoSpace) {
			return spec, err
		}
	}
	return spec, g.runAllocation(ctx, s, checkSpace, create)
}

// listPreferredRanges follows the order of lvm's own policy: the free extents directly after the volume's, and then
// any on its devices. A set without length extents on each of imageCount devices is left out.
func listPreferredRanges(all []extentRange, name string, imageCount int, length int64) [][]extentRange {
	owned := filterRanges(all, func(r extentRange) bool { return r.belongsTo(name) })
	sameDevice := filterRanges(all, func(r extentRange) bool {
		return r.owner == "" && slices.ContainsFunc(owned, func(o extentRange) bool { return o.device == r.device })
	})
	adjacent := filterRanges(sameDevice, func(r extentRange) bool {
		return slices.ContainsFunc(owned, func(o extentRange) bool { return o.device == r.device && o.start+o.count == r.start })
	})
	return slices.DeleteFunc([][]extentRange{adjacent, sameDevice}, func(ranges []extentRange) bool {
		free := map[string]int64{}
		for _, r := range ranges {
			free[r.device] += r.count
		}
		deviceCount := 0
		for _, count := range free {
			if count >= length {
				deviceCount++
			}
		}
		return deviceCount < imageCount
	})
}

// findStorage returns the volume whose images hold v's data: the hidden origin of a cached volume, or else v.
func (s *groupState) findStorage(v *volumeRecord) *volumeRecord {
	for _, suffix := range []string{"_corig]", "_wcorig]"} {
		if origin := s.byName["["+v.Name+suffix]; origin != nil {
			return origin
		}
	}
	return v
}

// dataImages counts the images that hold distinct data, also for the types that Create does not make.
func (v *volumeRecord) dataImages() int64 {
	switch v.Layout.Type {
	case "raid0":
		return int64(v.imageCount)
	case "raid4":
		return int64(max(1, v.imageCount-1))
	}
	return v.Layout.dataStripes()
}
