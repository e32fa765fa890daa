package devwatch

import (
	"maps"
	"slices"
	"sync/atomic"

	"github.com/blockdock/blockdock/internal/sys"
)

// subscription is one wait's set of filters. Each evaluation renews the filters that it needs, and the rest are
// removed.
type subscription struct {
	notifier *notifier
	wake     chan struct{}
	// notifiedAt is the clock at the last event or new filter. Anything read earlier is out of date.
	notifiedAt atomic.Uint64
	filters    map[watchKey]*watchFilter
}

// watchKey identifies the entries of a watched directory that have a name or match a pattern.
type watchKey struct {
	dir       int
	name      string
	isPattern bool
}

// watchFilter is one subscription's registration for a watchKey. The notifier's lock guards it.
type watchFilter struct {
	owner   *subscription
	renewed bool
	// candidates, unless nil, holds every name that may match a pattern now: the matches of the last evaluation, and
	// the names in events since. It avoids reading a directory of thousands of symlinks at each event.
	candidates map[string]struct{}
}

// maxCandidates bounds the memory use of a wait whose next evaluation is delayed.
const maxCandidates = 1 << 14

func (f *watchFilter) addCandidate(name string) {
	if len(f.candidates) >= maxCandidates {
		f.candidates = nil
	} else if f.candidates != nil {
		f.candidates[name] = struct{}{}
	}
}

// takeCandidates returns the candidates, if they are known, and resets the set. The caller passes the names that still
// exist to restoreCandidates.
func (f *watchFilter) takeCandidates() (names []string, known bool) {
	f.owner.notifier.mu.Lock()
	taken := f.candidates
	f.candidates = map[string]struct{}{}
	f.owner.notifier.mu.Unlock()
	return slices.Sorted(maps.Keys(taken)), taken != nil
}

// restoreCandidates follows takeCandidates. complete is false if the directory must be read again.
func (f *watchFilter) restoreCandidates(names []string, complete bool) {
	f.owner.notifier.mu.Lock()
	defer f.owner.notifier.mu.Unlock()
	if !complete {
		f.candidates = nil
	}
	for _, name := range names {
		f.addCandidate(name)
	}
}

func (s *subscription) notify(now uint64) {
	s.notifiedAt.Store(now)
	select {
	case s.wake <- struct{}{}:
	default:
	}
}

// addFilter registers for changes to the matching entries of dir. The caller must read them afterwards. The result is
// nil if dir cannot be watched.
func (s *subscription) addFilter(dir, name string, isPattern bool) *watchFilter {
	n := s.notifier
	watch, removals, err := n.openWatch()
	id := 0
	if err == nil {
		id, err = watch.Add(dir) // This can block on an unresponsive filesystem, so no lock is held.
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if err != nil {
		if !n.warned && !sys.IsAbsent(err) && !isClosed(n.closed) {
			n.warned = true
			n.logger.Warn("cannot watch for devices, so waits poll; check fs.inotify.max_user_instances and max_user_watches",
				"directory", dir, "error", err)
		}
		return nil
	}
	key := watchKey{id, name, isPattern}
	if known := s.filters[key]; known != nil {
		known.renewed = true
		return known
	}
	if _, watched := n.dirs[id]; !watched {
		n.dirs[id] = watchedDir{map[string]filterSet{}, map[string]filterSet{}}
	}
	added, table := &watchFilter{owner: s, renewed: true}, n.dirs[id].table(isPattern)
	if table[name] == nil {
		table[name] = filterSet{}
	}
	table[name][added], s.filters[key] = struct{}{}, added
	s.notifiedAt.Store(n.clock.Add(1))
	if removals != n.removalCount {
		s.notify(n.clock.Add(1))
	}
	return added
}

// removeUnusedFilters removes the filters that were not renewed since the last call. Two consecutive calls remove all.
func (s *subscription) removeUnusedFilters() {
	n := s.notifier
	n.mu.Lock()
	defer n.mu.Unlock()
	for key, f := range s.filters {
		if f.renewed {
			f.renewed = false
			continue
		}
		delete(s.filters, key)
		dir := n.dirs[key.dir]
		table := dir.table(key.isPattern)
		if delete(table[key.name], f); len(table[key.name]) == 0 {
			delete(table, key.name)
		}
		if len(dir.names)+len(dir.patterns) == 0 {
			delete(n.dirs, key.dir)
			n.removalCount++
			if n.watch != nil {
				_ = n.watch.Remove(key.dir) // It fails if the watch was removed with its directory.
			}
		}
	}
}
