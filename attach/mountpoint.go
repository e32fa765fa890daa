package attach

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"syscall"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/internal/errdefs"
	"github.com/blockdock/blockdock/internal/mounttable"
	"github.com/blockdock/blockdock/internal/sys"
	"github.com/blockdock/blockdock/mount"
)

// isVolumeMount reports whether a mount is of the device that the record names, whether or not that device is still
// present.
func (v *volume) isVolumeMount(info mount.Info) bool {
	top := v.topDevice()
	switch {
	case !info.Mounted() || top.Number.IsZero() || info.Block != v.record.Block:
		return false
	case info.Device.IsZero():
		return info.State == mount.Broken && info.FSType == "btrfs" // A broken btrfs no longer reports its device.
	}
	return info.Device == top.Number || v.record.ReadOnlyLoop != nil && info.Device == v.record.ReadOnlyLoop.Number
}

// isForeignMount reports whether a mount is known not to be this volume's. Without a record, only another volume's
// claim shows that.
func (v *volume) isForeignMount(info mount.Info) (bool, error) {
	if !info.Mounted() {
		return false, nil
	}
	if !info.Device.IsZero() {
		if owner, err := v.findOtherOwner(info.Device); err != nil || owner != "" {
			// A bind mount of a device node outlives its disk, whose number another volume may have reused.
			return !info.Block || !v.isVolumeMount(info), err
		}
	}
	return !v.topDevice().Number.IsZero() && !v.isVolumeMount(info), nil
}

// inspectTarget returns what is at target, and fails if that is a foreign mount.
func (v *volume) inspectTarget(ctx context.Context, target string) (mount.Info, error) {
	info, err := v.mounts.Inspect(ctx, target)
	if err != nil {
		return info, err
	}
	if foreign, err := v.isForeignMount(info); err != nil || foreign {
		return info, cmp.Or(err, newForeignMountError(target, info))
	}
	return info, nil
}

// listActivePublications returns the recorded publications that are still mounted, other than the one at except.
func (v *volume) listActivePublications(ctx context.Context, except string) ([]publicationRecord, error) {
	var active []publicationRecord
	for _, p := range v.record.Publications {
		if p.Target == except {
			continue
		}
		info, err := v.mounts.Inspect(ctx, p.Target)
		if err != nil {
			return nil, err
		}
		if !v.isVolumeMount(info) {
			continue
		}
		// Unpublish does not update the list, and another volume can reuse both a target and a device number.
		if foreign, err := v.isForeignMount(info); err != nil {
			return nil, err
		} else if !foreign {
			active = append(active, p)
		}
	}
	return active, nil
}

func listTargets(publications []publicationRecord) []string {
	var targets []string
	for _, p := range publications {
		targets = append(targets, p.Target)
	}
	return targets
}

// diagnoseMount returns why a mount of this volume is broken, or nil.
func (v *volume) diagnoseMount(info mount.Info, expectedWritable bool, devices []Device) error {
	switch gone := slices.Index(devices, Device{}); {
	case gone >= 0 && !v.recordedDevice(gone).Number.IsZero():
		return errdefs.Errorf(mount.ErrBroken, "device %s is gone", v.recordedDevice(gone).Path)
	case info.State == mount.Broken:
		return info.Cause
	case info.State == mount.Healthy && !info.Block && info.ReadOnly && expectedWritable:
		return errdefs.Errorf(mount.ErrBroken, "the filesystem has become read-only, as it does after an I/O error; see the kernel log")
	}
	return nil
}

// findBindMounts reads the mount table for the publications of a mount that another driver made.
func (v *volume) findBindMounts(ctx context.Context, staging string) ([]publicationRecord, error) {
	table, err := v.mounts.List(ctx)
	if err != nil {
		return nil, err
	}
	staged, _ := mounttable.FindTopMount(table, staging)
	// Propagation shows one mount under several paths, which are all the same directory of the parent filesystem.
	index := mounttable.NewIndex(table)
	var binds []publicationRecord
	for _, entry := range table {
		showsStaged := entry.Filesystem == staged.Filesystem && strings.HasPrefix(entry.Root+"/", strings.TrimSuffix(staged.Root, "/")+"/")
		if showsStaged && entry.Target != staging && index.MountPoint(entry) != index.MountPoint(staged) {
			binds = append(binds, publicationRecord{Target: entry.Target, ReadOnly: strings.HasPrefix(entry.Options, "ro")})
		}
	}
	return binds, nil
}

// createMountPoint creates a directory or an empty file, but never its parents.
func (v *volume) createMountPoint(mountPoint string, file bool) (err error) {
	if file {
		err = v.backend.AppendFile(mountPoint, nil)
	} else {
		err = v.backend.Mkdir(mountPoint, 0o750)
	}
	if sys.IsAbsent(err) {
		// A parent created here would not be the one that kubelet uses, so the pod would see an empty directory.
		return errdefs.WithCode(blockdock.CodeFailedPrecondition, fmt.Errorf("%w: the parent directory does not exist; create it or, in a container, "+
			"mount the kubelet directory at the same path with Bidirectional propagation, or set Config.Namespace", err))
	}
	if errors.Is(err, syscall.EEXIST) {
		return errdefs.Errorf(ErrInvalid, "%s is a dangling symlink: %w", mountPoint, err)
	}
	return err
}

func newForeignMountError(mountPoint string, info mount.Info) error {
	description := "a " + info.FSType + " mount"
	if !info.Device.IsZero() {
		description = "a mount of device " + info.Device.String()
	}
	return errdefs.Errorf(ErrConflict, "%s has %s, which is not this volume; unmount that first", mountPoint, description)
}

func (v *volume) isWritableTarget(target string) bool {
	return slices.ContainsFunc(v.record.Publications, func(p publicationRecord) bool { return p.Target == target && !p.ReadOnly })
}
