package iscsitest

import (
	"fmt"
	"maps"
	pathpkg "path"
	"slices"

	"github.com/blockdock/blockdock/blockdocktest"
)

// multipathd creates a map only on request, as with "find_multipaths strict". A map's name is its WWID.
type multipathd struct {
	// knownPaths holds the registered paths by kernel name. A deleted path stays until it has been listed once more,
	// since the real daemon receives the removal event late.
	knownPaths map[string]*path
	maps       map[string]*blockdocktest.Disk
}

func (p *path) wwid() string { return "3" + p.volume.name }

func replyFail(p *blockdocktest.Process) int {
	p.Stdout.WriteString("fail\n")
	return 1
}

func (n *initiator) runMultipathd(p *blockdocktest.Process) int {
	if len(p.Args) < 3 {
		return replyFail(p)
	}
	done := false
	switch name := p.Args[2]; p.Args[0] + " " + p.Args[1] {
	case "show paths":
		for _, name := range slices.Sorted(maps.Keys(n.knownPaths)) {
			fmt.Fprintln(&p.Stdout, name, pathpkg.Base(n.knownPaths[name].dir()), n.knownPaths[name].wwid())
		}
		maps.DeleteFunc(n.knownPaths, func(_ string, p *path) bool { return !p.disk.Plugged() })
		return 0
	case "add path":
		done = n.addPath(name)
	case "del path":
		delete(n.knownPaths, name)
		done = true
	case "add map":
		done = n.buildMap(name)
	case "del map":
		done = n.maps[name] != nil && n.removeMap(name)
	case "resize map":
		if paths := n.listDisksByWWID(name); n.maps[name] != nil && len(paths) > 0 {
			n.maps[name].Resize(paths[0].Size())
			done = true
		}
	case "disablequeueing map", "restorequeueing map":
		done = n.maps[name] != nil
	}
	if !done {
		return replyFail(p)
	}
	p.Stdout.WriteString("ok\n")
	return 0
}

func (n *initiator) addPath(name string) bool {
	if n.knownPaths[name] != nil {
		return true
	}
	for _, p := range n.listPaths() {
		if p.disk.Name() == name {
			n.knownPaths[name] = p
			return n.maps[p.wwid()] == nil || n.buildMap(p.wwid())
		}
	}
	return false
}

func (n *initiator) listDisksByWWID(wwid string) (disks []*blockdocktest.Disk) {
	for _, p := range n.knownPaths {
		if p.wwid() == wwid && p.disk.Plugged() {
			disks = append(disks, p.disk)
		}
	}
	return disks
}

func (n *initiator) buildMap(wwid string) bool {
	paths := n.listDisksByWWID(wwid)
	if len(paths) == 0 {
		return false
	}
	if mapped := n.maps[wwid]; mapped != nil {
		return n.model.SetHolds(mapped, paths) == nil
	}
	mapped, err := n.model.AddDisk(blockdocktest.DiskSpec{
		Prefix: "dm-", Holds: paths, Store: paths[0].Spec().Store, Size: paths[0].Size(), Transient: true,
		Links: []string{"/dev/mapper/" + wwid}, Attributes: map[string]string{"dm/name": wwid, "dm/uuid": "mpath-" + wwid},
	})
	if err == nil {
		n.maps[wwid] = mapped
	}
	return err == nil
}

func (n *initiator) removeMap(name string) bool {
	if n.maps[name].Remove() != nil {
		return false
	}
	delete(n.maps, name)
	return true
}

func (n *initiator) runMultipath(p *blockdocktest.Process) int {
	if len(p.Args) != 2 || p.Args[0] != "-w" && p.Args[0] != "-f" {
		return p.Exit(1, "the fake multipath supports only -f and -w, with a name")
	}
	if name := p.Args[1]; p.Args[0] == "-f" && n.maps[name] != nil && !n.removeMap(name) {
		return p.Exit(1, "%s: map in use", name)
	}
	return 0
}
