package attach

import (
	"cmp"
	"context"
	"slices"

	"github.com/blockdock/blockdock/internal/errdefs"
)

// Unpublish unmounts a target and removes it. It succeeds if the target does not exist. It never unmounts another
// volume's mount (ErrConflict). Mounts below the target are unmounted, and files that were written there with
// nothing mounted are kept: see [mount.System.RemoveTarget].
func (n *Node) Unpublish(ctx context.Context, id, target string) error {
	if err := cmp.Or(validateID(id), validatePath("the target", target)); err != nil {
		return err
	}
	return n.runLockedCall(ctx, "unpublish", id, target, func(ctx context.Context, v *volume, target string) error {
		return v.unpublish(ctx, target, true)
	})
}

func (v *volume) unpublish(ctx context.Context, target string, remove bool) error {
	if v.record != nil && target == v.record.Staging {
		return errdefs.Errorf(ErrInvalid, "target %s is the volume's staging path; call Unstage instead", target)
	}
	info, err := v.inspectTarget(ctx, target)
	if err != nil {
		return err
	}
	if v.record != nil && v.record.Direct {
		v.prepareLastUnmount(ctx, target, info)
	}
	return markRetryable(v.unmountTarget(ctx, target, remove))
}

// unmountTarget unmounts a target, and detaches the read-only loop device if that target was its last user.
func (v *volume) unmountTarget(ctx context.Context, target string, remove bool) error {
	unmount := v.mounts.UnmountTree
	if remove {
		unmount = v.mounts.RemoveTarget
	}
	if err := unmount(ctx, target); err != nil || v.record == nil || v.record.ReadOnlyLoop == nil {
		return err
	}
	active, err := v.listActivePublications(ctx, target)
	if err != nil || slices.ContainsFunc(active, func(p publicationRecord) bool { return p.ReadOnly }) {
		return err
	}
	return v.detachReadOnlyLoop(ctx)
}
