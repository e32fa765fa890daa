package lvm

import (
	"context"
	"errors"

	"github.com/blockdock/blockdock/internal/errdefs"
)

// Extend grows a volume to at least size bytes, rounded up to whole extents and, unless limit is zero, to no more than
// limit. A volume that is large enough is unchanged, so it never shrinks. Package mount or attach grows the filesystem
// on it.
//
// The new extents are zeroed before they are added to the volume, which may be open meanwhile. If ctx ends first, the
// zeroing continues and a retry waits for it. With FilesystemOnly, Extend only keeps a blank volume blank.
//
// LVM cannot extend the origin of a thick snapshot while either is open, which gives ErrBusy.
func (g *Group) Extend(ctx context.Context, name string, size, limit int64) (Volume, error) {
	sizeBounds := bounds{size, limit}
	if err := sizeBounds.validate(); err != nil {
		return Volume{}, err
	}
	return g.modifyVolume(ctx, "extend", name, func(ctx context.Context, s *groupState, v *volumeRecord) (Volume, error) {
		if err := g.resumeExtend(ctx, s, v); err != nil {
			return Volume{}, err
		}
		if scratch := s.byName[formatScratchName(v.Name)]; scratch != nil { // Left by an interrupted call.
			if err := g.lockAndRemove(ctx, scratch.Name, Erasing); err != nil {
				return Volume{}, err
			}
		}
		s, v, err := g.reloadVolume(ctx, v.Name)
		if err != nil {
			return Volume{}, err
		}
		if v.Size < size {
			if err := g.extendToSize(ctx, s, v, sizeBounds); err != nil {
				return Volume{}, err
			}
		}
		return g.describeCurrentVolume(ctx, v.Name)
	})
}

// resumeExtend completes an extension that was interrupted after its metadata was written.
func (g *Group) resumeExtend(ctx context.Context, s *groupState, v *volumeRecord) error {
	if node, err := g.findDeviceNumber(s, v.Name, v.Path); err != nil {
		return err
	} else if !node.IsZero() {
		if err := g.ensureActive(ctx, s, v); err != nil {
			return err
		}
	}
	return g.zeroPendingGrowth(ctx, s, v)
}

func (g *Group) extendToSize(ctx context.Context, s *groupState, v *volumeRecord, sizeBounds bounds) error {
	if v.Layout.Type == ThinPool || v.Layout.Type == ThickSnapshot {
		return errdefs.Errorf(ErrInvalid, "%s has type %s, which Extend does not support; ExtendPool grows a pool", s.qualifiedName(v.Name), v.Layout.Type)
	}
	size, err := sizeBounds.roundToUnit(s.ExtentSize * v.Layout.dataStripes())
	if err != nil {
		return err
	}
	extendCommand := extendVolume(s.qualifiedName(v.Name), size)
	if v.Layout.Type == Thin {
		return g.runPoolAllocation(ctx, v.Layout.Pool, size-v.Size, extendCommand)
	}
	checkSpace := func(s *groupState) error { return s.checkSpaceToExtend(v.Layout, size-v.Size) }
	if err := checkSpace(s); err != nil {
		return err
	}
	before, err := g.describeVolume(s, v)
	if err != nil {
		return err
	}
	if v.FilesystemOnly {
		err = g.tagGrowingIfBlank(ctx, s, v)
	}
	if err == nil && len(s.dependents(v)) > 0 {
		err = g.ensureInactive(ctx, s, v)
	}
	switch {
	case err != nil:
	case v.FilesystemOnly, v.Layout.Type == "vdo": // VDO grows without new extents, and reads zeros where it is unwritten.
		err = g.runAllocation(ctx, s, checkSpace, extendCommand)
	default:
		err = g.extendZeroed(ctx, s, v, size)
	}
	return errors.Join(err, g.finishExtend(context.WithoutCancel(ctx), v.Name, before.Active))
}

// tagGrowingIfBlank records that a blank volume must stay blank. The blank check also reads the new end of the volume,
// which may hold another volume's data.
func (g *Group) tagGrowingIfBlank(ctx context.Context, s *groupState, v *volumeRecord) error {
	switch allZero, err := g.isVolumeBlank(ctx, s, v, v.Size); {
	case errors.Is(err, errActivationDisabled):
		return nil
	case !allZero:
		return err
	}
	return g.updateStateTags(ctx, s, v.Name, []string{tagGrowing + formatInt(v.Size)}, nil)
}

// finishExtend runs after every attempt to extend, successful or not, and restores the volume's activation state.
func (g *Group) finishExtend(ctx context.Context, name string, wasActive bool) error {
	s, v, err := g.reloadVolume(ctx, name)
	if err == nil {
		err = g.zeroPendingGrowth(ctx, s, v)
	}
	switch {
	case err != nil:
		return err
	case wasActive:
		return g.ensureActive(ctx, s, v)
	}
	if current, err := g.describeVolume(s, v); err != nil || !current.Active {
		return err
	}
	// The volume may be open through another path, although its node was missing.
	if err := g.ensureInactive(ctx, s, v); !errors.Is(err, ErrBusy) {
		return err
	}
	return nil
}

// isVolumeBlank reports whether the volume, truncated to size bytes, passes the blank check.
func (g *Group) isVolumeBlank(ctx context.Context, s *groupState, v *volumeRecord, size int64) (bool, error) {
	if err := g.ensureActive(ctx, s, v); err != nil {
		return false, err
	}
	disk, err := g.openVolume(ctx, s, v.Name, v.Path, 0)
	if err != nil {
		return false, err
	}
	defer disk.Close()
	return isDiskBlank(disk, size)
}

// zeroPendingGrowth zeroes the new space of a volume that has tagGrowing, and removes the tag. The tag may be stale, so
// the space is zeroed only if the volume is not open and is still blank.
func (g *Group) zeroPendingGrowth(ctx context.Context, s *groupState, v *volumeRecord) error {
	value, growing := v.findStateTag(tagGrowing)
	if !growing {
		return nil
	}
	if oldSize, valid := v.parseOffsetTag(tagGrowing); valid && oldSize < v.Size {
		if err := g.ensureActive(ctx, s, v); err != nil {
			return err
		}
		if err := g.zeroGrowthIfBlank(ctx, s, v, oldSize); err != nil && !errors.Is(err, ErrBusy) {
			return err
		}
	}
	return g.updateStateTags(ctx, s, v.Name, nil, []string{tagGrowing + value})
}

func (g *Group) zeroGrowthIfBlank(ctx context.Context, s *groupState, v *volumeRecord, oldSize int64) (err error) {
	// The user of a raw volume opens it without O_EXCL, and may already be writing to the new space.
	if err := g.checkClosed(ctx, s, v.Name); err != nil {
		return err
	}
	disk, err := g.openVolume(ctx, s, v.Name, v.Path, writeExclusive)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, disk.Close()) }()
	if allZero, err := isDiskBlank(disk, oldSize); !allZero || disk.Info().ReadOnly {
		return err
	}
	return g.zeroNewSpace(ctx, disk, v.Name, oldSize, v.FilesystemOnly)
}
