package linux

import (
	"errors"

	"golang.org/x/sys/unix"

	"github.com/blockdock/blockdock"
)

// Both kinds of lock belong to an open file description, so a child that inherits the descriptor shares them. They are
// released explicitly, since any child between fork and exec holds a copy that would outlast a close.

type slotLock struct{ fd int }

func (threadBackend) TryLock(path string, slot int64) (blockdock.Lock, error) {
	fd, err := open(unix.AT_FDCWD, path, unix.O_RDWR|unix.O_CREAT|unix.O_NOFOLLOW, 0o600)
	if err != nil {
		return nil, err
	}
	if err := unix.FcntlFlock(uintptr(fd), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_WRLCK, Start: slot, Len: 1}); err != nil {
		return nil, errors.Join(pathError("lock", path, err), unix.Close(fd))
	}
	return slotLock{fd}, nil
}

func (l slotLock) Unlock() {
	_ = unix.FcntlFlock(uintptr(l.fd), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_UNLCK})
	_ = unix.Close(l.fd)
}

type diskLock struct{ fd int }

func (d *disk) TryLock() (blockdock.Lock, error) {
	if err := unix.Flock(d.fd, unix.LOCK_EX|unix.LOCK_NB); err != nil {
		return nil, pathError("lock", d.info.Path, err)
	}
	return diskLock{d.fd}, nil
}

func (l diskLock) Unlock() { _ = unix.Flock(l.fd, unix.LOCK_UN) }
