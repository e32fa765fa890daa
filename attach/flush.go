package attach

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/internal/errdefs"
	"github.com/blockdock/blockdock/internal/sys"
	"github.com/blockdock/blockdock/internal/task"
)

// maxFlushFailures is how many calls fail for a device that a retry might still flush. With kubelet's backoff, they span
// about two minutes.
const maxFlushFailures = 8

// flushLayer writes out the page cache and the volatile cache of a layer's device. The kernel writes the first only on
// the last close, which any other opener prevents, and umount(2) reports no failure of either.
//
// A failure is returned a limited number of times, so that a device that never recovers can still be detached.
func (v *volume) flushLayer(ctx context.Context, sources []Source, devices []Device, index int) error {
	device, layer := devices[index], &v.record.Layers[index]
	if device.Number.IsZero() || device.ReadOnly || v.record.ReadOnly {
		return nil
	}
	var reportLimit int
	err := task.RunStep(ctx, "flush", func() (err error) {
		reportLimit, err = v.tryFlush(ctx, sources[:index+1], devices)
		return err
	})
	switch {
	case err == nil:
		return nil
	case layer.FlushFailures >= reportLimit:
		v.config.Logger.ErrorContext(ctx, "detaching a device that cannot be flushed", "volume", v.id, "device", device.Path, "reason", err)
		return nil
	}
	layer.FlushFailures++
	return errors.Join(errdefs.Errorf(ErrUnreachable, "flush %s: %w; writes that the application did not sync may be lost; "+
		"restore the device and retry (failure %d of %d, after which it is detached unflushed)", device.Path, err, layer.FlushFailures, reportLimit), v.saveRecord())
}

// tryFlush flushes the device of the last of sources. After a failure, reportLimit is how many calls are to return it.
func (v *volume) tryFlush(ctx context.Context, sources []Source, devices []Device) (reportLimit int, err error) {
	device := devices[len(sources)-1]
	if reason, err := v.findBlockedReason(ctx, sources, devices); err != nil {
		return maxFlushFailures, err
	} else if reason != "" {
		// The flush would block, and only Detach ends that. A retry can save no more than the dirty pages.
		switch pageCount, err := v.backend.UnwrittenPages(device.Path); {
		case err == nil && pageCount > 0:
			return maxFlushFailures, fmt.Errorf("%d pages are unwritten, and %s", pageCount, reason)
		case err != nil && !sys.IsGone(err) && v.record.Block:
			return 1, errors.New(reason)
		}
		return 0, errors.New(reason)
	}
	reportLimit = maxFlushFailures
	err = v.sysfs.UseIfPresent(device, 0, func(disk blockdock.Disk) error {
		err := disk.Sync()
		if err != nil && disk.Read([]blockdock.Range{{Length: min(4096, disk.Info().Size)}}, func(int, []byte) {}) != nil {
			// The device fails all I/O, and the kernel has dropped the pages. A filesystem has already reported that by shutting down.
			reportLimit = 0
			if v.record.Block {
				reportLimit = 1
			}
		}
		return err
	})
	return reportLimit, err
}

// findBlockedReason returns why I/O to the last of sources would be queued and not completed, or "".
func (v *volume) findBlockedReason(ctx context.Context, sources []Source, devices []Device) (string, error) {
	for i, source := range slices.Backward(sources) {
		if devices[i].Number.IsZero() {
			continue
		}
		if reason, err := v.sysfs.BlockedReason(devices[i].Number); err != nil || reason != "" {
			return reason, err
		}
		if checker, ok := source.(ConnectionChecker); ok {
			request := v.newSourceRequest(i, devices)
			request.Secrets = nil
			if connected, err := checker.IsConnected(ctx, v.host, request); err != nil {
				return "", errdefs.Prefix("check the connection of the "+source.Kind()+" source", err)
			} else if !connected {
				return devices[i].Path + " has no working path", nil
			}
		}
	}
	return "", nil
}
