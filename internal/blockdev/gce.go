package blockdev

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"io/fs"
	"path"
	"syscall"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/internal/sys"
)

// vendorAreaOffset is the offset of the vendor-specific bytes in an Identify Namespace structure.
const vendorAreaOffset = 384

// readGCEDeviceName queries a Compute Engine NVMe disk for its device name, which sysfs does not have. The name is
// empty if the node is missing or stale, or if this process lacks permission.
func (s Sysfs) readGCEDeviceName(id blockdock.Identity) (string, error) {
	disk, err := OpenMatching(s.Backend, path.Join(cmp.Or(s.DevRoot, "/dev"), id.Name), 0, func(info blockdock.DiskInfo) (bool, error) {
		return info.Number == id.Number, nil
	})
	var data []byte
	if err == nil {
		defer disk.Close()
		data, err = sys.IdentifyNamespace(disk)
	}
	if errors.Is(err, ErrReplaced) || sys.IsAbsent(err) || errors.Is(err, fs.ErrPermission) || errors.Is(err, syscall.ENOTTY) {
		return "", nil
	} else if err != nil {
		return "", err
	}
	var vendor struct {
		DeviceName string `json:"device_name"`
	}
	vendorJSON, _, _ := bytes.Cut(data[vendorAreaOffset:], []byte{0})
	_ = json.Unmarshal(vendorJSON, &vendor) // Invalid JSON leaves the name empty.
	return vendor.DeviceName, nil
}
