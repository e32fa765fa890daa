package attach

import (
	"context"
	"fmt"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/internal/errdefs"
	"github.com/blockdock/blockdock/internal/freeze"
	"github.com/blockdock/blockdock/internal/ondisk/probe"
)

// thawIfUnpublished thaws the volume's filesystem at mountPoint unless it has a publication other than the one at except.
// A freeze under a publication belongs to that pod's backup. Call it before a write to a filesystem that may be unused.
func (v *volume) thawIfUnpublished(ctx context.Context, mountPoint, except string) error {
	if v.record.Block || mountPoint == "" {
		return nil
	}
	point, err := v.backend.StatMount(mountPoint)
	if err != nil || !point.Mounted || !freeze.MayBeFrozen(v.backend, mountPoint, point) {
		return nil // The caller's next step reports a mount that is missing or broken.
	}
	if active, err := v.listActivePublications(ctx, except); err != nil || len(active) > 0 {
		return err
	}
	if info, err := v.mounts.Inspect(ctx, mountPoint); err != nil || !v.isVolumeMount(info) {
		return err
	}
	thawed, err := freeze.Thaw(v.backend, mountPoint, v.topDevice().Number)
	if thawed {
		v.config.Logger.WarnContext(ctx, "thawed a filesystem that was left frozen", "volume", v.id)
	}
	if err != nil {
		return errdefs.WithCode(blockdock.CodeUnavailable, fmt.Errorf("the filesystem at %s may be frozen: %w; retry", mountPoint, err))
	}
	return nil
}

// thawUnmounted thaws a filesystem that still claims device after the volume's last unmount.
func (v *volume) thawUnmounted(ctx context.Context, device Device) {
	if reason, err := v.sysfs.BlockedReason(device.Number); err != nil || reason != "" {
		return
	}
	// After any failure the device stays claimed, which the caller reports.
	_ = v.sysfs.UseIfPresent(device, 0, func(disk blockdock.Disk) error {
		survey, err := probe.Identify(ctx, disk)
		if err == nil && survey.Mountable() && freeze.ThawDevice(v.backend, device, survey.Type) {
			v.config.Logger.WarnContext(ctx, "thawed a filesystem that was unmounted while frozen", "volume", v.id)
		}
		return err
	})
}
