package attach

import (
	"context"
	"fmt"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/internal/errdefs"
	"github.com/blockdock/blockdock/mount"
)

// sectorSize divides the size of every block device.
const sectorSize = 512

// layerSize is the part of an expansion that concerns one layer.
type layerSize struct {
	// requested is what the Source is asked for, and minimum what its device must show. They differ by the rounding that
	// only a Source that allocates can follow.
	requested, minimum int64
}

// expansionPlan is an expansion that every layer can follow.
type expansionPlan struct {
	layers []layerSize
	limit  int64
}

// planExpansion reads every layer's size and constraints, and changes no device. It stores the current sizes in
// devices.
func (v *volume) planExpansion(ctx context.Context, sources []Source, devices []Device, size, limit int64) (expansionPlan, error) {
	overheads, units := make([]int64, len(sources)), make([]int64, len(sources))
	commonUnit := int64(sectorSize)
	for i, source := range sources {
		current, err := v.sysfs.Describe(devices[i].Number)
		if err != nil {
			return expansionPlan{}, err
		}
		if current.ReadOnly {
			return expansionPlan{}, errdefs.Errorf(mount.ErrReadOnly, "%s, the device of the %s source, is write-protected; make it writable and retry", current.Path, source.Kind())
		}
		devices[i].Size = current.Size
		overheads[i], units[i], err = v.queryConstraints(ctx, source, v.newSourceRequest(i, devices))
		if err != nil {
			return expansionPlan{}, err
		}
		commonUnit = leastCommonMultiple(commonUnit, units[i])
	}
	plan, rounded := expansionPlan{limit: limit}, size
	if size > devices[0].Size {
		rounded = size + (commonUnit-size%commonUnit)%commonUnit
		if limit != 0 && rounded > limit {
			return plan, errdefs.WithCode(blockdock.CodeOutOfRange, errdefs.Errorf(ErrInvalid,
				"size %d rounds up to %d, a multiple of the volume's %d-byte unit, which is above the limit %d; raise the limit", size, rounded, commonUnit, limit))
		}
		plan.limit -= limit % commonUnit
	}
	for i := range sources {
		size = max(0, size-overheads[i])
		size -= size % units[i]
		if i > 0 {
			rounded = size
		}
		plan.layers = append(plan.layers, layerSize{requested: rounded, minimum: size})
	}
	return plan, nil
}

// queryConstraints returns the overhead and the alignment of a Source, which are 0 and 1 unless it declares them.
func (v *volume) queryConstraints(ctx context.Context, source Source, request Request) (overhead, unit int64, err error) {
	unit = 1
	layer, isLayer := source.(Layer)
	if !isLayer {
		return 0, unit, nil
	}
	err = v.callSource(ctx, "measure", source, func() (err error) {
		if overhead, err = layer.Overhead(ctx, v.host, request); err != nil {
			return err
		}
		if aligner, ok := source.(Aligner); ok {
			unit, err = aligner.Alignment(ctx, v.host, request)
		}
		if err == nil && (overhead < 0 || unit <= 0) {
			return fmt.Errorf("overhead %d is negative, or alignment %d is not positive", overhead, unit)
		}
		return err
	})
	return overhead, unit, err
}

func leastCommonMultiple(a, b int64) int64 {
	divisor := a
	for remainder := b; remainder != 0; {
		divisor, remainder = remainder, divisor%remainder
	}
	return a / divisor * b
}
