package blockdocktest

import (
	"io/fs"
	"os"
	"syscall"

	"github.com/blockdock/blockdock/internal/sys"
)

// maxEvents is Linux's default for fs.inotify.max_queued_events.
const maxEvents = 16384

type watch struct {
	v      *namespaceView
	dirs   map[*inode]int
	lastID int
	events []sys.Event
	wake   chan struct{}
	closed bool
}

func (v *namespaceView) NewWatch() (sys.Watch, error) {
	defer v.m.lock()()
	w := &watch{v: v, dirs: map[*inode]int{}, wake: make(chan struct{}, 1)}
	v.m.watches = append(v.m.watches, w)
	return w, nil
}

func (w *watch) Add(dir string) (int, error) {
	defer w.v.m.lock()()
	if w.closed {
		return 0, pathError("watch", dir, fs.ErrClosed)
	}
	p, err := w.v.openDir(dir)
	if err != nil {
		return 0, pathError("watch", dir, err)
	}
	if w.dirs[p.inode] == 0 {
		w.lastID++
		w.dirs[p.inode] = w.lastID
	}
	return w.dirs[p.inode], nil
}

func (w *watch) Remove(id int) error {
	defer w.v.m.lock()()
	for dir, watched := range w.dirs {
		if watched == id {
			w.removeDir(dir)
			return nil
		}
	}
	return os.NewSyscallError("inotify_rm_watch", syscall.EINVAL)
}

func (w *watch) Next() ([]sys.Event, error) {
	for {
		w.v.m.mu.Lock()
		events, closed := w.events, w.closed
		w.events = nil
		w.v.m.mu.Unlock()
		switch {
		case closed:
			return nil, fs.ErrClosed
		case len(events) > 0:
			return events, nil
		}
		<-w.wake
	}
}

func (w *watch) Close() error {
	defer w.v.m.lock()()
	w.close()
	return nil
}

func (w *watch) close() {
	if !w.closed {
		w.closed, w.dirs, w.v.m.watches = true, nil, removeItem(w.v.m.watches, w)
		close(w.wake)
	}
}

func (w *watch) queueEvent(event sys.Event) {
	if len(w.events) == maxEvents {
		event = sys.Event{ID: -1, Overflow: true}
	}
	if len(w.events) <= maxEvents {
		w.events = append(w.events, event)
	}
	select {
	case w.wake <- struct{}{}:
	default:
	}
}

func (w *watch) removeDir(dir *inode) {
	if id := w.dirs[dir]; id != 0 {
		delete(w.dirs, dir)
		w.queueEvent(sys.Event{ID: id, Gone: true})
	}
}

// notifyEntryChanged records that the entry name of dir was added or removed. As on Linux, sysfs sends no inotify
// event.
func (m *model) notifyEntryChanged(dir *inode, name string) {
	m.markUnsaved(dir.fs)
	for _, w := range m.watches {
		if id := w.dirs[dir]; id != 0 && dir.fs != m.sys {
			w.queueEvent(sys.Event{ID: id, Name: name})
		}
	}
}

func (m *model) notifyRemoved(dir *inode) {
	for _, w := range m.watches {
		w.removeDir(dir)
	}
}

func (m *model) notifyMoved(dir *inode) {
	for _, w := range m.watches {
		if id := w.dirs[dir]; id != 0 {
			w.queueEvent(sys.Event{ID: id, Gone: true})
		}
	}
}
