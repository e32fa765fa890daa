package lvm

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/blockdock/blockdock/internal/errdefs"
	"github.com/blockdock/blockdock/internal/validate"
)

// Type is a volume's segment type. A volume that another program created may have any of LVM's segment types.
type Type string

// The types that Create supports.
const (
	Linear  Type = "linear"
	Striped Type = "striped"
	RAID1   Type = "raid1"
	RAID5   Type = "raid5"
	RAID6   Type = "raid6"
	RAID10  Type = "raid10"
	Thin    Type = "thin"
)

// The types of a thin pool, and of a snapshot of a thick volume.
const (
	ThinPool      Type = "thin-pool"
	ThickSnapshot Type = "snapshot"
)

// Layout describes how a volume is allocated. The zero value is linear.
type Layout struct {
	// Type may be omitted where Pool, Stripes or Mirrors implies it.
	Type Type
	// Pool names the pool of a thin volume.
	Pool string
	// Stripes is the number of devices that data is spread over, excluding parity and mirrors. It defaults to the type's
	// minimum.
	Stripes int
	// StripeSize is a power of two of at least 4 KiB. It defaults to LVM's.
	StripeSize int64
	// Mirrors is the number of additional copies for RAID1 and RAID10. It defaults to 1.
	Mirrors int
}

// geometry holds the constraints of a Type.
type geometry struct {
	minStripes, parity int
	mirrored           bool
}

var geometries = map[Type]geometry{
	Linear: {}, Thin: {}, ThinPool: {},
	Striped: {minStripes: 2},
	RAID1:   {mirrored: true},
	RAID5:   {minStripes: 2, parity: 1},
	RAID6:   {minStripes: 3, parity: 2},
	RAID10:  {minStripes: 2, mirrored: true},
}

const maxImages = 64

func (l Layout) String() string {
	description := string(cmp.Or(l.Type, l.impliedType()))
	if l.Pool != "" {
		description += " in pool " + l.Pool
	}
	if l.Stripes > 1 {
		description += fmt.Sprintf(", %d stripes", l.Stripes)
	}
	if l.StripeSize > 0 {
		description += " of " + formatSize(l.StripeSize)
	}
	if l.Mirrors > 0 {
		description += fmt.Sprintf(", %d copies", l.Mirrors+1)
	}
	return description
}

func (l Layout) impliedType() Type {
	switch {
	case l.Pool != "":
		return Thin
	case l.Mirrors > 0 && l.Stripes > 1:
		return RAID10
	case l.Mirrors > 0:
		return RAID1
	case l.Stripes > 1:
		return Striped
	}
	return Linear
}

// normalize fills in the defaults, and rejects inconsistent fields.
func (l Layout) normalize() (Layout, error) {
	l.Pool = validate.Trim(l.Pool)
	l.Type = cmp.Or(Type(validate.Normalize(string(l.Type))), l.impliedType())
	limits, known := geometries[l.Type]
	if !known {
		return l, errdefs.Errorf(ErrInvalid, "Layout.Type %.40q is unknown; use linear, striped, raid1, raid5, raid6, raid10 or thin", l.Type)
	}
	if l.Stripes == 0 || l.Stripes == 1 && limits.minStripes == 0 {
		l.Stripes = limits.minStripes
	}
	if limits.mirrored {
		l.Mirrors = cmp.Or(l.Mirrors, 1)
	}
	var problem string
	switch {
	case (l.Type == Thin) != (l.Pool != ""):
		problem = "Pool must be set for type thin, and only for that type"
	case limits.minStripes == 0 && (l.Stripes != 0 || l.StripeSize != 0):
		problem = "this type does not support Stripes or StripeSize"
	case l.Stripes < limits.minStripes:
		problem = fmt.Sprintf("this type needs at least %d stripes", limits.minStripes)
	case l.Mirrors < 0 || l.Mirrors > 0 && !limits.mirrored:
		problem = "Mirrors must be positive, and is supported only by raid1 and raid10"
	case l.Type == RAID10 && l.Mirrors > 1:
		problem = "Mirrors must be 1 for raid10"
	case l.Stripes > maxImages || l.Mirrors > maxImages || l.imageCount() > maxImages:
		problem = fmt.Sprintf("the limit is %d devices", maxImages)
	case l.StripeSize != 0 && (l.StripeSize < 4*kib || !isPowerOfTwo(l.StripeSize)):
		problem = "StripeSize must be a power of two of at least 4 KiB"
	case l.Type == Thin:
		return l, validateNameSyntax("pool", l.Pool)
	default:
		return l, nil
	}
	return l, errdefs.Errorf(ErrInvalid, "invalid layout %q: %s", l, problem)
}

func isPowerOfTwo(n int64) bool { return n > 0 && n&(n-1) == 0 }

func (l Layout) isRAID() bool { return strings.HasPrefix(string(l.Type), "raid") }

// dataStripes returns the allocation unit in extents.
func (l Layout) dataStripes() int64 { return int64(max(1, l.Stripes)) }

// imageCount returns the number of separate devices that the layout needs.
func (l Layout) imageCount() int { return max(1, l.Stripes)*(l.Mirrors+1) + geometries[l.Type].parity }

// satisfies reports whether the existing layout l matches expected, in which a zero StripeSize matches any.
func (l Layout) satisfies(expected Layout) bool {
	expected.StripeSize = cmp.Or(expected.StripeSize, l.StripeSize)
	return l == expected
}

// parseLayout converts a segment's type, image count and stripe size to a Layout.
func parseLayout(segmentType string, images int, stripeSize int64) Layout {
	family, _, _ := strings.Cut(segmentType, "_") // Variants such as raid5_ls differ only in parity placement.
	l := Layout{Type: Type(family)}
	switch l.Type {
	case RAID1:
		l.Mirrors = images - 1
	case RAID10:
		l.Stripes, l.Mirrors, l.StripeSize = images/2, 1, stripeSize
	case Striped, RAID5, RAID6:
		l.Stripes, l.StripeSize = images-geometries[l.Type].parity, stripeSize
	}
	return l
}
