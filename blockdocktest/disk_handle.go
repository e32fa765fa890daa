package blockdocktest

import (
	"errors"
	"fmt"
	"syscall"

	"github.com/blockdock/blockdock"
)

type openDisk struct {
	disk             *Disk
	info             blockdock.DiskInfo
	writable, closed bool
}

func (v *namespaceView) OpenDisk(path string, mode blockdock.DiskMode) (blockdock.Disk, error) {
	defer v.m.lock()()
	d, p, err := v.findDisk(path)
	if err == nil && mode&(blockdock.DiskExclusive|blockdock.DiskUnclaimed) != 0 && d.isClaimed() {
		err = syscall.EBUSY
	}
	if err != nil {
		return nil, pathError("open", path, err)
	}
	return d.open(p.path(), mode), nil
}

func (d *Disk) open(path string, mode blockdock.DiskMode) *openDisk {
	o := &openDisk{disk: d, writable: mode&blockdock.DiskWrite != 0, info: blockdock.DiskInfo{
		Path: path, Number: d.number, Size: d.spec.Size, SectorSize: d.spec.SectorSize, ReadOnly: d.spec.ReadOnly, Sequence: d.wholeDisk().sequence,
	}}
	if mode&blockdock.DiskExclusive != 0 {
		d.exclusiveHandle = o
	}
	d.useCount++
	d.m.openDisks = append(d.m.openDisks, o)
	return o
}

func (o *openDisk) Info() blockdock.DiskInfo { return o.info }

func (o *openDisk) Close() error {
	defer o.disk.m.lock()()
	if o.closed {
		return pathError("close", o.info.Path, syscall.EBADF)
	}
	o.close()
	return nil
}

func (o *openDisk) close() {
	d := o.disk
	o.closed, d.m.openDisks = true, removeItem(d.m.openDisks, o)
	if d.exclusiveHandle == o {
		d.exclusiveHandle = nil
	}
	o.unlock()
	d.release()
}

// checkRange returns the error with which a read or write of r fails, or nil. It returns outOfRangeErr if r extends
// past the end of the disk.
func (o *openDisk) checkRange(r blockdock.Range, write bool, outOfRangeErr syscall.Errno) error {
	spec := &o.disk.spec
	switch sector := int64(spec.SectorSize); {
	case o.closed || write && !o.writable:
		return syscall.EBADF
	case write && spec.ReadOnly:
		return syscall.EPERM
	case r.Offset < 0 || r.Offset%sector != 0 || r.Length%sector != 0:
		return syscall.EINVAL
	case r.End() > spec.Size:
		return outOfRangeErr
	}
	return o.disk.checkIO()
}

func (o *openDisk) transferError(op string, r blockdock.Range, err error) error {
	return fmt.Errorf("%s %d bytes at offset %d of %s: %w", op, r.Length, r.Offset, o.info.Path, err)
}

func (o *openDisk) Read(ranges []blockdock.Range, visit func(int, []byte)) error {
	store, start, err := o.beginRead(ranges)
	if err != nil {
		return err
	}
	for i, r := range ranges {
		var data []byte // Nil stands for a range of zeros.
		if store.Allocated(start+r.Offset, r.Length) > 0 {
			data = store.Bytes(start+r.Offset, r.Length)
		}
		visit(i, data)
	}
	return nil
}

func (o *openDisk) beginRead(ranges []blockdock.Range) (*Store, int64, error) {
	defer o.disk.m.lock()()
	for _, r := range ranges {
		if err := o.checkRange(r, false, syscall.EIO); err != nil {
			return nil, 0, o.transferError("read", r, err)
		}
	}
	o.disk.m.saveFiles()
	return o.disk.spec.Store, o.disk.spec.Offset, nil
}

func (o *openDisk) WriteAt(data []byte, offset int64) error {
	defer o.disk.m.lock()()
	r := blockdock.Range{Offset: offset, Length: int64(len(data))}
	if err := o.checkRange(r, true, syscall.ENOSPC); err != nil {
		return o.transferError("write", r, err)
	}
	o.disk.write(offset, data)
	return nil
}

func (o *openDisk) Zero(r blockdock.Range) error    { return o.zero("zero", r) }
func (o *openDisk) Discard(r blockdock.Range) error { return o.zero("discard", r) }

func (o *openDisk) zero(op string, r blockdock.Range) error {
	defer o.disk.m.lock()()
	err := o.checkRange(r, true, syscall.EINVAL)
	if err == nil {
		o.disk.zero(r.Offset, r.Length)
	}
	return pathError(op, o.info.Path, err)
}

func (o *openDisk) Sync() error {
	defer o.disk.m.lock()()
	return pathError("sync", o.info.Path, o.checkRange(blockdock.Range{}, false, syscall.EIO))
}

func (o *openDisk) TryLock() (blockdock.Lock, error) {
	defer o.disk.m.lock()()
	switch locker := o.disk.lockHandle; {
	case o.closed:
		return nil, pathError("lock", o.info.Path, syscall.EBADF)
	case locker != nil && locker != o:
		return nil, pathError("lock", o.info.Path, syscall.EAGAIN)
	}
	o.disk.lockHandle = o
	return diskLock{o}, nil
}

type diskLock struct{ o *openDisk }

func (l diskLock) Unlock() {
	defer l.o.disk.m.lock()()
	l.o.unlock()
}

func (o *openDisk) unlock() {
	if o.disk.lockHandle == o {
		o.disk.lockHandle = nil
	}
}

// Allocation is supported only for a loop device that is backed by a regular file.
func (o *openDisk) Allocation(from int64) (allocation blockdock.Allocation, err error) {
	defer o.disk.m.lock()()
	d := o.disk
	if d.loop == nil || d.loop.device != nil {
		return allocation, errors.ErrUnsupported
	}
	d.m.saveFiles()
	for offset := range d.spec.Store.Blocks(from, o.info.Size-from) {
		length := min(pageSize, o.info.Size-offset)
		allocation.Ranges = append(allocation.Ranges, blockdock.Range{Offset: offset, Length: length})
		allocation.Bytes += length
	}
	return allocation, nil
}
