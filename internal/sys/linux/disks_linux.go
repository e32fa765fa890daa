package linux

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/blockdock/blockdock"
)

const (
	alignment = 4096
	// maxParallelReads is the number of concurrent reads in one Read. A network disk serves them in parallel.
	maxParallelReads = 8
	// maxPooledBufferBytes is the largest buffer that is kept for reuse.
	maxPooledBufferBytes = 128 << 10
)

type disk struct {
	fd   int
	info blockdock.DiskInfo
}

func (threadBackend) OpenDisk(path string, mode blockdock.DiskMode) (blockdock.Disk, error) {
	// Opening another kind of file can block, or have side effects.
	if info, err := stat(path, 0); err != nil {
		return nil, err
	} else if !info.IsBlockDevice() {
		return nil, pathError("open", path, unix.ENOTBLK)
	}
	flags := unix.O_RDONLY | unix.O_DIRECT
	if mode&blockdock.DiskWrite != 0 {
		flags = unix.O_RDWR | unix.O_DIRECT
	}
	if mode&blockdock.DiskExclusive != 0 {
		flags |= unix.O_EXCL
	}
	fd, path, err := openResolved(path, flags)
	if err != nil {
		return nil, err
	}
	if mode&blockdock.DiskUnclaimed != 0 {
		if err := probeExclusiveClaim(fd); err != nil {
			_ = unix.Close(fd)
			return nil, pathError("claim", path, err)
		}
	}
	return newDisk(fd, path)
}

// probeExclusiveClaim sets the block size to its current value, for which the kernel claims the device during the ioctl.
func probeExclusiveClaim(fd int) error {
	size, err := unix.IoctlGetUint32(fd, unix.BLKBSZGET)
	if err != nil {
		return err
	}
	return unix.IoctlSetPointerInt(fd, unix.BLKBSZSET, int(size))
}

// dropCache empties the cache of an unclaimed disk that has small blocks, by changing their size. Unlike BLKFLSBUF, that
// also drops pages that are in use. The kernel writes dirty ones first.
func (t threadBackend) dropCache(path string) error {
	device, err := t.OpenDisk(path, 0)
	if err != nil {
		return err
	}
	defer device.Close()
	return unix.IoctlSetPointerInt(device.(*disk).fd, unix.BLKBSZSET, alignment)
}

// newDisk takes ownership of fd, which was opened by a path without symlinks.
func newDisk(fd int, path string) (blockdock.Disk, error) {
	var st unix.Stat_t
	statErr := unix.Fstat(fd, &st)
	size, sizeErr := diskSize(fd)
	sectorSize, sectorErr := unix.IoctlGetUint32(fd, unix.BLKSSZGET)
	readOnly, readOnlyErr := unix.IoctlGetUint32(fd, unix.BLKROGET)
	if err := errors.Join(statErr, sizeErr, sectorErr, readOnlyErr); err != nil {
		_ = unix.Close(fd)
		return nil, pathError("describe", path, err)
	}
	d := &disk{fd, blockdock.DiskInfo{
		Path: path, Number: toNumber(st.Rdev), Size: size, SectorSize: int(sectorSize), ReadOnly: readOnly != 0,
	}}
	_ = ioctl(fd, unix.BLKGETDISKSEQ, unsafe.Pointer(&d.info.Sequence)) // Zero means unknown.
	return d, nil
}

// diskSize does not seek: lseek waits for any read that is blocked on the device, such as udev's on a map without paths.
func diskSize(fd int) (size int64, err error) {
	err = ioctl(fd, unix.BLKGETSIZE64, unsafe.Pointer(&size))
	return size, err
}

func (d *disk) Info() blockdock.DiskInfo { return d.info }
func (d *disk) Close() error             { return pathError("close", d.info.Path, unix.Close(d.fd)) }
func (d *disk) Sync() error              { return pathError("sync", d.info.Path, unix.Fdatasync(d.fd)) }

var bufferPool = sync.Pool{New: func() any { return (*[maxPooledBufferBytes]byte)(newAlignedBuffer(maxPooledBufferBytes)) }}

// newAlignedBuffer returns a buffer that is aligned for direct I/O.
func newAlignedBuffer(size int64) []byte {
	buffer := make([]byte, size+alignment)
	skip := int64(-uintptr(unsafe.Pointer(&buffer[0])) % alignment)
	return buffer[skip : skip+size]
}

func withBuffer(size int64, use func([]byte) error) error {
	if size > maxPooledBufferBytes {
		return use(newAlignedBuffer(size))
	}
	buffer := bufferPool.Get().(*[maxPooledBufferBytes]byte)
	defer bufferPool.Put(buffer)
	return use(buffer[:size])
}

// extraReaderSlots bounds the buffers of all Reads together, beyond one each. No Read waits for a slot, since a hung
// disk may hold them all.
var extraReaderSlots = make(chan struct{}, 4*maxParallelReads)

func (d *disk) Read(ranges []blockdock.Range, visit func(int, []byte)) error {
	var (
		next    atomic.Int64
		mu      sync.Mutex
		failure error
	)
	readRanges := func() {
		for i := int(next.Add(1) - 1); i < len(ranges); i = int(next.Add(1) - 1) {
			err := withBuffer(ranges[i].Length, func(data []byte) error {
				if err := d.transfer("read", unix.Pread, data, ranges[i].Offset); err != nil {
					return err
				}
				mu.Lock()
				defer mu.Unlock()
				visit(i, data)
				return nil
			})
			if err != nil {
				next.Store(int64(len(ranges)))
				mu.Lock()
				failure = err
				mu.Unlock()
			}
		}
	}
	var extraReaders sync.WaitGroup
	for range min(maxParallelReads, len(ranges)) - 1 {
		select {
		case extraReaderSlots <- struct{}{}:
			extraReaders.Go(func() {
				defer func() { <-extraReaderSlots }()
				readRanges()
			})
		default:
		}
	}
	readRanges()
	extraReaders.Wait()
	return failure
}

func (d *disk) WriteAt(data []byte, offset int64) error {
	return withBuffer(int64(len(data)), func(buffer []byte) error {
		copy(buffer, data)
		return d.transfer("write", unix.Pwrite, buffer, offset)
	})
}

func (d *disk) transfer(op string, call func(int, []byte, int64) (int, error), data []byte, offset int64) error {
	n, err := retryOnEINTR(func() (int, error) { return call(d.fd, data, offset) })
	if err == nil && n != len(data) {
		err = unix.EIO // The device shrank or vanished.
	}
	if err != nil {
		return fmt.Errorf("%s %d bytes at offset %d of %s: %w", op, len(data), offset, d.info.Path, err)
	}
	return nil
}

func (d *disk) Zero(r blockdock.Range) error    { return d.ioctlRange("zero", unix.BLKZEROOUT, r) }
func (d *disk) Discard(r blockdock.Range) error { return d.ioctlRange("discard", unix.BLKDISCARD, r) }

func (d *disk) ioctlRange(op string, request uintptr, r blockdock.Range) error {
	return pathError(op, d.info.Path, ioctl(d.fd, request, unsafe.Pointer(&[2]int64{r.Offset, r.Length})))
}

func ioctl(fd int, request uintptr, argument unsafe.Pointer) error {
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), request, uintptr(argument)); errno != 0 {
		return errno
	}
	return nil
}
