package lvm

import (
	"context"
	"errors"
	"regexp"
	"slices"
)

// lvm creates a thin snapshot in three steps: it writes the volume to its metadata, sends the pool a create message, and
// commits the pool's transaction. If it is killed after the second, every later lvm resends the message and fails.

var blockedPoolPattern = regexp.MustCompile(`Thin pool (\S+) \(\d+:\d+\) already contain thin device with device_id (\d+)\.`)

// runChange runs a write command, and retries it once after removing an incomplete volume that blocked its pool.
func (g *Group) runChange(ctx context.Context, s *groupState, c command) error {
	err := g.runQueued(ctx, s, c)
	cause, isToolError := errors.AsType[*ToolError](err)
	if !isToolError {
		return err
	}
	blocked := blockedPoolPattern.FindStringSubmatch(cause.Message)
	if blocked == nil {
		return err
	}
	if unblocked, unblockErr := g.unblockPool(ctx, s, blocked[1], blocked[2]); !unblocked || unblockErr != nil {
		return errors.Join(err, unblockErr)
	}
	return g.runQueued(ctx, s, c)
}

// unblockPool removes the owned, incomplete volume that has thin device id in the pool whose map is poolMap. It reports
// whether such a volume has been removed since the state before, by this call or by a concurrent one.
func (g *Group) unblockPool(ctx context.Context, before *groupState, poolMap, id string) (bool, error) {
	s, err := g.loadFreshState(ctx)
	if err != nil {
		return false, err
	}
	isCandidate := func(v *volumeRecord) bool {
		return v.Layout.Type == Thin && v.State != Ready && mapperName(g.name, v.pool)+"-tpool" == poolMap &&
			g.host.checkOwned(v.Name, v.Tags) == nil
	}
	var errs []error
	for _, v := range s.volumes {
		if isCandidate(v) {
			errs = append(errs, g.runQueued(ctx, s, forceRemoveThinVolume(s.qualifiedName(v.Name), v.UUID, id, v.stateTags)))
		}
	}
	current, err := g.loadFreshState(ctx)
	if err != nil {
		return false, err
	}
	for _, v := range slices.Concat(before.volumes, s.volumes) {
		if remaining := current.byName[v.Name]; isCandidate(v) && (remaining == nil || remaining.UUID != v.UUID) {
			g.host.config.Logger.InfoContext(ctx, "removed an incomplete volume that blocked its pool", "volume", s.qualifiedName(v.Name))
			return true, g.repairMappings(ctx, current, v.origin) // lvm suspended the origin to take the snapshot.
		}
	}
	return false, errors.Join(errs...)
}
