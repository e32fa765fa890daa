package cloud

import (
	"context"
	"uuid"

	"github.com/blockdock/blockdock/attach"
	"github.com/blockdock/blockdock/devwatch"
)

// Cinder is an OpenStack volume on virtio-blk, on SCSI, or under ESXi.
type Cinder struct {
	// VolumeID is the volume's UUID, in any letter case and with or without dashes.
	VolumeID string `json:"volumeID"`
	// Partition is zero for the whole disk.
	Partition int `json:"partition,omitempty"`
}

func (c Cinder) newLocator() diskLocator {
	digits, ok := parseUUID(c.VolumeID, "volume-")
	if !ok {
		return newInvalidLocator("Cinder.VolumeID %.100q is not a UUID; pass the volume's ID, not its name", c.VolumeID)
	}
	return diskLocator{
		wholeDisk: devwatch.Any(devwatch.Serial(uuid.MustParse(digits).String()), devwatch.WWID(digits)),
		partition: c.Partition, scanner: busScanner{lun: wildcardLUN},
	}
}

// Selector selects the disk or its partition. If a field is malformed, every use of it fails.
func (c Cinder) Selector() devwatch.Selector { return c.newLocator().selector() }

// Kind returns "cinder".
func (Cinder) Kind() string { return "cinder" }

// Validate checks the fields.
func (c Cinder) Validate() error { return c.Selector().Err() }

// Attach waits for the disk, and rescans the hypervisor's SCSI controllers if it does not appear.
func (c Cinder) Attach(ctx context.Context, host attach.Host, _ attach.Request) (attach.Attachment, error) {
	return c.newLocator().waitForDevice(ctx, host)
}

// Find returns the disk without waiting.
func (c Cinder) Find(ctx context.Context, host attach.Host, _ attach.Request) (attach.Device, error) {
	return host.Devices().Find(ctx, c.Selector())
}

// Expand rescans the disk until it has size bytes. The driver resizes it through the cloud's API.
func (c Cinder) Expand(ctx context.Context, host attach.Host, _ attach.Request, size int64) error {
	return c.newLocator().waitForSize(ctx, host, size)
}

// Detach does nothing. The Node has flushed the disk, and the driver's controller detaches it.
func (Cinder) Detach(context.Context, attach.Host, attach.Request) error { return nil }
