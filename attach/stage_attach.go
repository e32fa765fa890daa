package attach

import (
	"context"

	"github.com/blockdock/blockdock/internal/errdefs"
	"github.com/blockdock/blockdock/mount"
)

// attachAndMount attaches each layer, mounts the filesystem unless the volume is raw block, and marks the record as
// staged. triedMount means that a mount at the staging path, if there is one, was made by this call.
func (v *volume) attachAndMount(ctx context.Context, request stageRequest, plan stagePlan) (triedMount bool, err error) {
	sources := request.sources
	if plan.useRecordedSources {
		if sources, err = v.kinds.decode(v.record.Layers); err != nil {
			return false, err
		}
	}
	staging, err := v.checkStagingPath(ctx, request)
	if err != nil {
		return false, err
	}
	createStaging := staging.State == mount.Absent && !request.Block
	if err := v.recordIntent(ctx, request, plan, createStaging); err != nil {
		return false, err
	}
	if createStaging {
		if err := v.createMountPoint(request.staging, false); err != nil {
			return false, err
		}
	}
	if err := v.attachLayers(ctx, request, plan, sources); err != nil {
		return false, err
	}
	device := v.topDevice()
	if device.ReadOnly && !request.ReadOnly && request.Access != 0 {
		return false, errdefs.Errorf(ErrAccess, "%s is write-protected; attach it writable, or request a reader-only access mode", device.Path)
	}
	if request.Block {
		err = v.prepareRawDevice(ctx, device, plan.expected)
	} else {
		triedMount, err = v.mountFilesystem(ctx, request, plan, staging)
	}
	if err != nil {
		return triedMount, err
	}
	v.record.settings, v.record.Staged, v.record.Expected = request.settings, true, identity{}
	return triedMount, v.saveRecord()
}

// checkStagingPath returns what is at the staging path, and fails if that is a mount which cannot be this volume's.
// It is not part of the inspection, because the plan's cleanup may unmount or remove that path.
func (v *volume) checkStagingPath(ctx context.Context, request stageRequest) (mount.Info, error) {
	info, err := v.mounts.Inspect(ctx, request.staging)
	if err != nil {
		return info, err
	}
	foreign, err := v.isForeignMount(info)
	if err != nil {
		return info, err
	}
	if foreign || info.Mounted() && (request.Block || info.Block || info.Device.IsZero() && info.FSType != "btrfs") {
		return info, newForeignMountError(request.staging, info)
	}
	return info, nil
}

// recordIntent saves the record before the first side effect.
func (v *volume) recordIntent(ctx context.Context, request stageRequest, plan stagePlan, createStaging bool) error {
	if v.record == nil {
		v.record = &record{
			Version: recordVersion, ID: v.id, Staging: request.staging, Direct: request.direct,
			settings: request.settings, Layers: request.layers, Boot: v.currentBoot,
		}
	}
	if v.record.Boot != v.currentBoot {
		if err := v.clearDeviceNumbers(ctx); err != nil {
			return err
		}
	}
	if !plan.inUse { // The volume counts as unstaged until this call has finished.
		v.record.settings, v.record.Staged, v.record.Expected = request.settings, false, plan.expected
	}
	v.record.MadeStaging = v.record.MadeStaging || createStaging
	return v.saveRecord()
}

// prepareRawDevice verifies a raw device and, for a writer, clears the markers of an interrupted format.
func (v *volume) prepareRawDevice(ctx context.Context, device Device, expected identity) error {
	if v.record.topAttachment().FilesystemOnly {
		return errdefs.Errorf(ErrAccess, "%s is reserved for a filesystem, and as raw block could expose data of other volumes; "+
			"stage it as a filesystem, or create a volume for raw block", device.Path)
	}
	if err := expected.verifyRawDevice(device); err != nil {
		return err
	}
	v.record.Protected, v.record.UUID = device.ReadOnly, ""
	if v.record.Staged || !v.record.isWritable() {
		return nil
	}
	return v.mounts.AbandonFormat(ctx, device.Path)
}
