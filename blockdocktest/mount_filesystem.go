package blockdocktest

import (
	"fmt"
	"slices"
	"strings"
	"syscall"

	"github.com/blockdock/blockdock/internal/sys"
)

// openFilesystem is the first half of mount(2), with its checks in the kernel's order.
func (v *namespaceView) openFilesystem(r sys.MountRequest) (*filesystem, error) {
	if _, known := optionNames[r.FSType]; !known {
		return nil, syscall.ENODEV
	}
	options := splitOptions(strings.Join(r.Data, ","))
	if err := checkOptions(r.FSType, options, r.Secrets); err != nil {
		return nil, err
	}
	readOnly := r.Flags&sys.ReadOnly != 0
	if r.FSType == "tmpfs" || r.FSType == "ramfs" {
		f := v.m.newFilesystem(r.FSType)
		f.readOnly, f.options = readOnly, options
		return f, nil
	}
	d, _, err := v.findDisk(r.Source)
	if err != nil {
		return nil, err
	}
	if r.FSType == "btrfs" { // btrfs reads the superblock before it opens the device exclusively.
		if _, found := d.readSuperblock("btrfs"); !found {
			return nil, syscall.EINVAL
		}
	}
	switch f := d.mounted; {
	case f != nil && f.fsType == "btrfs" && r.FSType == "btrfs" && (readOnly || !d.spec.ReadOnly):
		f.readOnly = f.readOnly && readOnly
		return f, nil
	case f != nil && f.fsType == r.FSType && f.readOnly == readOnly:
		return f, nil
	case d.isClaimed():
		return nil, syscall.EBUSY
	case d.spec.ReadOnly && !readOnly:
		return nil, syscall.EACCES
	case d.checkIO() != nil:
		return nil, syscall.EIO
	}
	return v.m.loadFilesystem(d, r.FSType, readOnly, options)
}

func (m *model) loadFilesystem(d *Disk, fsType string, readOnly bool, options []string) (*filesystem, error) {
	sb, found := d.readSuperblock(fsType)
	replays := !slices.ContainsFunc(options, func(option string) bool {
		return option == "noload" || option == "norecovery" || strings.HasSuffix(option, "nologreplay")
	})
	isDuplicate := func(other *Disk) bool {
		f := other.mounted
		return f != nil && f.fsType == "xfs" && f.superblock.id == sb.id && !slices.Contains(f.options, "nouuid")
	}
	switch {
	case !replays && !readOnly && !isExt(fsType):
		return nil, fmt.Errorf("%w: the kernel says: %s (%s): no-recovery mounts must be read-only", syscall.EINVAL, fsType, d.name)
	case !found || !sb.mountsAs(fsType) || sb.size > d.spec.Size:
		return nil, syscall.EINVAL
	case sb.health == Corrupt && !isExt(fsType):
		return nil, errCorrupt
	case fsType == "xfs" && !slices.Contains(options, "nouuid") && slices.ContainsFunc(m.disks, isDuplicate):
		return nil, fmt.Errorf("%w: the kernel says: XFS (%s): Filesystem has duplicate UUID %s - can't mount", syscall.EINVAL, d.name, sb.id)
	case sb.dirty && replays && d.spec.ReadOnly && sb.fsType != "ext2":
		return nil, syscall.EROFS
	}
	f := m.newFilesystem(fsType)
	f.disk, f.superblock, f.readOnly, f.options = d, sb, readOnly, options
	if fsType != "btrfs" {
		f.number = d.number
	}
	// The fake does not track which files are only in the journal, so it takes the worst case: all of them.
	if filesInJournal := sb.dirty && !replays && readOnly && sb.fsType != "ext2"; !filesInJournal && f.loadFiles() != nil {
		return nil, errCorrupt
	}
	d.mounted = f
	d.useCount++
	f.needsFsck = sb.fsType == "ext2" && sb.dirty
	if replays || !readOnly {
		f.setDirty(!readOnly)
	}
	return f, nil
}
