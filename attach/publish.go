package attach

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/blockdock/blockdock/internal/errdefs"
	"github.com/blockdock/blockdock/internal/task"
	"github.com/blockdock/blockdock/mount"
)

// Publish bind-mounts a staged volume at a target.
//
// It first verifies that this volume is mounted at the staging path. After a reboot, Publish stages the volume
// again from its record, without ever formatting. Without a record it fails with ErrNotStaged; Stage then adopts
// what another driver has staged. A read-only raw volume refuses writes, through a read-only loop device.
func (n *Node) Publish(ctx context.Context, p Publication) error {
	p, err := p.normalize()
	if err != nil {
		return err
	}
	return n.runLockedCall(ctx, "publish", p.ID, p.Target, func(ctx context.Context, v *volume, target string) error {
		v.secrets, p.Target = p.Secrets, target
		if err := v.ensureStaged(ctx, p); err != nil {
			return err
		}
		return v.publish(ctx, p)
	})
}

func (v *volume) ensureStaged(ctx context.Context, p Publication) (err error) {
	if v.record == nil || !v.record.Staged || v.record.Direct {
		return errdefs.Errorf(ErrNotStaged, "the volume is not staged at %s, or not by this driver; stage it first", p.Staging)
	}
	staging, requested := v.record.Staging, p.Staging
	if requested != staging {
		if requested, err = v.resolvePath(requested); err != nil {
			return err
		}
	}
	switch {
	case requested != staging:
		return errdefs.Errorf(ErrNotStaged, "the volume is staged at %s, not at %s", staging, requested)
	case p.Block != v.record.Block:
		return errdefs.Errorf(ErrConflict, "the volume is staged as %s, and cannot be published as %s", describeAccessType(v.record.Block), describeAccessType(p.Block))
	case p.Target == staging || strings.HasPrefix(p.Target, staging+"/") && !p.Block || strings.HasPrefix(staging, p.Target+"/"):
		return errdefs.Errorf(ErrInvalid, "target %s and staging path %s overlap", p.Target, staging)
	}
	return v.restage(ctx)
}

func (v *volume) publish(ctx context.Context, p Publication) error {
	p.ReadOnly = p.ReadOnly || !v.record.isWritable()
	var info mount.Info
	err := v.runInNamespace(ctx, func(ctx context.Context) (err error) {
		if info, err = v.mounts.Inspect(ctx, p.Target); err != nil || info.Mounted() {
			return err
		}
		return v.recordPublication(ctx, p, info.State == mount.Absent)
	})
	switch {
	case err != nil:
		return err
	case info.Mounted():
		return v.republish(ctx, p, info)
	}
	if err := v.bindTarget(ctx, p); err != nil {
		return v.undoAfterFailure(ctx, err, func(ctx context.Context) error { return v.unmountTarget(ctx, p.Target, info.State == mount.Absent) })
	}
	return nil
}

// recordPublication checks a publication against the access mode and records it. If create is set, it creates the
// target.
func (v *volume) recordPublication(ctx context.Context, p Publication, create bool) error {
	others, err := v.listActivePublications(ctx, p.Target)
	if err != nil {
		return err
	}
	writes := func(other publicationRecord) bool { return !other.ReadOnly }
	if access := v.record.Access; access == SingleNodeSingleWriter && len(others) > 0 ||
		access == MultiNodeSingleWriter && !p.ReadOnly && slices.ContainsFunc(others, writes) {
		return errdefs.Errorf(ErrPublished, "access mode %d allows one writer, and the volume is published at %s", access, strings.Join(listTargets(others), ", "))
	}
	requested := p.toRecord()
	if err := v.checkCacheCoherence(requested, others); err != nil {
		return err
	}
	v.record.Publications = append(others, requested) //nolint:gocritic // others replaces the list.
	if err := v.saveRecord(); err != nil || !create {
		return err
	}
	return v.createMountPoint(p.Target, p.Block)
}

func (v *volume) bindTarget(ctx context.Context, p Publication) (err error) {
	source := v.record.Staging
	if p.Block {
		source = v.topDevice().Path
		if p.ReadOnly && !v.topDevice().ReadOnly {
			if source, err = v.attachReadOnlyLoop(ctx); err != nil {
				return err
			}
		}
	}
	if err := v.thawIfUnpublished(ctx, source, p.Target); err != nil {
		return err
	}
	if !p.ReadOnly {
		if err := v.applyFSGroup(ctx, source, p.FSGroup); err != nil {
			return err
		}
	}
	return v.runInNamespace(ctx, func(ctx context.Context) error {
		if err := task.RunStep(ctx, "bind", func() error { return v.mounts.Bind(ctx, source, p.Target, p.bindOptions(v.record.Options)...) }); err != nil {
			return err
		}
		// Another process may have unmounted source since it was verified.
		info, err := v.mounts.Inspect(ctx, p.Target)
		if err == nil && !v.isVolumeMount(info) {
			return errdefs.Errorf(ErrNotStaged, "%s was unmounted or replaced during publish; retry", source)
		}
		return err
	})
}

// republish accepts a target that is already mounted, if it matches the request.
func (v *volume) republish(ctx context.Context, p Publication, info mount.Info) error {
	if !v.isVolumeMount(info) {
		return newForeignMountError(p.Target, info)
	}
	if info.State == mount.Broken {
		return info.Cause
	}
	requested := p.toRecord()
	index := slices.IndexFunc(v.record.Publications, func(old publicationRecord) bool { return old.Target == p.Target })
	isRecorded := index >= 0 && v.record.Publications[index] == requested
	var err error
	if info.Block {
		if readOnly := info.Device != v.topDevice().Number || v.topDevice().ReadOnly; readOnly != p.ReadOnly {
			return errdefs.Errorf(ErrConflict, "the volume is already published at %s, %s; unpublish it first", p.Target, describeReadOnly(readOnly))
		}
	} else {
		err = v.verifyTargetFlags(ctx, p, info)
	}
	switch {
	case isRecorded && errors.Is(err, ErrConflict) && (p.ReadOnly || !info.ReadOnly): // On an old kernel, a crash came between the bind and its remount.
		return v.mounts.Remount(ctx, p.Target, append(p.bindOptions(v.record.Options), "bind")...)
	case isRecorded || err != nil:
		return err
	case index >= 0 && v.record.Direct && v.record.Publications[index].Restrictions != "" && v.record.Publications[index].Restrictions != requested.Restrictions:
		return errdefs.Errorf(ErrConflict, "the volume is mounted at %s with %q, not %q; unmount it first", p.Target, v.record.Publications[index].Restrictions, requested.Restrictions)
	}
	v.record.Publications = append(slices.DeleteFunc(v.record.Publications, func(old publicationRecord) bool { return old.Target == p.Target }), requested)
	return v.saveRecord()
}

// verifyTargetFlags fails with ErrConflict unless the filesystem at the target has the requested restrictions.
func (v *volume) verifyTargetFlags(ctx context.Context, p Publication, info mount.Info) error {
	if info.ReadOnly != p.ReadOnly {
		return errdefs.Errorf(ErrConflict, "the volume is already published at %s, %s; unpublish it first", p.Target, describeReadOnly(info.ReadOnly))
	}
	// Bind compares an existing mount with its source's flags and the requested ones, and changes nothing.
	source := v.record.Staging
	if staged, err := v.mounts.Inspect(ctx, source); err != nil {
		return err
	} else if !v.isVolumeMount(staged) {
		source = p.Target
	}
	return v.mounts.Bind(ctx, source, p.Target, p.bindOptions(v.record.Options)...)
}
