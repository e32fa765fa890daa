package devwatch

import (
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/blockdock/blockdock/internal/blockdev/diskname"
	"github.com/blockdock/blockdock/internal/sys"
)

// checkStaleSymlinks compares the names of by-id symlinks with the identity of the device that they resolve to. udev
// removes symlinks late, and meanwhile the kernel may give the old device name to another disk.
func (e *evaluation) checkStaleSymlinks(name string, symlinks []symlink, number Number) (staleEntry Entry, stale bool) {
	for _, followed := range symlinks {
		claimedID := byIDName(followed.name)
		if claimedID == "" {
			continue
		}
		identity, err := e.watcher.sysfs.Identity(number)
		if sys.IsGone(err) {
			e.needsPolling = true
			return newNotFoundEntry(name, "%s links to %s, which the kernel does not have%s", followed.name, followed.target, e.staticRootRemedy()), true
		} else if err != nil {
			return newUnreadableEntry(name, err), true
		}
		if contradictsSymlinkName(identity, claimedID) {
			return newNotFoundEntry(name, "%s is a stale symlink that resolves to %s; if udev does not update it, run udevadm trigger", followed.name, identity), true
		}
	}
	return Entry{}, false
}

// byIDName returns the by-id name that a symlink's path implies, or "" if the path does not identify a device.
func byIDName(name string) string {
	switch dir := path.Dir(name); {
	case path.Base(dir) == "by-id":
		return path.Base(name)
	case dir == "/dev/mapper":
		return "dm-name-" + path.Base(name)
	}
	return ""
}

var (
	partitionSuffixPattern = regexp.MustCompile(`-part(\d+)$`)
	mapUUIDPattern         = regexp.MustCompile(`^(?:part(\d+)-)?mpath-(.+)$`)
)

// contradictsSymlinkName reports whether a device's identity rules out the name of a by-id symlink. Names that udev
// reads from other sources, such as lvm-pv-uuid-…, are not checked.
func contradictsSymlinkName(id Identity, symlinkName string) bool {
	scheme, claimedID, _ := strings.Cut(symlinkName, "-")
	// udev queries the disk behind a USB bridge, whereas the kernel queries the bridge.
	if id.IsAnonymous() || strings.Contains(id.Location, "/usb") {
		return false
	}
	if scheme == "dm" {
		field, value, _ := strings.Cut(claimedID, "-")
		return field == "name" && !equalsEncoded(value, id.MapperName) || field == "uuid" && !equalsEncoded(value, id.MapperUUID)
	}
	hasID, known := idMatchers[scheme]
	if !known {
		return false
	}
	if parts := mapUUIDPattern.FindStringSubmatch(id.MapperUUID); parts != nil {
		// A map inherits the symlinks of its paths, but of their identifiers it has only the WWID.
		if scheme != "wwn" && !diskname.IsHexName(partitionSuffixPattern.ReplaceAllString(claimedID, "")) {
			return false
		}
		id.Partition, _ = strconv.Atoi(parts[1])
		id.WWIDs = []string{parts[2]}
	}
	if id.Partition != 0 {
		var ok bool
		if claimedID, ok = strings.CutSuffix(claimedID, "-part"+strconv.Itoa(id.Partition)); !ok {
			return true
		}
	}
	return !hasID(id, claimedID)
}

// idMatchers maps each by-id prefix to a function that reports whether a disk matches the rest of the name.
var idMatchers = map[string]func(id Identity, claimedID string) bool{
	"virtio": func(id Identity, claimedID string) bool {
		return equalsEncoded(claimedID, id.Serial) ||
			len(id.Serial) == truncatedSerialLength && strings.HasPrefix(diskname.EncodeSymlinkName(claimedID), diskname.EncodeSymlinkName(id.Serial)) && !partitionSuffixPattern.MatchString(claimedID)
	},
	"wwn": Identity.HasWWID,
	"ata": func(id Identity, claimedID string) bool {
		return hasEncodedSuffix(claimedID, id.Serial) || id.Serial == "" && id.Vendor != ""
	},
	"scsi": func(id Identity, claimedID string) bool {
		return id.HasWWID(claimedID) || hasEncodedSuffix(claimedID, id.Serial) || hasEncodedSuffix(claimedID, id.VendorID) ||
			id.VendorID != "" && isTruncatedSerial(id, claimedID[strings.LastIndexByte(claimedID, '_')+1:], id.VendorID) ||
			// Type 8 is a SCSI name string, which sysfs shows only if the disk has no better name.
			strings.HasPrefix(claimedID, "8") && id.Vendor != ""
	},
	"nvme": func(id Identity, claimedID string) bool {
		nsid := strconv.Itoa(id.NSID)
		return id.HasWWID(claimedID) || hasEncodedSuffix(claimedID, id.Serial) ||
			id.Serial != "" && (hasEncodedSuffix(claimedID, id.Serial+"_"+nsid) || hasEncodedSuffix(claimedID, id.Serial+"-ns-"+nsid))
	},
	// Only root can read the name of a Compute Engine NVMe disk.
	"google": func(id Identity, claimedID string) bool {
		return id.NSID != 0 && id.VendorID == "" || hasEncodedSuffix(claimedID, id.Serial) || hasEncodedSuffix(claimedID, id.VendorID)
	},
}

func equalsEncoded(claimedID, name string) bool {
	return name != "" && diskname.EncodeSymlinkName(claimedID) == diskname.EncodeSymlinkName(name)
}

// hasEncodedSuffix reports whether name is the last part of claimedID, after the vendor and the model.
func hasEncodedSuffix(claimedID, name string) bool {
	return name != "" && strings.HasSuffix("_"+diskname.EncodeSymlinkName(claimedID), "_"+diskname.EncodeSymlinkName(name))
}

// truncatedSerialLength is the serial length limit of virtio-blk, and sometimes of QEMU's other buses.
const truncatedSerialLength = 20

// isTruncatedSerial reports whether actual is expected as truncated by the disk's bus.
func isTruncatedSerial(id Identity, expected, actual string) bool {
	return len(actual) == truncatedSerialLength && len(expected) > truncatedSerialLength && strings.EqualFold(expected[:truncatedSerialLength], actual) &&
		(id.Virtio || id.Vendor == "QEMU" || strings.HasPrefix(id.Model, "QEMU"))
}

func hasSerial(id Identity, serial string) bool {
	return slices.ContainsFunc([]string{id.Serial, id.VendorID}, func(actual string) bool {
		// A full serial takes precedence over the truncated copy that QEMU puts in VPD page 0x83.
		return strings.EqualFold(actual, serial) || len(id.Serial) <= truncatedSerialLength && isTruncatedSerial(id, serial, actual)
	})
}
