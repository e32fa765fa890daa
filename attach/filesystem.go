package attach

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/blockdock/blockdock/internal/errdefs"
	"github.com/blockdock/blockdock/internal/sys"
	"github.com/blockdock/blockdock/mount"
)

// mountFilesystem formats the top device if that is allowed, mounts it at the staging path, and grows the filesystem.
// info is what was at the staging path before.
func (v *volume) mountFilesystem(ctx context.Context, request stageRequest, plan stagePlan, info mount.Info) (triedMount bool, err error) {
	device, staging := v.topDevice(), v.record.Staging
	if info.Mounted() && !v.record.Staged {
		if info, err = v.adoptMount(ctx, info); err != nil {
			return false, err
		}
	}
	filesystem := mount.Filesystem{
		Device: device.Path, Found: device, Target: staging, FSType: request.FSType, Options: request.Options,
		Format: request.format, NeverFormat: request.neverFormat || plan.neverFormat, Check: request.Check,
		MultiNode: request.Access == MultiNodeReaderOnly,
	}
	plan.expected.constrain(&filesystem, device)
	filesystem.Format.Noise = request.format.Noise || v.record.topAttachment().Noise
	if request.ReadOnly {
		filesystem.Options = append(slices.Clip(request.Options), "ro")
	}
	if plan.previous != nil {
		filesystem.UUID = plan.previous.UUID
	}
	result, err := v.mounts.MountDevice(ctx, filesystem)
	if err == nil { // Even a new mount may share a frozen superblock.
		err = v.thawIfUnpublished(ctx, staging, "")
	}
	if err != nil {
		return !info.Mounted(), err
	}
	v.record.UUID, v.record.Protected, v.record.GrowError = result.Contents.UUID, result.ReadOnly && !request.ReadOnly, ""
	switch {
	case result.CanGrow, result.TrailingData && v.record.topAttachment().FilesystemOnly:
		_ = v.growFilesystem(context.WithoutCancel(ctx), staging)
	case result.TrailingData:
		v.record.GrowError = "the space after the filesystem is not blank; if that data is not needed, call Expand to grow over it"
	}
	return !info.Mounted(), nil
}

// adoptMount takes over a mount that has no finished record, or unmounts it if it is broken and unpublished.
func (v *volume) adoptMount(ctx context.Context, info mount.Info) (mount.Info, error) {
	staging := v.record.Staging
	isBroken := info.State == mount.Broken
	if !v.isVolumeMount(info) {
		_, err := v.sysfs.Size(info.Device)
		if isBroken = sys.IsGone(err); !isBroken {
			return info, cmp.Or(err, newForeignMountError(staging, info))
		}
	}
	binds, err := v.findBindMounts(ctx, staging)
	v.record.Publications = binds
	if err != nil || !isBroken {
		return info, err
	}
	if len(binds) > 0 {
		return info, errdefs.Errorf(mount.ErrBroken, "the mount at %s is broken and still published at %s; restart those pods", staging, strings.Join(listTargets(binds), ", "))
	}
	if err := v.mounts.UnmountTree(ctx, staging); err != nil {
		return info, err
	}
	return mount.Info{State: mount.NotMounted}, v.waitUntilUnclaimed(ctx, v.topDevice(), v.config.ReleaseTimeout)
}

// growFilesystem grows the filesystem, and stores a failure in the record for Health.
func (v *volume) growFilesystem(ctx context.Context, mountPoint string) error {
	_, err := v.mounts.Grow(ctx, mountPoint)
	v.record.GrowError = ""
	if err != nil && !errors.Is(err, ctx.Err()) {
		v.record.GrowError = err.Error()
		v.config.Logger.WarnContext(ctx, "could not grow the filesystem", "volume", v.id, "reason", err)
	}
	return err
}

// applyFSGroup changes the group of the volume's files. It ignores cancellation, or a walk that exceeds the gRPC
// deadline would never finish.
func (v *volume) applyFSGroup(ctx context.Context, mountPoint string, group *mount.Group) error {
	if group == nil || v.record.Block || !v.record.isWritable() {
		return nil
	}
	if err := v.thawIfUnpublished(ctx, mountPoint, ""); err != nil {
		return err
	}
	return v.mounts.SetGroup(context.WithoutCancel(ctx), mountPoint, *group)
}
