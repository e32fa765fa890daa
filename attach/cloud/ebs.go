package cloud

import (
	"context"
	"regexp"
	"strings"

	"github.com/blockdock/blockdock/attach"
	"github.com/blockdock/blockdock/devwatch"
	"github.com/blockdock/blockdock/internal/validate"
)

// EBS is an Amazon Elastic Block Store volume. A new encrypted one reads as random bytes, and is formatted only with
// Volume.Format.Noise.
type EBS struct {
	// VolumeID is "vol-0123456789abcdef0", in any letter case and with or without the dash.
	VolumeID string `json:"volumeID"`
	// DevicePath is the name that the volume was attached as, such as "/dev/xvdba" or "/dev/sdf". It is optional, and
	// is used only for a Xen disk, which has no serial.
	DevicePath string `json:"devicePath,omitempty"`
	// Partition is zero for the whole disk.
	Partition int `json:"partition,omitempty"`
}

var (
	// The in-tree plugin prefixed the ID with the zone.
	ebsID          = regexp.MustCompile(`^(?:aws://[a-z0-9-]*/)?vol-?([0-9a-f]{1,17})$`)
	ebsPathPattern = regexp.MustCompile(`^(?:/dev/)?(?:sd|xvd)([a-z]{1,3}[0-9]{0,2})$`)
)

func (e EBS) newLocator() diskLocator {
	id := ebsID.FindStringSubmatch(validate.Normalize(e.VolumeID))
	if id == nil {
		return newInvalidLocator("EBS.VolumeID %.100q does not have the form vol-0123456789abcdef0", e.VolumeID)
	}
	wholeDisk := devwatch.Match("EBS volume vol-"+id[1], func(disk devwatch.Identity) bool {
		return strings.EqualFold(strings.Replace(disk.Serial, "-", "", 1), "vol"+id[1])
	})
	if name := validate.Normalize(e.DevicePath); name != "" {
		pathMatch := ebsPathPattern.FindStringSubmatch(name)
		if pathMatch == nil {
			return newInvalidLocator("EBS.DevicePath %.100q is not an attachment device name such as /dev/xvdba; leave it empty on NVMe", e.DevicePath)
		}
		// On NVMe, DevicePath is at best a udev symlink, and may point to another volume.
		xenName := "xvd" + pathMatch[1]
		wholeDisk = devwatch.Any(wholeDisk, devwatch.Path("/dev/"+xenName).Where(func(disk devwatch.Identity) bool {
			return disk.Name == xenName && disk.IsAnonymous()
		}))
	}
	return diskLocator{wholeDisk: wholeDisk, partition: e.Partition}
}

// Selector selects the disk or its partition. If a field is malformed, every use of it fails.
func (e EBS) Selector() devwatch.Selector { return e.newLocator().selector() }

// Kind returns "ebs".
func (EBS) Kind() string { return "ebs" }

// Validate checks the fields.
func (e EBS) Validate() error { return e.Selector().Err() }

// Attach waits for the disk.
func (e EBS) Attach(ctx context.Context, host attach.Host, _ attach.Request) (attach.Attachment, error) {
	return e.newLocator().waitForDevice(ctx, host)
}

// Find returns the disk without waiting.
func (e EBS) Find(ctx context.Context, host attach.Host, _ attach.Request) (attach.Device, error) {
	return host.Devices().Find(ctx, e.Selector())
}

// Expand rescans the disk until it has size bytes. The driver resizes it through the cloud's API.
func (e EBS) Expand(ctx context.Context, host attach.Host, _ attach.Request, size int64) error {
	return e.newLocator().waitForSize(ctx, host, size)
}

// Detach does nothing. The Node has flushed the disk, and the driver's controller detaches it.
func (EBS) Detach(context.Context, attach.Host, attach.Request) error { return nil }
