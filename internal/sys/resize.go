package sys

import "strconv"

// Resizer grows mounted filesystems.
type Resizer interface {
	// GrowFilesystem grows the mounted ext2, ext3, ext4, xfs or btrfs at path.
	GrowFilesystem(path string, request GrowRequest) error
}

// GrowRequest specifies the new size of a filesystem on one device.
type GrowRequest struct {
	FSType string
	// Size is in bytes.
	Size int64
	// DeviceID selects a device of a btrfs.
	DeviceID uint64
}

func (m interceptedBackend) GrowFilesystem(path string, request GrowRequest) error {
	call := newMutatingCall("GrowFilesystem", path, request.FSType, strconv.FormatInt(request.Size, 10))
	return m.interceptor(call, func() error { return m.inner.GrowFilesystem(path, request) })
}
