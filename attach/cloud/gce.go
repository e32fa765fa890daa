package cloud

import (
	"context"
	"regexp"
	"strings"

	"github.com/blockdock/blockdock/attach"
	"github.com/blockdock/blockdock/devwatch"
	"github.com/blockdock/blockdock/internal/blockdev/diskname"
	"github.com/blockdock/blockdock/internal/validate"
)

// GCE is a Compute Engine persistent disk or Hyperdisk, on SCSI or NVMe.
type GCE struct {
	// DeviceName is the name that the disk was attached as. A volume handle such as "projects/p/zones/z/disks/pvc-1"
	// is converted to the name that the GCE CSI driver uses: "pvc-1", or "pvc-1_regional" for a regional disk.
	DeviceName string `json:"deviceName"`
	// Partition is zero for the whole disk.
	Partition int `json:"partition,omitempty"`
}

var gceNamePattern = regexp.MustCompile(`^(?:(?:.*/)?projects/[^/]+/(zones|regions)/[^/]+/disks/)?([a-z0-9][a-z0-9_.-]{0,127})$`)

func (g GCE) newLocator() diskLocator {
	parts := gceNamePattern.FindStringSubmatch(validate.Normalize(g.DeviceName))
	if parts == nil {
		return newInvalidLocator("GCE.DeviceName %.100q is neither a name such as pvc-1 nor projects/…/disks/pvc-1", g.DeviceName)
	}
	name := parts[2]
	if parts[1] == "regions" {
		name += "_regional"
	}
	byName := devwatch.Match("GCE disk "+name, func(disk devwatch.Identity) bool {
		if isGCENVMe(disk) {
			return strings.EqualFold(disk.VendorID, name)
		}
		return disk.Vendor == "Google" && disk.Model == "PersistentDisk" &&
			(strings.EqualFold(disk.VendorID, name) || strings.EqualFold(disk.Serial, name))
	})
	// Without permission to query an NVMe disk's name, the symlink from Google's udev rule is the only identifier.
	bySymlink := devwatch.Path("/dev/disk/by-id/google-" + name).Where(func(disk devwatch.Identity) bool {
		return isGCENVMe(disk) || disk.Vendor == "Google"
	})
	return diskLocator{wholeDisk: devwatch.Any(byName, bySymlink), partition: g.Partition, scanner: busScanner{lun: wildcardLUN, nvmeModelPrefix: diskname.GCEModel}}
}

func isGCENVMe(disk devwatch.Identity) bool { return strings.HasPrefix(disk.Model, diskname.GCEModel) }

// Selector selects the disk or its partition. If a field is malformed, every use of it fails.
func (g GCE) Selector() devwatch.Selector { return g.newLocator().selector() }

// Kind returns "gce".
func (GCE) Kind() string { return "gce" }

// Validate checks the fields.
func (g GCE) Validate() error { return g.Selector().Err() }

// Attach waits for the disk, and rescans the hypervisor's controllers if it does not appear.
func (g GCE) Attach(ctx context.Context, host attach.Host, _ attach.Request) (attach.Attachment, error) {
	return g.newLocator().waitForDevice(ctx, host)
}

// Find returns the disk without waiting.
func (g GCE) Find(ctx context.Context, host attach.Host, _ attach.Request) (attach.Device, error) {
	return host.Devices().Find(ctx, g.Selector())
}

// Expand rescans the disk until it has size bytes. The driver resizes it through the cloud's API.
func (g GCE) Expand(ctx context.Context, host attach.Host, _ attach.Request, size int64) error {
	return g.newLocator().waitForSize(ctx, host, size)
}

// Detach does nothing. The Node has flushed the disk, and the driver's controller detaches it.
func (GCE) Detach(context.Context, attach.Host, attach.Request) error { return nil }
