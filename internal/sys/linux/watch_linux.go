package linux

import (
	"encoding/binary"
	"os"

	"golang.org/x/sys/unix"

	"github.com/blockdock/blockdock/internal/sys"
)

const (
	watchGoneMask = unix.IN_DELETE_SELF | unix.IN_MOVE_SELF | unix.IN_UNMOUNT | unix.IN_IGNORED
	// Without IN_MASK_ADD, adding a directory again clears its mask for a moment, and an event in that moment is lost.
	watchMask = unix.IN_MASK_ADD | unix.IN_CREATE | unix.IN_DELETE | unix.IN_MOVED_FROM | unix.IN_MOVED_TO | unix.IN_ATTRIB |
		unix.IN_DELETE_SELF | unix.IN_MOVE_SELF | unix.IN_ONLYDIR
)

type watch struct {
	file   *os.File
	buffer [16 << 10]byte
}

func (threadBackend) NewWatch() (sys.Watch, error) {
	fd, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	if err != nil {
		return nil, os.NewSyscallError("inotify_init1", err)
	}
	return &watch{file: os.NewFile(uintptr(fd), "inotify")}, nil
}

// withFD keeps a concurrent Close from releasing the descriptor for reuse.
func (w *watch) withFD(call func(fd int) (int, error)) (n int, err error) {
	raw, err := w.file.SyscallConn()
	if err != nil {
		return 0, err
	}
	if closed := raw.Control(func(fd uintptr) { n, err = call(int(fd)) }); closed != nil {
		return 0, closed
	}
	return n, err
}

func (w *watch) Add(dir string) (int, error) {
	id, err := w.withFD(func(fd int) (int, error) { return unix.InotifyAddWatch(fd, dir, watchMask) })
	return id, pathError("watch", dir, err)
}

func (w *watch) Remove(id int) error {
	_, err := w.withFD(func(fd int) (int, error) { return unix.InotifyRmWatch(fd, uint32(id)) })
	return os.NewSyscallError("inotify_rm_watch", err)
}

func (w *watch) Next() ([]sys.Event, error) {
	n, err := w.file.Read(w.buffer[:])
	var events []sys.Event
	for data := w.buffer[:n]; len(data) >= unix.SizeofInotifyEvent; {
		mask := binary.NativeEndian.Uint32(data[4:])
		end := unix.SizeofInotifyEvent + int(binary.NativeEndian.Uint32(data[12:]))
		events = append(events, sys.Event{
			ID:   int(int32(binary.NativeEndian.Uint32(data))),
			Name: unix.ByteSliceToString(data[unix.SizeofInotifyEvent:end]),
			Gone: mask&watchGoneMask != 0, Overflow: mask&unix.IN_Q_OVERFLOW != 0,
		})
		data = data[end:]
	}
	return events, err
}

func (w *watch) Close() error { return w.file.Close() }
