package lvm

import (
	"fmt"
	"math/big"
	"regexp"
	"strings"

	"github.com/blockdock/blockdock/internal/errdefs"
	"github.com/blockdock/blockdock/internal/validate"
)

const (
	kib = int64(1) << 10
	mib = kib << 10
	// maxSize, 1 EiB, keeps sums and roundings far from overflow.
	maxSize = int64(1) << 60

	unitLetters = "kmgtpe"
)

var sizePattern = regexp.MustCompile(`^(\d{1,20}(?:\.\d{1,20})?|\.\d{1,20}) *(|b|s|[` + unitLetters + `]i?b?)$`)

// ParseSize returns the bytes in a size in LVM or Kubernetes notation: "1000m", "1g", "1.5G", "1Gi", "1 GiB", "4096b"
// or, in sectors, "8s". As in LVM, units are case-insensitive and each is a power of 1024, so "1G" is never less than in
// Kubernetes. A bare number is rejected, since it means MiB to LVM and bytes to Kubernetes.
func ParseSize(size string) (int64, error) {
	match := sizePattern.FindStringSubmatch(validate.Normalize(size))
	if match == nil {
		return 0, errdefs.Errorf(ErrInvalid, "%.60q is not a size; write a number and a unit, such as 500m or 1.5Gi", size)
	}
	number, unit := match[1], int64(1)
	switch match[2] {
	case "":
		return 0, errdefs.Errorf(ErrInvalid, "the size %q has no unit; write %sm for MiB or %sb for bytes", size, number, number)
	case "b":
	case "s":
		unit = 512
	default:
		unit = kib << (10 * strings.IndexByte(unitLetters, match[2][0]))
	}
	exact, _ := new(big.Rat).SetString(number) // The pattern matches only decimals.
	exact.Mul(exact, big.NewRat(unit, 1))
	if exact.Sign() == 0 || exact.Cmp(big.NewRat(maxSize, 1)) > 0 {
		return 0, errdefs.Errorf(ErrInvalid, "the size %q must be above zero and at most 1 EiB", size)
	}
	bytes := new(big.Int).Quo(exact.Num(), exact.Denom()).Int64()
	if !exact.IsInt() {
		bytes++
	}
	return bytes, nil
}

// formatSize formats a size for a message, and appends the exact byte count if the short form is rounded.
func formatSize(bytes int64) string {
	if bytes < kib {
		return fmt.Sprintf("%d bytes", bytes)
	}
	unit, index := kib, 0
	for bytes/unit >= kib {
		unit, index = unit*kib, index+1
	}
	name := strings.ToUpper(unitLetters[index:index+1]) + "iB"
	if bytes%unit == 0 {
		return fmt.Sprintf("%d %s", bytes/unit, name)
	}
	return fmt.Sprintf("%.2f %s (%d bytes)", float64(bytes)/float64(unit), name, bytes)
}

func divideUp(n, unit int64) int64 { return (n + unit - 1) / unit }
func roundUp(n, unit int64) int64  { return divideUp(n, unit) * unit }

// bounds is the range of sizes that a caller accepts. A limit of zero means no limit.
type bounds struct{ size, limit int64 }

func (b bounds) validate() error {
	switch {
	case b.size < 0 || b.limit < 0:
		return errdefs.Errorf(ErrInvalid, "the size %d or the limit %d is negative", b.size, b.limit)
	case b.size > maxSize:
		return errdefs.Errorf(ErrOutOfRange, "the size %s is above 1 EiB", formatSize(b.size))
	case b.limit != 0 && b.limit < b.size:
		return errdefs.Errorf(ErrOutOfRange, "the size %s is above the limit %s", formatSize(b.size), formatSize(b.limit))
	}
	return nil
}

func (b bounds) contains(size int64) bool { return size >= b.size && (b.limit == 0 || size <= b.limit) }

// roundToUnit returns the smallest multiple of unit within the bounds.
func (b bounds) roundToUnit(unit int64) (int64, error) {
	size := roundUp(b.size, unit)
	if !b.contains(size) {
		return 0, errdefs.Errorf(ErrOutOfRange, "this volume is allocated in units of %s, so %s becomes %s, which is above the limit %s",
			formatSize(unit), formatSize(b.size), formatSize(size), formatSize(b.limit))
	}
	return size, nil
}
