package lvm

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/blockdock/blockdock/internal/errdefs"
	"github.com/blockdock/blockdock/internal/ondisk/pvheader"
	"github.com/blockdock/blockdock/internal/sys"
)

// groupState is one report of a group's metadata. It is shared and immutable.
type groupState struct {
	GroupInfo
	devices []device
	// volumes lists the visible volumes, sorted by name. byName also has the hidden ones, with their names in brackets.
	volumes []*volumeRecord
	byName  map[string]*volumeRecord

	scope scope
	// headers are the device headers read before the report. They are zero if they cannot detect a change.
	headers pvheader.Headers
	// serial is the sequence number of the report, assigned when it started.
	serial uint64
}

// device is a physical volume with its allocation data.
type device struct {
	PhysicalVolume
	groupUUID, lockType string
	allocatable         bool
	// freeRunLengths are in extents.
	freeRunLengths []int64
}

func (s *groupState) findVolume(name string) (*volumeRecord, error) {
	if v := s.byName[name]; v != nil {
		return v, nil
	}
	return nil, errdefs.Errorf(ErrNotFound, "group %s has no volume %s", s.Name, name)
}

// qualifiedName returns "group/name", the form in which lvm takes a volume.
func (s *groupState) qualifiedName(name string) string { return s.Name + "/" + name }

func (s *groupState) isPartial() bool {
	return slices.ContainsFunc(s.devices, func(d device) bool { return d.Missing })
}

// dependents returns the volumes that lvm would remove together with v, or leave broken.
func (s *groupState) dependents(v *volumeRecord) (found []*volumeRecord) {
	for _, other := range s.volumes {
		independent := v.Layout.Type == Thin && other.Layout == v.Layout // A thin snapshot in its origin's pool.
		if other.pool == v.Name || other.origin == v.Name && !independent {
			found = append(found, other)
		}
	}
	return found
}

func formatNames(volumes []*volumeRecord) string {
	const maxNames = 10
	var names []string
	for _, v := range volumes[:min(len(volumes), maxNames)] {
		names = append(names, v.Name)
	}
	if len(volumes) > maxNames {
		names = append(names, fmt.Sprintf("%d more", len(volumes)-maxNames))
	}
	return strings.Join(names, ", ")
}

// loadCachedState returns the group's current state. It runs lvm only if the device headers have changed.
func (g *Group) loadCachedState(ctx context.Context) (*groupState, error) {
	started := g.reportCount.Load()
	seen := g.latest.Load()
	if g.isCurrent(seen) {
		return seen, nil
	}
	return g.awaitReport(ctx, started, func(s *groupState) bool { return s != seen && g.isCurrent(s) })
}

// loadFreshState returns a report that started after this call did. Steps that destroy data use only such a report.
func (g *Group) loadFreshState(ctx context.Context) (*groupState, error) {
	return g.awaitReport(ctx, g.reportCount.Load(), func(*groupState) bool { return false })
}

// awaitReport runs one report at a time. A report also serves every caller that was waiting when it started. A waiter
// does not take the result of a running report, which may have started too early, but checks g.latest after it.
func (g *Group) awaitReport(ctx context.Context, started uint64, isUsable func(*groupState) bool) (*groupState, error) {
	for {
		flight, isLeader := g.reports.Run(struct{}{}, "report", func() (*groupState, error) { return g.refreshState(ctx, started, isUsable) })
		if isLeader {
			return flight.Wait()
		}
		select {
		case <-flight.Done():
		case <-ctx.Done():
			return nil, errdefs.ContextErrorf(ctx, ErrInProgress, "lvm is still reading group %s: another lvm may hold its lock, or one of its disks is hung", g.name)
		}
		if last := g.latest.Load(); last != nil && last.serial > started {
			return last, nil
		}
	}
}

// refreshState returns g.latest if its serial is above started or isUsable accepts it, and otherwise replaces it.
func (g *Group) refreshState(ctx context.Context, started uint64, isUsable func(*groupState) bool) (*groupState, error) {
	last := g.latest.Load()
	if last != nil && (last.serial > started || isUsable(last)) {
		return last, nil
	}
	serial := g.reportCount.Add(1)
	s, err := g.loadState(ctx, last)
	if last != nil && errors.Is(err, ErrNotFound) {
		return nil, errdefs.Errorf(ErrUnreadable, "group %s has disappeared, so the state of its volumes is unknown: %s", g.name, err.Error())
	} else if err != nil {
		return nil, fmt.Errorf("read group %s: %w", g.name, err)
	}
	s.serial = serial
	g.latest.Store(s)
	return s, nil
}

// loadState reports on the known devices, and scans for the group only if they do not hold all of it.
func (g *Group) loadState(ctx context.Context, last *groupState) (*groupState, error) {
	var known scope
	if last != nil {
		known = last.scope
	} else {
		known = g.host.loadScope(g.name)
	}
	if len(known.Devices) > 0 && known.Fingerprint == g.host.tool.dir().computeFingerprint() {
		s, err := g.runReport(ctx, known)
		if err == nil && s.UUID == known.UUID && len(s.devices) == len(known.Devices) && !s.isPartial() || ctx.Err() != nil {
			return s, err
		}
	}
	found, err := g.host.discoverGroup(ctx, g.name, known.UUID)
	if err != nil {
		return nil, err
	}
	return g.runReport(ctx, found)
}

func (g *Group) runReport(ctx context.Context, within scope) (*groupState, error) {
	// The headers are read before the report, so that any later change invalidates it.
	headers := g.readHeaders(within.Devices, pvheader.ReadRevision)
	out, err := g.host.tool.run(ctx, within.Devices, reportGroup(g.name))
	if err != nil {
		return nil, err
	}
	s, err := parseGroup(out.Stdout)
	if err != nil {
		return nil, err
	}
	if s.Name != g.name {
		return nil, errdefs.Errorf(ErrUnreadable, "lvm reported group %q, expected %q", s.Name, g.name)
	}
	if err := checkNotShared(g.name, s.devices); err != nil {
		return nil, err
	}
	// A missing device can reappear without any header changing.
	s.scope = within
	if !s.isPartial() {
		s.headers = headers
	}
	return s, nil
}

func (g *Group) isCurrent(s *groupState) bool {
	return s != nil && s.headers.Tracks && bytes.Equal(s.headers.Fingerprint, g.readHeaders(s.scope.Devices, pvheader.Read).Fingerprint)
}

// readHeaders combines the headers of devices. The result is zero unless all of them can be parsed.
func (g *Group) readHeaders(devices []string, read func(sys.Disks, string) (pvheader.Headers, error)) (all pvheader.Headers) {
	for _, path := range devices {
		one, err := read(g.host.backend, path)
		if err != nil {
			g.host.config.Logger.Debug("cannot read the device headers; every query will run lvm", "group", g.name, "device", path, "error", err)
			return pvheader.Headers{}
		}
		all = pvheader.Headers{Fingerprint: append(all.Fingerprint, one.Fingerprint...), Tracks: all.Tracks || one.Tracks, Revision: max(all.Revision, one.Revision)}
	}
	return all
}

// updateCachedTags applies a tag change that lvm has just made to the cached state, if it is the only metadata change
// since s. The next call then needs no report.
func (g *Group) updateCachedTags(s *groupState, v *volumeRecord, change TagChange) {
	headers := g.readHeaders(s.scope.Devices, pvheader.ReadRevision)
	if s.headers.Revision == 0 || headers.Revision != s.headers.Revision+1 {
		return
	}
	next, tagged := *s, *v
	tagged.Tags = slices.Compact(slices.Sorted(slices.Values(slices.Concat(findMissingTags(change.Remove, v.Tags), change.Add))))
	next.headers, next.volumes, next.byName = headers, slices.Clone(s.volumes), maps.Clone(s.byName)
	next.volumes[slices.Index(s.volumes, v)], next.byName[v.Name] = &tagged, &tagged
	g.latest.CompareAndSwap(s, &next)
}
