package linux

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/blockdock/blockdock/internal/sys"
)

// groupWalk works through descriptors only, so its goroutines need no namespace and no symlink can redirect it.
type groupWalk struct {
	gid      uint32
	ctx      context.Context
	cancel   context.CancelCauseFunc
	progress func(int64)

	workerSlots chan struct{}
	workers     sync.WaitGroup
	visited     atomic.Int64

	// hasSubvolumes is true if EROFS concerns a read-only btrfs subvolume, and not the whole mount.
	hasSubvolumes bool
	mu            sync.Mutex
	result        sys.GroupResult
}

const groupStatxMask = unix.STATX_TYPE | unix.STATX_MODE | unix.STATX_GID

func (threadBackend) SetGroup(ctx context.Context, path string, change sys.GroupChange, progress func(int64)) (sys.GroupResult, error) {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	// More workers than cores keep a cold disk's queue full.
	w := &groupWalk{gid: change.GID, ctx: ctx, cancel: fail, progress: progress, workerSlots: make(chan struct{}, min(2*runtime.GOMAXPROCS(0), 16)-1)}
	err := withOpenFile(path, unix.O_RDONLY|unix.O_DIRECTORY, func(root int) error {
		var st unix.Statx_t
		if err := unix.Statx(root, "", unix.AT_EMPTY_PATH, groupStatxMask, &st); err != nil {
			return pathError("stat", path, err)
		}
		if w.hasExpectedOwnership(&st) && !change.Always {
			return nil
		}
		var filesystem unix.Statfs_t
		w.hasSubvolumes = unix.Fstatfs(root, &filesystem) == nil && filesystem.Type == unix.BTRFS_SUPER_MAGIC && filesystem.Flags&unix.ST_RDONLY == 0
		rootPath := &groupPath{name: path}
		w.walkDirectory(root, rootPath)
		w.workers.Wait()
		if err := context.Cause(ctx); err != nil {
			return err
		}
		progress(w.visited.Load())
		err := w.applyToFD(root, &st)
		// Any other error on the root means that the caller can change nothing.
		if errors.Is(err, unix.EPERM) && st.Attributes&(unix.STATX_ATTR_IMMUTABLE|unix.STATX_ATTR_APPEND) != 0 {
			w.recordError(rootPath, err)
			return nil
		}
		return pathError("set the group of", path, err)
	})
	return w.result, err
}

// SetGroup calls progress, which runs the user's hook, outside the thread that has entered the namespace.
func (s namespaceBackend) SetGroup(ctx context.Context, path string, change sys.GroupChange, progress func(int64)) (sys.GroupResult, error) {
	return s.Backend.SetGroup(ctx, path, change, func(files int64) {
		var outside sync.WaitGroup
		outside.Go(func() { progress(files) })
		outside.Wait()
	})
}

// computeGroupMode returns the mode that kubelet would give a file.
func computeGroupMode(st *unix.Statx_t) uint32 {
	mode := uint32(st.Mode)&^unix.S_IFMT | 0o660
	if st.Mode&unix.S_IFMT == unix.S_IFDIR {
		mode |= unix.S_ISGID | 0o110
	}
	return mode
}

func (w *groupWalk) hasExpectedOwnership(st *unix.Statx_t) bool {
	return st.Gid == w.gid && uint32(st.Mode)&^unix.S_IFMT == computeGroupMode(st)
}

// needsChmod allows for chown, which clears the set-ID bits.
func (w *groupWalk) needsChmod(st *unix.Statx_t) bool {
	return uint32(st.Mode)&^unix.S_IFMT != computeGroupMode(st) || st.Gid != w.gid && st.Mode&(unix.S_ISUID|unix.S_ISGID) != 0
}

func (w *groupWalk) applyToFD(fd int, st *unix.Statx_t) error {
	if st.Gid != w.gid {
		if err := unix.Fchown(fd, -1, int(w.gid)); err != nil {
			return err
		}
	}
	if w.needsChmod(st) {
		return unix.Fchmod(fd, computeGroupMode(st))
	}
	return nil
}

// walkDirectory visits a directory's entries in batches, and delegates batches to idle workers.
func (w *groupWalk) walkDirectory(fd int, path *groupPath) {
	if path.depth >= maxOpenDepth {
		w.walkDeep(fd, path)
		return
	}
	w.readBatches(fd, path, func(names []string) {
		w.runOrDelegate(fd, path, func(fd int) {
			w.applyToEntries(fd, path, names, func(name string, st *unix.Statx_t) error { return w.descend(fd, path.join(name), st) })
		})
	})
}

func (w *groupWalk) descend(parent int, path *groupPath, st *unix.Statx_t) error {
	fd, err := open(parent, path.name, directoryFlags, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	w.walkDirectory(fd, path)
	return w.applyToFD(fd, st)
}

func (w *groupWalk) readBatches(fd int, path *groupPath, visit func(names []string)) {
	buffer := make([]byte, 16<<10)
	for w.ctx.Err() == nil {
		n, err := retryOnEINTR(func() (int, error) { return unix.Getdents(fd, buffer) })
		if n <= 0 {
			w.recordError(path, err)
			return
		}
		_, _, names := unix.ParseDirent(buffer[:n], -1, nil)
		visit(names)
	}
}

// runOrDelegate runs work on a directory in a new goroutine if a worker slot is free, and inline otherwise.
func (w *groupWalk) runOrDelegate(fd int, path *groupPath, work func(fd int)) {
	select {
	case w.workerSlots <- struct{}{}:
	default:
		work(fd)
		return
	}
	// A separate descriptor also avoids contention on the reference count.
	workerFD, err := open(fd, ".", unix.O_RDONLY|unix.O_DIRECTORY, 0)
	w.workers.Go(func() {
		if w.recordError(path, err); err == nil {
			work(workerFD)
			_ = unix.Close(workerFD)
		}
		<-w.workerSlots
	})
}

// applyToEntries changes the named entries of dir, and passes those that are directories to visitDirectory instead.
func (w *groupWalk) applyToEntries(dir int, path *groupPath, names []string, visitDirectory func(string, *unix.Statx_t) error) {
	var st unix.Statx_t
	for _, name := range names {
		if w.ctx.Err() != nil {
			return
		}
		if err := w.applyToEntry(dir, name, &st, visitDirectory); err != nil {
			w.recordError(path.join(name), err)
		}
	}
	const progressInterval = 10_000
	if total := w.visited.Add(int64(len(names))); total%progressInterval < int64(len(names)) {
		w.progress(total)
	}
}

func (w *groupWalk) applyToEntry(dir int, name string, st *unix.Statx_t, visitDirectory func(string, *unix.Statx_t) error) error {
	if err := unix.Statx(dir, name, unix.AT_SYMLINK_NOFOLLOW|unix.AT_NO_AUTOMOUNT|unix.AT_STATX_DONT_SYNC, groupStatxMask, st); err != nil {
		return err
	}
	if mounted, err := isMountRoot(dir, name, st); mounted || err != nil {
		return err
	}
	switch st.Mode & unix.S_IFMT {
	case unix.S_IFDIR:
		return visitDirectory(name, st)
	case unix.S_IFLNK:
		return w.chown(dir, name, st)
	}
	if err := w.chown(dir, name, st); err != nil || !w.needsChmod(st) {
		return err
	}
	return chmodNoFollow(dir, name, computeGroupMode(st))
}

func (w *groupWalk) chown(dir int, name string, st *unix.Statx_t) error {
	if st.Gid == w.gid {
		return nil
	}
	return unix.Fchownat(dir, name, -1, int(w.gid), unix.AT_SYMLINK_NOFOLLOW)
}

// chmodNoFollow changes an entry that a running pod may have just replaced with a symlink.
func chmodNoFollow(dir int, name string, mode uint32) error {
	err := unix.Fchmodat(dir, name, mode, unix.AT_SYMLINK_NOFOLLOW)
	if !errors.Is(err, unix.EOPNOTSUPP) && !isSyscallUnavailable(err) {
		return err
	}
	// Before Linux 6.6, pin the entry and change it through /proc.
	fd, err := open(dir, name, unix.O_PATH|unix.O_NOFOLLOW, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	var st unix.Stat_t
	if err := unix.Fstat(fd, &st); err != nil || st.Mode&unix.S_IFMT == unix.S_IFLNK {
		return err
	}
	proc, procPath, err := getThreadProcPath(fmt.Sprint("fd/", fd))
	if err != nil {
		return err
	}
	return unix.Fchmodat(proc, procPath, mode, 0)
}

func isMountRoot(dir int, name string, st *unix.Statx_t) (bool, error) {
	if st.Attributes_mask&unix.STATX_ATTR_MOUNT_ROOT != 0 {
		return st.Attributes&unix.STATX_ATTR_MOUNT_ROOT != 0, nil
	}
	outer, err := getMountIDAt(dir, ".", unix.O_NOFOLLOW)
	if err != nil {
		return false, err
	}
	inner, err := getMountIDAt(dir, name, unix.O_NOFOLLOW)
	return inner != outer, err
}

// recordError records a file that cannot be changed, and cancels the walk on any other error. It ignores a file that a
// running pod has removed or replaced.
func (w *groupWalk) recordError(path *groupPath, err error) {
	if err == nil || sys.IsAbsent(err) || errors.Is(err, unix.ELOOP) {
		return
	}
	errno, _ := errors.AsType[unix.Errno](err)
	skippableErrnos := []unix.Errno{unix.EPERM, unix.EACCES, unix.EDQUOT, unix.ENOKEY, unix.EOPNOTSUPP, unix.EOVERFLOW}
	if !slices.Contains(skippableErrnos, errno) && (errno != unix.EROFS || !w.hasSubvolumes) {
		w.cancel(pathError("set the group of", path.String(), err))
		return
	}
	const maxReported = 8
	w.mu.Lock()
	defer w.mu.Unlock()
	w.result.SkippedCount++
	if len(w.result.Skipped) < maxReported {
		w.result.Skipped = append(w.result.Skipped, pathError("set the group of", path.String(), errno))
	}
}
