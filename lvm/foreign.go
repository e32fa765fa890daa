package lvm

import (
	"cmp"
	"context"
	"errors"
	"path"
	"slices"
	"strings"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/internal/errdefs"
)

// Programs such as containerd create thin devices that are not in lvm's metadata. Only the kernel knows of these foreign
// devices.

// checkPoolEmpty refuses to erase an active pool that holds foreign devices.
func (g *Group) checkPoolEmpty(ctx context.Context, s *groupState, v *volumeRecord) error {
	status, err := g.readStatus(ctx, s, v.Name)
	if err == nil {
		status, err = g.refreshPoolStatus(ctx, s, v, status)
	}
	switch {
	case err != nil:
		return err
	case status.DataPercent < 0:
		return errdefs.Errorf(ErrUnreadable, "cannot read the data usage of pool %s: %s", s.qualifiedName(v.Name), cmp.Or(status.Problem, "the pool is inactive"))
	case status.DataPercent > 0:
		return errdefs.Errorf(ErrHasDependants, "cannot remove %s: %.2f%% of its data space belongs to thin devices that another program created; delete those first",
			s.qualifiedName(v.Name), status.DataPercent)
	}
	holders, err := g.listPoolHolders(v)
	if len(holders) > 0 {
		return errdefs.Errorf(ErrBusy, "pool %s holds %v, which another program created; remove those first", s.qualifiedName(v.Name), holders)
	}
	return err
}

// checkNoForeignDevices refuses to add to a pool that is known to hold foreign devices. lvm could choose the ID of one,
// and then either take it over with its data or fail and delete it.
func (g *Group) checkNoForeignDevices(ctx context.Context, s *groupState, v *volumeRecord, status Status) (err error) {
	const spaceErr = "pool %s holds thin devices that another program created, and lvm could take them over; use a dedicated pool"
	if len(s.dependents(v)) == 0 {
		if status, err = g.refreshPoolStatus(ctx, s, v, status); err != nil {
			return err
		} else if status.DataPercent > 0 {
			return errdefs.Errorf(ErrUnsafe, spaceErr, s.qualifiedName(v.Name))
		}
	}
	holders, err := g.listPoolHolders(v)
	if slices.ContainsFunc(holders, func(h holder) bool { return h.mapName != "" && !strings.HasPrefix(h.mapName, mapperName(g.name, "")) }) {
		return errdefs.Errorf(ErrUnsafe, spaceErr, s.qualifiedName(v.Name))
	}
	return err
}

// checkNextThinID refuses a new thin volume if another program's inactive device has the ID that lvm will give it.
func (g *Group) checkNextThinID(ctx context.Context, s *groupState, pool *volumeRecord) error {
	if !g.hasThinDevice(ctx, pool, s.nextThinID(pool)) {
		return nil
	}
	// The device may have a deletion queued by a killed lvremove, or another lvm may have just created it.
	if err := g.runChange(ctx, s, refreshVolume(s.qualifiedName(pool.Name))); err != nil {
		return err
	}
	s, err := g.loadCachedState(ctx)
	if err != nil {
		return err
	}
	if id := s.nextThinID(pool); g.hasThinDevice(ctx, pool, id) {
		return errdefs.Errorf(ErrUnsafe, "pool %s holds thin device %d, which another program created and lvm would take over or delete; use a dedicated pool",
			s.qualifiedName(pool.Name), id)
	}
	return nil
}

func (s *groupState) nextThinID(pool *volumeRecord) int64 {
	var highest int64
	for _, v := range s.dependents(pool) {
		highest = max(highest, v.thinID)
	}
	return highest + 1
}

// hasThinDevice sends the pool a create_snap message with id as both origin and snapshot. That always fails and changes
// nothing: with EEXIST if the device exists, and otherwise because the origin is missing.
func (g *Group) hasThinDevice(ctx context.Context, pool *volumeRecord, id int64) bool {
	_, err := g.host.backend.Run(ctx, blockdock.Command{
		Name: "dmsetup", Args: []string{"message", mapperName(g.name, pool.Name) + "-tpool", "0", "create_snap", formatInt(id), formatInt(id)}, Interruptible: true,
	})
	cause, isToolError := errors.AsType[*ToolError](err)
	return isToolError && strings.Contains(cause.Message, "File exists")
}

// refreshPoolStatus returns the status of a pool without volumes, after applying any deletion that a killed lvremove
// left queued.
func (g *Group) refreshPoolStatus(ctx context.Context, s *groupState, v *volumeRecord, status Status) (Status, error) {
	if status.DataPercent <= 0 {
		return status, nil
	}
	if err := g.runChange(ctx, s, refreshVolume(s.qualifiedName(v.Name))); err != nil {
		return Status{}, err
	}
	return g.readStatus(ctx, s, v.Name)
}

// holder is a device stacked on a pool. mapName is empty if it is not a device-mapper map, or was created after the
// scan.
type holder struct{ disk, mapName string }

func (h holder) String() string { return cmp.Or(h.mapName, h.disk) }

// listPoolHolders reads sysfs, because lvm reports every pool it has used as open: one layer of the pool holds the
// other.
func (g *Group) listPoolHolders(v *volumeRecord) (found []holder, _ error) {
	dirs, err := g.listMapDirs()
	if err != nil {
		return nil, err
	}
	names := map[string]string{}
	for name, dir := range dirs {
		names[path.Base(dir)] = name
	}
	pool := mapperName(g.name, v.Name)
	for _, layer := range []string{pool, pool + "-tpool"} {
		if dirs[layer] == "" {
			continue
		}
		disks, err := g.host.backend.ReadDir(dirs[layer] + "/holders")
		if err != nil {
			return nil, err
		}
		for _, disk := range disks {
			if names[disk] != pool {
				found = append(found, holder{disk, names[disk]})
			}
		}
	}
	return found, nil
}
