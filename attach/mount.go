package attach

import (
	"cmp"
	"context"
	"slices"

	"github.com/blockdock/blockdock/internal/sys"
	"github.com/blockdock/blockdock/internal/task"
	"github.com/blockdock/blockdock/internal/validate"
	"github.com/blockdock/blockdock/mount"
)

// Mount is Stage and Publish in one, for drivers that never stage. The targets are the only mounts. Several
// targets can share a volume, and a read-only one can join writable ones. A writer cannot join a volume that is
// reader-only, which ReadOnlyTarget avoids.
func (n *Node) Mount(ctx context.Context, vol Volume, target string) error {
	request, err := n.newStageRequest(vol)
	if err = cmp.Or(err, validatePath("the target", target)); err != nil {
		return err
	}
	p := Publication{ID: vol.ID, Block: vol.Block, ReadOnly: request.ReadOnly || vol.ReadOnlyTarget, DirectIO: vol.DirectIO, Options: request.Options}
	request.direct = true
	if p.ReadOnly {
		request.group = nil // As in Publish, a reader changes no file's group.
	}
	return n.runLockedCall(ctx, "mount volume", vol.ID, target, func(ctx context.Context, v *volume, target string) error {
		v.secrets, p.Target = vol.Secrets, target
		return v.mountWithoutStaging(ctx, request, p)
	})
}

func (v *volume) mountWithoutStaging(ctx context.Context, request stageRequest, p Publication) error {
	target, err := v.inspectTarget(ctx, p.Target)
	if err != nil {
		return err
	}
	if err := v.removeTemporaryMount(ctx); err != nil {
		return markRetryable(err)
	}
	if p.ReadOnly {
		if request, err = v.adaptReaderRequest(ctx, request); err != nil {
			return err
		}
	}
	// Unmount is given only the target, so the index is written before the first side effect.
	wasIndexed, err := v.indexTarget(p.Target)
	if err != nil {
		return err
	}
	if v.isVolumeMount(target) && v.record.Direct && v.record.Staged && v.record.isFilesystemReady(request.FSType) {
		return v.repeatMount(ctx, request.withStaging(v.record.Staging), p, target)
	}
	expected := v.record.expectedIdentity(request.layers)
	err = v.withTemporaryMount(ctx, p.Target, request.Options, func(staging string) error {
		if err := v.stage(ctx, request.withStaging(staging)); err != nil {
			return err
		}
		return v.publish(ctx, p)
	})
	if err == nil || v.isVolumeMount(target) {
		return err
	}
	return v.undoAfterFailure(ctx, err, func(ctx context.Context) error {
		if unused, err := v.isUnused(ctx); err != nil {
			return err
		} else if unused {
			if err := v.rollBack(ctx, expected, v.config.ReleaseTimeout); err != nil {
				return err
			}
		}
		if wasIndexed && v.record != nil {
			return nil // The Unmount of an earlier Mount needs the index to remove that record.
		}
		return sys.RemoveIfPresent(v.backend, v.targetIndexFile(p.Target))
	})
}

// adaptReaderRequest returns the request with which a read-only target joins the volume's active targets, whatever
// the read-only state of the volume is.
func (v *volume) adaptReaderRequest(ctx context.Context, request stageRequest) (stageRequest, error) {
	if v.record == nil || v.record.ReadOnly == request.ReadOnly {
		return request, nil
	}
	active, err := v.listActivePublications(ctx, "")
	if len(active) > 0 {
		request.ReadOnly, request.Access, request.neverFormat = v.record.ReadOnly, v.record.Access, true
		request.Options = append(slices.Clip(request.Options), "rw") // Only the target is read-only.
	}
	return request, err
}

func (n *Node) targetIndexFile(target string) string {
	return n.stateFile(targetsDir, validate.Digest(target))
}

// indexTarget makes the index entry of target name this volume, and reports whether it did so already.
func (v *volume) indexTarget(target string) (wasIndexed bool, err error) {
	file := v.targetIndexFile(target)
	if id, err := v.readIndex(file); err != nil || id == v.id {
		return err == nil, err
	}
	if err := sys.RemoveIfPresent(v.backend, file); err != nil {
		return false, err
	}
	return false, v.createInStateDir(file, func() error { return v.backend.Symlink(v.id, file) })
}

// repeatMount checks request against a volume that is already mounted at the target.
func (v *volume) repeatMount(ctx context.Context, request stageRequest, p Publication, target mount.Info) error {
	if err := v.diagnoseMount(target, v.isWritableTarget(p.Target), nil); err != nil {
		return err
	}
	state, err := v.inspectForStage(ctx, request)
	if err != nil {
		return err
	}
	if !slices.Contains(state.targets, p.Target) {
		state.targets = append(state.targets, p.Target)
	}
	// The plan for a published volume has no cleanup, so only its error matters.
	if _, err := planStage(request, state); err != nil {
		return err
	}
	if err := v.record.checkRestrictions(request); err != nil {
		return err
	}
	v.record.Access, v.record.Options = request.Access, request.Options
	if err := v.publish(ctx, p); err != nil {
		return err
	}
	return cmp.Or(v.saveRecord(), v.applyFSGroup(ctx, p.Target, request.group))
}

// isUnused reports whether Mount attached the volume and no target is left.
func (v *volume) isUnused(ctx context.Context) (bool, error) {
	if v.record == nil || !v.record.Direct {
		return false, nil
	}
	active, err := v.listActivePublications(ctx, "")
	return len(active) == 0, err
}

func (v *volume) unstageIfUnused(ctx context.Context) error {
	if v.record == nil {
		return v.deleteRecord() // A crash may have left a file without a record in it.
	}
	if unused, err := v.isUnused(ctx); err != nil || !unused {
		return err
	}
	return v.unstage(ctx, v.record.Staging)
}

// Unmount undoes Mount, and detaches the volume if target was its last. Like Unpublish, it removes the target. A
// target that Mount did not make is only unmounted and removed.
func (n *Node) Unmount(ctx context.Context, target string) error {
	if err := validatePath("the target", target); err != nil {
		return err
	}
	return task.Run(ctx, n.config.Timeout, "unmount "+target, func(ctx context.Context) error {
		target, err := n.resolvePath(target)
		if err != nil {
			return err
		}
		index := n.targetIndexFile(target)
		id, err := n.readIndex(index)
		if err != nil {
			return err
		}
		if id == "" {
			return n.mounts.RemoveTarget(ctx, target)
		}
		return n.runLockedCall(ctx, "unmount volume", id, target, func(ctx context.Context, v *volume, target string) error {
			if err := v.removeTemporaryMount(ctx); err != nil {
				return markRetryable(err)
			}
			if err := v.unpublish(ctx, target, false); err != nil {
				return err
			}
			if err := v.unstageIfUnused(ctx); err != nil {
				return err
			}
			// The target is removed last, since kubelet retries only while it exists.
			if err := v.mounts.RemoveTarget(ctx, target); err != nil {
				return markRetryable(err)
			}
			return sys.RemoveIfPresent(v.backend, index)
		})
	})
}
