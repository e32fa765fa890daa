package blockdocktest

import (
	"fmt"
	"io/fs"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"syscall"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/internal/sys"
)

// model is the state of a fake host. As a sys.Backend it uses the host's own mount namespace, without fault injection
// or a call log. Package internal/fake exposes its exported methods to the fake tools.
type model struct {
	*namespaceView

	mu sync.Mutex

	root           *mount
	mounts         []*mount
	mountsByPoint  map[pathRef]*mount
	bootMountCount int
	dev, sys       *filesystem
	shares         map[string]*filesystem
	// unsaved lists the filesystems whose files have not yet been serialized to their disks.
	unsaved []*filesystem

	// disks includes unplugged disks that are still in use, which keep their name and device number.
	disks     []*Disk
	locks     map[lockSlot]*slotLock
	openDisks []*openDisk

	watches  []*watch
	programs map[string]Program
	servers  map[netip.AddrPort]tcpHandler
	keys     []*blockdock.KernelKey

	rebootHooks []func()
	leakChecks  []func() []string
	extensions  map[string]func() any

	rebootCount, lastPID, lastMountID, lastPeerGroup, lastAnonymousMinor int
	lastSequence                                                         uint64
}

// namespaceView implements sys.Backend for one mount namespace: the host's or a container's.
type namespaceView struct {
	m *model
	// privateMounts holds a container's own entries of the root directory, by name.
	privateMounts map[string]*mount
}

var _ sys.Backend = (*model)(nil)

func newModel() *model {
	m := &model{
		mountsByPoint: map[pathRef]*mount{}, shares: map[string]*filesystem{}, locks: map[lockSlot]*slotLock{},
		programs: map[string]Program{}, servers: map[netip.AddrPort]tcpHandler{}, extensions: map[string]func() any{},
	}
	m.namespaceView = &namespaceView{m: m}
	rootFS := m.newFilesystem("overlay")
	m.root = m.attachMount(pathRef{}, &mount{fs: rootFS, root: rootFS.root, source: "overlay", flags: sys.RelAtime})
	m.dev, m.sys = m.mountAtBoot("/dev", "devtmpfs"), m.mountAtBoot("/sys", "sysfs")
	m.mountAtBoot("/proc", "proc")
	m.mountAtBoot("/run", "tmpfs")
	m.bootMountCount = len(m.mounts)
	for _, dir := range []string{"/tmp", "/etc", "/var/lib", "/sys/block", "/sys/class/block", "/sys/dev/block"} {
		m.makeDirs(dir)
	}
	m.putFile("/dev/null", &inode{mode: fs.ModeDevice | fs.ModeCharDevice | 0o666, deviceNumber: blockdock.Number{Major: 1, Minor: 3}})
	m.putFile("/dev/loop-control", &inode{mode: fs.ModeDevice | fs.ModeCharDevice | 0o660, deviceNumber: blockdock.Number{Major: 10, Minor: 237}})
	m.putFile("/proc/sys/kernel/random/boot_id", newDynamicAttribute(func() string { return fmt.Sprintf("b007b007-0000-4000-8000-%012x", m.rebootCount) }))
	m.putFile("/proc/sys/kernel/osrelease", newStaticAttribute("6.18.0"))
	m.putFile("/proc/filesystems", newStaticAttribute("nodev\ttmpfs\n\text2\n\text3\n\text4\n\txfs\n\tbtrfs"))
	installFilesystemTools(m)
	return m
}

func (m *model) mountAtBoot(target, fsType string) *filesystem {
	f := m.newFilesystem(fsType)
	m.attachMount(m.makeDirs(target), &mount{fs: f, root: f.root, source: fsType, flags: sys.RelAtime})
	return f
}

// OnReboot adds a hook that runs after each reboot, once mounts, loop devices and transient disks are removed.
func (m *model) OnReboot(hook func()) {
	defer m.lock()()
	m.rebootHooks = append(m.rebootHooks, hook)
}

// OnLeakCheck adds a check to Host.CheckLeaks. It returns one phrase per leak, such as "iSCSI session 3".
func (m *model) OnLeakCheck(check func() []string) {
	defer m.lock()()
	m.leakChecks = append(m.leakChecks, check)
}

// Extension returns the loader registered under name. The first call for a name registers load.
func (m *model) Extension(name string, load func() any) func() any {
	defer m.lock()()
	if m.extensions[name] == nil {
		m.extensions[name] = load
	}
	return m.extensions[name]
}

func (m *model) lock() (unlock func()) {
	m.mu.Lock()
	return m.mu.Unlock
}

// killProcesses releases the resources of all processes: locks, open devices and watches.
func (m *model) killProcesses() {
	clear(m.locks)
	for len(m.openDisks) > 0 {
		m.openDisks[0].close()
	}
	for len(m.watches) > 0 {
		m.watches[0].close()
	}
}

func (m *model) reboot() {
	m.mu.Lock()
	m.killProcesses()
	m.saveFiles()
	for _, d := range m.disks {
		if d.mounted != nil {
			d.mounted.frozen = false
			d.mounted.failure = syscall.EIO // Prevents the unmount below from clearing the dirty flag.
		}
	}
	for len(m.mounts) > m.bootMountCount {
		m.detachMount(m.mounts[len(m.mounts)-1])
	}
	for _, d := range slices.Backward(slices.Clone(m.disks)) {
		if d.spec.Transient {
			d.unplug()
		}
	}
	m.disks = slices.DeleteFunc(m.disks, func(d *Disk) bool { return d.unplugged })
	for _, d := range m.disks {
		d.sequence, d.useCount, d.exclusiveHandle, d.mounted = m.nextSequence(), len(d.holders), nil, nil
	}
	m.makeDirs("/run").inode.children = nil
	maps.DeleteFunc(m.makeDirs("/proc").inode.children, func(name string, _ *inode) bool { return name[0] <= '9' })
	m.rebootCount++
	hooks := m.rebootHooks
	m.mu.Unlock()
	for _, hook := range hooks {
		hook()
	}
}

func (m *model) listLeaks() (leaks []string) {
	m.mu.Lock()
	for _, mnt := range m.mounts[m.bootMountCount:] {
		leaks = append(leaks, fmt.Sprintf("mount of %s at %s", mnt.source, mnt.rootRef().path()))
	}
	for _, d := range m.disks {
		if d.loop != nil {
			leaks = append(leaks, fmt.Sprintf("loop device %s over %s", d.Node(), d.loop.backingPath))
		}
	}
	for _, open := range m.openDisks {
		leaks = append(leaks, "open device "+open.info.Path)
	}
	for _, held := range m.locks {
		leaks = append(leaks, "lock in "+held.path)
	}
	checks := m.leakChecks
	m.mu.Unlock()
	for _, check := range checks {
		leaks = append(leaks, check()...)
	}
	slices.Sort(leaks)
	return leaks
}

func pathError(op, path string, err error) error {
	if err == nil {
		return nil
	}
	return &fs.PathError{Op: op, Path: path, Err: err}
}

// panicOnError stops a test whose setup is invalid.
func panicOnError(err error) {
	if err != nil {
		panic("blockdocktest: " + err.Error())
	}
}

func removeItem[T comparable](list []T, item T) []T {
	if i := slices.Index(list, item); i >= 0 {
		return slices.Delete(list, i, i+1)
	}
	return list
}
