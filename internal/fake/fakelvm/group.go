package fakelvm

import (
	"cmp"
	"slices"

	"github.com/blockdock/blockdock/internal/ondisk/pvheader"
)

// group is a volume group.
type group struct {
	name       string
	id         uuid
	extentSize int64
	tags       []string
	devices    []*device
	volumes    []*volume
	// spare is the space that lvm reserves for repairing the metadata of a pool.
	spare allocation
}

func (g *group) isVisible() bool {
	return slices.ContainsFunc(g.devices, func(d *device) bool { return !d.isMissing() })
}

func (g *group) findVolume(name string) (*volume, error) {
	if i := slices.IndexFunc(g.volumes, func(v *volume) bool { return v.name == name }); i >= 0 {
		return g.volumes[i], nil
	}
	return nil, newLVMError("Failed to find logical volume \"%s/%s\"", g.name, name)
}

func (g *group) checkUnused(name string) error {
	if _, err := g.findVolume(name); err == nil {
		return newLVMError("Logical Volume %q already exists in volume group %q", name, g.name)
	}
	return nil
}

func (g *group) filterVolumes(matches func(*volume) bool) (found []*volume) {
	for _, v := range g.volumes {
		if matches(v) {
			found = append(found, v)
		}
	}
	return found
}

// update changes the metadata of a group that has all of its devices.
func (l *LVM) update(g *group, change func() error) error {
	if slices.ContainsFunc(g.devices, (*device).isMissing) {
		return newLVMError("Cannot change VG %s while PVs are missing", g.name)
	}
	defer l.commit(g)
	return change()
}

// commit rewrites the headers, from which package lvm detects that a group has changed.
func (l *LVM) commit(g *group) {
	l.revision++
	for _, d := range g.devices {
		if !d.isMissing() {
			d.disk.Put(0, pvheader.Encode(string(d.id), l.revision))
		}
	}
}

func (l *LVM) createGroup(c *command) error {
	if len(c.arguments) < 2 {
		return newLVMError("Please enter a volume group name and physical volume paths")
	}
	if _, err := l.findGroup(c.argument(0)); err == nil {
		return newLVMError("A volume group called %s already exists", c.argument(0))
	}
	g := &group{name: c.argument(0), id: newUUID(), extentSize: cmp.Or(c.intOption("physicalextentsize"), 4*mib), tags: c.applyTags(nil)}
	if err := l.extendGroup(c, g); err != nil {
		return err
	}
	l.groups[g.name] = g
	return nil
}

func (l *LVM) extendGroup(c *command, g *group) error {
	return l.update(g, func() error {
		devices, err := l.ensureUnusedDevices(c.arguments[1:])
		for _, d := range devices {
			d.size = d.disk.Size()
			if d.size < DataStart+g.extentSize {
				return newLVMError("PV %s is too small for the extents of %s", d.path(), g.name)
			}
		}
		for _, d := range devices {
			d.group, g.devices = g, append(g.devices, d)
		}
		return err
	})
}

func (l *LVM) reduceGroup(c *command, g *group) error {
	return l.update(g, func() error {
		d, err := l.findDevice(c.argument(1))
		switch {
		case err != nil:
			return err
		case d.group != g:
			return newLVMError("Physical Volume %q not found in Volume Group %q", d.path(), g.name)
		case len(d.usedRuns()) > 0:
			return newLVMError("Physical volume %q still in use", d.path())
		case len(g.devices) == 1:
			return newLVMError("Can't remove final physical volume %q from volume group %q", d.path(), g.name)
		}
		g.devices = removeItem(g.devices, d)
		d.leaveGroup()
		return nil
	})
}

func (l *LVM) changeGroup(c *command, g *group) error {
	if c.changesTags() {
		return l.update(g, func() error {
			g.tags = c.applyTags(g.tags)
			return nil
		})
	}
	for _, v := range g.filterVolumes(func(v *volume) bool { return v.kind != thickSnapshot }) {
		if err := l.changeVolume(c, v); err != nil {
			return err
		}
	}
	return nil
}

func (l *LVM) removeGroup(c *command, g *group) error {
	if len(g.volumes) > 0 && !c.has("force") {
		return newLVMError("Volume group %q not removed: it contains %d logical volumes", g.name, len(g.volumes))
	}
	for len(g.volumes) > 0 {
		if err := l.removeVolume(c, g.volumes[0]); err != nil {
			return err
		}
	}
	for _, d := range g.devices {
		d.leaveGroup()
	}
	delete(l.groups, g.name)
	return nil
}
