package mount

import (
	"context"
	"errors"
	"fmt"
	"syscall"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/internal/blockdev"
	"github.com/blockdock/blockdock/internal/blockdev/holders"
	"github.com/blockdock/blockdock/internal/errdefs"
	"github.com/blockdock/blockdock/internal/ondisk/formatmarker"
	"github.com/blockdock/blockdock/internal/sys"
	"github.com/blockdock/blockdock/internal/task"
	"github.com/blockdock/blockdock/internal/validate"
)

// withOpenDisk runs body as a public call with device open, so that the kernel cannot reuse its name and number.
func (s *System) withOpenDisk[T any](ctx context.Context, verb, device string, body func(context.Context, blockdock.Disk) (T, error)) (T, error) {
	var zero T
	if err := validate.Path("the device", device); err != nil {
		return zero, err
	}
	return task.Call(ctx, s.config.Timeout, verb+" "+device, func(ctx context.Context) (T, error) {
		// Acquire the slot first, since opening a hung device can block too. If Stat fails, open reports why.
		if node, err := s.backend.Stat(device); err == nil && node.IsBlockDevice() {
			release, err := s.deviceSlots.acquire(ctx, node.Node, device)
			if err != nil {
				return zero, err
			}
			defer release()
		}
		disk, err := checkOpenResult(s.backend.OpenDisk(device, 0))
		if err != nil {
			return zero, err
		}
		defer disk.Close()
		return body(ctx, disk)
	})
}

// openExpected opens the node at path for reading. The error matches blockdev.ErrReplaced unless it has the given number.
func (s *System) openExpected(path string, number Number) (blockdock.Disk, error) {
	return checkOpenResult(blockdev.OpenMatching(s.backend, path, 0, func(info blockdock.DiskInfo) (bool, error) {
		return info.Number == number, nil
	}))
}

// checkOpenResult rejects a disk of size zero, and adds a kind and a remedy to the error of an open.
func checkOpenResult(disk blockdock.Disk, err error) (blockdock.Disk, error) {
	if err == nil && disk.Info().Size == 0 {
		err = errors.Join(fmt.Errorf("%s has size zero: %w", disk.Info().Path, syscall.ENXIO), disk.Close())
	}
	switch {
	case err == nil:
		return disk, nil
	case errors.Is(err, blockdev.ErrReplaced):
		return nil, err
	case sys.IsGone(err):
		return nil, errdefs.WithCode(blockdock.CodeUnavailable, errdefs.Errorf(ErrNotFound, "device not found: %w; wait for it to appear and retry", err))
	case errors.Is(err, syscall.ENOTBLK):
		return nil, errdefs.Errorf(ErrInvalid, "%w; for an image file, attach a loop device first", err)
	case errors.Is(err, syscall.EPERM) || errors.Is(err, syscall.EACCES):
		return nil, errdefs.Errorf(blockdock.ErrNotPrivileged, "%w; this needs root (in a pod, securityContext.privileged: true)", err)
	case errors.Is(err, syscall.EBUSY) || errors.Is(err, errors.ErrUnsupported):
		return nil, err
	}
	return nil, errdefs.Errorf(ErrUnreadable, "%w; check the disk's connection and retry", err)
}

// reopenDisk opens a disk that is already open, in another mode.
func (s *System) reopenDisk(disk blockdock.Disk, mode blockdock.DiskMode) (blockdock.Disk, error) {
	return checkOpenResult(blockdev.Reopen(s.backend, disk.Info(), mode))
}

// checkUnclaimed fails with EBUSY if the disk is mounted or otherwise claimed, in any namespace.
func (s *System) checkUnclaimed(ctx context.Context, disk blockdock.Disk) error {
	return retryWhileBusy(ctx, func() error {
		reopened, err := s.reopenDisk(disk, blockdock.DiskUnclaimed)
		if err != nil {
			return err
		}
		return reopened.Close()
	})
}

// addDeviceHolders adds the holders to an EBUSY from a disk.
func (s *System) addDeviceHolders(disk blockdock.Disk, err error) error {
	if errors.Is(err, syscall.EBUSY) {
		return holders.NewDeviceBusyError(s.backend, disk.Info().Path, disk.Info().Number, err)
	}
	return err
}

// withLockedDisk reopens disk for writing and calls change while it is locked.
func (s *System) withLockedDisk(ctx context.Context, disk blockdock.Disk, change func(context.Context, *formatmarker.Writer) error) error {
	writable, err := s.reopenDisk(disk, blockdock.DiskWrite)
	if err != nil {
		return s.addDeviceHolders(disk, err)
	}
	// udev probes the device again on this close, which therefore comes after the unlock.
	defer writable.Close()
	return formatmarker.WithLock(ctx, writable, func() error { return s.checkUnclaimed(ctx, writable) }, change)
}
