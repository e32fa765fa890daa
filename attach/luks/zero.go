package luks

import (
	"context"
	"slices"
	"strconv"
	"strings"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/attach"
	"github.com/blockdock/blockdock/internal/errdefs"
	"github.com/blockdock/blockdock/internal/ondisk/blank"
	"github.com/blockdock/blockdock/internal/ondisk/luksheader"
	"github.com/blockdock/blockdock/internal/ondisk/probe"
	"github.com/blockdock/blockdock/internal/ondisk/superblock"
	"github.com/blockdock/blockdock/internal/task"
)

// Unwritten space decrypts to random bytes, which the blank check treats as data. The ranges that it reads are
// therefore zeroed once, through the mapping. The header's subsystem label records the progress.
const (
	// labelNew is written with the header, and means that the volume has never been returned to a caller.
	labelNew = "blockdock new"
	// labelZeroed replaces it, followed by the size for which blank.Samples were zeroed.
	labelZeroed = "blockdock zeroed "
	// labelErased replaces it on a volume of at most blank.SmallSize, followed by the size that was zeroed in full.
	labelErased = "blockdock erased "
)

// zeroIfNew zeroes a new volume. noise is true if the volume is blank except for space that was not zeroed. It must be
// called after cryptsetup has run, which repairs a partially written header.
func (v volume) zeroIfNew(ctx context.Context, device attach.Device) (noise bool, err error) {
	var header luksheader.Header
	if err := v.withDisk(v.lower, 0, func(disk blockdock.Disk) (err error) {
		header, err = luksheader.Read(disk, 0)
		return err
	}); err != nil {
		return false, err
	}
	if header.Subsystem == labelNew {
		if device.ReadOnly {
			return true, nil
		}
		return false, task.RunStep(ctx, "zero", func() error { return v.zeroProbedRanges(ctx, device) })
	}
	if zeroed := parseZeroedRanges(header.Subsystem); zeroed != nil && !slices.Equal(zeroed, blank.Ranges(device.Size)) {
		return v.isBlankInZeroedRanges(ctx, device, zeroed)
	}
	return false, nil
}

// parseZeroedRanges returns the ranges that label records as zeroed, or nil for any other label.
func parseZeroedRanges(label string) []blockdock.Range {
	prefix, digits, _ := strings.CutLast(label, " ")
	switch size, _ := strconv.ParseInt(digits, 10, 64); {
	case size <= 0:
	case prefix+" " == labelZeroed:
		return blank.Samples(size)
	case prefix+" " == labelErased:
		return []blockdock.Range{{Length: size}}
	}
	return nil
}

func (v volume) zeroProbedRanges(ctx context.Context, device attach.Device) error {
	label := ""
	if err := v.withDisk(device, blockdock.DiskWrite, func(disk blockdock.Disk) error {
		// The volume may have been opened manually and written to.
		if result, err := probe.Disk(ctx, disk, true); err != nil || result.Verdict != blockdock.Blank {
			return err
		}
		for _, r := range blank.Ranges(device.Size) {
			if err := disk.Zero(r); err != nil {
				return errdefs.WithCode(blockdock.CodeUnavailable, err)
			}
		}
		label = labelZeroed
		if device.Size <= blank.SmallSize {
			label = labelErased
		}
		label += strconv.FormatInt(device.Size, 10)
		return errdefs.WithCode(blockdock.CodeUnavailable, disk.Sync())
	}); err != nil {
		return err
	}
	return v.runCryptsetup(ctx, nil, "config", "--subsystem="+label, v.lower.Path)
}

// isBlankInZeroedRanges reports whether device may be formatted, ignoring random bytes outside the zeroed ranges.
func (v volume) isBlankInZeroedRanges(ctx context.Context, device attach.Device, zeroed []blockdock.Range) (formattable bool, err error) {
	isUnwritten := func(offset int64, data []byte) bool {
		return superblock.IsNoise(data) && !slices.ContainsFunc(zeroed, func(r blockdock.Range) bool { return r.Offset <= offset && offset < r.End() })
	}
	err = v.withDisk(device, 0, func(disk blockdock.Disk) error {
		result, err := probe.Disk(ctx, maskedDisk{disk, isUnwritten}, false)
		formattable = result.Formattable()
		return err
	})
	return formattable, err
}
