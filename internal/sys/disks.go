package sys

import "github.com/blockdock/blockdock"

// Disks opens block devices.
type Disks interface {
	// OpenDisk opens a block device for direct I/O. Any other kind of file gives ENOTBLK.
	OpenDisk(path string, mode blockdock.DiskMode) (blockdock.Disk, error)
}

func (m interceptedBackend) OpenDisk(path string, mode blockdock.DiskMode) (blockdock.Disk, error) {
	return m.interceptDisk(newReadCall("OpenDisk", path), func() (blockdock.Disk, error) { return m.inner.OpenDisk(path, mode) })
}

func (m interceptedBackend) interceptDisk(call Call, open func() (blockdock.Disk, error)) (blockdock.Disk, error) {
	disk, err := interceptHandle(m.interceptor, call, open, func(d blockdock.Disk) { _ = d.Close() })
	if err != nil {
		return nil, err
	}
	return interceptedDisk{disk, m.interceptor}, nil
}

type interceptedDisk struct {
	blockdock.Disk
	interceptor Interceptor
}

func (d interceptedDisk) newCall(op string, mutating bool) Call {
	return Call{Op: op, Args: []string{d.Info().Path}, Mutating: mutating, UsesDescriptor: true}
}

func (d interceptedDisk) Read(ranges []blockdock.Range, visit func(int, []byte)) error {
	return d.interceptor(d.newCall("DiskRead", false), func() error { return d.Disk.Read(ranges, visit) })
}

func (d interceptedDisk) Allocation(from int64) (blockdock.Allocation, error) {
	// The backing file and /dev/mapper/control are opened by path, so the namespace matters.
	return interceptResult(d.interceptor, newReadCall("DiskAllocation", d.Info().Path), func() (blockdock.Allocation, error) { return d.Disk.Allocation(from) })
}

func (d interceptedDisk) WriteAt(data []byte, offset int64) error {
	return d.interceptor(d.newCall("DiskWrite", true), func() error { return d.Disk.WriteAt(data, offset) })
}

func (d interceptedDisk) Zero(r blockdock.Range) error {
	return d.interceptor(d.newCall("DiskZero", true), func() error { return d.Disk.Zero(r) })
}

func (d interceptedDisk) Discard(r blockdock.Range) error {
	return d.interceptor(d.newCall("DiskDiscard", true), func() error { return d.Disk.Discard(r) })
}

func (d interceptedDisk) Sync() error { return d.interceptor(d.newCall("DiskSync", true), d.Disk.Sync) }
