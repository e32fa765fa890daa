package lvm

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/internal/errdefs"
	"github.com/blockdock/blockdock/internal/ondisk/pvheader"
)

// extentRange is consecutive extents of one physical volume.
type extentRange struct {
	device, deviceUUID string
	// dataOffset is the byte offset of the device's first extent.
	dataOffset   int64
	start, count int64
	// owner is the volume that holds the extents, in brackets if it is hidden. It is empty if they are free.
	owner string
}

func (r row) parseExtentRange() extentRange {
	return extentRange{
		device: r.trailingField("PV_NAME"), deviceUUID: r.stringField("PV_UUID"), dataOffset: r.intField("PE_START"),
		start: r.intField("PVSEG_START"), count: r.intField("PVSEG_SIZE"), owner: r.stringField("LV_NAME"),
	}
}

// belongsTo includes the volume's RAID images and cached origin. LVM reserves those suffixes, so no other volume matches.
func (r extentRange) belongsTo(name string) bool {
	return r.owner == name || slices.ContainsFunc([]string{"_rimage_", "_mimage_", "_corig", "_wcorig"}, func(suffix string) bool {
		return strings.HasPrefix(r.owner, "["+name+suffix)
	})
}

// formatRanges returns arguments that restrict lvm's allocator to ranges.
func formatRanges(ranges []extentRange) (args []string) {
	for _, r := range ranges {
		args = append(args, fmt.Sprintf("%s:%d-%d", r.device, r.start, r.start+r.count-1))
	}
	return args
}

func filterRanges(ranges []extentRange, keep func(extentRange) bool) []extentRange {
	return slices.DeleteFunc(slices.Clone(ranges), func(r extentRange) bool { return !keep(r) })
}

func (g *Group) listExtents(ctx context.Context, s *groupState) ([]extentRange, error) {
	out, err := g.host.tool.run(ctx, s.scope.Devices, reportExtents())
	if err != nil {
		return nil, err
	}
	return parseRows(out.Stdout, row.parseExtentRange)
}

// findExtents returns the extents of a volume of size bytes. It fails unless the report accounts for all of them.
func (g *Group) findExtents(ctx context.Context, s *groupState, name string, size int64) ([]extentRange, error) {
	all, err := g.listExtents(ctx, s)
	if err != nil {
		return nil, err
	}
	ranges := filterRanges(all, func(r extentRange) bool { return r.belongsTo(name) })
	var count int64
	for _, r := range ranges {
		count += r.count
	}
	if count*s.ExtentSize < size {
		return nil, errdefs.Errorf(ErrUnreadable, "lvm reported %d extents for %s, expected at least %d; retry", count, s.qualifiedName(name), size/s.ExtentSize)
	}
	return ranges, nil
}

// zeroExtents zeroes a new volume through its physical volumes, for a host on which volumes have no device.
func (g *Group) zeroExtents(ctx context.Context, s *groupState, name string, size int64) error {
	ranges, err := g.findExtents(ctx, s, name, size)
	if err != nil {
		return err
	}
	for _, r := range ranges {
		if err := g.zeroExtentRange(ctx, r, s.ExtentSize); err != nil {
			return fmt.Errorf("zero %s: %w", s.qualifiedName(name), err)
		}
	}
	return nil
}

func (g *Group) zeroExtentRange(ctx context.Context, r extentRange, extentSize int64) (err error) {
	// An open device keeps its number, so the label read here belongs to the device that is written below.
	hasLabel := func(info blockdock.DiskInfo) (bool, error) {
		headers, err := pvheader.Read(g.host.backend, info.Path)
		return bytes.Contains(headers.Fingerprint, []byte(strings.ReplaceAll(r.deviceUUID, "-", ""))), err
	}
	disk, err := g.host.openMatching(ctx, r.device, blockdock.DiskWrite, "physical volume "+r.deviceUUID, hasLabel)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, disk.Close()) }()
	for offset, end := r.dataOffset+r.start*extentSize, r.dataOffset+(r.start+r.count)*extentSize; offset < end; offset += eraseChunkSize {
		if err := disk.Zero(blockdock.Range{Offset: offset, Length: min(eraseChunkSize, end-offset)}); err != nil {
			return err
		}
	}
	return disk.Sync()
}
