// Package loops finds and detaches loop devices.
package loops

import (
	"context"
	"fmt"
	"strings"
	"syscall"
	"time"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/internal/blockdev"
	"github.com/blockdock/blockdock/internal/blockdev/holders"
	"github.com/blockdock/blockdock/internal/errdefs"
	"github.com/blockdock/blockdock/internal/sys"
	"github.com/blockdock/blockdock/internal/sys/linux"
	"github.com/blockdock/blockdock/internal/task"
)

// Find returns the first loop device that matches, or an error that matches blockdock.ErrNotFound. It opens every
// attached loop device.
func Find(ctx context.Context, ns blockdock.Namespace, matches func(blockdock.LoopStatus) bool) (device blockdock.Device, status blockdock.LoopStatus, err error) {
	backend := linux.BackendFor(ns)
	err = task.RunInNamespace(ctx, ns, func(context.Context) error {
		names, err := backend.ReadDir("/sys/block")
		if err != nil {
			return err
		}
		for _, name := range names {
			if !strings.HasPrefix(name, "loop") || isKnownMismatch(backend, name, matches) {
				continue
			}
			if device, status, err = describeLoop(blockdev.Sysfs{Backend: backend}, name); err != nil || device.Size > 0 && matches(status) {
				return err
			}
		}
		device, status = blockdock.Device{}, blockdock.LoopStatus{}
		return errdefs.Errorf(blockdock.ErrNotFound, "no matching loop device is attached")
	})
	return device, status, err
}

// isKnownMismatch is the fast path that excludes most devices. After an error it returns false, so describeLoop
// decides.
func isKnownMismatch(backend sys.Backend, name string, matches func(blockdock.LoopStatus) bool) bool {
	if _, err := backend.Stat("/sys/block/" + name + "/loop"); err != nil {
		return sys.IsAbsent(err)
	}
	status, err := backend.LoopStatus("/dev/" + name)
	return err == nil && !matches(status)
}

// describeLoop returns a device of size zero if the loop device is not attached.
func describeLoop(sysfs blockdev.Sysfs, name string) (device blockdock.Device, status blockdock.LoopStatus, err error) {
	device, err = sysfs.DescribeAt("/sys/block/" + name)
	if err == nil {
		status, err = sysfs.Backend.LoopStatus(device.Path)
	}
	if sys.IsAbsent(err) && device.Path != "" {
		if current, _ := sysfs.IsCurrent(device); current {
			return device, status, fmt.Errorf("read the backing file of %s: %w; /dev is a static copy: mount the host's /dev there, or work in the host's namespace", device.Path, err)
		}
	}
	if sys.IsGone(err) {
		return blockdock.Device{}, status, nil
	}
	return device, status, err
}

// Detach detaches a loop device, unless its number has been reused, and waits until it is gone.
func Detach(ctx context.Context, backend sys.Backend, device blockdock.Device) error {
	sysfs := blockdev.Sysfs{Backend: backend}
	// The open descriptor keeps the device from being detached and reused between the check and the ioctl.
	requested := false
	err := sysfs.UseIfPresent(device, 0, func(blockdock.Disk) error {
		requested = true
		return backend.DetachLoop(device.Path)
	})
	if sys.IsGone(err) {
		return nil
	} else if err != nil || !requested {
		return err
	}
	// The kernel completes the detach when the last user, often udev, closes the device.
	gone, err := task.Poll(ctx, 5*time.Second, func() (bool, error) {
		current, err := sysfs.IsCurrent(device)
		return !current, err
	})
	if err != nil || gone {
		return err
	}
	return holders.NewDeviceBusyError(backend, device.Path, device.Number, syscall.EBUSY)
}
