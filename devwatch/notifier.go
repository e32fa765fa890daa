package devwatch

import (
	"log/slog"
	"path"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/blockdock/blockdock/internal/sys"
)

// notifier shares one inotify instance among all waits, and wakes only those whose filters match an event.
type notifier struct {
	host   sys.Watches
	logger *slog.Logger
	closed chan struct{}
	reader sync.WaitGroup
	// clock is a logical clock that orders events, new watches and sysfs scans.
	clock atomic.Uint64

	mu    sync.Mutex
	watch sys.Watch
	dirs  map[int]watchedDir
	// removalCount counts removed watches, to detect one that is removed while another wait is adding it.
	removalCount uint64
	warned       bool
}

// watchedDir holds the filters for one directory, keyed by entry name or pattern.
type watchedDir struct{ names, patterns map[string]filterSet }

type filterSet map[*watchFilter]struct{}

func (d watchedDir) table(isPattern bool) map[string]filterSet {
	if isPattern {
		return d.patterns
	}
	return d.names
}

func newNotifier(host sys.Watches, logger *slog.Logger) *notifier {
	return &notifier{host: host, logger: logger, closed: make(chan struct{}), dirs: map[int]watchedDir{}}
}

func isClosed(signal <-chan struct{}) bool {
	select {
	case <-signal:
		return true
	default:
		return false
	}
}

func (n *notifier) close() (err error) {
	n.mu.Lock()
	watch := n.watch
	n.watch = nil
	if !isClosed(n.closed) {
		close(n.closed)
	}
	n.mu.Unlock()
	if watch != nil {
		err = watch.Close()
	}
	n.reader.Wait()
	return err
}

func (n *notifier) subscribe() *subscription {
	return &subscription{notifier: n, wake: make(chan struct{}, 1), filters: map[watchKey]*watchFilter{}}
}

// openWatch returns the inotify instance, creating it if necessary, and the current removalCount.
func (n *notifier) openWatch() (sys.Watch, uint64, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if isClosed(n.closed) {
		return nil, 0, ErrClosed
	}
	if n.watch == nil {
		watch, err := n.host.NewWatch()
		if err != nil {
			return nil, 0, err
		}
		n.watch = watch
		n.reader.Go(func() { n.readEvents(watch) })
	}
	return n.watch, n.removalCount, nil
}

func (n *notifier) readEvents(watch sys.Watch) {
	for {
		events, err := watch.Next()
		n.mu.Lock()
		now := n.clock.Add(1)
		for _, event := range events {
			n.dispatch(event, now)
		}
		broken := err != nil && n.watch == watch
		if broken {
			n.dispatch(sys.Event{Overflow: true}, now)
			n.watch = nil
			n.removalCount++
		}
		n.mu.Unlock()
		if broken {
			_ = watch.Close() // The next evaluation opens a new instance.
		}
		if err != nil {
			return
		}
	}
}

func (n *notifier) dispatch(event sys.Event, now uint64) {
	switch {
	case event.Overflow:
		for id := range n.dirs {
			n.dispatch(sys.Event{ID: id, Gone: true}, now)
		}
	case event.Gone:
		dir := n.dirs[event.ID]
		for _, table := range []map[string]filterSet{dir.names, dir.patterns} {
			for _, filters := range table {
				for filter := range filters {
					filter.candidates = nil
					filter.owner.notify(now)
				}
			}
		}
	default:
		for filter := range n.dirs[event.ID].names[event.Name] {
			filter.owner.notify(now)
		}
		for pattern, filters := range n.dirs[event.ID].patterns {
			if matchesPattern(pattern, event.Name) {
				for filter := range filters {
					filter.addCandidate(event.Name)
					filter.owner.notify(now)
				}
			}
		}
	}
}

// matchesPattern is path.Match for a validated pattern.
func matchesPattern(pattern, name string) bool {
	// Each event is tested against the pattern of every wait, and most patterns differ from it in the last byte.
	if last := pattern[len(pattern)-1]; last != '*' && last != '?' && last != ']' && !strings.HasSuffix(name, pattern[len(pattern)-1:]) {
		return false
	}
	ok, _ := path.Match(pattern, name)
	return ok
}
