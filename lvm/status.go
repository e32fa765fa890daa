package lvm

import (
	"cmp"
	"context"
)

// Status is the kernel's current state of a volume, snapshot or pool.
type Status struct {
	// Active reports that the volume has a device, and Open that it is mounted or otherwise in use.
	Active, Open bool
	// Problem is empty for a healthy volume, and otherwise suitable for a CSI volume condition.
	Problem string
	// DataPercent is the usage of a pool, a thin volume or a thick snapshot's store. MetadataPercent applies to a pool.
	// Each is negative if unknown, as it is while the volume is inactive.
	DataPercent, MetadataPercent float64
	// Monitored reports that dmeventd monitors the volume, which LVM's automatic extension and repair require.
	Monitored bool
}

// Status runs lvm to read a volume's health and usage. A thin volume also reports the problems of its pool.
func (g *Group) Status(ctx context.Context, name string) (Status, error) {
	name, err := cleanName("volume", name)
	if err != nil {
		return Status{}, err
	}
	return g.query(ctx, "status", name, func(ctx context.Context, s *groupState) (Status, error) {
		if _, err := s.findVolume(name); err != nil {
			return Status{}, err
		}
		return g.readStatus(ctx, s, name)
	})
}

// Statuses gives the Status of every volume, snapshot and pool by name, with one run of lvm.
func (g *Group) Statuses(ctx context.Context) (map[string]Status, error) {
	return g.query(ctx, "status", g.name, func(ctx context.Context, s *groupState) (map[string]Status, error) {
		return g.readStatuses(ctx, s)
	})
}

func (g *Group) readStatus(ctx context.Context, s *groupState, name string) (Status, error) {
	names := []string{name}
	if v := s.byName[name]; v != nil && v.Layout.Type == Thin {
		names = append(names, v.Layout.Pool)
	}
	statuses, err := g.readStatuses(ctx, s, names...)
	return statuses[name], err
}

// readStatuses returns the status of the named volumes or, without names, of all.
func (g *Group) readStatuses(ctx context.Context, s *groupState, names ...string) (map[string]Status, error) {
	var qualifiedNames []string
	for _, name := range names {
		qualifiedNames = append(qualifiedNames, s.qualifiedName(name))
	}
	if len(names) == 0 {
		qualifiedNames = []string{s.Name}
	}
	out, err := g.host.tool.run(ctx, s.scope.Devices, reportStatus(qualifiedNames))
	if err != nil {
		return nil, err
	}
	statuses, err := parseStatuses(out.Stdout, names...)
	for name, status := range statuses {
		if v := s.byName[name]; v != nil && v.Layout.Type == Thin {
			status.Problem = cmp.Or(status.Problem, statuses[v.Layout.Pool].Problem)
			statuses[name] = status
		}
	}
	return statuses, err
}
