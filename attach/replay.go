package attach

import (
	"context"
	"errors"
	"fmt"

	"github.com/blockdock/blockdock/internal/blockdev/overlay"
	"github.com/blockdock/blockdock/mount"
)

// attachAndMountWithReplay is attachAndMount with one retry. If a single-node reader has a journal to replay, no
// overlay, and a device that its Source has write-protected, it attaches the volume again, writable, so that the journal
// is replayed in place. Request.NeverFormat stays set.
func (v *volume) attachAndMountWithReplay(ctx context.Context, request stageRequest, plan stagePlan) (triedMount bool, err error) {
	triedMount, replayErr := v.attachAndMount(ctx, request, plan)
	if !errors.Is(replayErr, mount.ErrReplayRequired) || !v.topDevice().ReadOnly || !mayAttachWritable(request, plan) {
		return triedMount, replayErr
	}
	if err := v.detachAll(ctx, v.config.ReleaseTimeout); err != nil {
		return triedMount, errors.Join(replayErr, err)
	}
	if err := v.clearDeviceNumbers(ctx); err != nil {
		return triedMount, errors.Join(replayErr, err)
	}
	plan.attachWritable = true
	if triedMount, err = v.attachAndMount(ctx, request, plan); err != nil && !triedMount && ctx.Err() == nil {
		err = fmt.Errorf("%w; attaching the volume writable failed: %w", replayErr, err)
	}
	return triedMount, err
}

// mayAttachWritable reports whether a reader's volume may be detached and attached again writable.
func mayAttachWritable(request stageRequest, plan stagePlan) bool {
	hasUsers := plan.inUse && plan.previous == nil // With previous, Publish is staging the volume again after a reboot.
	return request.ReadOnly && request.Access != MultiNodeReaderOnly && !hasUsers
}

// removeOrphanedOverlay removes the overlay that a killed Stage of a reader may have left on the device.
func (v *volume) removeOrphanedOverlay(ctx context.Context) error {
	device := v.topDevice()
	if v.record.Block || device.Number.IsZero() || !v.record.ReadOnly && !device.ReadOnly {
		return nil
	}
	if owner, err := v.findOtherOwner(device.Number); err != nil || owner != "" { // The number has been reused.
		return err
	}
	_, err := overlay.RemoveOrphan(ctx, v.backend, device.Number)
	return err
}
