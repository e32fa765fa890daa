package devwatch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/internal/errdefs"
	"github.com/blockdock/blockdock/internal/task"
)

// Find evaluates the selector without waiting. It fails with ErrNotFound, or with ErrAmbiguous if different devices
// match.
func (w *Watcher) Find(ctx context.Context, selector Selector) (Device, error) {
	return task.Call(ctx, w.timeout, "find "+selector.description, func(ctx context.Context) (Device, error) {
		e, err := w.evaluateOnce(ctx, selector, modeUse, false)
		if err == nil && len(e.usableDevices()) == 0 {
			e, err = w.evaluateOnce(ctx, selector, modeUse, true)
		}
		if err != nil {
			return Device{}, err
		}
		if err := e.checkAmbiguity(selector); err != nil {
			return Device{}, err
		}
		if usable := e.usableDevices(); len(usable) == 1 {
			return usable[0], nil
		}
		return Device{}, cmp.Or(e.firstReadError(), errdefs.Errorf(blockdock.ErrNotFound, "find %s: %s", selector, e.describeResult()))
	})
}

// List returns the distinct usable devices that match. A multipath map is returned in place of its paths.
func (w *Watcher) List(ctx context.Context, selector Selector) ([]Device, error) {
	return task.Call(ctx, w.timeout, "list "+selector.description, func(ctx context.Context) ([]Device, error) {
		e, err := w.evaluateOnce(ctx, selector, modeUse, false)
		if err != nil {
			return nil, err
		}
		return e.usableDevices(), e.firstReadError()
	})
}

// Identify returns every identifier that the kernel has for a device that an earlier call returned.
func (w *Watcher) Identify(ctx context.Context, device Device) (Identity, error) {
	found := make(chan Identity, 2)
	_, err := w.Find(ctx, Same(device).Where(func(id Identity) bool {
		found <- id
		return true
	}))
	if err != nil {
		return Identity{}, err
	}
	return <-found, nil
}

// Wait returns the device as soon as it can be opened and has a size. If ctx is done first, the error matches both
// ErrNotFound and the context's error, and describes what was found. If different devices match, it is ErrAmbiguous.
func (w *Watcher) Wait(ctx context.Context, selector Selector) (Device, error) {
	return w.WaitSize(ctx, selector, 0)
}

// mapTimeout is how long Wait allows multipathd to combine the paths of one disk into a map.
const mapTimeout = 5 * time.Second

// WaitSize is Wait for a device of at least atLeast bytes. It does not rescan a SCSI disk. If ctx is done while the
// device is smaller, the error matches ErrTooSmall.
func (w *Watcher) WaitSize(ctx context.Context, selector Selector, atLeast int64) (Device, error) {
	if atLeast < 0 {
		return Device{}, errdefs.Errorf(blockdock.ErrInvalid, "wait for %s: the size %d is negative", selector, atLeast)
	}
	var ambiguousSince time.Time
	return w.waitUntil(ctx, "wait for "+selector.description, selector, modeUse, func(e *evaluation) (Device, *pendingError, error) {
		if err := e.checkAmbiguity(selector); err != nil {
			if ambiguousSince.IsZero() {
				ambiguousSince = time.Now()
			}
			if !shareWWID(e.presentDevices()) || time.Since(ambiguousSince) > mapTimeout {
				return Device{}, nil, err
			}
			e.needsPolling = true
			return Device{}, &pendingError{ErrAmbiguous, err.Error}, nil
		}
		usable := e.usableDevices()
		switch {
		case len(usable) == 0 && e.firstReadError() != nil:
			e.needsPolling = true
			return Device{}, &pendingError{blockdock.ErrUnreadable, e.describeResult}, nil
		case len(usable) == 0:
			return Device{}, &pendingError{blockdock.ErrNotFound, e.describeResult}, nil
		case usable[0].Size < atLeast:
			e.needsPolling = true
			return Device{}, &pendingError{ErrTooSmall, func() string {
				return fmt.Sprintf("%s has %d bytes, expected %d; check that the volume was grown and the disk rescanned", usable[0].Path, usable[0].Size, atLeast)
			}}, nil
		}
		return usable[0], nil, nil
	})
}

// WaitGone returns as soon as no device matches. With [Path], removal of the symlink is enough; with [Same], [Serial]
// or [WWID], the kernel must have removed the disk. If ctx is done first, the error matches ErrStillPresent.
func (w *Watcher) WaitGone(ctx context.Context, selector Selector) error {
	_, err := w.waitUntil(ctx, "wait for the removal of "+selector.description, selector, modeRemoval, func(e *evaluation) (Device, *pendingError, error) {
		e.needsPolling = true // Removing a loop device, or a disk whose node is a copy, causes no event.
		if err := e.firstReadError(); err != nil {
			return Device{}, &pendingError{blockdock.ErrUnreadable, err.Error}, nil
		}
		for _, entry := range e.entries {
			if !entry.Device.Number.IsZero() {
				return Device{}, &pendingError{ErrStillPresent, func() string {
					return "the kernel still has " + describeDevice(entry.Device) + "; check that it was detached and that nothing holds it open"
				}}, nil
			}
		}
		return Device{}, nil, nil
	})
	return err
}

// pendingError is the reason why a wait continues: the kind and message of the error to return if it times out now.
type pendingError struct {
	kind     error
	describe func() string
}

// waitUntil evaluates the selector until checkResult returns no pendingError.
func (w *Watcher) waitUntil(ctx context.Context, operation string, selector Selector, mode evaluationMode, checkResult func(*evaluation) (Device, *pendingError, error)) (Device, error) {
	ctx, cancel := task.WithDefaultTimeout(ctx, w.timeout)
	defer cancel()
	var lastPending atomic.Pointer[pendingError]
	newTimeoutError := func() error {
		if p := lastPending.Load(); p != nil {
			return errdefs.ContextErrorf(ctx, p.kind, "%s: %s", operation, p.describe())
		}
		kind := ErrNotFound
		if mode == modeRemoval {
			kind = ErrStillPresent
		}
		return errdefs.ContextErrorf(ctx, kind, "%s: timed out before sysfs and the path could be read", operation)
	}
	device, err := task.Call(ctx, w.timeout, operation, func(ctx context.Context) (device Device, err error) {
		ctxDone, err := w.evaluateUntil(ctx, selector, mode, func(e *evaluation) (bool, error) {
			found, p, err := checkResult(e)
			if device = found; p != nil {
				lastPending.Store(p)
			}
			return p == nil, err
		})
		if ctxDone {
			err = newTimeoutError()
		}
		return device, err
	})
	if ctx.Err() != nil && (errors.Is(err, blockdock.ErrInProgress) || errors.Is(err, ctx.Err())) {
		err = newTimeoutError() // A wait changes nothing, so an abandoned one is not ErrInProgress.
	}
	return device, err
}

// checkAmbiguity returns an error if different devices match.
func (e *evaluation) checkAmbiguity(selector Selector) error {
	devices := e.presentDevices()
	if len(devices) < 2 {
		return nil
	}
	names := make([]string, len(devices))
	for i, device := range devices {
		names[i] = describeDevice(device)
	}
	remedy := "detach the unintended device, or select by a unique identifier"
	if shareWWID(devices) {
		remedy = "if they are paths to one disk, have multipathd join them; if not, give each disk a unique WWID"
	}
	return errdefs.Errorf(ErrAmbiguous, "%d devices match %s: %s; %s", len(devices), selector, strings.Join(truncateList(names), ", "), remedy)
}

// shareWWID reports whether the devices may be paths to one disk: each is a multipath map or has the first one's WWID.
func shareWWID(devices []Device) bool {
	return !slices.ContainsFunc(devices, func(d Device) bool {
		return !strings.HasPrefix(d.ID, "dm:mpath-") && (d.ID != devices[0].ID || !strings.HasPrefix(d.ID, "wwid:"))
	})
}

func describeDevice(device Device) string {
	return fmt.Sprintf("%s (%s)", device.Path, strings.TrimSpace(device.Number.String()+" "+device.ID))
}
