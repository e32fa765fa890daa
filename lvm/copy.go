package lvm

import (
	"context"
	"errors"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/internal/errdefs"
	"github.com/blockdock/blockdock/internal/ondisk/blank"
	"github.com/blockdock/blockdock/internal/task"
	"github.com/blockdock/blockdock/internal/validate"
)

const copyChunkSize = 4 * mib

// createCopy makes a clone or restores a snapshot. The caller holds the locks of both volumes.
func (g *Group) createCopy(ctx context.Context, s *groupState, spec Spec) error {
	source, err := g.findSource(ctx, s, spec.Source)
	if err != nil {
		return err
	}
	// A size below the source's is rounded up, unless that exceeds the limit.
	sizeBounds := bounds{max(spec.Size, source.Size), spec.Limit}
	if sizeBounds.validate() != nil {
		return errdefs.Errorf(ErrOutOfRange, "the source %s has %s, more than the limit %s", source.Name, formatSize(source.Size), formatSize(spec.Limit))
	}
	size, err := sizeBounds.roundToUnit(s.ExtentSize * spec.Layout.dataStripes())
	if err != nil {
		return err
	}
	stateTags := append(filesystemOnlyTags(spec.FilesystemOnly || source.FilesystemOnly), tagPending, tagCopyOf+source.Name)
	if spec.Layout.Type == Thin && spec.Layout == source.Layout {
		err = g.createThinClone(ctx, s, source, spec, size, stateTags)
	} else if err = g.allocateVolume(ctx, s, spec, size, stateTags...); err == nil {
		err = g.copyFromSource(context.WithoutCancel(ctx), source, spec)
	}
	if err != nil {
		return err
	}
	return g.updateStateTags(context.WithoutCancel(ctx), s, spec.Name, nil, []string{tagPending})
}

// findSource returns the volume that a snapshot or copy is made from, with its mappings repaired.
func (g *Group) findSource(ctx context.Context, s *groupState, name string) (*volumeRecord, error) {
	v, err := g.findUsableVolume(s, name)
	if err != nil {
		return nil, err
	}
	if v.Layout.Type == ThinPool {
		return nil, errdefs.Errorf(ErrInvalid, "%s is a thin pool, which cannot be a source", s.qualifiedName(name))
	}
	return v, g.repairMappings(ctx, s, v.pool, name)
}

// createThinClone makes a copy within one pool as a thin snapshot, which moves no data.
func (g *Group) createThinClone(ctx context.Context, s *groupState, source *volumeRecord, spec Spec, size int64, stateTags []string) error {
	commands := []command{createThinSnapshot(s.qualifiedName(source.Name), spec.Name, g.newTags(spec.Tags, spec.Label, stateTags...), "n").withArgs(spec.ExtraArgs...)}
	if size > source.Size {
		commands = append(commands, extendVolume(s.qualifiedName(spec.Name), size))
	}
	if err := g.runPoolAllocation(ctx, spec.Layout.Pool, size, commands...); err != nil {
		return err
	}
	s, v, err := g.reloadVolume(ctx, spec.Name)
	if err != nil {
		return err
	}
	return g.ensureActive(ctx, s, v)
}

// copyFromSource copies a point-in-time image of source into the new volume.
func (g *Group) copyFromSource(ctx context.Context, source *volumeRecord, spec Spec) error {
	s, target, err := g.reloadVolume(ctx, spec.Name)
	if err != nil {
		return err
	}
	for _, v := range []*volumeRecord{target, source} {
		if err := g.ensureActive(ctx, s, v); err != nil {
			return err
		}
	}
	status, err := g.readStatus(ctx, s, source.Name)
	switch {
	case err != nil:
		return err
	case source.Layout.Type == ThickSnapshot && status.Problem != "":
		return errdefs.WithCode(blockdock.CodeFailedPrecondition, errdefs.Errorf(ErrUnreadable, "cannot restore %s: %s", s.qualifiedName(source.Name), status.Problem))
	case source.Layout.Type == ThickSnapshot, !status.Open && (source.IsSnapshot || source.Layout.Type != Thin && s.largestVolumeSize(Layout{}) == 0):
		return g.copyData(ctx, s, source, target)
	}

	// A source that may be written during the copy is read through a snapshot. The snapshot is created in state Erasing,
	// so that FinishRemovals and Remove clean it up after a crash.
	scratch := formatScratchName(target.Name)
	ctx, unlock, err := g.acquireLock(ctx, "volume", scratch)
	if err != nil {
		return err
	}
	defer unlock()
	tags := g.newTags(nil, "", tagErasing+"0", tagSnapshotOf+source.Name)
	if source.Layout.Type == Thin {
		err = g.runPoolAllocation(ctx, source.Layout.Pool, 0, createThinSnapshot(s.qualifiedName(source.Name), scratch, tags, "y"))
	} else {
		// The store only has to hold what is written during the copy. If it overflows, reads from the snapshot fail.
		store := maxStoreSize(source.Size, s.ExtentSize)
		if !status.Open {
			store = roundUp(store/8, s.ExtentSize)
		}
		err = g.takeThickSnapshot(ctx, s, source, scratch, tags, max(s.ExtentSize, min(store, s.largestVolumeSize(Layout{}))))
	}
	var snapshot *volumeRecord
	if err == nil {
		s, snapshot, err = g.reloadVolume(ctx, scratch)
	}
	if err == nil {
		err = g.ensureActive(ctx, s, snapshot)
	}
	if err == nil {
		err = g.copyData(ctx, s, snapshot, target)
	}
	return errors.Join(err, g.removeByName(ctx, scratch, Erasing))
}

func formatScratchName(target string) string { return "copy." + validate.Digest(target)[:16] }

// copyData opens both devices exclusively, so that neither can be mounted during the copy.
func (g *Group) copyData(ctx context.Context, s *groupState, source, target *volumeRecord) error {
	from, err := g.openVolume(ctx, s, source.Name, source.Path, blockdock.DiskExclusive)
	if err != nil {
		return err
	}
	defer from.Close()
	to, err := g.openVolume(ctx, s, target.Name, target.Path, writeExclusive)
	if err != nil {
		return err
	}
	defer to.Close()
	size, thin := from.Info().Size, target.Layout.Type == Thin
	// In a pool that does not zero, the unwritten part of a chunk holds stale data.
	pool := s.byName[target.pool]
	sparse := thin && pool != nil && (pool.zeroes || copyChunkSize%pool.chunkSize == 0)
	err = task.RunStep(ctx, "copy", func() error {
		for offset := int64(0); offset < size; offset += copyChunkSize {
			chunk := blockdock.Range{Offset: offset, Length: min(copyChunkSize, size-offset)}
			if err := copyRange(from, to, chunk, sparse); err != nil {
				return err
			}
			g.host.config.Progress(Progress{Work: "copy", Subject: target.Name, Done: chunk.End(), Total: size})
		}
		return nil
	})
	switch {
	case err != nil:
		return err
	case thin:
		return to.Sync()
	}
	return g.zeroNewSpace(ctx, to, target.Name, size, target.FilesystemOnly)
}

// copyRange skips all-zero chunks if the target is sparse, since it already reads as zeros.
func copyRange(from, to blockdock.Disk, chunk blockdock.Range, sparse bool) error {
	var writeErr error
	readErr := from.Read([]blockdock.Range{chunk}, func(_ int, data []byte) {
		if !blank.IsZero(data) {
			writeErr = to.WriteAt(data, chunk.Offset)
		} else if !sparse {
			writeErr = to.Zero(chunk)
		}
	})
	return errors.Join(readErr, writeErr)
}
