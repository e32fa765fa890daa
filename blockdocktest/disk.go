package blockdocktest

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/internal/sys"
)

// DiskSpec describes a disk to plug in. The zero value is a blank SCSI disk of 1 GiB.
type DiskSpec struct {
	// Name is the kernel name, such as "sdb" or "nvme1n1". If empty, it is the first free name that starts with Prefix.
	Name string
	// Prefix is "sd" (the default), "vd" or "xvd", which letters follow, or one that a number follows: "dm-", "rbd" or
	// "nvme0n".
	Prefix string
	// Size is in bytes, and is rounded down to whole sectors. The default is 1 GiB.
	Size int64
	// SectorSize is the logical sector size in bytes. The default is 512.
	SectorSize int
	// ReadOnly makes the disk write-protected.
	ReadOnly bool

	// Serial and WWID identify the disk. They appear in sysfs where the kernel puts them for a disk of this name. A
	// WWID starts with its type, as in "naa.5000c500a1b2c3d4".
	Serial, WWID string
	// Links are the paths of symlinks to the device node, such as "/dev/disk/by-id/virtio-123".
	Links []string
	// Attributes maps additional files in the disk's sysfs directory, such as "device/model" or "dm/uuid", to their
	// values.
	Attributes map[string]string
	// Parent is the sysfs directory of the hardware device. The disk's directory is below it, and has a symlink to it
	// named "device".
	Parent string

	// Store holds the disk's data. If nil, the disk starts blank.
	Store *Store
	// Offset is the byte offset in Store, or in Over, at which the disk starts.
	Offset int64
	// Over makes this disk a map or a partition of another disk. It exposes the data of Over from Offset to the end, or
	// Size bytes of it. A map holds Over, as if it were listed in Holds.
	Over *Disk
	// Partition, if not zero, makes this disk the partition of Over with that number.
	Partition int
	// Holds are the lower disks of a map. They are busy, and sysfs lists this disk as their holder. I/O on this disk
	// fails once all of them have failed.
	Holds []*Disk
	// Transient makes [Host.Reboot] remove the disk, as happens to maps and network disks.
	Transient bool
}

// Disk is a block device of a [Host]. Create one with [Host.Plug].
type Disk struct {
	m        *model
	spec     DiskSpec
	name     string
	number   blockdock.Number
	sequence uint64
	sysfsDir pathRef
	// externalFiles are its device node and the symlinks outside sysfsDir.
	externalFiles []*inode
	unplugged     bool
	// injectedErr is the error that FailIO has set.
	injectedErr error

	// useCount counts open handles, mounted filesystems and devices stacked on this one.
	useCount int
	// exclusiveHandle is the handle opened with O_EXCL, and lockHandle is the one that holds the advisory lock.
	exclusiveHandle, lockHandle *openDisk
	mounted                     *filesystem
	// lower are the disks below this one in the device stack; holders and partitions are above it.
	lower, holders, partitions []*Disk
	loop                       *loop
}

// AddDisk plugs in a disk. It fails with EEXIST for a name in use, with ENXIO if a lower disk is unplugged, and with
// EBUSY if a lower disk is mounted or open exclusively.
func (m *model) AddDisk(spec DiskSpec) (*Disk, error) {
	defer m.lock()()
	return m.addDisk(spec)
}

func (m *model) addDisk(spec DiskSpec) (*Disk, error) {
	d := &Disk{m: m, lower: slices.Clone(spec.Holds)}
	if over := spec.Over; over != nil {
		spec.Size = cmp.Or(spec.Size, over.spec.Size-spec.Offset)
		spec.SectorSize = cmp.Or(spec.SectorSize, over.spec.SectorSize)
		spec.Store, spec.Offset = over.spec.Store, over.spec.Offset+spec.Offset
		if !slices.Contains(d.lower, over) {
			d.lower = append(d.lower, over)
		}
	}
	spec.Store, spec.SectorSize = cmp.Or(spec.Store, new(Store)), cmp.Or(spec.SectorSize, 512)
	spec.Size = cmp.Or(spec.Size, 1<<30)
	d.spec = spec
	d.resize(spec.Size)
	d.name = cmp.Or(spec.Name, d.findFreeName())
	if spec.Size < 0 || spec.Offset < 0 || strings.Contains(d.name, "/") || spec.Partition != 0 && spec.Over == nil {
		return nil, pathError("plug", d.name, syscall.EINVAL)
	}
	if slices.ContainsFunc(m.disks, func(other *Disk) bool { return other.name == d.name && !other.unplugged }) {
		return nil, pathError("plug", d.name, syscall.EEXIST)
	}
	for _, lower := range d.lower {
		if err := lower.checkHoldable(); err != nil {
			return nil, pathError("hold", lower.Node(), err)
		}
	}
	d.number, d.sequence = m.findFreeNumber(d.name), m.nextSequence()
	m.disks = append(m.disks, d)
	d.createDeviceFiles()
	for _, lower := range d.lower {
		d.holdLower(lower)
	}
	return d, nil
}

func (m *model) nextSequence() uint64 {
	m.lastSequence++
	return m.lastSequence
}

func (d *Disk) findFreeName() string {
	if d.spec.Partition != 0 && d.spec.Over != nil {
		whole := d.spec.Over.name
		if strings.TrimRight(whole, "0123456789") != whole {
			whole += "p"
		}
		return whole + strconv.Itoa(d.spec.Partition)
	}
	taken := make(map[string]bool, len(d.m.disks))
	for _, other := range d.m.disks {
		taken[other.name] = true
	}
	prefix := cmp.Or(d.spec.Prefix, "sd")
	for i := 0; ; i++ {
		suffix := strconv.Itoa(i)
		switch {
		case prefix == "sd" || prefix == "vd" || prefix == "xvd":
			suffix = ""
			for n := i + 1; n > 0; n = (n - 1) / 26 {
				suffix = string(rune('a'+(n-1)%26)) + suffix
			}
		case strings.HasPrefix(prefix, "nvme"):
			suffix = strconv.Itoa(i + 1)
		}
		if !taken[prefix+suffix] {
			return prefix + suffix
		}
	}
}

func (m *model) findFreeNumber(name string) blockdock.Number {
	number, stride := blockdock.Number{Major: 259}, uint32(1)
	switch {
	case strings.HasPrefix(name, "loop"):
		number.Major = 7
	case strings.HasPrefix(name, "dm-"):
		number.Major = 253
	case strings.HasPrefix(name, "sd"):
		number.Major, stride = 8, 16
	case strings.HasPrefix(name, "vd"):
		number.Major, stride = 254, 16
	case strings.HasPrefix(name, "rbd"):
		number.Major, stride = 251, 16
	}
	taken := make(map[blockdock.Number]bool, len(m.disks))
	for _, other := range m.disks {
		taken[other.number] = true
	}
	for taken[number] {
		number.Minor += stride
	}
	return number
}

func (d *Disk) wholeDisk() *Disk {
	if d.spec.Partition != 0 {
		return d.spec.Over
	}
	return d
}

func (d *Disk) checkHoldable() error {
	switch {
	case d.unplugged:
		return syscall.ENXIO
	case d.exclusiveHandle != nil || d.mounted != nil:
		return syscall.EBUSY
	}
	return nil
}

func (d *Disk) holdLower(lower *Disk) {
	if d.spec.Partition != 0 {
		lower.partitions = append(lower.partitions, d)
		return
	}
	lower.useCount++
	lower.holders = append(lower.holders, d)
	d.m.putFileAt(lower.sysfsDir, "holders/"+d.name, newSymlinkInode(d.sysfsDir.path()))
	d.m.putFileAt(d.sysfsDir, "slaves/"+lower.name, newSymlinkInode(lower.sysfsDir.path()))
}

func (d *Disk) releaseLower(lower *Disk) {
	lower.partitions = removeItem(lower.partitions, d)
	if !slices.Contains(lower.holders, d) {
		return
	}
	lower.holders = removeItem(lower.holders, d)
	delete(lower.sysfsDir.inode.children["holders"].children, d.name)
	delete(d.sysfsDir.inode.children["slaves"].children, lower.name)
	lower.release()
}

// isClaimed reports whether an exclusive open would fail.
func (d *Disk) isClaimed() bool {
	return d.isClaimedDirectly() || slices.ContainsFunc(d.partitions, (*Disk).isClaimedDirectly) ||
		d.spec.Partition != 0 && d.spec.Over.isClaimedDirectly()
}

func (d *Disk) isClaimedDirectly() bool {
	return d.exclusiveHandle != nil || d.mounted != nil || len(d.holders) > 0
}

// release decrements useCount. The last release detaches an autoclear loop device and frees an unplugged disk's number.
func (d *Disk) release() {
	d.useCount--
	if d.useCount > 0 {
		return
	}
	if d.loop != nil && d.loop.status.AutoClear {
		d.clearLoop()
	}
	if d.unplugged {
		d.m.disks = removeItem(d.m.disks, d)
	}
}

func (d *Disk) unplug() {
	if d.unplugged {
		return
	}
	d.m.saveFiles()
	for _, partition := range slices.Clone(d.partitions) {
		partition.unplug()
	}
	d.unplugged = true
	for _, n := range slices.Backward(d.externalFiles) {
		if n.removed {
			continue
		}
		d.m.unlink(n)
		// udev removes the directories that it has emptied.
		for n = n.parent; n.fs == d.m.dev && n.parent != nil && len(n.children) == 0 && n.mountCount == 0; n = n.parent {
			d.m.unlink(n)
		}
	}
	for _, holder := range d.holders {
		delete(holder.sysfsDir.inode.children["slaves"].children, d.name)
	}
	for _, lower := range d.lower {
		d.releaseLower(lower)
	}
	if !d.sysfsDir.inode.removed {
		d.m.unlink(d.sysfsDir.inode)
	}
	if d.loop != nil {
		d.clearLoop()
	}
	if d.useCount == 0 {
		d.m.disks = removeItem(d.m.disks, d)
	}
	d.m.shutDownFailedFilesystems()
}

// checkIO returns the error with which every read and write fails, or nil.
func (d *Disk) checkIO() error {
	switch {
	case d.unplugged:
		return syscall.EIO
	case d.injectedErr != nil:
		return d.injectedErr
	case d.loop != nil && d.loop.device != nil:
		return d.loop.device.checkIO()
	case len(d.lower) > 0 && !slices.ContainsFunc(d.lower, func(lower *Disk) bool { return lower.checkIO() == nil }):
		return syscall.EIO
	}
	return nil
}

func (d *Disk) resize(size int64) { d.spec.Size = size - size%int64(d.spec.SectorSize) }

// read and write access the data directly. They check only the disk's size.
func (d *Disk) read(offset, length int64) []byte {
	data := make([]byte, length)
	d.spec.Store.copyTo(data[:max(0, min(length, d.spec.Size-offset))], d.spec.Offset+offset)
	return data
}

func (d *Disk) write(offset int64, data []byte) {
	d.spec.Store.Put(d.spec.Offset+offset, data[:max(0, min(int64(len(data)), d.spec.Size-offset))])
	d.markBackingUnsaved()
}

func (d *Disk) zero(offset, length int64) {
	d.spec.Store.Zero(d.spec.Offset+offset, min(length, d.spec.Size-offset))
	d.markBackingUnsaved()
}

func (d *Disk) markBackingUnsaved() {
	if d.loop != nil {
		d.m.markUnsaved(d.loop.file.inode.fs)
	}
}

// findDisk returns the disk that opening the device node at name would reach.
func (v *namespaceView) findDisk(name string) (*Disk, pathRef, error) {
	p, err := v.resolvePath(name)
	if err == nil {
		err = p.mount.fs.statFailure()
	}
	switch {
	case err != nil:
		return nil, p, err
	case !p.inode.isBlockNode():
		return nil, p, syscall.ENOTBLK
	case p.mount.flags&sys.NoDev != 0:
		return nil, p, syscall.EACCES
	}
	for _, d := range v.m.disks {
		if d.number == p.inode.deviceNumber && !d.unplugged {
			return d, p, nil
		}
	}
	return nil, p, syscall.ENXIO
}

// DiskAt returns the disk that a device node or a symlink refers to.
func (v *namespaceView) DiskAt(path string) (*Disk, error) {
	defer v.m.lock()()
	d, _, err := v.findDisk(path)
	return d, pathError("open", path, err)
}

// Disks returns the disks that are plugged in, oldest first.
func (m *model) Disks() []*Disk {
	defer m.lock()()
	return slices.DeleteFunc(slices.Clone(m.disks), func(d *Disk) bool { return d.unplugged })
}
