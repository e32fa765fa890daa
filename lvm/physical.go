package lvm

import (
	"context"
	"slices"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/internal/errdefs"
)

// PhysicalVolume is a device with an LVM label. Sizes are in bytes.
type PhysicalVolume struct {
	Path, UUID string
	// Group is empty if the device is not in a group.
	Group      string
	Size, Free int64
	Tags       []string
	// Missing reports that the group's metadata lists the device, but lvm cannot find it.
	Missing bool
}

func exportDevices(devices []device) []PhysicalVolume {
	all := make([]PhysicalVolume, len(devices))
	for i, d := range devices {
		all[i] = d.PhysicalVolume
		all[i].Tags = slices.Clone(d.Tags)
	}
	return all
}

// findDevice compares device numbers, since lvm may know the device at path by another path.
func (h *Host) findDevice(devices []device, path string) *device {
	expected, err := h.backend.Stat(path)
	if err != nil || !expected.IsBlockDevice() {
		return nil
	}
	for i, d := range devices {
		if info, err := h.backend.Stat(d.Path); err == nil && info.Node == expected.Node {
			return &devices[i]
		}
	}
	return nil
}

// checkDeviceUnused verifies that a device is blank, or a physical volume in no group. lvm itself checks only for
// signatures, and would overwrite a damaged filesystem or raw data.
func (h *Host) checkDeviceUnused(ctx context.Context, known []device, target blockdock.Device) error {
	path := target.Path
	if d := h.findDevice(known, path); d != nil && d.Group != "" {
		return errdefs.Errorf(ErrOccupied, "%s belongs to group %s", path, d.Group)
	} else if d != nil {
		return nil
	}
	disk, err := h.openDevice(ctx, target, blockdock.DiskExclusive)
	if err != nil {
		return err
	}
	defer disk.Close()
	if disk.Info().Size == 0 {
		return errdefs.Errorf(ErrUnreadable, "%s has a size of zero", path)
	}
	if allZero, err := isDiskBlank(disk, disk.Info().Size); allZero || err != nil {
		return err
	}
	return errdefs.Errorf(ErrOccupied, "%s holds data; if none of it is needed, lvm.Erase makes the device blank", path)
}

// PhysicalVolumes lists the host's physical volumes, in a group or not.
func (h *Host) PhysicalVolumes(ctx context.Context) ([]PhysicalVolume, error) {
	return h.runCall(ctx, "list", "physical volumes", func(ctx context.Context) ([]PhysicalVolume, error) {
		all := h.scanDevices(ctx)
		return exportDevices(all.devices), all.err
	})
}

// CreatePhysicalVolume labels a blank device, and fails with ErrOccupied on any other that has no label. CreateGroup
// and AddDevice do this themselves.
func (h *Host) CreatePhysicalVolume(ctx context.Context, device string) error {
	return h.withDeviceLock(ctx, "create-device", device, func(ctx context.Context, target blockdock.Device) error {
		all := h.scanDevices(ctx)
		if all.err != nil || h.findDevice(all.devices, target.Path) != nil {
			return all.err
		}
		if err := h.checkDeviceUnused(ctx, nil, target); err != nil {
			return err
		}
		_, err := h.tool.run(ctx, all.deviceFilter, createDevice(target.Path))
		return err
	})
}

// RemovePhysicalVolume removes the label of a device that is in no group, and otherwise fails with ErrBusy. Old metadata
// remains on the device, so it counts as blank only after Erase.
func (h *Host) RemovePhysicalVolume(ctx context.Context, device string) error {
	return h.withDeviceLock(ctx, "remove-device", device, func(ctx context.Context, target blockdock.Device) error {
		all := h.scanDevices(ctx)
		d := h.findDevice(all.devices, target.Path)
		if all.err != nil || d == nil {
			return all.err
		}
		if d.Group != "" {
			return errdefs.Errorf(ErrBusy, "%s belongs to group %s; call RemoveDevice first", target.Path, d.Group)
		}
		_, err := h.tool.run(ctx, all.deviceFilter, removeDevice(d.Path))
		return err
	})
}

// Devices lists the group's physical volumes.
func (g *Group) Devices(ctx context.Context) ([]PhysicalVolume, error) {
	return g.query(ctx, "list", g.name, func(_ context.Context, s *groupState) ([]PhysicalVolume, error) {
		return exportDevices(s.devices), nil
	})
}

// withGroupLock runs body as a public call that holds the lock of the group, which must be owned, with a fresh state.
func (g *Group) withGroupLock(ctx context.Context, step string, body func(context.Context, *groupState) error) error {
	return discardResult(g.host.runCall(ctx, step, g.name, func(ctx context.Context) (noResult, error) {
		ctx, unlock, err := g.host.locks.Acquire(ctx, "group "+g.name)
		if err != nil {
			return withNoResult(err)
		}
		defer unlock()
		s, err := g.loadFreshState(ctx)
		if err == nil {
			err = g.host.checkOwned("group "+g.name, s.Tags)
		}
		if err != nil {
			return withNoResult(err)
		}
		return withNoResult(body(ctx, s))
	}))
}

// withMemberDevice is withGroupLock for one device. member is nil if the device is not in the group.
func (g *Group) withMemberDevice(ctx context.Context, step, devicePath string, body func(_ context.Context, _ *groupState, target blockdock.Device, member *device) error) error {
	return g.withGroupLock(ctx, step, func(ctx context.Context, s *groupState) error {
		target, err := g.host.resolveDevice(devicePath)
		if err != nil {
			return err
		}
		return body(ctx, s, target, g.host.findDevice(s.devices, target.Path))
	})
}

// changeMembers runs a command that adds or removes devices. Such a command needs the devices file and cannot be
// restricted to the group's scope, so the scan must show that the group's name is unambiguous.
func (g *Group) changeMembers(ctx context.Context, s *groupState, all scanResult, c command) error {
	if all.err != nil {
		return all.err
	}
	for _, d := range all.listMembers(g.name) {
		if d.groupUUID != s.UUID {
			return errdefs.WithCode(blockdock.CodeFailedPrecondition, errdefs.Errorf(ErrConflict,
				"%s belongs to another group named %s (%s); rename that with vgrename, or filter it out in lvm.conf", d.Path, g.name, d.groupUUID))
		}
	}
	_, err := g.host.tool.run(ctx, all.deviceFilter, c)
	return err
}

func (g *Group) newNotMemberError(path string) error {
	return errdefs.Errorf(ErrNotFound, "%s is not in group %s", path, g.name)
}

// AddDevice extends the group by a blank device, or a physical volume that is in no group. Any other gives ErrOccupied.
func (g *Group) AddDevice(ctx context.Context, path string) error {
	return g.withMemberDevice(ctx, "add-device", path, func(ctx context.Context, s *groupState, target blockdock.Device, member *device) error {
		if member != nil {
			return nil
		}
		all := g.host.scanDevices(ctx)
		if all.err != nil {
			return all.err
		}
		if err := g.host.checkDeviceUnused(ctx, all.devices, target); err != nil {
			return err
		}
		err := g.changeMembers(ctx, s, all, extendGroup(g.name, target.Path))
		if err == nil {
			_, err = g.loadCachedState(ctx) // Rescan now, so that the next call does not pay for it.
		}
		return err
	})
}

// ResizeDevice makes the group use all of a device that has grown.
func (g *Group) ResizeDevice(ctx context.Context, path string) error {
	return g.withMemberDevice(ctx, "resize-device", path, func(ctx context.Context, s *groupState, target blockdock.Device, member *device) error {
		if member == nil {
			return g.newNotMemberError(target.Path)
		}
		return g.runChange(ctx, s, resizeDevice(member.Path))
	})
}

// RemoveDevice removes a device that holds no volume from the group, and otherwise fails with ErrBusy. The device
// remains a physical volume.
func (g *Group) RemoveDevice(ctx context.Context, path string) error {
	return g.withMemberDevice(ctx, "remove-device", path, func(ctx context.Context, s *groupState, target blockdock.Device, member *device) error {
		switch {
		case member == nil:
			return nil
		case member.Free < member.Size:
			return errdefs.Errorf(ErrBusy, "%s holds %s of volumes; move them with pvmove, or remove them", target.Path, formatSize(member.Size-member.Free))
		case len(s.devices) == 1:
			return errdefs.Errorf(ErrBusy, "%s is the last device of group %s; RemoveGroup frees it", target.Path, g.name)
		}
		err := g.changeMembers(ctx, s, g.host.scanDevices(ctx), reduceGroup(g.name, member.Path))
		if err == nil {
			_, err = g.loadCachedState(ctx)
		}
		return err
	})
}

// TagDevice changes the tags of one of the group's devices.
func (g *Group) TagDevice(ctx context.Context, path string, change TagChange) error {
	change, err := g.host.cleanTagChange(change)
	if err != nil {
		return err
	}
	return g.withMemberDevice(ctx, "tag", path, func(ctx context.Context, s *groupState, target blockdock.Device, member *device) error {
		if member == nil {
			return g.newNotMemberError(target.Path)
		}
		return g.applyTagChange(ctx, s, "pvchange", member.Path, member.Tags, change)
	})
}
