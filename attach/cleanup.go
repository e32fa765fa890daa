package attach

import (
	"context"
	"fmt"
	"time"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/internal/errdefs"
	"github.com/blockdock/blockdock/internal/sys"
	"github.com/blockdock/blockdock/internal/task"
)

// undoAfterFailure runs cleanUp and returns cause, since kubelet does not clean up after a final error.
func (v *volume) undoAfterFailure(ctx context.Context, cause error, cleanUp func(context.Context) error) error {
	task.RecordFailure(ctx, cause)
	ctx, cancel := task.WithUndoTimeout(ctx)
	defer cancel()
	if err := task.RunStep(ctx, "undo", func() error { return cleanUp(ctx) }); err != nil {
		return markRetryable(fmt.Errorf("%w; cleanup failed too, and a retry or the inverse call will complete it: %w", cause, err))
	}
	return cause
}

// clearDeviceNumbers removes from the record all that describes detached devices, except the disks' persistent IDs.
func (v *volume) clearDeviceNumbers(ctx context.Context) error {
	for i, l := range v.record.Layers {
		if l.Attachment == nil {
			continue
		}
		if err := v.removeClaim(ctx, l.Attachment.Device.Number); err != nil {
			return err
		}
		v.record.Layers[i].Attachment = &Attachment{Device: Device{ID: l.Attachment.Device.ID}, Borrowed: l.Attachment.Borrowed}
	}
	v.record.Boot, v.record.Publications, v.record.ReadOnlyLoop = v.currentBoot, nil, nil
	return nil
}

// rollBack detaches a volume that is not mounted. Unlike detachAndDeleteRecord, it keeps a record of the expected
// identity; otherwise the retry of a refused Stage would format.
func (v *volume) rollBack(ctx context.Context, expected identity, timeout time.Duration) error {
	if expected == (identity{}) {
		return v.detachAndDeleteRecord(ctx, timeout)
	}
	if err := v.detachAll(ctx, timeout); err != nil {
		return err
	}
	v.removeStagingDir(ctx)
	old := v.record
	v.record = &record{Version: recordVersion, ID: v.id, Staging: old.Staging, Direct: old.Direct, settings: old.settings, Boot: v.currentBoot, Expected: expected}
	for _, l := range old.Layers {
		v.record.Layers = append(v.record.Layers, layerRecord{Kind: l.Kind, Spec: l.Spec})
	}
	return v.saveRecord()
}

// detachAndDeleteRecord is the teardown of a volume that is not mounted.
func (v *volume) detachAndDeleteRecord(ctx context.Context, timeout time.Duration) error {
	if err := v.detachAll(ctx, timeout); err != nil {
		return err
	}
	v.removeStagingDir(ctx)
	return v.deleteRecord()
}

func (v *volume) removeStagingDir(ctx context.Context) {
	if !v.record.MadeStaging {
		return
	}
	// A directory in which another program has created files is left in place.
	if err := sys.RemoveIfPresent(v.backend, v.record.Staging); err != nil {
		v.config.Logger.WarnContext(ctx, "could not remove the staging directory", "volume", v.id, "reason", err)
	}
}

// markRetryable gives err a code after which kubelet retries or cleans up. Use it when a failure leaves state behind.
func markRetryable(err error) error {
	if code := blockdock.Code(err); code == blockdock.CodeOK || code == blockdock.CodeAborted || code == blockdock.CodeDeadlineExceeded {
		return err
	}
	return errdefs.WithCode(blockdock.CodeUnavailable, err)
}

// removeBrokenVolume unmounts and detaches a broken volume that is not published.
func (v *volume) removeBrokenVolume(ctx context.Context, state volumeState) error {
	v.config.Logger.WarnContext(ctx, "replacing a broken volume", "volume", v.id, "reason", state.healthErr)
	if state.isMounted {
		if err := v.mounts.UnmountTree(ctx, v.record.Staging); err != nil {
			return markRetryable(err)
		}
	}
	// The next mount would reuse a shut-down superblock that another namespace still has, so this waits for its release.
	if err := v.detachAll(ctx, v.config.ReleaseTimeout); err != nil {
		return markRetryable(err)
	}
	return v.clearDeviceNumbers(ctx)
}

// unmountIfMounted unmounts mountPoint if it has a mount of this volume.
func (v *volume) unmountIfMounted(ctx context.Context, mountPoint string) error {
	info, err := v.mounts.Inspect(ctx, mountPoint)
	if v.isVolumeMount(info) {
		return v.mounts.UnmountTree(ctx, mountPoint)
	}
	return err
}
