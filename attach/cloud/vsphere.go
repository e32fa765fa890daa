package cloud

import (
	"context"

	"github.com/blockdock/blockdock/attach"
	"github.com/blockdock/blockdock/devwatch"
)

// VSphere is a vSphere virtual disk, on SCSI or NVMe. The virtual machine needs the option disk.EnableUUID.
type VSphere struct {
	// DiskUUID is the disk's UUID, in any letter case and with any dashes and spaces. It is neither the path of the
	// .vmdk nor the ID of the First Class Disk.
	DiskUUID string `json:"diskUUID"`
	// Partition is zero for the whole disk.
	Partition int `json:"partition,omitempty"`
}

func (v VSphere) newLocator() diskLocator {
	digits, ok := parseUUID(v.DiskUUID, "wwn-", "0x", "naa.")
	if !ok {
		return newInvalidLocator("VSphere.DiskUUID %.100q is not a UUID; pass the UUID of the disk's backing, not the path of its .vmdk", v.DiskUUID)
	}
	// An NVMe controller reports the same digits as an NGUID: the halves are swapped, and the NAA type follows the OUI.
	nguid := digits[16:] + digits[1:7] + digits[:1] + digits[7:16]
	wholeDisk := devwatch.Any(devwatch.WWID(digits), devwatch.WWID(nguid), devwatch.Serial(digits))
	return diskLocator{
		wholeDisk: wholeDisk.Advise("the virtual machine needs disk.EnableUUID=TRUE to expose disk UUIDs"),
		partition: v.Partition, scanner: busScanner{lun: wildcardLUN, nvmeModelPrefix: "VMware Virtual NVMe"},
	}
}

// Selector selects the disk or its partition. If a field is malformed, every use of it fails.
func (v VSphere) Selector() devwatch.Selector { return v.newLocator().selector() }

// Kind returns "vsphere".
func (VSphere) Kind() string { return "vsphere" }

// Validate checks the fields.
func (v VSphere) Validate() error { return v.Selector().Err() }

// Attach waits for the disk, and rescans the hypervisor's controllers if it does not appear.
func (v VSphere) Attach(ctx context.Context, host attach.Host, _ attach.Request) (attach.Attachment, error) {
	return v.newLocator().waitForDevice(ctx, host)
}

// Find returns the disk without waiting.
func (v VSphere) Find(ctx context.Context, host attach.Host, _ attach.Request) (attach.Device, error) {
	return host.Devices().Find(ctx, v.Selector())
}

// Expand rescans the disk until it has size bytes. The driver resizes it through the cloud's API.
func (v VSphere) Expand(ctx context.Context, host attach.Host, _ attach.Request, size int64) error {
	return v.newLocator().waitForSize(ctx, host, size)
}

// Detach does nothing. The Node has flushed the disk, and the driver's controller detaches it.
func (VSphere) Detach(context.Context, attach.Host, attach.Request) error { return nil }
