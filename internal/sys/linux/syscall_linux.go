package linux

import (
	"errors"
	"io/fs"
	"path"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/internal/sys"
)

// getThreadProcPath returns a descriptor of /proc, and the relative path of the calling thread's entry name.
func getThreadProcPath(name string) (proc int, path string, err error) {
	proc, err = getOwnProcFD()
	return proc, "thread-self/" + name, err
}

// getFDPath returns the path of an open descriptor, as the calling thread sees it.
func getFDPath(fd int) (string, error) {
	proc, procPath, err := getThreadProcPath("fd/" + strconv.Itoa(fd))
	if err != nil {
		return "", err
	}
	path, err := readLink(proc, procPath)
	// The kernel appends this suffix for a mount whose source was removed, as the node of an unplugged disk is.
	if trimmed, isDeleted := strings.CutSuffix(path, " (deleted)"); isDeleted {
		if _, err := stat(path, unix.AT_SYMLINK_NOFOLLOW); sys.IsAbsent(err) {
			return trimmed, nil
		}
	}
	return path, err
}

func open(dir int, path string, flags int, mode uint32) (int, error) {
	fd, err := retryOnEINTR(func() (int, error) { return unix.Openat(dir, path, flags|unix.O_CLOEXEC, mode) })
	return fd, pathError("open", path, err)
}

// openResolved opens name and returns its path with symlinks resolved. For the common path without symlinks, it needs no
// lookup in /proc.
func openResolved(name string, flags int) (fd int, resolved string, err error) {
	if path.IsAbs(name) && path.Clean(name) == name {
		how := unix.OpenHow{Flags: uint64(flags | unix.O_CLOEXEC), Resolve: unix.RESOLVE_NO_SYMLINKS}
		fd, err = retryOnEINTR(func() (int, error) { return unix.Openat2(unix.AT_FDCWD, name, &how) })
		if !errors.Is(err, unix.ELOOP) && !isSyscallUnavailable(err) {
			return fd, name, pathError("open", name, err)
		}
	}
	if fd, err = open(unix.AT_FDCWD, name, flags, 0); err != nil {
		return fd, "", err
	}
	if resolved, err = getFDPath(fd); err != nil {
		_ = unix.Close(fd)
	}
	return fd, resolved, err
}

// withOpenFile opens path, calls use and closes the descriptor.
func withOpenFile(path string, flags int, use func(fd int) error) error {
	fd, err := open(unix.AT_FDCWD, path, flags, 0o600)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	return use(fd)
}

func retryOnEINTR(call func() (int, error)) (int, error) {
	for {
		if n, err := call(); !errors.Is(err, unix.EINTR) {
			return n, err
		}
	}
}

func pathError(op, path string, err error) error {
	if err == nil {
		return nil
	}
	return &fs.PathError{Op: op, Path: path, Err: err}
}

// isSyscallUnavailable reports whether the kernel is too old for a system call, or a seccomp profile blocks it.
func isSyscallUnavailable(err error) bool {
	return errors.Is(err, unix.ENOSYS) || errors.Is(err, unix.EPERM)
}

func toNumber(dev uint64) blockdock.Number {
	return blockdock.Number{Major: unix.Major(dev), Minor: unix.Minor(dev)}
}
