package sys

import (
	"syscall"

	"github.com/blockdock/blockdock"
)

// NVMeDisk is a Disk that accepts NVMe commands.
type NVMeDisk interface {
	// IdentifyNamespace returns the 4096 bytes of the Identify Namespace structure.
	IdentifyNamespace() ([]byte, error)
}

// IdentifyNamespace sends Identify Namespace to an NVMe disk. Any other disk gives ENOTTY.
func IdentifyNamespace(disk blockdock.Disk) ([]byte, error) {
	if nvme, ok := disk.(NVMeDisk); ok {
		return nvme.IdentifyNamespace()
	}
	return nil, syscall.ENOTTY
}

func (d interceptedDisk) IdentifyNamespace() ([]byte, error) {
	return interceptResult(d.interceptor, d.newCall("DiskIdentify", false), func() ([]byte, error) { return IdentifyNamespace(d.Disk) })
}
