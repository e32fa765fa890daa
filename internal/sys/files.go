package sys

import (
	"io/fs"

	"github.com/blockdock/blockdock"
)

// Files reads and changes single entries of the host's tree, /sys, /proc and /dev included. Nothing is recursive.
type Files interface {
	ReadFile(path string) ([]byte, error)
	// ReadProcessFile reads /proc/self/<name> of the calling process without entering the Namespace, whose /proc may
	// not show that process.
	ReadProcessFile(name string) ([]byte, error)
	// ReadDir returns the sorted names in a directory.
	ReadDir(path string) ([]string, error)
	ReadLink(path string) (string, error)
	Stat(path string) (blockdock.FileInfo, error)
	Lstat(path string) (blockdock.FileInfo, error)
	// Resolve returns an existing path with all symlinks resolved. It does not access a filesystem that is mounted on
	// the path itself.
	Resolve(path string) (string, error)

	// WriteAttribute writes value to an existing file, such as a sysfs attribute, in one call.
	WriteAttribute(path, value string) error
	// WriteFile creates or replaces a file that only its owner can read.
	WriteFile(path string, data []byte) error
	// AppendFile adds data in one call, creating the file as WriteFile does.
	AppendFile(path string, data []byte) error
	// Truncate sets a regular file's size.
	Truncate(path string, size int64) error
	Mkdir(path string, mode fs.FileMode) error
	Symlink(target, path string) error
	Rename(from, to string) error
	// Remove removes one file, symlink or empty directory.
	Remove(path string) error
}

// Watches reports changes to directories.
type Watches interface {
	// NewWatch opens an inotify instance. It fails with EMFILE when the user's limit is reached.
	NewWatch() (Watch, error)
}

// Watch is one inotify instance.
type Watch interface {
	// Add watches the entries of a directory. The same directory gives the same ID. It fails with ENOSPC at the limit.
	Add(dir string) (id int, err error)
	Remove(id int) error
	// Next blocks until there are events, and fails once the Watch is closed.
	Next() ([]Event, error)
	Close() error
}

// Event is a change in a watched directory.
type Event struct {
	// ID is the watch, and Name the entry that was created, removed, renamed or changed.
	ID   int
	Name string
	// Gone is true if the directory itself was removed, renamed or unmounted.
	Gone bool
	// Overflow is true if events were lost.
	Overflow bool
}

func (m interceptedBackend) ReadFile(path string) ([]byte, error) {
	return interceptResult(m.interceptor, newReadCall("ReadFile", path), func() ([]byte, error) { return m.inner.ReadFile(path) })
}

func (m interceptedBackend) ReadProcessFile(name string) ([]byte, error) {
	call := Call{Op: "ReadFile", Args: []string{"/proc/self/" + name}, UsesDescriptor: true}
	return interceptResult(m.interceptor, call, func() ([]byte, error) { return m.inner.ReadProcessFile(name) })
}

func (m interceptedBackend) ReadDir(path string) ([]string, error) {
	return interceptResult(m.interceptor, newReadCall("ReadDir", path), func() ([]string, error) { return m.inner.ReadDir(path) })
}

func (m interceptedBackend) ReadLink(path string) (string, error) {
	return interceptResult(m.interceptor, newReadCall("ReadLink", path), func() (string, error) { return m.inner.ReadLink(path) })
}

func (m interceptedBackend) Stat(path string) (blockdock.FileInfo, error) {
	return interceptResult(m.interceptor, newReadCall("Stat", path), func() (blockdock.FileInfo, error) { return m.inner.Stat(path) })
}

func (m interceptedBackend) Lstat(path string) (blockdock.FileInfo, error) {
	return interceptResult(m.interceptor, newReadCall("Lstat", path), func() (blockdock.FileInfo, error) { return m.inner.Lstat(path) })
}

func (m interceptedBackend) Resolve(path string) (string, error) {
	return interceptResult(m.interceptor, newReadCall("Resolve", path), func() (string, error) { return m.inner.Resolve(path) })
}

func (m interceptedBackend) WriteAttribute(path, value string) error {
	return m.interceptor(newMutatingCall("WriteAttribute", path), func() error { return m.inner.WriteAttribute(path, value) })
}

func (m interceptedBackend) WriteFile(path string, data []byte) error {
	return m.interceptor(newMutatingCall("WriteFile", path), func() error { return m.inner.WriteFile(path, data) })
}

func (m interceptedBackend) AppendFile(path string, data []byte) error {
	return m.interceptor(newMutatingCall("AppendFile", path), func() error { return m.inner.AppendFile(path, data) })
}

func (m interceptedBackend) Truncate(path string, size int64) error {
	return m.interceptor(newMutatingCall("Truncate", path), func() error { return m.inner.Truncate(path, size) })
}

func (m interceptedBackend) Mkdir(path string, mode fs.FileMode) error {
	return m.interceptor(newMutatingCall("Mkdir", path), func() error { return m.inner.Mkdir(path, mode) })
}

func (m interceptedBackend) Symlink(target, path string) error {
	return m.interceptor(newMutatingCall("Symlink", target, path), func() error { return m.inner.Symlink(target, path) })
}

func (m interceptedBackend) Rename(from, to string) error {
	return m.interceptor(newMutatingCall("Rename", from, to), func() error { return m.inner.Rename(from, to) })
}

func (m interceptedBackend) Remove(path string) error {
	return m.interceptor(newMutatingCall("Remove", path), func() error { return m.inner.Remove(path) })
}

func (m interceptedBackend) NewWatch() (Watch, error) {
	watch, err := interceptHandle(m.interceptor, newReadCall("NewWatch"), func() (Watch, error) { return m.inner.NewWatch() }, func(w Watch) { _ = w.Close() })
	if err != nil {
		return nil, err
	}
	return interceptedWatch{watch, m.interceptor}, nil
}

type interceptedWatch struct {
	Watch
	interceptor Interceptor
}

func (w interceptedWatch) Add(dir string) (int, error) {
	return interceptResult(w.interceptor, newReadCall("WatchAdd", dir), func() (int, error) { return w.Watch.Add(dir) })
}
