package lvm

import (
	"context"
	"slices"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/internal/sys"
	"github.com/blockdock/blockdock/internal/task"
)

// When a container stops, its lvm is killed at an arbitrary point. That can leave a volume or pool suspended, which
// blocks all I/O to it, or leave snapshot layers that are not in the metadata, or a map without a table.

// repairMappings repairs the inconsistent device-mapper state of the named volumes, if they are owned.
func (g *Group) repairMappings(ctx context.Context, s *groupState, names ...string) error {
	inconsistent, err := g.findInconsistentVolumes(ctx, s, names)
	if err != nil || len(inconsistent) == 0 {
		return err
	}
	// A running lvm produces the same intermediate state. A report waits for that lvm to finish.
	if s, err = g.loadFreshState(ctx); err != nil {
		return err
	}
	// If the killed lvm had loaded a table, the first refresh makes that table live, and only the second replaces it.
	for _, repair := range []func(context.Context, *groupState, []string) error{g.removeOrphanedMappings, g.refreshVolumes, g.refreshVolumes, g.removeOrphanedMappings} {
		if inconsistent, err = g.findInconsistentVolumes(ctx, s, inconsistent); err != nil || len(inconsistent) == 0 {
			return err
		}
		sortForRepair(s, inconsistent)
		if err := repair(ctx, s, inconsistent); err != nil {
			return err
		}
	}
	return nil
}

// removeOrphanedMappings removes the orphaned maps that are not open. lvm cannot: a refresh fails on a layer without a
// table and leaves the volume suspended, and lvremove fails on such a thin volume. The kernel refuses to remove an open
// map.
func (g *Group) removeOrphanedMappings(ctx context.Context, s *groupState, names []string) error {
	dirs, err := g.listMapDirs()
	if err != nil {
		return err
	}
	for _, name := range names {
		for _, orphan := range g.listOrphanedMappings(s, s.byName[name], dirs) {
			if openers, err := g.host.backend.MapOpeners(orphan); err != nil || openers > 0 {
				continue
			}
			g.host.config.Logger.InfoContext(ctx, "removing a map orphaned by an interrupted lvm", "map", orphan)
			if _, err := g.host.backend.Run(ctx, blockdock.Command{Name: "dmsetup", Args: []string{"remove", "--noudevsync", "--retry", orphan}}); err != nil {
				return err
			}
		}
	}
	return nil
}

// listOrphanedMappings returns, top layer first, the volume's own map if it has no live table, and the layers that are
// not in the metadata.
func (g *Group) listOrphanedMappings(s *groupState, v *volumeRecord, dirs map[string]string) (orphans []string) {
	name := mapperName(g.name, v.Name)
	exists := func(layer string) bool { // sysfs omits a map that has never had a table.
		_, err := g.host.backend.MapOpeners(name + layer)
		return err == nil
	}
	isEmpty := func() bool {
		sectors, _ := sys.ReadAttribute(g.host.backend, dirs[name]+"/size") // The map may have been removed.
		return sectors == "0"
	}
	if dirs[name] == "" && exists("") && !g.hasSysfsDir(name) || dirs[name] != "" && isEmpty() {
		orphans = append(orphans, name)
	}
	if v.Layout.Type != ThickSnapshot && exists("-cow") {
		orphans = append(orphans, name+"-cow")
	}
	if exists("-real") && len(s.dependents(v)) == 0 {
		orphans = append(orphans, name+"-real")
	}
	return orphans
}

// hasSysfsDir rescans sysfs, since the volume may have been activated after the last scan. It returns true on error.
func (g *Group) hasSysfsDir(name string) bool {
	dirs, err := g.listMapDirs()
	return err != nil || dirs[name] != ""
}

// repairAllMappings repairs every volume, for a caller that cannot know which one the killed lvm was changing.
func (g *Group) repairAllMappings(ctx context.Context, s *groupState) error {
	names := make([]string, len(s.volumes))
	for i, v := range s.volumes {
		names[i] = v.Name
	}
	return g.repairMappings(ctx, s, names...)
}

// sortForRepair puts pools first, since a thin volume cannot be suspended while its pool is, and then snapshots, since a
// snapshot holds its origin's layer.
func sortForRepair(s *groupState, names []string) {
	rank := func(name string) int {
		switch v := s.byName[name]; {
		case v.Layout.Type == ThinPool:
			return 0
		case v.IsSnapshot:
			return 1
		}
		return 2
	}
	slices.SortStableFunc(names, func(a, b string) int { return rank(a) - rank(b) })
}

func (g *Group) refreshVolumes(ctx context.Context, s *groupState, names []string) error {
	for _, name := range names {
		g.host.config.Logger.InfoContext(ctx, "refreshing a volume left inconsistent by an interrupted lvm", "volume", s.qualifiedName(name))
		if err := g.runChange(ctx, s, refreshVolume(s.qualifiedName(name))); err != nil {
			return err
		}
	}
	return nil
}

func (g *Group) findInconsistentVolumes(ctx context.Context, s *groupState, names []string) (inconsistent []string, err error) {
	err = task.RunInNamespace(ctx, g.host.config.Namespace, func(context.Context) error {
		dirs, err := g.listMapDirs()
		if err != nil {
			return err
		}
		for _, name := range names {
			if v := s.byName[name]; v != nil && g.hasInconsistentMappings(s, v, dirs) && g.mayRefresh(s, v) {
				inconsistent = append(inconsistent, name)
			}
		}
		return nil
	})
	return inconsistent, err
}

// mayRefresh reports whether v is owned, or is a pool that holds an owned volume.
func (g *Group) mayRefresh(s *groupState, v *volumeRecord) bool {
	owned := func(v *volumeRecord) bool { return g.host.checkOwned(v.Name, v.Tags) == nil }
	return owned(v) || v.Layout.Type == ThinPool && slices.ContainsFunc(s.dependents(v), owned)
}

func (g *Group) hasInconsistentMappings(s *groupState, v *volumeRecord, dirs map[string]string) bool {
	name := mapperName(g.name, v.Name)
	if len(g.listOrphanedMappings(s, v, dirs)) > 0 {
		return true
	}
	return slices.ContainsFunc([]string{"", "-real", "-cow", "-tpool", "_tdata", "_tmeta"}, func(layer string) bool {
		dir, mapped := dirs[name+layer]
		if !mapped {
			return false
		}
		suspended, _ := sys.ReadAttribute(g.host.backend, dir+"/dm/suspended") // The map may have been removed.
		return suspended == "1"
	})
}

// listMapDirs returns the sysfs directory of each device-mapper map, by map name. It does not use /dev, since a killed
// lvm may not have created the node.
func (g *Group) listMapDirs() (map[string]string, error) {
	entries, err := g.host.sysfs.ListMaps()
	dirs := make(map[string]string, len(entries))
	for _, entry := range entries {
		dirs[entry.Name] = entry.Dir
	}
	return dirs, err
}
