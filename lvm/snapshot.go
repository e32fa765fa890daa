package lvm

import (
	"cmp"
	"context"

	"github.com/blockdock/blockdock/internal/errdefs"
)

// SnapshotSpec describes a snapshot to take. Name, Label and Tags are as in Spec.
type SnapshotSpec struct {
	Name, Label string
	// Source is the volume.
	Source string
	Tags   []string
	// StoreSize is the size of a thick snapshot's copy-on-write store. A snapshot whose store overflows becomes invalid.
	// The default is enough for every block to change. A thin snapshot has no store.
	StoreSize int64
}

// Snapshot takes a point-in-time snapshot of a volume. A mounted filesystem is frozen briefly. An existing snapshot of
// the same source satisfies the call.
//
// The snapshot of a thin volume is thin, inactive and independent of its source, and counts against the pool's
// overcommit ratio at its full size. That of a thick volume has to be removed before its source.
func (g *Group) Snapshot(ctx context.Context, spec SnapshotSpec) (_ Volume, err error) {
	spec.Name, err = g.cleanNewName(spec.Name, spec.Label)
	if err != nil {
		return Volume{}, err
	}
	spec.Source, err = cleanName("source", spec.Source)
	if err != nil {
		return Volume{}, err
	}
	spec.Tags, err = cleanTags(spec.Tags)
	if err != nil {
		return Volume{}, err
	}
	if err := (bounds{size: spec.StoreSize}).validate(); err != nil {
		return Volume{}, err
	}
	return g.withVolumeLocks(ctx, "snapshot", []string{spec.Name, spec.Source}, func(ctx context.Context, s *groupState) (Volume, error) {
		s, v, err := g.findOrClearVolume(ctx, s, spec.Name, spec.checkSatisfied)
		if err != nil {
			return Volume{}, err
		} else if v != nil {
			return g.describeVolume(s, v)
		}
		if err := g.createSnapshot(ctx, s, spec); err != nil {
			return Volume{}, g.rollBackCreate(ctx, spec.Name, err)
		}
		return g.describeCurrentVolume(ctx, spec.Name)
	})
}

func (spec SnapshotSpec) checkSatisfied(v *volumeRecord) error {
	if !v.IsSnapshot {
		return errdefs.Errorf(ErrConflict, "%s exists and is not a snapshot", v.Name)
	}
	return checkSameOrigin(v, spec.Label, spec.Source)
}

func (g *Group) createSnapshot(ctx context.Context, s *groupState, spec SnapshotSpec) error {
	source, err := g.findSource(ctx, s, spec.Source)
	if err != nil {
		return err
	}
	// lvcreate writes the metadata first, and may be killed before the kernel has taken the snapshot.
	tags := g.newTags(spec.Tags, spec.Label, append(filesystemOnlyTags(source.FilesystemOnly), tagSnapshotOf+source.Name, tagPending)...)
	switch source.Layout.Type {
	case ThickSnapshot:
		return errdefs.Errorf(ErrInvalid, "%s is a thick snapshot, which LVM cannot snapshot; restore it to a volume first", s.qualifiedName(source.Name))
	case Thin:
		err = g.runPoolAllocation(ctx, source.Layout.Pool, source.Size, createThinSnapshot(s.qualifiedName(source.Name), spec.Name, tags, "y"))
	default:
		full := maxStoreSize(source.Size, s.ExtentSize)
		err = g.takeThickSnapshot(ctx, s, source, spec.Name, tags, min(full, roundUp(cmp.Or(spec.StoreSize, full), s.ExtentSize)))
	}
	if err != nil {
		return err
	}
	return g.updateStateTags(context.WithoutCancel(ctx), s, spec.Name, nil, []string{tagPending})
}

func (g *Group) takeThickSnapshot(ctx context.Context, s *groupState, source *volumeRecord, name string, tags []string, store int64) error {
	return g.runAllocation(ctx, s, func(s *groupState) error { return s.checkFreeSpace(Layout{Type: Linear}, store) },
		createThickSnapshot(s.qualifiedName(source.Name), name, tags, store/s.ExtentSize))
}

// maxStoreSize returns the store size that cannot overflow. A store consists of 4 KiB chunks: a header, the data, and an
// index with 256 entries per chunk. The index always ends in a chunk with a free entry.
func maxStoreSize(size, extentSize int64) int64 {
	const chunk = 4 * kib
	chunks := divideUp(size, chunk)
	return roundUp((1+chunks+chunks/256+1)*chunk, extentSize)
}
