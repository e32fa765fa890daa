package blockdocktest

import (
	"syscall"

	"github.com/blockdock/blockdock"
)

// lockSlot identifies one byte of a lock file.
type lockSlot struct {
	file  *inode
	index int64
}

type slotLock struct {
	m    *model
	slot lockSlot
	path string
}

func (v *namespaceView) TryLock(path string, index int64) (blockdock.Lock, error) {
	defer v.m.lock()()
	p, err := v.createFile(path)
	if err != nil {
		return nil, pathError("open", path, err)
	}
	return v.m.tryLockSlot(lockSlot{p.inode, index}, path)
}

func (m *model) tryLockSlot(s lockSlot, path string) (blockdock.Lock, error) {
	if m.locks[s] != nil {
		return nil, pathError("lock", path, syscall.EAGAIN)
	}
	m.locks[s] = &slotLock{m, s, path}
	return m.locks[s], nil
}

func (l *slotLock) Unlock() {
	defer l.m.lock()()
	if l.m.locks[l.slot] == l {
		delete(l.m.locks, l.slot)
	}
}

func (v *namespaceView) TryLockMountPoint(target string) (blockdock.Lock, error) {
	defer v.m.lock()()
	p, err := v.resolvePath(target)
	if err != nil {
		return nil, pathError("open", target, err)
	}
	for p.isMountRoot() && p.mount.mountPoint.mount != nil {
		p = p.mount.mountPoint
	}
	const mountPointSlot = -1 // TryLock uses no negative slot.
	return v.m.tryLockSlot(lockSlot{p.inode, mountPointSlot}, target)
}
