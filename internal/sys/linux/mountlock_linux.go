package linux

import (
	"errors"
	"hash/fnv"
	"path"

	"golang.org/x/sys/unix"

	"github.com/blockdock/blockdock"
)

// TryLockMountPoint locks one byte of the parent directory, chosen by the entry's name. That needs no lock file, and
// every mount namespace that can see the directory shares it. A directory accepts only read locks, so the caller owns
// the byte if it finds no other lock after taking its own.
func (t threadBackend) TryLockMountPoint(target string) (blockdock.Lock, error) {
	resolved, err := t.Resolve(target)
	if err != nil {
		return nil, err
	}
	fd, err := open(unix.AT_FDCWD, path.Dir(resolved), unix.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return nil, err
	}
	hash := fnv.New64a()
	_, _ = hash.Write([]byte(path.Base(resolved)))
	readLock := unix.Flock_t{Type: unix.F_RDLCK, Start: int64(hash.Sum64() >> 2), Len: 1}
	conflict := unix.Flock_t{Type: unix.F_WRLCK, Start: readLock.Start, Len: 1}
	err = errors.Join(unix.FcntlFlock(uintptr(fd), unix.F_OFD_SETLK, &readLock), unix.FcntlFlock(uintptr(fd), unix.F_OFD_GETLK, &conflict))
	if err == nil && conflict.Type != unix.F_UNLCK {
		err = unix.EAGAIN
	}
	if err != nil {
		slotLock{fd}.Unlock()
		return nil, pathError("lock", target, err)
	}
	return slotLock{fd}, nil
}
