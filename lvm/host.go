package lvm

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/blockdock/blockdock/internal/blockdev"
	"github.com/blockdock/blockdock/internal/errdefs"
	"github.com/blockdock/blockdock/internal/sys"
	"github.com/blockdock/blockdock/internal/sys/linux"
	"github.com/blockdock/blockdock/internal/task"
	"github.com/blockdock/blockdock/internal/task/lock"
	"github.com/blockdock/blockdock/internal/validate"
)

// Host is the LVM of one machine. Its calls on groups and devices make lvm scan every disk, since only a full scan shows
// whether a name or a device is already in use.
type Host struct {
	config  Config
	backend sys.Backend
	sysfs   blockdev.Sysfs
	tool    *tool
	locks   *lock.Set
}

// GroupSpec describes a group to create.
type GroupSpec struct {
	Name string
	// Devices are blank block devices, or physical volumes that are in no group.
	Devices []string
	// ExtentSize is a power of two of at least 1 MiB. It defaults to 4 MiB.
	ExtentSize int64
	Tags       []string
}

const maxDevices = 1024

// NewHost validates config. It does not run lvm.
func NewHost(config Config) (*Host, error) {
	config, err := config.withDefaults()
	if err != nil {
		return nil, err
	}
	backend := linux.BackendFor(config.Namespace)
	return &Host{
		config: config, backend: backend, sysfs: blockdev.Sysfs{Backend: backend},
		tool: newTool(backend, config), locks: lock.NewSet(backend, lockDir+"/blockdock-locks"),
	}, nil
}

// noResult is the result type of a call that returns only an error.
type noResult struct{}

func withNoResult(err error) (noResult, error)  { return noResult{}, err }
func discardResult(_ noResult, err error) error { return err }

// runCall runs the body of a public call, with Config.Timeout and Config.Observe applied.
func (h *Host) runCall[T any](ctx context.Context, step, subject string, body func(context.Context) (T, error)) (T, error) {
	ctx = task.WithObserver(ctx, subject, h.config.Observe)
	return task.Call(ctx, h.config.Timeout, step+" "+subject, func(ctx context.Context) (result T, _ error) {
		err := task.RunStep(ctx, step, func() (err error) {
			if err := h.tool.detectEnvironment(); err != nil {
				return err
			}
			result, err = body(ctx)
			return err
		})
		return result, err
	})
}

// Open returns an existing group, or ErrNotFound.
func (h *Host) Open(ctx context.Context, name string) (*Group, error) {
	name, err := cleanName("group", name)
	if err != nil {
		return nil, err
	}
	g := &Group{host: h, name: name, queue: newQueue()}
	return g.query(ctx, "open", name, func(context.Context, *groupState) (*Group, error) { return g, nil })
}

// Groups lists the groups, sorted by name.
func (h *Host) Groups(ctx context.Context) ([]GroupInfo, error) {
	return h.runCall(ctx, "list", "groups", func(ctx context.Context) ([]GroupInfo, error) {
		all := h.scanDevices(ctx)
		if all.err != nil {
			return nil, all.err
		}
		out, err := h.tool.run(ctx, all.deviceFilter, reportGroups())
		if err != nil {
			return nil, err
		}
		groups, err := parseRows(out.Stdout, row.parseGroupInfo)
		slices.SortFunc(groups, func(a, b GroupInfo) int { return cmp.Compare(a.Name, b.Name) })
		return groups, err
	})
}

// CreateGroup creates a group. It fails with ErrOccupied, and changes nothing, if a device holds any data. An existing
// group that has all of the devices, and the extent size if one is given, satisfies the call.
func (h *Host) CreateGroup(ctx context.Context, spec GroupSpec) (_ *Group, err error) {
	spec.Name, err = cleanName("group", spec.Name)
	if err != nil {
		return nil, err
	}
	spec.Tags, err = cleanTags(spec.Tags)
	if err != nil {
		return nil, err
	}
	switch {
	case ValidateName(spec.Name, validate.Digest("")) != nil:
		return nil, errdefs.Errorf(ErrInvalid, "group name %q is too long to leave space for volume names", spec.Name)
	case len(spec.Devices) == 0 || len(spec.Devices) > maxDevices:
		return nil, errdefs.Errorf(ErrInvalid, "GroupSpec.Devices of group %s has %d entries; expected 1 to %d", spec.Name, len(spec.Devices), maxDevices)
	case spec.ExtentSize != 0 && (spec.ExtentSize < mib || !isPowerOfTwo(spec.ExtentSize)):
		return nil, errdefs.Errorf(ErrInvalid, "GroupSpec.ExtentSize %d is not a power of two of at least 1 MiB", spec.ExtentSize)
	}
	return h.runCall(ctx, "create-group", spec.Name, func(ctx context.Context) (*Group, error) {
		ctx, unlock, err := h.locks.Acquire(ctx, "group "+spec.Name)
		if err != nil {
			return nil, err
		}
		defer unlock()
		if err := h.createGroup(ctx, spec); err != nil {
			return nil, err
		}
		g, err := h.Open(ctx, spec.Name)
		if err == nil && spec.ExtentSize != 0 && g.latest.Load().ExtentSize != spec.ExtentSize {
			return nil, errdefs.Errorf(ErrConflict, "group %s exists and has extents of %s", spec.Name, formatSize(g.latest.Load().ExtentSize))
		}
		return g, err
	})
}

func (h *Host) createGroup(ctx context.Context, spec GroupSpec) error {
	all := h.scanDevices(ctx)
	if all.err != nil {
		return all.err
	}
	members := all.listMembers(spec.Name)
	var paths []string
	for _, devicePath := range spec.Devices {
		target, err := h.resolveDevice(devicePath)
		switch {
		case err != nil:
			return err
		case slices.Contains(paths, target.Path):
			continue
		case len(members) == 0:
			err = h.checkDeviceUnused(ctx, all.devices, target)
		case h.findDevice(members, target.Path) == nil:
			err = errdefs.Errorf(ErrConflict, "group %s exists and does not have %s; AddDevice adds it", spec.Name, devicePath)
		}
		if err != nil {
			return err
		}
		paths = append(paths, target.Path)
	}
	if len(members) > 0 {
		return nil
	}
	_, err := h.tool.run(ctx, all.deviceFilter, createGroup(spec.Name, cmp.Or(spec.ExtentSize, 4*mib), h.withOwnerTag(spec.Tags), paths))
	return err
}

// RemoveGroup removes a group that has no volumes, and otherwise fails with ErrHasDependants. It succeeds if the group
// does not exist. Its devices remain physical volumes.
func (h *Host) RemoveGroup(ctx context.Context, name string) error {
	return discardResult(h.runCall(ctx, "remove-group", name, func(ctx context.Context) (noResult, error) {
		g, err := h.Open(ctx, name)
		if errors.Is(err, ErrNotFound) {
			return withNoResult(nil)
		} else if err != nil {
			return withNoResult(err)
		}
		return withNoResult(g.withGroupLock(ctx, "remove-empty-group", func(ctx context.Context, s *groupState) error {
			if len(s.volumes) > 0 {
				return errdefs.Errorf(ErrHasDependants, "cannot remove group %s, which holds %s; remove those first", g.name, formatNames(s.volumes))
			}
			if err := g.changeMembers(ctx, s, h.scanDevices(ctx), removeGroup(g.name)); err != nil {
				return err
			}
			return sys.RemoveIfPresent(h.tool.dir().files, h.scopePath(g.name))
		}))
	}))
}
