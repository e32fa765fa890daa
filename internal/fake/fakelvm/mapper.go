package fakelvm

import (
	"slices"
	"strings"
	"syscall"

	"github.com/blockdock/blockdock/blockdocktest"
)

// This file models device-mapper: it adds and removes the disks of volumes. A pool's disk is its data device.

func (v *volume) isActive() bool { return v.disk != nil && v.disk.Plugged() }

func (v *volume) isOpen() bool {
	return v.isActive() && (v.disk.InUse() || slices.ContainsFunc(v.thinVolumes(), (*volume).isActive))
}

func (v *volume) mapperName() string {
	name := strings.ReplaceAll(v.group.name, "-", "--") + "-" + strings.ReplaceAll(v.name, "-", "--")
	if v.kind == thinPool {
		return name + "_tdata"
	}
	return name
}

// path is empty for a pool.
func (v *volume) path() string {
	if v.kind == thinPool {
		return ""
	}
	return "/dev/" + v.qualifiedName()
}

func (v *volume) symlinks() []string {
	return removeItem([]string{v.path(), "/dev/mapper/" + v.mapperName()}, "")
}

// lowerDisks returns the disks below the volume, and whether any is missing.
func (v *volume) lowerDisks() (disks []*blockdocktest.Disk, partial bool) {
	if v.kind == thin {
		return v.pool.lowerDisks()
	}
	for _, d := range slices.Concat(v.images, v.metadata).devices() {
		if d.isMissing() {
			partial = true
		} else {
			disks = append(disks, d.disk)
		}
	}
	return disks, partial
}

// activationSet returns the volumes that are always activated together with v, v included.
func (v *volume) activationSet() []*volume {
	if v.kind == thickSnapshot {
		return v.origin.activationSet()
	}
	return append(v.snapshots(), v)
}

func (l *LVM) activate(v *volume) error {
	volumes := v.activationSet()
	if v.kind == thin {
		volumes = slices.Insert(volumes, 0, v.pool)
	}
	for _, member := range volumes {
		if err := l.addDisk(member); err != nil {
			return err
		}
	}
	return nil
}

func (l *LVM) addDisk(v *volume) (err error) {
	if v.isActive() {
		return nil
	}
	lower, partial := v.lowerDisks()
	if partial && (!v.kind.isRAID() || len(lower) < v.stripes) {
		return newLVMError("Refusing activation of partial LV %s", v.qualifiedName())
	}
	spec := blockdocktest.DiskSpec{
		Prefix: "dm-", Size: v.size, Store: v.bytes, ReadOnly: v.readOnly, Holds: lower, Transient: true, Links: v.symlinks(),
		Attributes: map[string]string{"dm/name": v.mapperName(), "dm/uuid": "LVM-" + string(v.group.id+v.id), "dm/suspended": "0"},
	}
	if v.kind == thickSnapshot {
		spec.Size, spec.Store = v.originSize, v.snapshotData
	}
	v.disk, err = l.model.AddDisk(spec)
	if err == nil && v.invalid {
		v.disk.FailIO(syscall.EIO)
	}
	return err
}

func (l *LVM) deactivate(v *volume) error {
	// A pool stays active while one of its volumes is.
	if v.kind == thinPool && v.isOpen() {
		return nil
	}
	volumes := v.activationSet()
	if i := slices.IndexFunc(volumes, (*volume).isOpen); i >= 0 {
		return newLVMError("Logical volume %s in use", volumes[i].qualifiedName())
	}
	for _, member := range volumes {
		if err := l.removeDisk(member); err != nil {
			return err
		}
	}
	return nil
}

func (*LVM) removeDisk(v *volume) error {
	if v.isActive() && v.disk.Remove() != nil {
		return newLVMError("Logical volume %s in use", v.qualifiedName())
	}
	return nil
}

// reload brings an active volume's disk up to date with its metadata.
func (l *LVM) reload(v *volume) error {
	if !v.isActive() {
		return nil
	}
	if v.kind != thickSnapshot {
		v.disk.Resize(v.size)
	}
	v.disk.SetReadOnly(v.readOnly)
	l.model.SetAttribute(v.disk.Folder()+"/dm/name", blockdocktest.Attribute{Value: v.mapperName()})
	lower, _ := v.lowerDisks()
	if err := l.model.SetHolds(v.disk, lower); err != nil {
		return err
	}
	return l.makeNodes(nil, v)
}

func (l *LVM) makeNodes(_ *command, v *volume) error {
	for _, symlink := range v.symlinks() {
		if current, _ := l.model.DiskAt(symlink); v.isActive() && current != v.disk {
			v.disk.Link(symlink)
		}
	}
	return nil
}
