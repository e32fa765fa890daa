package lvm

import (
	"context"
	"slices"
	"sync/atomic"

	"github.com/blockdock/blockdock/internal/task"
)

// Group is one volume group. It is safe for concurrent use, and holds nothing that needs closing.
type Group struct {
	host *Host
	name string

	latest      atomic.Pointer[groupState]
	reportCount atomic.Uint64
	reports     task.SingleFlight[struct{}, *groupState]
	queue       queue
	// activationDisabledConfig is the fingerprint of the last configuration that was found to disable activation.
	activationDisabledConfig atomic.Pointer[string]
}

// GroupInfo describes a group. Sizes are in bytes.
type GroupInfo struct {
	Name, UUID string
	// Free is the space not allocated to any volume or pool. Group.Capacity returns how much of it one volume can use.
	Size, Free, ExtentSize int64
	Tags                   []string
}

// Open returns an existing group, or ErrNotFound.
func Open(ctx context.Context, name string, config Config) (*Group, error) {
	h, err := NewHost(config)
	if err != nil {
		return nil, err
	}
	return h.Open(ctx, name)
}

// Name returns the group's name.
func (g *Group) Name() string { return g.name }

// Info returns the group's size, free space and tags.
func (g *Group) Info(ctx context.Context) (GroupInfo, error) {
	return g.query(ctx, "info", g.name, func(_ context.Context, s *groupState) (GroupInfo, error) {
		info := s.GroupInfo
		info.Tags = slices.Clone(info.Tags)
		return info, nil
	})
}

// query runs body as a public call that takes no lock, with the current state.
func (g *Group) query[T any](ctx context.Context, step, subject string, body func(context.Context, *groupState) (T, error)) (T, error) {
	return g.host.runCall(ctx, step, subject, func(ctx context.Context) (zero T, _ error) {
		s, err := g.loadCachedState(ctx)
		if err != nil {
			return zero, err
		}
		return body(ctx, s)
	})
}

// modifyVolume runs body as a public call that holds the lock of an existing volume, which must be owned and Ready.
func (g *Group) modifyVolume[T any](ctx context.Context, step, name string, body func(context.Context, *groupState, *volumeRecord) (T, error)) (zero T, _ error) {
	name, err := cleanName("volume", name)
	if err != nil {
		return zero, err
	}
	return g.withVolumeLocks(ctx, step, []string{name}, func(ctx context.Context, s *groupState) (T, error) {
		v, err := g.findUsableVolume(s, name)
		if err != nil {
			return zero, err
		}
		return body(ctx, s, v)
	})
}

// withVolumeLocks runs body as a public call that holds the locks of the named volumes. names[0] is the call's subject.
func (g *Group) withVolumeLocks[T any](ctx context.Context, step string, names []string, body func(context.Context, *groupState) (T, error)) (T, error) {
	return g.host.runCall(ctx, step, names[0], func(ctx context.Context) (zero T, _ error) {
		for _, name := range slices.Compact(slices.Sorted(slices.Values(names))) { // Sorted, to prevent deadlock.
			lockedCtx, unlock, err := g.acquireLock(ctx, "volume", name)
			if err != nil {
				return zero, err
			}
			defer unlock()
			ctx = lockedCtx
		}
		s, err := g.loadCachedState(ctx)
		if err != nil {
			return zero, err
		}
		return body(ctx, s)
	})
}

func (g *Group) acquireLock(ctx context.Context, kind, name string) (context.Context, func(), error) {
	return g.host.locks.Acquire(ctx, kind+" "+g.name+"/"+name)
}

// findUsableVolume returns a volume that is owned and Ready, and so may be changed or copied.
func (g *Group) findUsableVolume(s *groupState, name string) (*volumeRecord, error) {
	v, err := s.findVolume(name)
	if err == nil {
		err = g.host.checkOwned("volume "+s.qualifiedName(name), v.Tags)
	}
	if err == nil {
		err = v.checkReady()
	}
	return v, err
}

// reloadVolume returns the current state, and the named volume in it.
func (g *Group) reloadVolume(ctx context.Context, name string) (*groupState, *volumeRecord, error) {
	s, err := g.loadCachedState(ctx)
	if err != nil {
		return nil, nil, err
	}
	v, err := s.findVolume(name)
	return s, v, err
}

// describeCurrentVolume reloads the named volume, and returns its public description.
func (g *Group) describeCurrentVolume(ctx context.Context, name string) (Volume, error) {
	s, v, err := g.reloadVolume(ctx, name)
	if err != nil {
		return Volume{}, err
	}
	return g.describeVolume(s, v)
}
