package cloud

import (
	"context"
	"regexp"
	"strconv"
	"strings"

	"github.com/blockdock/blockdock/attach"
	"github.com/blockdock/blockdock/devwatch"
	"github.com/blockdock/blockdock/internal/validate"
)

// Azure is an Azure data disk, on SCSI or NVMe. A LUN is an address, not an identity: it selects whichever disk is
// attached there. The OS disk and the temporary disk never match.
type Azure struct {
	// LUN is the number from the publish context, such as "3". It is a string so that a missing value is not read as 0.
	LUN string `json:"lun"`
	// Partition is zero for the whole disk.
	Partition int `json:"partition,omitempty"`
}

const (
	azureNVMeModel = "MSFT NVMe Accelerator"
	// azureFirstNSID is the NVMe namespace ID of LUN 0. The OS disk has ID 1.
	azureFirstNSID = 2
)

var (
	azureLUNPattern = regexp.MustCompile(`^(?:(?:/dev/disk/azure/scsi1/)?lun ?)?(\d{1,3})$`)
	scsiLUNPattern  = regexp.MustCompile(`/\d+:\d+:\d+:(\d+)/block/`)
	// A Hyper-V controller's sysfs directory is named after its GUID. Azure's data disk controllers have fixed GUIDs.
	vmbusController     = regexp.MustCompile(`/[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}/host\d`)
	azureDataController = regexp.MustCompile(`/f8b3781[b-d]-1e82-4818-a1c3-63d806ec15bb/`)
)

func isDataDiskController(location string) bool {
	return azureDataController.MatchString(location) || !vmbusController.MatchString(location)
}

func (a Azure) newLocator() diskLocator {
	digits := azureLUNPattern.FindStringSubmatch(validate.Normalize(a.LUN))
	if digits == nil {
		return newInvalidLocator("Azure.LUN %.100q is not a number from 0 to 999", a.LUN)
	}
	number, _ := strconv.Atoi(digits[1]) // Three digits cannot overflow.
	lun := strconv.Itoa(number)
	wholeDisk := devwatch.Match("the Azure data disk at LUN "+lun, func(disk devwatch.Identity) bool {
		if strings.HasPrefix(disk.Model, azureNVMeModel) {
			return disk.NSID == azureFirstNSID+number
		}
		address := scsiLUNPattern.FindStringSubmatch(disk.Location)
		return strings.EqualFold(disk.Vendor, "Msft") && strings.EqualFold(disk.Model, "Virtual Disk") &&
			address != nil && address[1] == lun && isDataDiskController(disk.Location)
	})
	return diskLocator{wholeDisk: wholeDisk, partition: a.Partition, isSlot: true, scanner: busScanner{lun: lun, matchController: isDataDiskController, nvmeModelPrefix: azureNVMeModel}}
}

// Selector selects the disk or its partition. If a field is malformed, every use of it fails.
func (a Azure) Selector() devwatch.Selector { return a.newLocator().selector() }

// Kind returns "azure".
func (Azure) Kind() string { return "azure" }

// Validate checks the fields.
func (a Azure) Validate() error { return a.Selector().Err() }

// Attach waits for the disk. If it does not appear, Attach scans that LUN on the data disk controllers.
func (a Azure) Attach(ctx context.Context, host attach.Host, _ attach.Request) (attach.Attachment, error) {
	return a.newLocator().waitForDevice(ctx, host)
}

// Find returns the disk without waiting.
func (a Azure) Find(ctx context.Context, host attach.Host, _ attach.Request) (attach.Device, error) {
	return host.Devices().Find(ctx, a.Selector())
}

// Expand rescans the disk until it has size bytes. The driver resizes it through the cloud's API.
func (a Azure) Expand(ctx context.Context, host attach.Host, _ attach.Request, size int64) error {
	return a.newLocator().waitForSize(ctx, host, size)
}

// Detach does nothing. The Node has flushed the disk, and the driver's controller detaches it.
func (Azure) Detach(context.Context, attach.Host, attach.Request) error { return nil }
