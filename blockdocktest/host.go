package blockdocktest

import (
	"context"
	"errors"
	"path"
	"strconv"
	"strings"
	"sync"
	"syscall"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/internal/errdefs"
	"github.com/blockdock/blockdock/internal/sys"
)

// Host is a Linux host in memory. Pass it to any blockdock package as Config.Namespace. It is safe for concurrent use,
// needs no closing, and works inside testing/synctest.
//
// A setup method panics if it fails. A method that acts as a pod returns an error.
type Host struct {
	model *model

	mu    sync.Mutex
	calls []sys.Call
	// lastCallBusy is true if the last element of calls failed with EBUSY.
	lastCallBusy bool
	rules        []*faultRule
	// changeCount counts the calls that can modify the host.
	changeCount int
	// crashed is closed and replaced by Crash.
	crashed chan struct{}
}

var _ sys.Provider = (*Host)(nil)

// New returns a host with no disks, and with e2fsck and the mkfs programs of ext2, ext3, ext4, xfs and btrfs installed.
func New() *Host { return &Host{model: newModel(), crashed: make(chan struct{})} }

// Do calls fn, and implements [blockdock.Namespace]. System calls that fn itself makes reach the real machine.
func (h *Host) Do(ctx context.Context, fn func() error) error {
	fn = sys.AnswerDiscovery(ctx, h, fn)
	if ctx.Err() != nil {
		return errdefs.ContextErrorf(ctx, nil, "call in the fake host was not started")
	}
	done := make(chan error, 1)
	go func() { done <- fn() }()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return errdefs.ContextErrorf(ctx, blockdock.ErrInProgress, "a call in the fake host is still running")
	}
}

// Machine returns the backend through which blockdock's packages reach the host. Tests do not call it.
func (h *Host) Machine() sys.Backend { return h.newProcessBackend(h.model.namespaceView) }

// Plug adds a disk. The zero [DiskSpec] is a blank SCSI disk of 1 GiB. A disk uses memory only for the data written to
// it. Plug panics if spec is invalid, its Name is in use, or one of its lower disks is busy or unplugged.
func (h *Host) Plug(spec DiskSpec) *Disk {
	d, err := h.model.AddDisk(spec)
	panicOnError(err)
	return d
}

// Disk returns the disk that path refers to, or nil if there is none. The path may be a device node, a symlink to one,
// or the target path of a raw block volume.
func (h *Host) Disk(path string) *Disk {
	d, _ := h.model.DiskAt(path)
	return d
}

// Install adds or replaces the program with the given name. A nil program removes it.
func (h *Host) Install(name string, program Program) { h.model.Install(name, program) }

// SetAttribute creates or replaces a sysfs file, with its parent directories. The attribute may have handlers for reads
// and writes.
func (h *Host) SetAttribute(path string, attribute Attribute) { h.model.SetAttribute(path, attribute) }

// Symlink creates or replaces a symlink to target at path, with its parent directories.
func (h *Host) Symlink(target, path string) { h.model.SetSymlink(path, target) }

// Mkdir creates a directory with its parents, as kubelet does before it calls a driver, and returns its path.
func (h *Host) Mkdir(path string) string {
	panicOnError(sys.MkdirAll(h.model, path, 0o755))
	return path
}

// WriteFile writes a file as a pod would, and creates its parent directories. A file under a mount is stored on that
// mount's disk. The write can fail, for example on a read-only mount or a full filesystem.
func (h *Host) WriteFile(name string, data []byte) error {
	if err := sys.MkdirAll(h.model, path.Dir(name), 0o755); err != nil {
		return err
	}
	return h.model.WriteFile(name, data)
}

// ReadFile reads a file as a pod would.
func (h *Host) ReadFile(path string) ([]byte, error) { return h.model.ReadFile(path) }

// Remove removes one file, symlink or empty directory, as a pod would.
func (h *Host) Remove(path string) error { return h.model.Remove(path) }

// Exists reports whether there is a file, directory or symlink at path.
func (h *Host) Exists(path string) bool {
	_, err := h.model.Lstat(path)
	return !sys.IsAbsent(err)
}

// Group returns the ID of the group that owns the file at path.
func (h *Host) Group(path string) (uint32, error) {
	defer h.model.lock()()
	p, err := h.model.openPath(path)
	if err != nil {
		return 0, pathError("stat", path, err)
	}
	return p.inode.gid, nil
}

// Mount describes one mount in the result of [Host.Mounts].
type Mount struct {
	// Source is the disk's device node, both for a filesystem on a disk and for a bind mount of the node itself. Target
	// is the mount point.
	Source, Target string
	// FSType is the filesystem type. It is empty for a bind mount of a device node.
	FSType string
	// ReadOnly is true if the mount or its filesystem is read-only.
	ReadOnly bool
}

// Mounts lists the current mounts, oldest first, without those that the host boots with, such as /dev and /sys.
func (h *Host) Mounts() (mounts []Mount) {
	m := h.model
	defer m.lock()()
	for _, mnt := range m.mounts[m.bootMountCount:] {
		listed := Mount{mnt.source, mnt.rootRef().path(), mnt.fs.fsType, mnt.flags&sys.ReadOnly != 0 || mnt.fs.readOnly}
		if mnt.fs.disk != nil {
			listed.Source = mnt.fs.disk.Node()
		} else if mnt.root.isBlockNode() {
			listed.Source, listed.FSType = "/dev/"+mnt.root.name, ""
		}
		mounts = append(mounts, listed)
	}
	return mounts
}

// Hold keeps path open, as another process would, until release is called. That makes its mount busy and, if path is a
// device node, marks the disk as in use.
func (h *Host) Hold(path string) (release func()) {
	m := h.model
	defer m.lock()()
	p, err := m.resolvePath(path)
	panicOnError(pathError("open", path, err))
	d, _, _ := m.findDisk(path)
	p.mount.useCount++
	if d != nil {
		d.useCount++
	}
	m.lastPID++
	boot, process := m.rebootCount, m.makeDirs("/proc/"+strconv.Itoa(1000+m.lastPID))
	m.putFileAt(process, "comm", newStaticAttribute("holder"))
	m.putFileAt(process, "fd/3", newSymlinkInode(p.path()))
	return sync.OnceFunc(func() {
		defer m.lock()()
		if m.rebootCount != boot {
			return
		}
		m.unlink(process.inode)
		m.releaseMount(p.mount)
		if d != nil {
			d.release()
		}
	})
}

// Break makes the filesystem at path fail with err until it is unmounted and mounted again. Use syscall.EIO for a
// filesystem shutdown, ESTALE for a lost network share, and ENOTCONN for a FUSE server that has exited.
func (h *Host) Break(path string, err error) {
	defer h.model.lock()()
	p, findErr := h.model.resolvePath(path)
	if findErr == nil && p.mount.id <= h.model.bootMountCount {
		findErr = syscall.EINVAL
	}
	panicOnError(pathError("break the filesystem mounted at", path, findErr))
	h.model.saveFiles()
	p.mount.fs.failure = err
}

// Crash kills every process on the host, including the driver. Locks and open devices are released, and mounts stay. A
// Node, System or Watcher that was created earlier fails every later call, so create a new one, as a restarted driver
// does.
func (h *Host) Crash() {
	h.mu.Lock()
	close(h.crashed)
	h.crashed = make(chan struct{})
	h.mu.Unlock()
	defer h.model.lock()()
	h.model.killProcesses()
}

// Reboot simulates a power loss and a restart. It is a [Host.Crash] that also removes mounts, loop devices, transient
// disks and the contents of /run. Other files stay. Filesystems that were mounted keep their files and have a journal
// to replay. Create a new Node, System or Watcher afterward.
func (h *Host) Reboot() {
	h.Crash()
	h.model.reboot()
}

// CheckLeaks returns an error that lists every remaining mount, loop device, open device and lock, and the leaks that
// the fakes of other packages report. It returns nil if there are none.
func (h *Host) CheckLeaks() error {
	if leaks := h.model.listLeaks(); len(leaks) > 0 {
		return errors.New("left behind on the fake host:\n\t" + strings.Join(leaks, "\n\t"))
	}
	return nil
}
