package lvm

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/blockdock/blockdock/internal/errdefs"
)

// Capacity is the space available for one volume layout, in bytes.
type Capacity struct {
	// Largest is the size of the largest volume that can be created now.
	Largest int64
	// Unit is the multiple that sizes are rounded up to, and so the minimum volume size.
	Unit int64
	// GroupFree is the space not allocated to any volume or pool. It is zero when a pool fills the group.
	GroupFree int64
	// Pool is set for thin volumes.
	Pool Pool
}

// Capacity returns the space available for volumes of a layout, allowing for extents, stripes, RAID images and their
// metadata, and a thin pool's limits and overcommit ratio. For the type ThinPool it returns the largest pool with
// default metadata.
func (g *Group) Capacity(ctx context.Context, layout Layout) (Capacity, error) {
	layout, err := layout.normalize()
	if err != nil {
		return Capacity{}, err
	}
	return g.query(ctx, "capacity", g.name, func(ctx context.Context, s *groupState) (Capacity, error) {
		c := Capacity{Unit: s.ExtentSize * layout.dataStripes(), GroupFree: s.Free}
		switch layout.Type {
		case ThinPool:
			c.Largest = s.largestPoolSize(PoolSpec{})
		case Thin:
			v, err := s.findPool(layout.Pool)
			if err != nil {
				return Capacity{}, err
			}
			c.Pool, err = g.describePool(ctx, s, v)
			if err != nil {
				return Capacity{}, err
			}
			if g.checkPoolLimits(s, v, c.Pool, 0) == nil {
				c.Largest = c.Pool.Headroom
			}
		default:
			c.Largest = s.largestVolumeSize(layout)
		}
		return c, nil
	})
}

func (s *groupState) checkFreeSpace(l Layout, size int64) error {
	if largest := s.largestVolumeSize(l); size > largest {
		return s.newNoSpaceError(fmt.Sprintf("%s (%s)", formatSize(size), l), largest)
	}
	return nil
}

// checkSpaceToExtend checks an upper bound only. Whether a volume can grow also depends on its placement, which lvm
// checks.
func (s *groupState) checkSpaceToExtend(l Layout, extraBytes int64) error {
	if largest := s.largestVolumeSize(Layout{}) / s.ExtentSize / int64(l.imageCount()) * l.dataStripes() * s.ExtentSize; extraBytes > largest {
		return s.newNoSpaceError(fmt.Sprintf("%s more (%s)", formatSize(extraBytes), l), largest)
	}
	return nil
}

func (s *groupState) newNoSpaceError(request string, largest int64) error {
	var devices []string
	for _, d := range s.devices {
		switch {
		case d.Missing:
			devices = append(devices, d.UUID+" is missing, which blocks all allocation")
		case !d.allocatable:
			devices = append(devices, d.Path+" is not allocatable")
		default:
			devices = append(devices, d.Path+" has "+formatSize(d.Free))
		}
	}
	remedy := "add a device or remove a volume"
	if i := slices.IndexFunc(s.volumes, func(v *volumeRecord) bool { return v.Layout.Type == ThinPool }); i >= 0 {
		remedy += ", or create a thin volume in pool " + s.volumes[i].Name + ", which holds " + formatSize(s.volumes[i].Size)
	}
	if erasing := slices.DeleteFunc(slices.Clone(s.volumes), func(v *volumeRecord) bool { return v.State != Erasing }); len(erasing) > 0 {
		remedy += ", or wait for the erase of " + formatNames(erasing)
	}
	return errdefs.Errorf(ErrNoSpace, "group %s has insufficient space for %s: the maximum size is %s, and %s of %s is free (%.600s); %s",
		s.Name, request, formatSize(largest), formatSize(s.Free), formatSize(s.Size), strings.Join(devices, ", "), remedy)
}

// classifyNoSpace marks an allocation failure that the capacity model did not predict, as under an allocation policy or
// with a device list, as ErrNoSpace. lvm has no exit status for it, and lvm's message already gives the sizes.
func classifyNoSpace(err error) error {
	if cause, ok := errors.AsType[*ToolError](err); ok && strings.Contains(strings.ToLower(cause.Message), "insufficient") {
		return errdefs.Errorf(ErrNoSpace, "%w", err)
	}
	return err
}
