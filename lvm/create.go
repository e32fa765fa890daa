package lvm

import (
	"cmp"
	"context"
	"errors"
	"path"
	"slices"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/internal/errdefs"
	"github.com/blockdock/blockdock/internal/task"
)

// Create creates a volume, or with Spec.Source a clone or a restored snapshot, and returns it active. What was not
// copied from a source reads as zeros. With Spec.FilesystemOnly, that holds only for the ranges of the blank check.
//
// An existing volume with the same layout and source, whose size is within the bounds, is returned with its data
// unchanged. Any other volume with that name gives ErrConflict. A volume is Pending until it is complete, and a retry of
// the call completes it.
func (g *Group) Create(ctx context.Context, spec Spec) (Volume, error) {
	spec, err := g.cleanSpec(spec)
	if err != nil {
		return Volume{}, err
	}
	names := []string{spec.Name}
	if spec.Source != "" {
		names = append(names, spec.Source)
	}
	return g.withVolumeLocks(ctx, "create", names, func(ctx context.Context, s *groupState) (Volume, error) {
		if spec.Source != "" { // A source that has since been removed may have had FilesystemOnly.
			source := s.byName[spec.Source]
			spec.FilesystemOnly = spec.FilesystemOnly || source == nil || source.FilesystemOnly
		}
		s, v, err := g.findOrClearVolume(ctx, s, spec.Name, spec.checkSatisfied)
		switch {
		case err != nil:
			return Volume{}, err
		case v != nil:
			if err := g.ensureActive(ctx, s, v); err != nil && !errors.Is(err, errActivationDisabled) {
				return Volume{}, err
			}
			return g.describeVolume(s, v)
		case spec.Source != "":
			err = g.createCopy(ctx, s, spec)
		default:
			err = g.createEmpty(ctx, s, spec)
		}
		if err != nil {
			return Volume{}, g.rollBackCreate(ctx, spec.Name, err)
		}
		return g.describeCurrentVolume(ctx, spec.Name)
	})
}

// findOrClearVolume returns the Ready volume with that name and the result of checkMatches, or nil if the name is
// unused. A volume that an earlier call left incomplete was never returned to a caller, so it is removed.
func (g *Group) findOrClearVolume(ctx context.Context, s *groupState, name string, checkMatches func(*volumeRecord) error) (*groupState, *volumeRecord, error) {
	v := s.byName[name]
	if v != nil && v.State != Ready {
		var err error
		if s, err = g.loadFreshState(ctx); err != nil {
			return nil, nil, err
		}
		v = s.byName[name]
	}
	if v == nil {
		return s, nil, nil
	}
	if err := g.host.checkOwned("volume "+s.qualifiedName(name), v.Tags); err != nil {
		return nil, nil, err
	}
	if v.State == Ready {
		return s, v, checkMatches(v)
	}
	g.host.config.Logger.InfoContext(ctx, "removing an incomplete volume before recreating it", "volume", s.qualifiedName(name), "state", v.State)
	if err := g.removeLocked(ctx, s, v); err != nil {
		return nil, nil, err
	}
	s, err := g.loadCachedState(ctx)
	return s, nil, err
}

// rollBackCreate removes the Pending volume that a failed call created, since callers do not retry after a final error.
func (g *Group) rollBackCreate(ctx context.Context, name string, cause error) error {
	if _, isToolError := errors.AsType[*ToolError](cause); !isToolError && g.isKnownAbsent(name) {
		return cause
	}
	ctx, cancel := task.WithUndoTimeout(ctx)
	defer cancel()
	s, err := g.loadFreshState(ctx)
	if err == nil {
		switch v := s.byName[name]; {
		case v == nil:
			return cause
		case slices.Contains(v.stateTags, tagPending) && g.host.checkOwned(name, v.Tags) == nil:
			if err = g.removeLocked(ctx, s, v); err == nil {
				return cause
			}
		}
	}
	return errdefs.WithCode(blockdock.CodeUnavailable, errors.Join(cause, err))
}

// isKnownAbsent reports whether the cached state is current and lacks the volume. It does not run lvm.
func (g *Group) isKnownAbsent(name string) bool {
	s := g.latest.Load()
	return s.byName[name] == nil && g.isCurrent(s)
}

func (g *Group) createEmpty(ctx context.Context, s *groupState, spec Spec) error {
	size, err := spec.bounds().roundToUnit(s.ExtentSize * spec.Layout.dataStripes())
	if err != nil {
		return err
	}
	if err := g.allocateVolume(ctx, s, spec, size, append(filesystemOnlyTags(spec.FilesystemOnly), tagPending)...); err != nil {
		return err
	}
	ctx = context.WithoutCancel(ctx)
	var stateTags []string
	if err := g.zeroNewVolume(ctx, s, spec, size); errors.Is(err, errActivationDisabled) {
		stateTags = []string{tagNoDevice}
	} else if err != nil {
		return err
	}
	return g.updateStateTags(ctx, s, spec.Name, stateTags, []string{tagPending})
}

// allocateVolume runs lvcreate if there is enough free space.
func (g *Group) allocateVolume(ctx context.Context, s *groupState, spec Spec, size int64, stateTags ...string) error {
	tags := g.newTags(spec.Tags, spec.Label, stateTags...)
	if spec.Layout.Type == Thin {
		return g.runPoolAllocation(ctx, spec.Layout.Pool, size, createThin(g.name, spec.Name, tags, spec.Layout.Pool, size, spec.ExtraArgs))
	}
	if spec.Layout.StripeSize > s.ExtentSize {
		return errdefs.Errorf(ErrInvalid, "the stripe size %s exceeds the extent size of group %s, %s",
			formatSize(spec.Layout.StripeSize), g.name, formatSize(s.ExtentSize))
	}
	return g.runAllocation(ctx, s, func(s *groupState) error { return s.checkFreeSpace(spec.Layout, size) },
		createThick(g.name, spec.Name, tags, spec.Layout, size/s.ExtentSize, spec.ExtraArgs))
}

// runAllocation runs a command that allocates free extents. If the command loses a race for them, the error includes the
// current free space.
func (g *Group) runAllocation(ctx context.Context, s *groupState, checkSpace func(*groupState) error, c command) error {
	if err := checkSpace(s); err != nil {
		return err
	}
	lockedCtx, unlock, err := g.lockAllocation(ctx)
	if err != nil {
		return err
	}
	err = g.runChange(lockedCtx, s, c)
	unlock()
	if _, isToolError := errors.AsType[*ToolError](err); !isToolError {
		return err
	}
	if current, viewErr := g.loadCachedState(ctx); viewErr == nil {
		if spaceErr := checkSpace(current); spaceErr != nil {
			return errors.Join(spaceErr, err)
		}
	}
	return classifyNoSpace(err)
}

// zeroNewVolume activates a newly allocated volume, and zeroes it unless its pool does. errActivationDisabled means that
// the volume has no device and needs no further zeroing.
func (g *Group) zeroNewVolume(ctx context.Context, s *groupState, spec Spec, size int64) error {
	node := path.Join("/dev", g.name, spec.Name) // This avoids a report. ensureDeviceNode verifies the path.
	switch err := g.ensureDeviceNode(ctx, s, spec.Name, spec.Name, node, size); {
	case errors.Is(err, errActivationDisabled) && spec.Layout.Type != Thin && !spec.FilesystemOnly:
		return cmp.Or(task.RunStep(ctx, "erase", func() error { return g.zeroExtents(ctx, s, spec.Name, size) }), err)
	case err != nil || spec.Layout.Type == Thin:
		return err
	}
	disk, err := g.openVolume(ctx, s, spec.Name, node, writeExclusive)
	if err != nil {
		return err
	}
	return errors.Join(g.zeroNewSpace(ctx, disk, spec.Name, 0, spec.FilesystemOnly), disk.Close())
}

// zeroNewSpace zeroes a thick volume from offset to its end or, if filesystemOnly, the ranges of the blank check there.
func (g *Group) zeroNewSpace(ctx context.Context, disk blockdock.Disk, name string, offset int64, filesystemOnly bool) error {
	if filesystemOnly {
		return zeroBlankRanges(ctx, disk, offset)
	}
	return task.RunStep(ctx, "erase", func() error { return g.host.zeroFrom(disk, name, offset, nil) })
}
