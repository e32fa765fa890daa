package attach

import (
	"cmp"
	"context"
	"errors"
	"path"
	"slices"
	"strings"
	"syscall"

	"github.com/blockdock/blockdock/internal/errdefs"
	"github.com/blockdock/blockdock/internal/task"
	"github.com/blockdock/blockdock/mount"
)

// validateLookup returns ErrNotFound for a relative path, as CSI's test suite expects.
func validateLookup(id, mountPoint string) error {
	if err := validateID(id); err != nil {
		return err
	}
	if mountPoint != "" && !path.IsAbs(mountPoint) {
		return errdefs.Errorf(ErrNotFound, "volume %s is not at %.200q, which is not an absolute path", id, mountPoint)
	}
	return validatePath("the path", mountPoint)
}

// mountStatus describes a volume at one path.
type mountStatus struct {
	path      string
	info      mount.Info
	devices   []Device
	healthErr error
}

// inspectPath finds the volume at its staging path or a target, and synthesizes a record if another driver mounted it.
func (v *volume) inspectPath(ctx context.Context, mountPoint string) (status mountStatus, err error) {
	status.path = mountPoint
	status.info, err = v.mounts.Inspect(ctx, mountPoint)
	if err != nil {
		return status, err
	}
	foreign, err := v.isForeignMount(status.info)
	if err != nil {
		return status, err
	}
	isStaging := v.record != nil && v.record.Staged && v.record.Staging == mountPoint
	switch mounted := status.info.Mounted(); {
	case mounted && !foreign && v.topDevice().Number.IsZero() && !status.info.Device.IsZero():
		if err := v.synthesizeRecord(mountPoint, status.info); errors.Is(err, mount.ErrBroken) {
			return mountStatus{info: status.info, healthErr: err}, nil
		} else if err != nil {
			return status, err
		}
	case !foreign && v.isVolumeMount(status.info), isStaging && v.record.Block && !v.topDevice().Number.IsZero():
	case isStaging:
		return mountStatus{healthErr: errdefs.Errorf(ErrNotFound, "the volume is no longer staged at %s; Stage or Publish restores it", mountPoint)}, nil
	default:
		return status, errdefs.Errorf(ErrNotFound, "the volume is neither staged nor published at %s", mountPoint)
	}
	status.devices, err = v.listPresentDevices()
	if err != nil {
		return status, err
	}
	expectedWritable := isStaging && v.record.isWritable() || v.isWritableTarget(mountPoint)
	status.healthErr = v.diagnoseMount(status.info, expectedWritable, status.devices)
	return status, nil
}

// queryVolume passes report the status of a volume at mountPoint. It takes no lock, so that monitoring never waits for
// a long format.
func (n *Node) queryVolume[T any](ctx context.Context, verb, id, mountPoint string, report func(context.Context, *volume, mountStatus) (T, error)) (none T, err error) {
	if err := validateLookup(id, mountPoint); err != nil {
		return none, err
	}
	return n.runCall(ctx, verb, id, func(ctx context.Context) (T, error) {
		mountPoint, err := n.resolvePath(mountPoint)
		if err != nil {
			return none, err
		}
		v, err := n.loadVolume(id)
		if err != nil {
			return none, err
		}
		status, err := v.inspectPath(ctx, mountPoint)
		if err != nil {
			return none, err
		}
		return report(ctx, v, status)
	})
}

// Stats is a volume's size and usage. Raw block has only TotalBytes.
type Stats struct {
	mount.Usage
	Block bool
}

// Stats measures the volume at its staging path or a target. It fails with ErrNotFound if the volume is not there,
// and with mount.ErrBroken if it cannot be measured.
func (n *Node) Stats(ctx context.Context, id, path string) (Stats, error) {
	return n.queryVolume(ctx, "measure", id, path, func(_ context.Context, v *volume, status mountStatus) (Stats, error) {
		switch {
		case status.healthErr != nil && (!allPresent(status.devices) || status.info.State == mount.Broken):
			return Stats{}, status.healthErr
		case !v.record.Block:
			return Stats{Usage: status.info.Usage}, nil
		}
		size, err := v.sysfs.Size(v.topDevice().Number)
		return Stats{TotalBytes: size, Block: true}, err
	})
}

// Status describes one volume of a Node.
type Status struct {
	ID, Staging string
	Block       bool
	// Kinds names the volume's Sources, from the bottom up.
	Kinds []string
	// Device is zero if the volume is not attached.
	Device Device
	// Staged and Targets reflect the current kernel state. A volume that is not Staged was interrupted, or has not
	// been staged since a reboot; Unstage removes what is left of it.
	Staged  bool
	Targets []string
}

// List returns every volume that has a record, sorted by ID. Those that the orchestrator no longer knows are orphans.
func (n *Node) List(ctx context.Context) ([]Status, error) {
	return task.Call(ctx, n.config.Timeout, "list volumes", func(ctx context.Context) ([]Status, error) {
		n.migration.Do(func() { n.removeStateDirMounts(ctx) })
		names, err := n.backend.ReadDir(n.stateFile(volumesDir, ""))
		if err != nil && !errors.Is(err, syscall.ENOENT) {
			return nil, errdefs.Prefix("list volumes", err)
		}
		var all []Status
		for _, name := range slices.DeleteFunc(names, func(name string) bool { return strings.Contains(name, ".") }) {
			v, err := n.loadVolumeFile(n.stateFile(volumesDir, name))
			if err == nil && v.record != nil {
				var status Status
				status, err = v.buildStatus(ctx)
				all = append(all, status)
			}
			if err != nil {
				return nil, errdefs.Prefix("list volumes", err)
			}
		}
		slices.SortFunc(all, func(a, b Status) int { return cmp.Compare(a.ID, b.ID) })
		return all, nil
	})
}

func (v *volume) buildStatus(ctx context.Context) (Status, error) {
	devices, devicesErr := v.listPresentDevices()
	info, inspectErr := v.mounts.Inspect(ctx, v.record.Staging)
	active, liveErr := v.listActivePublications(ctx, "")
	if err := errors.Join(devicesErr, inspectErr, liveErr); err != nil {
		return Status{}, err
	}
	status := Status{
		ID: v.id, Staging: v.record.Staging, Block: v.record.Block, Device: devices[len(devices)-1], Targets: listTargets(active),
		Staged: v.record.Staged && allPresent(devices) && (v.record.Block || v.isVolumeMount(info) || v.record.Direct && len(active) > 0),
	}
	for _, l := range v.record.Layers {
		status.Kinds = append(status.Kinds, l.Kind)
	}
	return status, nil
}
