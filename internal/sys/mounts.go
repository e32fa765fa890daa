package sys

import (
	"context"
	"io/fs"
	"strconv"

	"github.com/blockdock/blockdock"
)

// Mounts reads and changes the mount tree. Symlinks in paths are followed.
type Mounts interface {
	// StatMount describes a path without querying the filesystem that is mounted there. It fails with ENOENT.
	StatMount(path string) (MountStat, error)
	// StatFS queries the filesystem at path; mountStat is from StatMount. It fails if the filesystem is shut down, and
	// blocks if its server is unreachable, where possible without keeping the mount busy.
	StatFS(path string, mountStat MountStat) (FSStat, error)
	// MountTable lists every mount, parents first.
	MountTable() ([]blockdock.MountEntry, error)

	// TryLockMountPoint locks an existing path against every other caller, in any process, whether or not something is
	// mounted on it. It fails with EAGAIN if the path is locked.
	TryLockMountPoint(target string) (blockdock.Lock, error)
	// Mount mounts a filesystem that the kernel can mount by itself. It stacks on any existing mount.
	Mount(request MountRequest) error
	// MountWithHelper mounts through mount(8), for filesystems that need a helper program.
	MountWithHelper(ctx context.Context, request HelperRequest) error
	// Bind attaches a copy of source that has source's flags plus add. The mount is never visible without them.
	Bind(source, target string, recursive bool, add Flags) error
	// Remount sets a mount's flags to exactly flags. Unless flags has Bind, it changes the filesystem too.
	Remount(target string, flags Flags, data string) error
	// Propagate sets a mount's propagation to one of Shared, Slave, Private and Unbindable, optionally with Recursive.
	Propagate(target string, propagation Flags) error
	// Unmount removes the top mount. It fails with EINVAL if there is none, and EBUSY if it is in use.
	Unmount(target string, flags UnmountFlags) error

	// SetGroup gives a group access to everything in the mount at path, the root last, and reports how many
	// files it has visited. It follows no symlink, crosses no mount, and skips files that cannot be changed.
	SetGroup(ctx context.Context, path string, change GroupChange, progress func(files int64)) (GroupResult, error)
}

// Flags are the flags of mount(2), with Linux's values.
type Flags uint32

// The flags of mount(2).
const (
	ReadOnly    Flags = 1 << 0
	NoSuid      Flags = 1 << 1
	NoDev       Flags = 1 << 2
	NoExec      Flags = 1 << 3
	Synchronous Flags = 1 << 4
	Remount     Flags = 1 << 5
	MandLock    Flags = 1 << 6
	DirSync     Flags = 1 << 7
	NoSymFollow Flags = 1 << 8
	NoAtime     Flags = 1 << 10
	NoDirAtime  Flags = 1 << 11
	Bind        Flags = 1 << 12
	Move        Flags = 1 << 13
	Recursive   Flags = 1 << 14
	Silent      Flags = 1 << 15
	Unbindable  Flags = 1 << 17
	Private     Flags = 1 << 18
	Slave       Flags = 1 << 19
	Shared      Flags = 1 << 20
	RelAtime    Flags = 1 << 21
	IVersion    Flags = 1 << 23
	StrictAtime Flags = 1 << 24
	LazyTime    Flags = 1 << 25

	// AtimeModes exclude each other.
	AtimeModes = NoAtime | RelAtime | StrictAtime
	// PerMount are the flags of a mount, as opposed to those of its filesystem.
	PerMount = ReadOnly | NoSuid | NoDev | NoExec | NoSymFollow | NoDirAtime | AtimeModes
	// PerFilesystem are the flags that belong to a filesystem, and that the mount table shows.
	PerFilesystem = Synchronous | DirSync | MandLock | LazyTime
	// Restrictions are the flags, other than ReadOnly, that limit what the users of a mount can do.
	Restrictions = NoSuid | NoDev | NoExec | NoSymFollow
)

// With returns f plus add, in which an atime mode replaces f's.
func (f Flags) With(add Flags) Flags {
	if add&AtimeModes != 0 {
		f &^= AtimeModes
	}
	return f | add
}

// UnmountFlags are the flags of umount2(2), with Linux's values.
type UnmountFlags int

// The flags of umount2(2).
const (
	UnmountForce UnmountFlags = 1
	UnmountLazy  UnmountFlags = 2
)

// MountStat describes a path as the mount tree sees it.
type MountStat struct {
	// Type is the kind of file. It is fs.ModeIrregular if the filesystem is too corrupted to report it.
	Type fs.FileMode
	// Mounted is true if the path is the root of a mount.
	Mounted bool
	// MountID identifies the mount that contains the path, for the lifetime of that mount.
	MountID uint64
	// Filesystem is st_dev: the block device under most filesystems, and a number with major 0 otherwise.
	Filesystem blockdock.Number
	// Node is the device number, if the path is a block device node.
	Node blockdock.Number
	// FSType is set for a mount point if the kernel can report it cheaply.
	FSType string
}

// IsLocal reports whether the filesystem is known to respond from memory, without a server.
func (p MountStat) IsLocal() bool {
	switch p.FSType {
	case "ext2", "ext3", "ext4", "xfs", "btrfs", "tmpfs", "devtmpfs":
		return true
	case "":
		return p.Filesystem.Major != 0 || !p.Node.IsZero()
	}
	return false
}

// FSStat is the result of StatFS.
type FSStat struct {
	FSType string
	// Device is the block device under the filesystem, btrfs included.
	Device blockdock.Number
	// Flags holds the PerMount flags, with ReadOnly set if either the mount or its filesystem is.
	Flags Flags
	Usage blockdock.Usage
}

// MountRequest is the arguments of mount(2).
type MountRequest struct {
	Source, Target, FSType string
	Flags                  Flags
	// Data holds the filesystem's own options, with quotes preserved.
	Data []string
	// Secrets are redacted from errors.
	Secrets []string
}

// HelperRequest is the arguments of mount(8).
type HelperRequest struct {
	Source, Target, FSType string
	Options, Secrets       []string
	// Arguments are flags for mount(8) itself.
	Arguments []string
}

// GroupChange is the arguments of SetGroup.
type GroupChange struct {
	GID uint32
	// Always walks the tree even if its root already has the group and mode.
	Always bool
}

// GroupResult describes the files that SetGroup could not change.
type GroupResult struct {
	SkippedCount int64
	// Skipped holds the errors of the first few.
	Skipped []error
}

func (m interceptedBackend) StatMount(path string) (MountStat, error) {
	return interceptResult(m.interceptor, newReadCall("StatMount", path), func() (MountStat, error) { return m.inner.StatMount(path) })
}

func (m interceptedBackend) StatFS(path string, mountStat MountStat) (FSStat, error) {
	return interceptResult(m.interceptor, newReadCall("StatFS", path), func() (FSStat, error) { return m.inner.StatFS(path, mountStat) })
}

func (m interceptedBackend) MountTable() ([]blockdock.MountEntry, error) {
	return interceptResult(m.interceptor, newReadCall("MountTable"), func() ([]blockdock.MountEntry, error) { return m.inner.MountTable() })
}

func (m interceptedBackend) TryLockMountPoint(target string) (blockdock.Lock, error) {
	return interceptHandle(m.interceptor, newReadCall("TryLockMountPoint", target), func() (blockdock.Lock, error) { return m.inner.TryLockMountPoint(target) }, blockdock.Lock.Unlock)
}

func (m interceptedBackend) Mount(r MountRequest) error {
	return m.interceptor(newMutatingCall("Mount", r.Source, r.Target, r.FSType), func() error { return m.inner.Mount(r) })
}

func (m interceptedBackend) MountWithHelper(ctx context.Context, r HelperRequest) error {
	return m.interceptor(newMutatingCall("MountWithHelper", r.Source, r.Target, r.FSType), func() error { return m.inner.MountWithHelper(ctx, r) })
}

func (m interceptedBackend) Bind(source, target string, recursive bool, add Flags) error {
	return m.interceptor(newMutatingCall("Bind", source, target), func() error { return m.inner.Bind(source, target, recursive, add) })
}

func (m interceptedBackend) Remount(target string, flags Flags, data string) error {
	return m.interceptor(newMutatingCall("Remount", target), func() error { return m.inner.Remount(target, flags, data) })
}

func (m interceptedBackend) Propagate(target string, propagation Flags) error {
	return m.interceptor(newMutatingCall("Propagate", target), func() error { return m.inner.Propagate(target, propagation) })
}

func (m interceptedBackend) Unmount(target string, flags UnmountFlags) error {
	return m.interceptor(newMutatingCall("Unmount", target), func() error { return m.inner.Unmount(target, flags) })
}

func (m interceptedBackend) SetGroup(ctx context.Context, path string, change GroupChange, progress func(int64)) (GroupResult, error) {
	call := newMutatingCall("SetGroup", path, strconv.FormatUint(uint64(change.GID), 10))
	return interceptResult(m.interceptor, call, func() (GroupResult, error) { return m.inner.SetGroup(ctx, path, change, progress) })
}

// UndoMount detaches a mount that was just made. The submounts of a recursive bind are peers of the source's, so it
// first stops the unmount from propagating to those.
func UndoMount(mounts Mounts, target string, recursive bool) error {
	if recursive {
		if err := mounts.Propagate(target, Slave|Recursive); err != nil {
			return err
		}
	}
	return mounts.Unmount(target, UnmountLazy)
}
