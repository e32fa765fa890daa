// Package diskname normalizes and compares disk identifiers: WWIDs, serial numbers and device IDs.
package diskname

import (
	"regexp"
	"strings"
	"unicode"
)

var (
	hexPattern = regexp.MustCompile(`^[0-9a-f]{16,}$`)
	wwidPrefix = regexp.MustCompile(`^(wwid:)?(wwn-|scsi-|nvme-)?(0x|naa\.|eui\.|uuid\.)?`)
	separators = strings.NewReplacer("-", "", ":", "", " ", "")
)

// NormalizeWWID converts the WWID formats of sysfs, udev, multipath and storage arrays to one canonical form.
func NormalizeWWID(wwid string) string {
	wwid = strings.ToLower(wwid)
	wwid = wwid[len(wwidPrefix.FindString(wwid)):]
	digits := separators.Replace(wwid)
	if !hexPattern.MatchString(digits) {
		// scsi_id writes "1" for "t10.", and sysfs escapes the NUL padding.
		if vendorID, ok := strings.CutPrefix(wwid, "t10."); ok {
			wwid = "1" + strings.ReplaceAll(vendorID, `\0`, "")
		}
		return EncodeSymlinkName(wwid)
	}
	// scsi_id and multipath prefix the designator type.
	if len(digits)%2 == 1 && (digits[0] == '2' || digits[0] == '3') {
		return digits[1:]
	}
	return digits
}

// EncodeSymlinkName encodes name as udev does in a symlink name, in lower case.
func EncodeSymlinkName(name string) string {
	return strings.ToLower(strings.Join(strings.FieldsFunc(name, func(r rune) bool {
		return r <= unicode.MaxASCII && !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune("#+-.:=@", r)
	}), "_"))
}

// IsHexName reports whether name consists of the hexadecimal digits of a WWID, which all tools format identically.
func IsHexName(name string) bool { return hexPattern.MatchString(name) }

// GCEModel is the model prefix of Compute Engine's NVMe controller for persistent disks.
const GCEModel = "nvme_card-pd"

// SameID reports whether two values of Device.ID, possibly from different boots, identify the same disk.
func SameID(a, b string) bool { return a != "" && trimBootSpecific(a) == trimBootSpecific(b) }

// trimBootSpecific drops the device number of a loop device's backing filesystem, which a reboot may change.
func trimBootSpecific(id string) string {
	if strings.HasPrefix(id, "loop:") {
		_, inode, _ := strings.CutLast(id, ":")
		return "loop:" + inode
	}
	return id
}
