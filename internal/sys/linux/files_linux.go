package linux

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/blockdock/blockdock"
)

// These bypass package os, which adds more system calls than reading a sysfs attribute needs.

func (threadBackend) ReadFile(path string) ([]byte, error) { return readFile(unix.AT_FDCWD, path) }

func readFile(dir int, path string) ([]byte, error) {
	fd, err := open(dir, path, unix.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	defer unix.Close(fd)
	var stackBuffer [4096]byte
	data := stackBuffer[:0]
	for {
		n, err := retryOnEINTR(func() (int, error) { return unix.Read(fd, data[len(data):cap(data)]) })
		if n <= 0 {
			return bytes.Clone(data), pathError("read", path, err)
		}
		if data = data[:len(data)+n]; len(data) == cap(data) {
			data = slices.Grow(data, 3*len(data))
		}
	}
}

func (threadBackend) ReadDir(path string) (names []string, err error) {
	err = withOpenFile(path, unix.O_RDONLY|unix.O_DIRECTORY, func(fd int) error {
		buffer := make([]byte, 8192)
		for {
			n, err := retryOnEINTR(func() (int, error) { return unix.Getdents(fd, buffer) })
			if n <= 0 {
				return pathError("readdir", path, err)
			}
			_, _, names = unix.ParseDirent(buffer[:n], -1, names)
		}
	})
	slices.Sort(names)
	return names, err
}

func (threadBackend) ReadLink(path string) (string, error) { return readLink(unix.AT_FDCWD, path) }

func readLink(dir int, path string) (string, error) {
	var buffer [unix.PathMax]byte
	n, err := unix.Readlinkat(dir, path, buffer[:])
	if err != nil {
		return "", pathError("readlink", path, err)
	}
	return string(buffer[:n]), nil
}

func (t threadBackend) ReadProcessFile(name string) ([]byte, error) {
	return t.ReadFile("/proc/self/" + name)
}

func (threadBackend) Stat(path string) (blockdock.FileInfo, error) {
	return limitLookup(path, func() (blockdock.FileInfo, error) { return stat(path, 0) })
}

func (threadBackend) Lstat(path string) (blockdock.FileInfo, error) {
	return stat(path, unix.AT_SYMLINK_NOFOLLOW)
}

func stat(path string, flags int) (blockdock.FileInfo, error) {
	var st unix.Stat_t
	if _, err := retryOnEINTR(func() (int, error) { return 0, unix.Fstatat(unix.AT_FDCWD, path, &st, flags) }); err != nil {
		return blockdock.FileInfo{}, pathError("stat", path, err)
	}
	return blockdock.FileInfo{
		Mode: fileType(st.Mode) | fs.FileMode(st.Mode).Perm(), Size: st.Size, ModTime: time.Unix(st.Mtim.Unix()),
		Filesystem: toNumber(st.Dev), Inode: st.Ino, Node: toNumber(st.Rdev),
	}, nil
}

func fileType(mode uint32) fs.FileMode {
	switch mode & unix.S_IFMT {
	case unix.S_IFREG:
		return 0
	case unix.S_IFDIR:
		return fs.ModeDir
	case unix.S_IFLNK:
		return fs.ModeSymlink
	case unix.S_IFBLK:
		return fs.ModeDevice
	case unix.S_IFCHR:
		return fs.ModeDevice | fs.ModeCharDevice
	case unix.S_IFIFO:
		return fs.ModeNamedPipe
	case unix.S_IFSOCK:
		return fs.ModeSocket
	}
	return fs.ModeIrregular
}

func (threadBackend) Resolve(path string) (string, error) {
	return limitLookup(path, func() (string, error) {
		fd, resolved, err := openResolved(path, unix.O_PATH)
		if err != nil {
			return "", err
		}
		return resolved, unix.Close(fd)
	})
}

func (threadBackend) WriteAttribute(path, value string) error {
	return writeToFile(path, 0, []byte(value))
}

func (threadBackend) WriteFile(path string, data []byte) error {
	return writeToFile(path, unix.O_CREAT|unix.O_TRUNC|unix.O_NOFOLLOW, data)
}

func (threadBackend) AppendFile(path string, data []byte) error {
	return writeToFile(path, unix.O_CREAT|unix.O_APPEND|unix.O_NOFOLLOW, data)
}

func writeToFile(path string, flags int, data []byte) error {
	return withOpenFile(path, unix.O_WRONLY|flags, func(fd int) error { return pathError("write", path, writeAll(fd, data)) })
}

func writeAll(fd int, data []byte) error {
	for len(data) > 0 {
		n, err := retryOnEINTR(func() (int, error) { return unix.Write(fd, data) })
		if err != nil {
			return err
		}
		if n == 0 {
			return io.ErrShortWrite
		}
		data = data[n:]
	}
	return nil
}

func (threadBackend) Truncate(path string, size int64) error    { return os.Truncate(path, size) }
func (threadBackend) Mkdir(path string, mode fs.FileMode) error { return os.Mkdir(path, mode) }
func (threadBackend) Symlink(target, path string) error         { return os.Symlink(target, path) }
func (threadBackend) Rename(from, to string) error {
	return pathError("rename", from, unix.Rename(from, to))
}

func (threadBackend) Remove(path string) error {
	err := unix.Unlink(path)
	if errors.Is(err, unix.EISDIR) {
		err = unix.Rmdir(path)
	}
	return pathError("remove", path, err)
}
