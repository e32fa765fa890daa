package blockdocktest

import (
	"cmp"
	"io/fs"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/internal/sys"
)

type mount struct {
	id         int
	mountPoint pathRef
	fs         *filesystem
	root       *inode
	source     string
	// flags holds the PerMount flags, with exactly one atime mode.
	flags sys.Flags
	// peerGroup and masterGroup appear in the mount table, but mounts do not propagate through them.
	peerGroup, masterGroup int
	unbindable             bool
	// useCount counts open files, and childCount counts the mounts directly on this one.
	useCount, childCount int
	detached             bool
}

func (mnt *mount) rootRef() pathRef { return pathRef{mnt, mnt.root} }

func (mnt *mount) isBelow(ancestor *mount) bool {
	for mnt = mnt.mountPoint.mount; mnt != nil; mnt = mnt.mountPoint.mount {
		if mnt == ancestor {
			return true
		}
	}
	return false
}

// normalizeMountFlags returns the per-mount flags that mount(2) sets for the requested ones.
func normalizeMountFlags(requested sys.Flags) sys.Flags {
	flags := requested & sys.PerMount &^ sys.AtimeModes
	return flags | cmp.Or(requested&sys.StrictAtime, requested&sys.NoAtime, sys.RelAtime)
}

func (m *model) attachMount(mountPoint pathRef, mnt *mount) *mount {
	m.lastMountID++
	mnt.id, mnt.mountPoint = m.lastMountID, mountPoint
	mnt.fs.mountCount++
	m.mounts = append(m.mounts, mnt)
	if mountPoint.mount != nil {
		m.mountsByPoint[mountPoint] = mnt
		mountPoint.inode.mountCount++
		mountPoint.mount.childCount++
		if mountPoint.mount.peerGroup != 0 {
			m.setPropagation(mnt, sys.Shared)
		}
	}
	return mnt
}

// detachMount removes mnt from the mount tree. Its filesystem stays active until its last user releases it.
func (m *model) detachMount(mnt *mount) {
	m.mounts = removeItem(m.mounts, mnt)
	delete(m.mountsByPoint, mnt.mountPoint)
	mnt.mountPoint.inode.mountCount--
	mnt.mountPoint.mount.childCount--
	mnt.detached = true
	mnt.useCount++
	m.releaseMount(mnt)
}

func (m *model) releaseMount(mnt *mount) {
	mnt.useCount--
	if mnt.useCount == 0 && mnt.detached {
		mnt.fs.mountCount--
		m.closeIfUnused(mnt.fs)
	}
}

// listSubmounts returns the mounts below mnt, parents first.
func (m *model) listSubmounts(mnt *mount) []*mount {
	return slices.DeleteFunc(slices.Clone(m.mounts), func(other *mount) bool { return !other.isBelow(mnt) })
}

func (v *namespaceView) Mount(r sys.MountRequest) error {
	defer v.m.lock()()
	return v.mount(r)
}

func (v *namespaceView) mount(r sys.MountRequest) error {
	mountPoint, err := v.resolvePath(r.Target)
	if err != nil {
		return err
	}
	f, err := v.openFilesystem(r)
	if err != nil {
		return err
	}
	return v.m.mountFilesystem(f, r.Source, mountPoint, r.Flags)
}

func (m *model) mountFilesystem(f *filesystem, source string, mountPoint pathRef, flags sys.Flags) error {
	defer m.closeIfUnused(f)
	switch {
	case mountPoint.inode.removed:
		return syscall.ENOENT
	case mountPoint.isMountRoot() && mountPoint.mount.fs == f:
		return syscall.EBUSY
	case !mountPoint.inode.mode.IsDir():
		return syscall.ENOTDIR
	}
	m.attachMount(mountPoint, &mount{fs: f, root: f.root, source: source, flags: normalizeMountFlags(flags)})
	return nil
}

func (v *namespaceView) Bind(source, target string, recursive bool, add sys.Flags) error {
	defer v.m.lock()()
	// If add is not zero, the real backend calls open_tree, so errors of the source come first.
	from, sourceErr := v.resolvePath(source)
	to, targetErr := v.resolvePath(target)
	switch {
	case sourceErr != nil && (add != 0 || targetErr == nil):
		return sourceErr
	case targetErr != nil && (add == 0 || !from.mount.unbindable):
		return targetErr
	case add != 0 && (from.mount.unbindable || from.inode.mode.IsDir() != to.inode.mode.IsDir()):
		return syscall.EINVAL
	case to.inode.removed:
		return syscall.ENOENT
	case from.mount.unbindable:
		return syscall.EINVAL
	case from.inode.mode.IsDir() != to.inode.mode.IsDir():
		return syscall.ENOTDIR
	case from.inode.removed:
		return syscall.ENOENT
	}
	var submounts []*mount
	if recursive {
		submounts = v.m.listSubmounts(from.mount)
	}
	clone := func(original *mount, root *inode, mountPoint pathRef) *mount {
		return v.m.attachMount(mountPoint, &mount{
			fs: original.fs, root: root, source: original.source, flags: original.flags.With(add & sys.PerMount), peerGroup: original.peerGroup, masterGroup: original.masterGroup,
		})
	}
	clones := map[*mount]*mount{from.mount: clone(from.mount, from.inode, to)}
	for _, mnt := range submounts {
		if parent := clones[mnt.mountPoint.mount]; parent != nil && !mnt.unbindable && mnt.mountPoint.inode.isWithin(parent.root) {
			clones[mnt] = clone(mnt, mnt.root, pathRef{parent, mnt.mountPoint.inode})
		}
	}
	return nil
}

// findMount returns the top mount at a path.
func (v *namespaceView) findMount(target string) (*mount, error) {
	p, err := v.resolvePath(target)
	if err == nil && !p.isMountRoot() {
		err = syscall.EINVAL
	}
	return p.mount, err
}

func (v *namespaceView) Remount(target string, flags sys.Flags, data string) error {
	defer v.m.lock()()
	mnt, err := v.findMount(target)
	if err != nil {
		return err
	}
	if flags&sys.Bind == 0 {
		if err := v.m.reconfigureFilesystem(mnt.fs, flags, data); err != nil {
			return err
		}
	}
	const atime = sys.AtimeModes | sys.NoDirAtime
	if flags&atime == 0 {
		flags |= mnt.flags & atime
	}
	mnt.flags = normalizeMountFlags(flags)
	return nil
}

func (v *namespaceView) Propagate(target string, propagation sys.Flags) error {
	defer v.m.lock()()
	mnt, err := v.findMount(target)
	if err != nil {
		return err
	}
	kind := propagation &^ (sys.Recursive | sys.Silent)
	if !slices.Contains([]sys.Flags{sys.Shared, sys.Slave, sys.Private, sys.Unbindable}, kind) {
		return syscall.EINVAL
	}
	v.m.setPropagation(mnt, kind)
	if propagation&sys.Recursive != 0 {
		for _, child := range v.m.listSubmounts(mnt) {
			v.m.setPropagation(child, kind)
		}
	}
	return nil
}

func (m *model) setPropagation(mnt *mount, kind sys.Flags) {
	switch kind {
	case sys.Shared:
		mnt.unbindable = false
		if mnt.peerGroup == 0 {
			m.lastPeerGroup++
			mnt.peerGroup = m.lastPeerGroup
		}
	case sys.Slave:
		if mnt.peerGroup != 0 && slices.ContainsFunc(m.mounts, func(other *mount) bool { return other != mnt && other.peerGroup == mnt.peerGroup }) {
			mnt.masterGroup = mnt.peerGroup
		}
		mnt.peerGroup = 0
	default:
		mnt.peerGroup, mnt.masterGroup, mnt.unbindable = 0, 0, kind == sys.Unbindable
	}
}

func (v *namespaceView) Unmount(target string, flags sys.UnmountFlags) error {
	defer v.m.lock()()
	mnt, err := v.findMount(target)
	switch {
	case err != nil:
		return err
	case mnt.id <= v.m.bootMountCount:
		return syscall.EBUSY
	case flags&sys.UnmountLazy == 0 && (mnt.useCount > 0 || mnt.childCount > 0):
		return syscall.EBUSY
	}
	for _, child := range slices.Backward(v.m.listSubmounts(mnt)) {
		v.m.detachMount(child)
	}
	v.m.detachMount(mnt)
	return nil
}

func (v *namespaceView) StatMount(path string) (sys.MountStat, error) {
	defer v.m.lock()()
	p, err := v.resolvePath(path)
	if err != nil {
		return sys.MountStat{}, pathError("stat", path, err)
	}
	f := p.mount.fs
	stat := sys.MountStat{Type: p.inode.mode.Type(), Mounted: p.isMountRoot(), MountID: uint64(p.mount.id), Filesystem: f.number}
	if p.inode.isBlockNode() {
		stat.Node = p.inode.deviceNumber
	}
	if f.statFailure() != nil {
		stat.Type = fs.ModeIrregular
	}
	if stat.Mounted {
		stat.FSType = f.fsType
	}
	return stat, nil
}

func (v *namespaceView) StatFS(path string, mountStat sys.MountStat) (sys.FSStat, error) {
	defer v.m.lock()()
	p, err := v.openPath(path)
	if err != nil {
		return sys.FSStat{}, pathError("statfs", path, err)
	}
	f := p.mount.fs
	stat := sys.FSStat{FSType: cmp.Or(mountStat.FSType, f.fsType), Flags: p.mount.flags, Usage: f.usage()}
	if f.readOnly {
		stat.Flags |= sys.ReadOnly
	}
	if f.disk != nil && mountStat.Node.IsZero() {
		stat.Device = f.disk.number
	}
	return stat, nil
}

// mountFlagNames is in the order of the mount table.
var mountFlagNames = []struct {
	flag sys.Flags
	name string
}{
	{sys.ReadOnly, "ro"}, {sys.NoSuid, "nosuid"}, {sys.NoDev, "nodev"}, {sys.NoExec, "noexec"},
	{sys.NoAtime, "noatime"}, {sys.NoDirAtime, "nodiratime"}, {sys.RelAtime, "relatime"}, {sys.NoSymFollow, "nosymfollow"},
}

func (v *namespaceView) MountTable() ([]blockdock.MountEntry, error) {
	defer v.m.lock()()
	table := make([]blockdock.MountEntry, len(v.m.mounts))
	for i, mnt := range v.m.mounts {
		if containerDev := v.privateMounts["dev"]; containerDev != nil && mnt.fs == v.m.dev && mnt.id <= v.m.bootMountCount {
			mnt = containerDev
		}
		table[i] = mnt.tableEntry()
	}
	return table, nil
}

func (mnt *mount) tableEntry() blockdock.MountEntry {
	var options, propagation []string
	if mnt.flags&sys.ReadOnly == 0 {
		options = append(options, "rw")
	}
	for _, name := range mountFlagNames {
		if mnt.flags&name.flag != 0 {
			options = append(options, name.name)
		}
	}
	if mnt.peerGroup != 0 {
		propagation = append(propagation, "shared:"+strconv.Itoa(mnt.peerGroup))
	}
	if mnt.masterGroup != 0 {
		propagation = append(propagation, "master:"+strconv.Itoa(mnt.masterGroup))
	}
	if mnt.unbindable {
		propagation = append(propagation, "unbindable")
	}
	root := cmp.Or(mnt.root.pathBelow(mnt.fs.root), "/")
	if mnt.root.removed {
		root += "//deleted"
	}
	return blockdock.MountEntry{
		ID: mnt.id, Parent: cmp.Or(mnt.mountPoint.mount, mnt).id, Filesystem: mnt.fs.number, Root: root, Target: mnt.rootRef().path(),
		FSType: mnt.fs.fsType, Source: mnt.source, Options: strings.Join(options, ","), FSOptions: mnt.fs.formatOptions(),
		Propagation: strings.Join(propagation, " "),
	}
}
