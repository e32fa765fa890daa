package blockdocktest

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"syscall"

	"github.com/blockdock/blockdock"
)

const maxLoopTag = 63

// loop is the state of an attached loop device. A detached loop device keeps its node, with size zero.
type loop struct {
	status      blockdock.LoopStatus
	file        pathRef
	backingPath string
	// device is set if file is a block device node.
	device *Disk
}

func (v *namespaceView) AttachLoop(request blockdock.LoopRequest) (blockdock.Disk, error) {
	defer v.m.lock()()
	d, err := v.attachLoop(request)
	if err != nil {
		return nil, fmt.Errorf("attach a loop device to %s: %w", request.Backing, err)
	}
	if request.ReadOnly {
		return d.open(d.Node(), 0), nil
	}
	return d.open(d.Node(), blockdock.DiskWrite), nil
}

func (v *namespaceView) attachLoop(request blockdock.LoopRequest) (*Disk, error) {
	p, err := v.openPath(request.Backing)
	if err != nil {
		return nil, err
	}
	n := p.inode
	l := &loop{file: p, backingPath: p.path(), status: blockdock.LoopStatus{
		Filesystem: n.fs.number, Inode: n.number, Node: n.deviceNumber,
		Tag: request.Tag[:min(len(request.Tag), maxLoopTag)], ReadOnly: request.ReadOnly, AutoClear: request.AutoClear,
	}}
	switch {
	case n.isBlockNode():
		l.device, _, err = v.findDisk(request.Backing)
	case !request.ReadOnly:
		err = p.checkWritableFile()
	case n.content == nil:
		err = syscall.EINVAL
	}
	if err != nil {
		return nil, err
	}
	d := v.m.findOrAddFreeLoop()
	if _, err := v.resolvePath(d.Node()); err != nil {
		return nil, fmt.Errorf("%w; the kernel has this device, so /dev is a static copy", pathError("open", d.Node(), err))
	}
	d.loop, d.sequence = l, v.m.nextSequence()
	d.spec.Store, d.spec.Offset, d.spec.SectorSize, d.spec.ReadOnly = n.content, 0, 512, request.ReadOnly
	if lower := l.device; lower != nil {
		d.spec.Store, d.spec.Offset, d.spec.SectorSize = lower.spec.Store, lower.spec.Offset, lower.spec.SectorSize
		lower.useCount++
	}
	n.loopCount++
	p.mount.useCount++
	d.syncLoopSize()
	v.m.putFileAt(d.sysfsDir, "loop/backing_file", newDynamicAttribute(func() string {
		if n.removed {
			return p.path() + " (deleted)"
		}
		return p.path()
	}))
	v.m.putFileAt(d.sysfsDir, "loop/autoclear", newDynamicAttribute(func() string { return formatBool(l.status.AutoClear) }))
	v.m.putFileAt(d.sysfsDir, "loop/offset", newStaticAttribute("0"))
	v.m.putFileAt(d.sysfsDir, "loop/sizelimit", newStaticAttribute("0"))
	return d, nil
}

func (d *Disk) isLoop() bool { return strings.HasPrefix(d.name, "loop") }

func (m *model) findOrAddFreeLoop() *Disk {
	if i := slices.IndexFunc(m.disks, func(d *Disk) bool { return d.spec.Prefix == "loop" && d.loop == nil && !d.unplugged }); i >= 0 {
		return m.disks[i]
	}
	d, err := m.addDisk(DiskSpec{Prefix: "loop", Transient: true})
	panicOnError(err)
	d.resize(0)
	return d
}

func (d *Disk) syncLoopSize() {
	if d.loop.device != nil {
		d.resize(d.loop.device.spec.Size)
	} else {
		d.resize(d.loop.file.inode.size)
	}
}

func (d *Disk) clearLoop() {
	l := d.loop
	d.loop, d.sequence = nil, d.m.nextSequence()
	d.spec.Store, d.spec.Size, d.spec.ReadOnly = new(Store), 0, false
	delete(d.sysfsDir.inode.children, "loop")
	l.file.inode.loopCount--
	d.m.releaseMount(l.file.mount)
	if l.device != nil {
		l.device.release()
	}
}

func (v *namespaceView) withLoop(op, path string, use func(*Disk)) error {
	defer v.m.lock()()
	d, _, err := v.findDisk(path)
	switch {
	case errors.Is(err, syscall.ENOTBLK) || err == nil && !d.isLoop():
		err = syscall.ENOTTY
	case err == nil && d.loop == nil:
		err = syscall.ENXIO
	case err == nil:
		use(d)
	}
	return pathError(op, path, err)
}

func (v *namespaceView) LoopStatus(path string) (status blockdock.LoopStatus, err error) {
	err = v.withLoop("read the loop status of", path, func(d *Disk) { status = d.loop.status })
	return status, err
}

func (v *namespaceView) DetachLoop(path string) error {
	return v.withLoop("detach", path, func(d *Disk) {
		d.loop.status.AutoClear = true
		if d.useCount == 0 {
			d.clearLoop()
		}
	})
}

func (v *namespaceView) ResizeLoop(path string) error {
	return v.withLoop("resize", path, (*Disk).syncLoopSize)
}

func (v *namespaceView) IsUnopened(path string) bool {
	defer v.m.lock()()
	p, err := v.openPath(path)
	return err == nil && p.inode.content != nil && p.inode.loopCount == 0
}
