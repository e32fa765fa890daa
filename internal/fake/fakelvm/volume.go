package fakelvm

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/blockdock/blockdock/blockdocktest"
)

// kind is a segment type.
type kind string

const (
	linear        kind = "linear"
	thin          kind = "thin"
	thinPool      kind = "thin-pool"
	thickSnapshot kind = "snapshot"
)

// parities holds the kinds that lvcreate --type makes from extents alone.
var parities = map[kind]int{linear: 0, "striped": 0, "raid1": 0, "raid10": 0, "raid5": 1, "raid6": 2}

func (k kind) isRAID() bool { return strings.HasPrefix(string(k), "raid") }

// volume is a logical volume.
type volume struct {
	group   *group
	name    string
	id      uuid
	kind    kind
	tags    []string
	created time.Time
	// size is what lvm reports, which for a thick snapshot is the size of its store.
	size int64

	images allocation
	// stripes is how many of the images hold data. Each starts with reserved extents of RAID metadata.
	stripes              int
	stripeSize, reserved int64
	// bytes is the content of its extents or, for a thin volume, its logical content.
	bytes *blockdocktest.Store

	origin, pool *volume
	// originSize is the size that a snapshot keeps when its origin grows.
	originSize int64
	// lineage is shared by thin volumes that may share blocks.
	lineage uuid
	// snapshotData is the logical content of a thick snapshot.
	snapshotData                       *blockdocktest.Store
	readOnly, skipsActivation, invalid bool

	poolState
	// disk is the device that it last had.
	disk *blockdocktest.Disk
}

func (v *volume) qualifiedName() string { return v.group.name + "/" + v.name }

func (v *volume) snapshots() []*volume {
	return v.group.filterVolumes(func(other *volume) bool { return other.kind == thickSnapshot && other.origin == v })
}

// forEachRun visits the data extents in the order of the volume's bytes, with their offsets on the device.
func (v *volume) forEachRun(visit func(offset int64, d *device, start, length int64)) {
	if len(v.images) == 0 {
		return
	}
	extent, skip, offset := v.group.extentSize, v.reserved, int64(0)
	for step, first := range v.images[0] {
		skipped := min(skip, first.count)
		for _, image := range v.images[:v.stripes] {
			r := image[step]
			length := (r.count - skipped) * extent
			visit(offset, r.device, r.device.start+(r.first+skipped)*extent, length)
			offset += length
		}
		skip -= skipped
	}
}

// assignExtents sets the volume's images. New extents keep their old content.
func (v *volume) assignExtents(images allocation) {
	old := v.size
	v.images, v.size = images, (images.length()-v.reserved)*int64(v.stripes)*v.group.extentSize
	v.forEachRun(func(offset int64, d *device, start, length int64) {
		if offset >= old {
			v.bytes.Paste(offset, d.bytes, start, length)
		}
	})
	for _, snapshot := range v.snapshots() {
		snapshot.snapshotData.Paste(old, v.bytes, old, v.size-old)
	}
}

func (l *LVM) createVolume(c *command) error {
	groupName, originName, _ := strings.Cut(c.argument(0), "/")
	g, err := l.findGroup(groupName)
	if err != nil {
		return err
	}
	v := &volume{
		group: g, name: c.stringOption("name"), id: newUUID(), kind: kind(cmp.Or(c.stringOption("type"), string(linear))), tags: c.applyTags(nil),
		created: time.Now(), stripes: 1, bytes: new(blockdocktest.Store),
		readOnly: c.stringOption("permission") == "r", skipsActivation: c.stringOption("setactivationskip") == "y",
	}
	return l.update(g, func() error {
		free, err := l.findFreeSpace(g, c.arguments[1:])
		if err = cmp.Or(g.checkUnused(v.name), err); err != nil {
			return err
		}
		switch {
		case c.has("snapshot"):
			err = v.initSnapshot(c, originName, free)
		case v.kind == thin:
			err = v.initThin(c)
		case v.kind == thinPool:
			err = v.initPool(c, free)
		default:
			err = v.initThick(c, free)
		}
		if err != nil {
			return err
		}
		g.volumes = append(g.volumes, v)
		if v.skipsActivation || v.kind == thickSnapshot && !v.origin.isActive() {
			return nil
		}
		return l.activate(v)
	})
}

func (v *volume) initThick(c *command, free freeSpace) error {
	parity, known := parities[v.kind]
	if !known || c.intOption("extents") == 0 {
		return newLVMError("Invalid type %s, or no extents are given", v.kind)
	}
	v.stripes = int(max(1, c.intOption("stripes")))
	if v.stripes > 1 {
		v.stripeSize = min(cmp.Or(c.intOption("stripesize"), 64*kib), v.group.extentSize)
	}
	length := divideUp(c.intOption("extents"), int64(v.stripes))
	if v.kind.isRAID() {
		// Two superblocks, and a bit for each region of 2 MiB.
		v.reserved = divideUp(8*kib+divideUp(length*v.group.extentSize/(2*mib), 8), v.group.extentSize)
	}
	images, err := free.allocate(nil, v.stripes*int(c.intOption("mirrors")+1)+parity, v.reserved+length)
	if err != nil {
		return err
	}
	v.assignExtents(images)
	if c.stringOption("zero") != "n" {
		v.bytes.Zero(0, 4*kib)
	}
	return nil
}

func (l *LVM) extendVolume(c *command) error {
	v, err := l.findVolume(c.argument(0))
	if err != nil {
		return err
	}
	return l.update(v.group, func() error {
		free, err := l.findFreeSpace(v.group, c.arguments[1:])
		if err != nil {
			return err
		}
		if c.has("poolmetadatasize") {
			return v.growMetadata(c.intOption("poolmetadatasize"), free)
		}
		unit := v.group.extentSize * int64(v.stripes)
		extraUnits := divideUp(c.intOption("size"), unit) - v.size/unit
		switch {
		case extraUnits <= 0:
			return newLVMError("New size given is not larger than the existing size of %s", v.qualifiedName())
		case v.isActive() && len(v.snapshots()) > 0:
			return newLVMError("Snapshot origin volumes can be resized only while inactive: try lvchange -an")
		case v.kind == thin:
			v.size += extraUnits * unit
		default:
			images, err := free.allocate(v.images, len(v.images), extraUnits)
			if err != nil {
				return err
			}
			v.assignExtents(images)
		}
		return l.reload(v)
	})
}

func (l *LVM) changeVolume(c *command, v *volume) error {
	switch {
	case c.changesTags():
		return l.update(v.group, func() error {
			v.tags = c.applyTags(v.tags)
			return nil
		})
	case c.has("permission"):
		return l.update(v.group, func() error {
			v.readOnly = c.stringOption("permission") == "r"
			return l.reload(v)
		})
	case c.has("zero") && v.kind == thinPool:
		return l.update(v.group, func() error {
			v.zeroes = c.stringOption("zero") == "y"
			return nil
		})
	case c.has("refresh"):
		return l.reload(v)
	case c.stringOption("activate") == "n":
		return l.deactivate(v)
	case !c.has("activate"):
		return newLVMError("No command with matching syntax recognised")
	case v.skipsActivation && !c.has("ignoreactivationskip"):
		return nil
	}
	return l.activate(v)
}

func (l *LVM) renameVolume(c *command, g *group) error {
	return l.update(g, func() error {
		v, err := g.findVolume(c.argument(1))
		if err = cmp.Or(err, g.checkUnused(c.argument(2))); err != nil {
			return err
		}
		if v.isActive() {
			for _, symlink := range v.symlinks() {
				l.model.RemoveAll(symlink)
			}
		}
		v.name = c.argument(2)
		return l.reload(v)
	})
}

// removeVolume also removes v's thick snapshots and thin volumes, as lvremove --yes does.
func (l *LVM) removeVolume(c *command, v *volume) error {
	g := v.group
	for _, dependent := range slices.Concat(v.snapshots(), v.thinVolumes()) {
		if err := l.removeVolume(c, dependent); err != nil {
			return err
		}
	}
	if err := l.removeDisk(v); err != nil {
		return err
	}
	if v.kind == thickSnapshot {
		v.convertToLinear()
	}
	v.forEachRun(func(offset int64, d *device, start, length int64) { d.bytes.Paste(start, v.bytes, offset, length) })
	g.volumes = removeItem(g.volumes, v)
	for _, other := range g.filterVolumes(func(other *volume) bool { return other.origin == v }) {
		other.origin = nil
	}
	if len(g.filterVolumes(func(other *volume) bool { return other.kind == thinPool })) == 0 {
		g.spare = nil
	}
	l.commit(g)
	return nil
}
