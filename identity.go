package blockdock

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/blockdock/blockdock/internal/blockdev/diskname"
)

// Identity holds all identifiers that the kernel has for a device. A partition has those of its disk.
type Identity struct {
	Number Number
	// Name is the kernel's name, such as "sdb1".
	Name string
	// Partition is zero for a whole disk.
	Partition int
	// Location is the device's directory below /sys, which names its buses: "devices/pci0000:00/…/2:0:0:1/block/sdb".
	Location string
	// Virtio is true for a virtio-blk disk, whose serial number is truncated to 20 characters.
	Virtio bool

	Vendor, Model, Serial string
	// VendorID is the vendor-specific designator in a SCSI disk's VPD page 0x83, where hypervisors store a volume's
	// name, or the device name of a Compute Engine NVMe disk.
	VendorID string
	// WWIDs holds each worldwide identifier in sysfs format: "naa.…", "eui.…", "uuid.…", "t10.…" or "nvme.…".
	WWIDs []string
	// NSID is the number of an NVMe namespace, and zero for other disks.
	NSID int
	// MapperName and MapperUUID are set for a device-mapper device.
	MapperName, MapperUUID string
}

// IsAnonymous reports whether the kernel has no identifier for the device, as for a loop device.
func (i Identity) IsAnonymous() bool {
	return !i.Virtio && i.Serial == "" && i.VendorID == "" && len(i.WWIDs) == 0 && i.MapperName == "" && i.MapperUUID == ""
}

// String formats the identifiers for a message.
func (i Identity) String() string {
	var names []string
	for _, name := range [][2]string{
		{"serial", cmp.Or(i.Serial, i.VendorID)}, {"WWID", strings.Join(i.WWIDs, ", ")}, {"name", i.MapperName}, {"UUID", i.MapperUUID},
	} {
		if name[1] != "" {
			names = append(names, name[0]+" "+strconv.Quote(name[1]))
		}
	}
	return i.Name + " (" + cmp.Or(strings.Join(names, ", "), "no serial or WWID") + ")"
}

// HasWWID reports whether name, in any common format, is one of the device's WWIDs.
func (i Identity) HasWWID(name string) bool {
	expected := diskname.NormalizeWWID(name)
	return slices.ContainsFunc(i.WWIDs, func(wwid string) bool { return diskname.NormalizeWWID(wwid) == expected })
}
