package attach

import (
	"context"
	"path"
	"slices"

	"github.com/blockdock/blockdock/internal/mountopt"
	"github.com/blockdock/blockdock/internal/sys"
	"github.com/blockdock/blockdock/internal/validate"
	"github.com/blockdock/blockdock/mount"
)

// A volume that Mount attached has no mount but its targets. A call that needs a writable mount of it, to format,
// grow or bind, stages it beside a target for the duration of the call. The record names that path first, so the
// next call removes what a crash leaves behind.

// withTemporaryMount runs use with the record's staging path set to a sibling of target. If the volume is published,
// that path has a bind mount of it, with the volume's own read-only state and only the restrictions in options.
func (v *volume) withTemporaryMount(ctx context.Context, target string, options []string, use func(staging string) error) error {
	staging := path.Join(path.Dir(target), ".blockdock-"+validate.Digest(v.id))
	err := v.bindTemporaryMount(ctx, staging, options)
	if err == nil {
		err = use(staging)
	}
	if err == nil {
		return markRetryable(v.removeTemporaryMount(context.WithoutCancel(ctx)))
	}
	return v.undoAfterFailure(ctx, err, v.removeTemporaryMount)
}

func (v *volume) bindTemporaryMount(ctx context.Context, staging string, options []string) error {
	if v.record == nil || !v.record.Direct {
		return nil
	}
	active, err := v.listActivePublications(ctx, "")
	if err != nil {
		return err
	}
	v.record.Staging = staging
	if len(active) == 0 || v.record.Block {
		return nil
	}
	v.record.MadeStaging = true
	if err := v.saveRecord(); err != nil {
		return err
	}
	if err := v.createMountPoint(staging, false); err != nil {
		return err
	}
	if err := v.mounts.Bind(ctx, active[0].Target, staging); err != nil {
		return err
	}
	access := "ro"
	if v.record.isWritable() {
		access = "rw"
	}
	parsed, err := mountopt.Parse(options)
	if err != nil {
		return err
	}
	return v.mounts.Remount(ctx, staging, slices.Concat([]string{"bind,exec,suid,dev,symfollow"}, parsed.ForBind(parsed), []string{access})...)
}

// removeTemporaryMount unmounts and removes the staging path of a volume that Mount attached.
func (v *volume) removeTemporaryMount(ctx context.Context) error {
	if v.record == nil || !v.record.Direct || !v.record.MadeStaging {
		return nil
	}
	if info, err := v.mounts.Inspect(ctx, v.record.Staging); err != nil || info.State == mount.Absent {
		return err
	}
	// The path is derived from the volume ID, so no other volume is mounted there.
	if err := v.mounts.UnmountTree(ctx, v.record.Staging); err != nil {
		return err
	}
	return sys.RemoveIfPresent(v.backend, v.record.Staging)
}
