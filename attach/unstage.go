package attach

import (
	"cmp"
	"context"
	"errors"
	"strings"

	"github.com/blockdock/blockdock/internal/errdefs"
	"github.com/blockdock/blockdock/internal/sys"
	"github.com/blockdock/blockdock/mount"
)

// Unstage unmounts a volume and detaches it. It succeeds if the volume is not staged, and fails with ErrPublished,
// changing nothing, while it is published. Success means that the disk can be detached, so a volume that is staged at
// another path is unstaged there.
//
// It waits Config.ReleaseTimeout for the device to be free in every namespace, and then fails with ErrBusy and the
// holder's name. For a volume that another driver staged, it unmounts and waits, and detaches nothing.
func (n *Node) Unstage(ctx context.Context, id, staging string) error {
	if err := cmp.Or(validateID(id), validatePath("the staging path", staging)); err != nil {
		return err
	}
	return n.runLockedCall(ctx, "unstage", id, staging, func(ctx context.Context, v *volume, staging string) error {
		return v.unstage(ctx, staging)
	})
}

func (v *volume) unstage(ctx context.Context, staging string) error {
	if v.record != nil {
		staging = v.record.Staging
	}
	info, err := v.mounts.Inspect(ctx, staging)
	if err != nil {
		return err
	}
	foreign, err := v.isForeignMount(info)
	if err != nil {
		return err
	}
	mounted := info.Mounted() && !foreign
	var active []publicationRecord
	switch {
	case mounted && (v.record == nil || !v.record.Staged || v.topDevice().Number.IsZero()):
		active, err = v.findBindMounts(ctx, staging)
	case v.record != nil:
		active, err = v.listActivePublications(ctx, "")
	}
	if err != nil {
		return err
	}
	if len(active) > 0 {
		return errdefs.Errorf(ErrPublished, "the volume is still published at %s; unpublish it first", strings.Join(listTargets(active), ", "))
	}
	if mounted {
		if err := v.unmountStaging(ctx, staging, info); err != nil {
			return markRetryable(err)
		}
	}
	if v.record == nil {
		return v.deleteRecord() // A crash may have left a file without a record in it.
	}
	return markRetryable(v.detachAndDeleteRecord(ctx, v.config.ReleaseTimeout))
}

func (v *volume) unmountStaging(ctx context.Context, staging string, info mount.Info) error {
	// After the unmount, a retry needs a record to know which device to wait for.
	if v.record == nil && !info.Device.IsZero() {
		if err := v.synthesizeRecord(staging, info); err == nil {
			if err := v.saveRecord(); err != nil {
				return err
			}
		} else if !errors.Is(err, mount.ErrBroken) {
			return err
		}
	}
	v.prepareLastUnmount(ctx, staging, info)
	return v.mounts.UnmountTree(ctx, staging)
}

// prepareLastUnmount thaws the filesystem at mountPoint. It also syncs it if the device may be detached while busy,
// since a copy of the mount in another namespace keeps the unmount from syncing.
func (v *volume) prepareLastUnmount(ctx context.Context, mountPoint string, info mount.Info) {
	if v.record != nil { // A filesystem that is shut down cannot be thawed, and must still be unmounted.
		_ = v.thawIfUnpublished(ctx, mountPoint, mountPoint)
	}
	if v.config.ReleaseWhenBusy && info.State == mount.Healthy && !info.Block {
		if err := v.backend.SyncFilesystem(mountPoint); err != nil {
			v.config.Logger.WarnContext(ctx, "could not sync the filesystem", "volume", v.id, "reason", err)
		}
	}
}

// synthesizeRecord builds an unsaved record for a mount that another driver made.
func (v *volume) synthesizeRecord(mountPoint string, info mount.Info) error {
	device, err := v.sysfs.Describe(info.Device)
	if sys.IsGone(err) {
		return errdefs.Errorf(mount.ErrBroken, "device %s is gone", info.Device)
	} else if err != nil {
		return err
	}
	_, layers, err := v.kinds.encode(Path(device.Path))
	if err != nil {
		return err
	}
	layers[0].Attachment = &Attachment{Device: device}
	v.record = &record{Version: recordVersion, ID: v.id, Staging: mountPoint, Block: info.Block, Layers: layers, Boot: v.currentBoot}
	return nil
}
