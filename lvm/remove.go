package lvm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/internal/errdefs"
	"github.com/blockdock/blockdock/internal/task"
)

// Remove erases and removes a volume, a snapshot or an empty pool. It succeeds if name does not exist. It refuses a
// volume that is open (ErrBusy), or has thick snapshots or thin volumes (ErrHasDependants).
//
// The erase makes the next user of the space read zeros. If ctx ends first, it continues and a retry waits for it. After
// a crash the volume is listed as Erasing, and a retry resumes the erase. A thin volume needs no erase, since its pool
// zeroes each block that it allocates.
func (g *Group) Remove(ctx context.Context, name string) error {
	name, err := cleanName("volume", name)
	if err != nil {
		return err
	}
	return g.lockAndRemove(ctx, name, "")
}

// FinishRemovals completes each erase that a crash interrupted, and resumes each volume that a crash left suspended. A
// driver calls it at startup.
func (g *Group) FinishRemovals(ctx context.Context) error {
	return discardResult(g.query(ctx, "finish-removals", g.name, func(ctx context.Context, s *groupState) (noResult, error) {
		errs := []error{g.repairAllMappings(ctx, s)}
		for _, v := range s.volumes {
			if v.State == Erasing && g.host.checkOwned(v.Name, v.Tags) == nil {
				errs = append(errs, g.lockAndRemove(ctx, v.Name, Erasing))
			}
		}
		return withNoResult(errors.Join(errs...))
	}))
}

func (g *Group) lockAndRemove(ctx context.Context, name string, requiredState State) error {
	return discardResult(g.host.runCall(ctx, "remove", name, func(ctx context.Context) (noResult, error) {
		ctx, unlock, err := g.acquireLock(ctx, "volume", name)
		if err != nil {
			return withNoResult(err)
		}
		defer unlock()
		return withNoResult(g.removeByName(ctx, name, requiredState))
	}))
}

// removeByName removes a locked volume if it exists and, unless requiredState is empty, is in that state.
func (g *Group) removeByName(ctx context.Context, name string, requiredState State) error {
	s, err := g.loadFreshState(ctx)
	if err != nil {
		return err
	}
	v := s.byName[name]
	if v == nil && requiredState == "" {
		return g.repairAllMappings(ctx, s) // A killed lvcreate may have suspended the origin without creating the snapshot.
	}
	if v == nil || requiredState != "" && v.State != requiredState {
		return nil
	}
	if err := g.host.checkOwned("volume "+s.qualifiedName(name), v.Tags); err != nil {
		return err
	}
	return g.removeLocked(ctx, s, v)
}

// removeLocked removes a locked volume. s must come from loadFreshState.
func (g *Group) removeLocked(ctx context.Context, s *groupState, v *volumeRecord) error {
	dependents := s.dependents(v)
	if live := slices.DeleteFunc(slices.Clone(dependents), func(d *volumeRecord) bool { return d.State == Erasing }); len(live) > 0 {
		return errdefs.Errorf(ErrHasDependants, "cannot remove %s: %s would be removed too; remove those first", s.qualifiedName(v.Name), formatNames(live))
	}
	if scratch := s.byName[formatScratchName(v.Name)]; scratch != nil && scratch.State == Erasing {
		dependents = append(dependents, scratch)
	}
	if len(dependents) > 0 {
		if err := g.lockAndRemove(ctx, dependents[0].Name, Erasing); err != nil {
			return err
		}
		return g.removeByName(ctx, v.Name, "")
	}

	if v.Layout.Type == ThinPool {
		// The lock prevents the creation of a thin volume between the check below and the erase.
		lockedCtx, unlock, err := g.acquireLock(ctx, "pool", v.Name)
		if err != nil {
			return err
		}
		defer unlock()
		if s, v, err = g.reloadVolume(lockedCtx, v.Name); err != nil {
			return err
		}
		ctx = lockedCtx
		if len(s.dependents(v)) > 0 {
			return errdefs.Errorf(ErrHasDependants, "cannot remove %s: %s was created in the pool concurrently", s.qualifiedName(v.Name), formatNames(s.dependents(v)))
		}
	}
	if err := g.repairMappings(ctx, s, v.pool, v.Name, cmp.Or(v.origin, v.Source)); err != nil {
		return err
	}
	if err := g.eraseIfNeeded(ctx, s, v); err != nil {
		return err
	}
	err := g.runChange(context.WithoutCancel(ctx), s, removeVolume(s.qualifiedName(v.Name)))
	if err == nil {
		return nil
	}
	// A batched command may have failed for another volume.
	if current, reportErr := g.loadFreshState(ctx); reportErr == nil && current.byName[v.Name] == nil {
		return nil
	}
	if busy := g.checkClosed(ctx, s, v.Name); errors.Is(busy, ErrBusy) {
		return busy
	}
	return err
}

// eraseIfNeeded ensures that no later volume can read v's data.
func (g *Group) eraseIfNeeded(ctx context.Context, s *groupState, v *volumeRecord) error {
	// A Pending volume or pool without a source has never held data.
	if g.host.config.NoErase || slices.Contains(v.stateTags, tagPending) && v.Source == "" {
		return nil
	}
	if v.Layout.Type == Thin {
		pool, err := s.findVolume(v.Layout.Pool)
		if err != nil {
			return err
		}
		return g.checkPoolZeroing(s, pool)
	}
	err := g.eraseVolume(ctx, s, v)
	switch {
	case errors.Is(err, errActivationDisabled) && slices.Contains(v.stateTags, tagNoDevice):
		return nil
	case err != nil && !errors.Is(err, ErrBusy) && !errors.Is(err, ErrHasDependants) && !errors.Is(err, ErrInProgress):
		return fmt.Errorf("erase %s, which Config.NoErase would skip: %w", s.qualifiedName(v.Name), err)
	}
	return err
}

func (g *Group) eraseVolume(ctx context.Context, s *groupState, v *volumeRecord) (err error) {
	if v.Layout.Type == ThickSnapshot {
		if s, v, err = g.detachSnapshotStore(ctx, s, v); err != nil {
			return err
		}
	}
	disk, err := g.openForErase(ctx, s, v)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, disk.Close()) }()

	value, resumed := v.findStateTag(tagErasing)
	if !resumed {
		value = "0"
		if err := g.updateStateTags(ctx, s, v.Name, []string{tagErasing + value}, nil); err != nil {
			return err
		}
	}
	ctx = context.WithoutCancel(ctx)
	offset, _ := v.parseOffsetTag(tagErasing)
	return task.RunStep(ctx, "erase", func() error {
		return g.host.zeroFrom(disk, v.Name, offset, func(durable int64) error {
			previous := value
			value = formatInt(durable)
			return g.updateStateTags(ctx, s, v.Name, []string{tagErasing + value}, []string{tagErasing + previous})
		})
	})
}

// detachSnapshotStore splits a thick snapshot's store from its origin, whose writes would otherwise keep filling it.
func (g *Group) detachSnapshotStore(ctx context.Context, s *groupState, v *volumeRecord) (*groupState, *volumeRecord, error) {
	err := g.checkClosed(ctx, s, v.Name)
	if err == nil && v.State != Erasing {
		err = g.updateStateTags(ctx, s, v.Name, []string{tagErasing + "0"}, nil)
	}
	if err == nil {
		err = g.runChange(ctx, s, splitSnapshot(s.qualifiedName(v.Name)))
	}
	if err != nil {
		return nil, nil, err
	}
	return g.reloadVolume(ctx, v.Name)
}

// openForErase opens the device that holds a volume's data for writing, unless the volume is in use.
func (g *Group) openForErase(ctx context.Context, s *groupState, v *volumeRecord) (blockdock.Disk, error) {
	if v.Layout.Type == ThinPool {
		// The pool holds its data device open, but an empty pool stores nothing there.
		layer := v.Name + "_tdata"
		node := "/dev/mapper/" + mapperName(g.name, layer)
		if err := g.ensureDeviceNode(ctx, s, v.Name, layer, node, v.Size); err != nil {
			return nil, err
		}
		if err := g.checkPoolEmpty(ctx, s, v); err != nil {
			return nil, err
		}
		return g.openVolume(ctx, s, layer, node, blockdock.DiskWrite)
	}
	if err := g.ensureActive(ctx, s, v); err != nil {
		return nil, err
	}
	// An exclusive open detects only mounts and holders. The open count also detects a process that has the device open.
	if err := g.checkClosed(ctx, s, v.Name); err != nil {
		return nil, err
	}
	if node, err := g.findDeviceNumber(s, v.Name, v.Path); err != nil {
		return nil, err
	} else if readOnly, _ := g.host.sysfs.Attribute(node, "ro"); readOnly == "1" {
		if err := g.runChange(ctx, s, makeWritable(s.qualifiedName(v.Name))); err != nil {
			return nil, err
		}
	}
	return g.openVolume(ctx, s, v.Name, v.Path, writeExclusive)
}
