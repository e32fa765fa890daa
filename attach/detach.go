package attach

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"syscall"
	"time"

	"github.com/blockdock/blockdock/internal/blockdev/diskname"
	"github.com/blockdock/blockdock/internal/blockdev/holders"
	"github.com/blockdock/blockdock/internal/task"
)

func (v *volume) detachAll(ctx context.Context, timeout time.Duration) error {
	if err := v.detachReadOnlyLoop(ctx); err != nil {
		return err
	}
	if err := v.removeOrphanedOverlay(ctx); err != nil {
		return err
	}
	return v.detachLayers(ctx, timeout)
}

// detachMismatchedDevice undoes an Attach that returned the wrong disk, unless that disk is in use.
func (v *volume) detachMismatchedDevice(ctx context.Context, source Source, request Request, attachment Attachment) error {
	owner, err := v.findOtherOwner(attachment.Device.Number)
	if err != nil || owner != "" || attachment.Borrowed || v.waitUntilUnclaimed(ctx, attachment.Device, time.Second) != nil {
		return err
	}
	request.Device, request.Secrets = attachment.Device, nil
	return v.callSource(ctx, "detach", source, func() error { return source.Detach(ctx, v.host, request) })
}

// listDevicesToDetach returns the recorded devices that are present, and those that a crash or a reboot has kept out of
// the record.
func (v *volume) listDevicesToDetach(ctx context.Context, sources []Source) ([]Device, error) {
	devices, err := v.listPresentDevices()
	if err != nil || allPresent(devices) {
		return devices, err
	}
	for i, found := range v.findLayerDevices(ctx, sources, devices) {
		// A name that resolved to this volume's disk may resolve to another disk now.
		if before := v.record.Layers[i].Attachment; devices[i].Number.IsZero() && (before == nil || diskname.SameID(before.Device.ID, found.ID)) {
			devices[i] = found
		}
	}
	return devices, nil
}

// detachLayers detaches from the top down, each layer once nothing holds its device.
func (v *volume) detachLayers(ctx context.Context, timeout time.Duration) error {
	sources, err := v.kinds.decode(v.record.Layers)
	if err != nil {
		return err
	}
	devices, err := v.listDevicesToDetach(ctx, sources)
	if err != nil {
		return err
	}
	for i, source := range slices.Backward(sources) {
		attachment := v.record.Layers[i].Attachment
		isOwned, err := v.waitUntilDetachable(ctx, devices[i], attachment, timeout)
		if err != nil {
			return err
		}
		if isOwned && !v.isNeverUsed(attachment) {
			if err := v.flushLayer(ctx, sources, devices, i); err != nil {
				return err
			}
		}
		if isOwned {
			request := v.newSourceRequest(i, devices)
			request.Secrets = nil
			if err := v.callSource(ctx, "detach", source, func() error { return source.Detach(ctx, v.host, request) }); err != nil {
				return err
			}
		} else if err := v.host.removeFromAll(v.id); err != nil {
			return err
		}
		if attachment != nil {
			if err := v.removeClaim(ctx, attachment.Device.Number); err != nil {
				return err
			}
		}
	}
	return nil
}

// isNeverUsed reports whether a layer's device was only found, by a Stage that did not finish.
func (v *volume) isNeverUsed(attachment *Attachment) bool {
	return !v.record.Staged && (attachment == nil || attachment.Borrowed)
}

// waitUntilDetachable waits until a layer's device may be detached. It returns false for a device that belongs to
// another user.
func (v *volume) waitUntilDetachable(ctx context.Context, device Device, attachment *Attachment, timeout time.Duration) (isOwned bool, err error) {
	if device.Number.IsZero() {
		return true, nil
	}
	if owner, err := v.findOtherOwner(device.Number); err != nil || owner != "" {
		return false, err
	}
	neverUsed := v.isNeverUsed(attachment)
	if neverUsed {
		timeout = min(timeout, 250*time.Millisecond)
	}
	err = task.RunStep(ctx, "release", func() error {
		if !neverUsed && !v.record.Block && device.Number == v.topDevice().Number {
			const thawDelay = 20 * time.Millisecond // A shorter claim is that of a child between fork and exec.
			if _, err := v.pollUnclaimed(ctx, device, thawDelay); !errors.Is(err, syscall.EBUSY) {
				return err
			}
			v.thawUnmounted(ctx, device)
		}
		return v.waitUntilUnclaimed(ctx, device, timeout)
	})
	switch {
	case !errors.Is(err, ErrBusy):
		return true, err
	case neverUsed:
		return false, nil
	case v.config.ReleaseWhenBusy:
		v.config.Logger.WarnContext(ctx, "releasing a busy device", "volume", v.id, "reason", err)
		return true, nil
	}
	return true, err
}

// waitUntilUnclaimed waits until a device is neither mounted nor opened exclusively, in any namespace. A device that
// has disappeared counts as unclaimed.
func (v *volume) waitUntilUnclaimed(ctx context.Context, device Device, timeout time.Duration) error {
	if deadline, bounded := ctx.Deadline(); bounded { // Leave time to identify the holder.
		timeout = max(time.Millisecond, min(timeout, time.Until(deadline)*3/4))
	}
	held, err := v.pollUnclaimed(ctx, device, timeout)
	if errors.Is(err, syscall.EBUSY) {
		return holders.NewDeviceBusyError(v.backend, held.Path, held.Number, err)
	}
	return err
}

// pollUnclaimed is waitUntilUnclaimed without the search for holders. With EBUSY, it returns the disk or partition that
// is claimed.
func (v *volume) pollUnclaimed(ctx context.Context, device Device, timeout time.Duration) (held Device, claimErr error) {
	_, err := task.Poll(ctx, timeout, func() (bool, error) {
		held, claimErr = v.sysfs.CheckUnclaimed(device)
		return !errors.Is(claimErr, syscall.EBUSY), nil
	})
	return held, cmp.Or(err, claimErr)
}
