package blockdock

// DiskMode is a set of flags for opening a device. Zero opens it read-only.
type DiskMode uint8

const (
	// DiskWrite allows writes.
	DiskWrite DiskMode = 1 << iota
	// DiskExclusive fails with EBUSY while the device is mounted, in any namespace, or otherwise claimed.
	DiskExclusive
	// DiskUnclaimed fails like DiskExclusive, but does not keep the claim. A concurrently forked child would inherit a
	// claim, and make the next mkfs or mount fail.
	DiskUnclaimed
)

// Range is a byte range on a device. Both ends are multiples of 4096, or the end of the device.
type Range struct{ Offset, Length int64 }

// End returns the offset after the range.
func (r Range) End() int64 { return r.Offset + r.Length }

// Allocation describes the allocated space of a device on sparse storage.
type Allocation struct {
	// Ranges are sorted and cover all allocated space. They may cover more.
	Ranges []Range
	// Bytes is an upper bound of the allocated bytes in Ranges.
	Bytes int64
}

// Disk is an open block device. While it is open, its number is not reused.
type Disk interface {
	Info() DiskInfo
	// Read reads ranges concurrently, bypassing the page cache. It calls visit with the index and data of each,
	// serially and in any order. data is valid only during the call, and may be nil for all zeros.
	Read(ranges []Range, visit func(index int, data []byte)) error
	// Allocation reports where the storage may hold data at or after from, a multiple of 4096. It fails with
	// errors.ErrUnsupported unless the device is a thin volume, or a loop device whose file can be opened.
	Allocation(from int64) (Allocation, error)
	// WriteAt writes whole 4096-byte blocks. Sync makes them durable.
	WriteAt(data []byte, offset int64) error
	// Zero makes a range read as zeros, with the device's offload if it has one.
	Zero(r Range) error
	// Discard marks a range as unused, after which its contents are undefined. It may fail with EOPNOTSUPP.
	Discard(r Range) error
	Sync() error
	// TryLock acquires the advisory lock that udev and partitioning tools honor. It fails with EAGAIN if that is held.
	TryLock() (Lock, error)
	Close() error
}

// DiskInfo describes a device as it was when opened.
type DiskInfo struct {
	// Path is the node that was opened, with symlinks resolved.
	Path       string
	Number     Number
	Size       int64
	SectorSize int
	ReadOnly   bool
	// Sequence is the kernel's diskseq, which is unique within a boot. It is zero before Linux 5.15.
	Sequence uint64
}

// Lock is a held lock.
type Lock interface{ Unlock() }
