package blockdocktest

import (
	"cmp"
	"io/fs"
	"path"
	"strconv"
	"strings"
)

// createDeviceFiles creates the sysfs directory, then the device node, then the symlinks.
func (d *Disk) createDeviceFiles() {
	m, spec := d.m, d.spec
	dir := cmp.Or(spec.Parent, "/sys/devices/virtual") + "/block/" + d.name
	if spec.Partition != 0 {
		dir = spec.Over.sysfsDir.path() + "/" + d.name
	}
	d.sysfsDir = m.makeDirs(dir)
	putAttribute := func(name string, n *inode) { m.putFileAt(d.sysfsDir, name, n) }
	putAttribute("dev", newStaticAttribute(d.number.String()))
	putAttribute("size", newDynamicAttribute(func() string { return strconv.FormatInt(d.spec.Size/512, 10) }))
	putAttribute("ro", newDynamicAttribute(func() string { return formatBool(d.spec.ReadOnly) }))
	putAttribute("uevent", newDynamicAttribute(d.formatUevent))
	m.makeDirsAt(d.sysfsDir, "holders")
	sysfsRelative := strings.TrimPrefix(dir, "/sys/")
	d.addFile("/sys/dev/block/"+d.number.String(), newSymlinkInode("../../"+sysfsRelative))
	d.addFile("/sys/class/block/"+d.name, newSymlinkInode("../../"+sysfsRelative))
	if spec.Partition != 0 {
		putAttribute("partition", newStaticAttribute(strconv.Itoa(spec.Partition)))
		putAttribute("start", newStaticAttribute(strconv.FormatInt((spec.Offset-spec.Over.spec.Offset)/512, 10)))
	} else {
		putAttribute("diskseq", newDynamicAttribute(func() string { return strconv.FormatUint(d.sequence, 10) }))
		putAttribute("removable", newStaticAttribute("0"))
		putAttribute("queue/logical_block_size", newStaticAttribute(strconv.Itoa(spec.SectorSize)))
		putAttribute("queue/rotational", newStaticAttribute("0"))
		m.makeDirsAt(d.sysfsDir, "slaves")
		d.addFile("/sys/block/"+d.name, newSymlinkInode("../"+sysfsRelative))
	}
	if spec.Parent != "" {
		putAttribute("device", newSymlinkInode("../../../"+path.Base(spec.Parent)))
	}
	serial, wwid := "serial", "wwid"
	if strings.HasPrefix(d.name, "sd") {
		serial, wwid = "device/serial", "device/wwid"
	} else if strings.HasPrefix(d.name, "nvme") {
		serial = "device/serial"
	}
	if spec.Serial != "" {
		putAttribute(serial, newStaticAttribute(spec.Serial))
	}
	if spec.WWID != "" {
		putAttribute(wwid, newStaticAttribute(spec.WWID))
	}
	for name, value := range spec.Attributes {
		putAttribute(name, newStaticAttribute(value))
	}
	d.addFile(d.Node(), &inode{mode: fs.ModeDevice | 0o660, deviceNumber: d.number})
	for _, name := range spec.Links {
		d.addSymlink(name)
	}
}

func formatBool(value bool) string {
	if value {
		return "1"
	}
	return "0"
}

func (d *Disk) formatUevent() string {
	devType := "disk"
	if d.spec.Partition != 0 {
		devType = "partition\nPARTN=" + strconv.Itoa(d.spec.Partition)
	}
	return "MAJOR=" + strconv.Itoa(int(d.number.Major)) + "\nMINOR=" + strconv.Itoa(int(d.number.Minor)) +
		"\nDEVNAME=" + d.name + "\nDEVTYPE=" + devType + "\nDISKSEQ=" + strconv.FormatUint(d.wholeDisk().sequence, 10)
}

func (d *Disk) addFile(name string, n *inode) {
	d.externalFiles = append(d.externalFiles, d.m.putFile(name, n))
}

// addSymlink creates a symlink to the device node. As with udev, a symlink in /dev is relative.
func (d *Disk) addSymlink(name string) {
	target := d.Node()
	if inDev, ok := strings.CutPrefix(name, "/dev/"); ok {
		target = strings.Repeat("../", strings.Count(inDev, "/")) + d.name
	}
	d.addFile(name, newSymlinkInode(target))
}
