package sys

import "github.com/blockdock/blockdock"

// Filesystems controls the write path of mounted filesystems and of the page cache.
type Filesystems interface {
	// SyncFilesystem flushes the filesystem at path.
	SyncFilesystem(path string) error
	// FreezeState reports whether the ext, xfs or btrfs at path is frozen; mountStat is from StatMount. It neither
	// writes nor waits for a thaw.
	FreezeState(path string, mountStat MountStat) FreezeState
	// ThawFilesystem thaws the filesystem at path. It fails with EINVAL if that is not frozen.
	ThawFilesystem(path string) error
	// ThawSuperblock is ThawFilesystem for a device whose filesystem is active but may have no mount. It uses a detached
	// mount, so it fails with EBUSY if the request's type or read-only flag differs from the filesystem's.
	// request.Target is ignored.
	ThawSuperblock(request MountRequest) error
	// FilesystemErrors describes the errors that the filesystem at path has recorded, or returns "" if there are none.
	FilesystemErrors(path, fsType string, device blockdock.Number) (string, error)
	// UnwrittenPages counts the dirty pages of a block device and those under writeback, without I/O. It fails with ENOSYS
	// before Linux 6.5.
	UnwrittenPages(device string) (uint64, error)
}

// FreezeState indicates whether a filesystem is frozen.
type FreezeState uint8

// The freeze states. The kernel does not expose that of btrfs, of ext without a journal, or of a read-only mount.
const (
	FreezeUnknown FreezeState = iota
	NotFrozen
	Frozen
)

func (m interceptedBackend) SyncFilesystem(path string) error {
	return m.interceptor(newMutatingCall("SyncFilesystem", path), func() error { return m.inner.SyncFilesystem(path) })
}

func (m interceptedBackend) FreezeState(path string, mountStat MountStat) FreezeState {
	state, _ := interceptResult(m.interceptor, newReadCall("FreezeState", path), func() (FreezeState, error) { return m.inner.FreezeState(path, mountStat), nil })
	return state
}

func (m interceptedBackend) ThawFilesystem(path string) error {
	return m.interceptor(newMutatingCall("ThawFilesystem", path), func() error { return m.inner.ThawFilesystem(path) })
}

func (m interceptedBackend) ThawSuperblock(r MountRequest) error {
	return m.interceptor(newMutatingCall("ThawSuperblock", r.Source, r.FSType), func() error { return m.inner.ThawSuperblock(r) })
}

func (m interceptedBackend) FilesystemErrors(path, fsType string, device blockdock.Number) (string, error) {
	return interceptResult(m.interceptor, newReadCall("FilesystemErrors", path), func() (string, error) { return m.inner.FilesystemErrors(path, fsType, device) })
}

func (m interceptedBackend) UnwrittenPages(device string) (uint64, error) {
	return interceptResult(m.interceptor, newReadCall("UnwrittenPages", device), func() (uint64, error) { return m.inner.UnwrittenPages(device) })
}
