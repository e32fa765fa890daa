package attach

import (
	"cmp"
	"context"
	"errors"
	"math"
	"syscall"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/devwatch"
	"github.com/blockdock/blockdock/internal/errdefs"
	"github.com/blockdock/blockdock/internal/task"
	"github.com/blockdock/blockdock/mount"
)

// Expansion is a request to grow a staged volume.
type Expansion struct {
	ID string
	// Path is the staging path or a target. For raw block it may be a target that has been unpublished.
	Path string
	// Size is the minimum size in bytes. Zero means the size that the device has after a rescan.
	Size int64
	// Limit, unless zero, is the maximum size to which a Source may extend the volume.
	Limit   int64
	Secrets Secrets
}

// Expand rescans or extends each layer from the bottom up, waits for it to show the size, and grows the filesystem
// while it is mounted. It returns the measured size of the bottom device, and never shrinks anything.
//
// Size is first rounded up to every layer's alignment. A size that the storage cannot provide has the code OutOfRange.
func (n *Node) Expand(ctx context.Context, e Expansion) (int64, error) {
	if err := validateLookup(e.ID, e.Path); err != nil {
		return 0, err
	}
	if e.Size < 0 || e.Size > math.MaxInt64/2 {
		return 0, errdefs.WithCode(blockdock.CodeOutOfRange, errdefs.Errorf(ErrInvalid, "size %d is not between 0 and 4 EiB", e.Size))
	}
	if e.Limit != 0 && e.Limit < e.Size {
		return 0, errdefs.WithCode(blockdock.CodeOutOfRange, errdefs.Errorf(ErrInvalid, "size %d is above the limit %d", e.Size, e.Limit))
	}
	return n.runCall(ctx, "expand", e.ID, func(ctx context.Context) (size int64, err error) {
		err = n.withVolumeLock(ctx, e.ID, e.Path, func(ctx context.Context, v *volume, mountPoint string) (err error) {
			v.secrets = e.Secrets
			size, err = v.expand(ctx, mountPoint, e.Size, e.Limit)
			return err
		})
		if blockdock.Code(err) == blockdock.CodeAlreadyExists { // NodeExpandVolume has no such code, and the remedy is to unstage.
			err = errdefs.WithCode(blockdock.CodeFailedPrecondition, err)
		}
		return size, err
	})
}

// markOutOfRange gives a lack of space the code after which kubelet lets the user lower the request. After
// ResourceExhausted, kubelet assumes that the expansion is still running.
func markOutOfRange(err error) error {
	code := blockdock.Code(err)
	isSpaceErrno := errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EFBIG) || errors.Is(err, syscall.EDQUOT)
	if code == blockdock.CodeResourceExhausted || code == blockdock.CodeInternal && isSpaceErrno {
		return errdefs.WithCode(blockdock.CodeOutOfRange, err)
	}
	return err
}

func (v *volume) expand(ctx context.Context, mountPoint string, size, limit int64) (int64, error) {
	recorded := !v.topDevice().Number.IsZero()
	status, err := v.inspectPath(ctx, mountPoint)
	if errors.Is(err, ErrNotFound) && !status.info.Mounted() && recorded && v.record.Block && v.record.Staged {
		// kubelet keeps passing the target of the first pod, even after that pod has gone.
		status.devices, err = v.listPresentDevices()
		status.healthErr = v.diagnoseMount(mount.Info{}, false, status.devices)
	}
	if err = cmp.Or(err, status.healthErr); err != nil {
		return 0, err
	}
	if !v.record.isWritable() {
		return 0, errdefs.Errorf(mount.ErrReadOnly, "the volume is staged read-only, so it cannot be expanded")
	}
	if err := v.expandLayers(ctx, status.devices, size, limit); err != nil {
		return 0, markOutOfRange(err)
	}
	if v.record.Block {
		readOnlyLoop, err := v.findReadOnlyLoop(ctx)
		if err == nil && !readOnlyLoop.Number.IsZero() {
			err = v.backend.ResizeLoop(readOnlyLoop.Path)
		}
		return status.devices[0].Size, err
	}
	// A target may be read-only.
	if info, err := v.mounts.Inspect(ctx, v.record.Staging); err == nil && v.isVolumeMount(info) {
		mountPoint = v.record.Staging
	}
	if recorded { // Without a record, the publications are unknown.
		if err := v.thawIfUnpublished(ctx, mountPoint, ""); err != nil {
			return 0, err
		}
	}
	if v.isFrozen(mountPoint) {
		return 0, errdefs.WithCode(blockdock.CodeUnavailable, errdefs.Errorf(ErrBusy, "the filesystem at %s is frozen; retry after the thaw", mountPoint))
	}
	if v.record.Direct && status.info.ReadOnly {
		err = v.withTemporaryMount(ctx, mountPoint, nil, func(staging string) error { return v.growFilesystem(ctx, staging) })
	} else {
		err = v.growFilesystem(ctx, mountPoint)
	}
	if err = markOutOfRange(err); recorded {
		err = errors.Join(err, v.saveRecord())
	}
	if err != nil {
		return 0, err
	}
	return status.devices[0].Size, nil
}

// expandLayers expands each layer from the bottom up, and stores each new size in devices.
func (v *volume) expandLayers(ctx context.Context, devices []Device, size, limit int64) error {
	sources, err := v.kinds.decode(v.record.Layers)
	if err != nil {
		return err
	}
	plan, err := v.planExpansion(ctx, sources, devices, size, limit)
	if err != nil {
		return err
	}
	for i, source := range sources {
		if expander, ok := source.(Expander); ok {
			request := v.newSourceRequest(i, devices)
			request.Limit = plan.limit
			if err := v.callSource(ctx, "resize", source, func() error { return expander.Expand(ctx, v.host, request, plan.layers[i].requested) }); err != nil {
				return err
			}
		}
		if err := task.RunStep(ctx, "wait for size", func() error {
			device, err := v.host.watcher.WaitSize(ctx, devwatch.Same(devices[i]), plan.layers[i].minimum)
			devices[i].Size = device.Size
			return err
		}); err != nil {
			return err
		}
	}
	return nil
}
