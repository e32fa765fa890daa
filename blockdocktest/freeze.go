package blockdocktest

import (
	"errors"
	"syscall"

	"github.com/blockdock/blockdock/internal/sys"
)

// errFrozen replaces the uninterruptible wait of a real write, so that a test fails and does not hang.
var errFrozen = errors.New("the filesystem is frozen; on a real host, this write would block until it is thawed")

// Freeze freezes the filesystem at path, as "fsfreeze -f" does. Until [Host.Thaw], writes to it fail, where real ones
// would block, and it keeps its disk busy even after its last unmount.
func (h *Host) Freeze(path string) {
	defer h.model.lock()()
	p, err := h.model.openPath(path)
	switch {
	case err != nil:
	case p.mount.fs.disk == nil:
		err = syscall.EOPNOTSUPP
	case p.mount.fs.frozen:
		err = syscall.EBUSY
	}
	panicOnError(pathError("freeze", path, err))
	h.model.saveFiles()
	p.mount.fs.setFrozen(true)
}

// Thaw undoes [Host.Freeze], as "fsfreeze -u" does. It fails with EINVAL if the filesystem is not frozen.
func (h *Host) Thaw(path string) error { return h.model.ThawFilesystem(path) }

func (f *filesystem) setFrozen(frozen bool) {
	f.frozen = frozen
	if f.hasExtJournal() && !f.readOnly {
		f.setDirty(!frozen)
	}
}

func (f *filesystem) hasExtJournal() bool {
	return f.superblock.fsType == "ext3" || f.superblock.fsType == "ext4"
}

func (f *filesystem) thaw() error {
	if !f.frozen {
		return syscall.EINVAL
	}
	f.setFrozen(false)
	return nil
}

func (v *namespaceView) FreezeState(path string, _ sys.MountStat) sys.FreezeState {
	defer v.m.lock()()
	p, err := v.resolvePath(path)
	if err != nil {
		return sys.FreezeUnknown
	}
	switch f := p.mount.fs; {
	case f.readOnly || f.statFailure() != nil || f.fsType != "xfs" && !f.hasExtJournal():
		return sys.FreezeUnknown
	case !f.frozen:
		return sys.NotFrozen
	case p.mount.flags&sys.ReadOnly != 0:
		return sys.FreezeUnknown
	}
	return sys.Frozen
}

func (v *namespaceView) ThawFilesystem(path string) error {
	defer v.m.lock()()
	p, err := v.resolvePath(path)
	if err == nil {
		err = p.mount.fs.thaw()
	}
	return pathError("thaw", path, err)
}

func (v *namespaceView) ThawSuperblock(r sys.MountRequest) error {
	defer v.m.lock()()
	d, _, err := v.findDisk(r.Source)
	if err != nil {
		return pathError("thaw", r.Source, err)
	}
	switch f := d.mounted; {
	case f != nil && f.fsType == r.FSType && (f.fsType == "btrfs" || f.readOnly == (r.Flags&sys.ReadOnly != 0)):
		err = f.thaw()
		v.m.closeIfUnused(f)
	case d.isClaimed():
		err = syscall.EBUSY
	default:
		err = syscall.EINVAL
	}
	return pathError("thaw", r.Source, err)
}
