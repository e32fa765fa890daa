package blockdock

import (
	"fmt"
	"strconv"
	"strings"
)

// Device is a block device as the kernel describes it.
type Device struct {
	// Path is the device node, with symlinks resolved.
	Path   string `json:"path"`
	Number Number `json:"number"`
	// Size is in bytes.
	Size     int64 `json:"size"`
	ReadOnly bool  `json:"readOnly,omitempty"`
	// ID identifies the disk independently of its path and number: "wwid:…", "serial:…", "dm:<uuid>", "rbd:…" or
	// "loop:<device>:<inode>", followed by "-part<n>" for a partition. It is empty if the kernel has no identifier.
	ID string `json:"id,omitempty"`
	// Sequence is the kernel's diskseq, which is unique within a boot even if the number is reused. It is zero before
	// Linux 5.15.
	Sequence uint64 `json:"sequence,omitempty"`
}

// MultipathWWID returns the WWID of a multipath map. ok is false for any other device.
func (d Device) MultipathWWID() (wwid string, ok bool) {
	return strings.CutPrefix(d.ID, "dm:mpath-")
}

// IsLoop reports whether d is a loop device or a partition of one.
func (d Device) IsLoop() bool { return strings.HasPrefix(d.ID, "loop:") }

// MapEntry is a device-mapper map as sysfs lists it.
type MapEntry struct {
	// Name is the map's name, as in /dev/mapper.
	Name string
	// Dir is the map's sysfs directory, such as "/sys/block/dm-3".
	Dir string
}

// Number is a device number. It is valid within one boot only, and the kernel reuses it. Zero means none.
type Number struct{ Major, Minor uint32 }

// String returns "major:minor".
func (n Number) String() string { return fmt.Sprintf("%d:%d", n.Major, n.Minor) }

// IsZero reports whether n is the zero value, which identifies no device.
func (n Number) IsZero() bool { return n == Number{} }

// MarshalText returns "major:minor".
func (n Number) MarshalText() ([]byte, error) { return []byte(n.String()), nil }

// UnmarshalText parses "major:minor".
func (n *Number) UnmarshalText(value []byte) error {
	parsed, err := ParseNumber(string(value))
	*n = parsed
	return err
}

// ParseNumber parses "major:minor", as sysfs prints it.
func ParseNumber(value string) (Number, error) {
	before, after, _ := strings.Cut(strings.TrimSpace(value), ":")
	major, majorErr := strconv.ParseUint(before, 10, 32)
	minor, minorErr := strconv.ParseUint(after, 10, 32)
	if majorErr != nil || minorErr != nil {
		return Number{}, fmt.Errorf("invalid device number %q: expected major:minor", value)
	}
	return Number{uint32(major), uint32(minor)}, nil
}
