package lvm

import (
	"context"
	"errors"
	"syscall"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/internal/blockdev"
	"github.com/blockdock/blockdock/internal/errdefs"
	"github.com/blockdock/blockdock/internal/sys"
	"github.com/blockdock/blockdock/internal/task"
	"github.com/blockdock/blockdock/internal/validate"
)

// This file resolves and opens block devices. Every open verifies the identity of the opened device.

// withDeviceLock runs body as a public call that holds the lock of the block device at path. body receives the device
// that path resolved to before the wait for the lock.
func (h *Host) withDeviceLock(ctx context.Context, step, path string, body func(context.Context, blockdock.Device) error) error {
	return discardResult(h.runCall(ctx, step, path, func(ctx context.Context) (noResult, error) {
		target, err := h.resolveDevice(path)
		if err != nil {
			return withNoResult(err)
		}
		ctx, unlock, err := h.locks.Acquire(ctx, "device "+target.Path)
		if err != nil {
			return withNoResult(err)
		}
		defer unlock()
		return withNoResult(body(ctx, target))
	}))
}

// resolveDevice returns the identity of the device at path, with symlinks resolved in its Path. For a file that is not
// a block device it sets only Path, and openDevice fails.
func (h *Host) resolveDevice(path string) (blockdock.Device, error) {
	path = validate.Trim(path)
	if err := validate.Path("the device", path); err != nil {
		return blockdock.Device{}, err
	}
	resolved, err := h.backend.Resolve(path)
	if err != nil {
		return blockdock.Device{}, classifyOpenError(path, err)
	}
	info, err := h.backend.Stat(resolved)
	var target blockdock.Device
	if err == nil && info.IsBlockDevice() {
		target, err = h.sysfs.Describe(info.Node)
	}
	target.Path = resolved
	return target, classifyOpenError(path, err)
}

// openDevice opens a result of resolveDevice, and verifies that it is still the same device.
func (h *Host) openDevice(ctx context.Context, target blockdock.Device, mode blockdock.DiskMode) (blockdock.Disk, error) {
	return h.openMatching(ctx, target.Path, mode, "device "+target.Number.String(), func(info blockdock.DiskInfo) (bool, error) {
		err := h.sysfs.Verify(target, info)
		if errors.Is(err, blockdev.ErrReplaced) {
			return false, nil
		}
		return err == nil, err
	})
}

// openVolume opens path, and verifies that the opened device is the named volume.
func (g *Group) openVolume(ctx context.Context, s *groupState, name, path string, mode blockdock.DiskMode) (blockdock.Disk, error) {
	return g.host.openMatching(ctx, path, mode, "volume "+s.qualifiedName(name), func(info blockdock.DiskInfo) (bool, error) {
		return g.isVolume(s, name, info.Number)
	})
}

// openMatching opens path, and retries for openTimeout while the device is busy. Unless isExpected accepts the opened
// device, it returns ErrUnreadable with the description expected.
func (h *Host) openMatching(
	ctx context.Context, path string, mode blockdock.DiskMode, expected string, isExpected func(blockdock.DiskInfo) (bool, error),
) (disk blockdock.Disk, err error) {
	var verifyErr error
	_, _ = task.Poll(ctx, openTimeout, func() (bool, error) {
		disk, err = blockdev.OpenMatching(h.backend, path, mode, func(info blockdock.DiskInfo) (matches bool, _ error) {
			matches, verifyErr = isExpected(info)
			return matches && verifyErr == nil, nil
		})
		return !isBusy(err), nil
	})
	// ErrReplaced is not wrapped: it matches ErrNotFound, from which a caller would conclude that the volume is gone.
	if errors.Is(err, blockdev.ErrReplaced) {
		return nil, errors.Join(errdefs.Errorf(ErrUnreadable, "%s no longer resolves to %s; retry", path, expected), verifyErr)
	}
	return disk, classifyOpenError(path, err)
}

func isBusy(err error) bool { return errors.Is(err, syscall.EBUSY) }

func classifyOpenError(path string, err error) error {
	switch {
	case isBusy(err):
		return errdefs.Errorf(ErrBusy, "%s is mounted or held by another device; release it first: %w", path, err)
	case errors.Is(err, syscall.ENOTBLK):
		return errdefs.Errorf(ErrInvalid, "%s is not a block device: %w", path, err)
	case sys.IsGone(err):
		return errdefs.Errorf(ErrUnreadable, "device %s does not exist: %w", path, err)
	}
	return err
}
