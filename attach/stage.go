package attach

import (
	"cmp"
	"context"
	"time"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/internal/errdefs"
)

// Stage attaches a volume and, unless it is raw block, mounts its filesystem at staging. It formats only a blank
// device, and grows a filesystem that is smaller than its device; if the growth fails, Stage succeeds and Health
// reports the failure.
//
// A broken mount is replaced if nothing is published from it. A mount of the same device that another driver made is
// adopted. A different device, access type or read-only state gives ErrConflict.
func (n *Node) Stage(ctx context.Context, vol Volume, staging string) error {
	request, err := n.newStageRequest(vol)
	if err = cmp.Or(err, validatePath("the staging path", staging)); err != nil {
		return err
	}
	if vol.ReadOnlyTarget {
		return errdefs.Errorf(ErrInvalid, "Volume.ReadOnlyTarget is for Mount; set Publication.ReadOnly, or use a reader-only Access")
	}
	if vol.DirectIO {
		return errdefs.Errorf(ErrInvalid, "Volume.DirectIO is for Mount; set Publication.DirectIO")
	}
	return n.runLockedCall(ctx, "stage", vol.ID, staging, func(ctx context.Context, v *volume, staging string) error {
		v.secrets = vol.Secrets
		return v.stage(ctx, request.withStaging(staging))
	})
}

// stage inspects the volume (stage_inspect.go), decides on a plan (stage_plan.go) and executes it. Each action records
// its intent before its side effect, so that a retry or Unstage can finish after a crash.
func (v *volume) stage(ctx context.Context, request stageRequest) error {
	state, err := v.inspectForStage(ctx, request)
	if err != nil {
		return err
	}
	plan, err := planStage(request, state)
	if err != nil {
		return err
	}

	switch {
	case plan.alreadyMounted:
		v.record.Access, v.record.Options = request.Access, request.Options
		if err := v.saveRecord(); err != nil {
			return err
		}
		return v.applyFSGroup(ctx, request.staging, request.group)
	case plan.removeBroken:
		if err := v.removeBrokenVolume(ctx, state); err != nil {
			return err
		}
	}
	if plan.replaceRecord {
		if err := v.rollBack(ctx, plan.expected, v.config.ReleaseTimeout); err != nil {
			return markRetryable(err)
		}
		v.record = nil // recordIntent creates the new one.
	}
	triedMount, err := v.attachAndMountWithReplay(ctx, request, plan)
	if err = v.explainMismatch(plan.expected, err); err == nil {
		err = v.applyFSGroup(ctx, request.staging, request.group)
	}
	if err == nil || v.record == nil || plan.inUse {
		return err
	}
	return v.undoAfterFailure(ctx, err, func(ctx context.Context) error {
		if triedMount {
			if err := v.unmountIfMounted(ctx, request.staging); err != nil {
				return err
			}
		}
		return v.rollBack(ctx, plan.expected, time.Second)
	})
}

// restage stages a volume again from its record, unless the kernel still has it. It never formats, and undoes nothing
// after a failure: what remains attached belongs to the earlier Stage, for which kubelet will call Unstage.
func (v *volume) restage(ctx context.Context) error {
	state, err := v.inspectVolume(ctx)
	if err != nil || state.isStaged {
		return err
	}
	plan, err := planRestage(state)
	if err != nil {
		return err
	}

	if plan.removeBroken {
		if err := v.removeBrokenVolume(ctx, state); err != nil {
			return err
		}
	}
	v.config.Logger.InfoContext(ctx, "staging again from the record", "volume", v.id)
	request := stageRequest{settings: state.record.settings, staging: state.record.Staging}
	_, err = v.attachAndMountWithReplay(ctx, request, plan)
	if blockdock.Code(err) == blockdock.CodeAlreadyExists {
		return errdefs.Errorf(ErrNotStaged, "%w", err)
	}
	return errdefs.Prefix("stage again from the record", err)
}
