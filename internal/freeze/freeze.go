// Package freeze thaws filesystems that another program, such as a backup hook, has left frozen.
//
// A freeze holds a reference to the superblock. After the last unmount, the filesystem therefore keeps its device
// claimed, and is no longer reachable by any path.
package freeze

import (
	"context"
	"errors"
	"slices"
	"syscall"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/internal/blockdev"
	"github.com/blockdock/blockdock/internal/mounttable"
	"github.com/blockdock/blockdock/internal/ondisk/superblock"
	"github.com/blockdock/blockdock/internal/sys"
)

type delegatedKey struct{}

// Delegate tells package mount that the caller knows a filesystem's other mounts and calls Thaw itself. That saves the
// read of the mount table in ThawIfOnlyMount.
func Delegate(ctx context.Context) context.Context {
	return context.WithValue(ctx, delegatedKey{}, true)
}

// IsDelegated reports whether ctx comes from Delegate.
func IsDelegated(ctx context.Context) bool { return ctx.Value(delegatedKey{}) != nil }

// MayBeFrozen reports whether the mount at target, described by stat, needs a call of Thaw. It never accesses a
// filesystem that has a server.
func MayBeFrozen(backend sys.Backend, target string, stat sys.MountStat) bool {
	isOpenable := stat.Type.IsDir() || stat.Type.IsRegular()
	return isOpenable && (stat.FSType == "" || superblock.IsSupported(stat.FSType)) && backend.FreezeState(target, stat) != sys.NotFrozen
}

// Thaw thaws the filesystem of device that is mounted at target, and reports whether it was frozen. device may be zero.
//
// FITHAW also ends the freeze that device-mapper holds while a device is suspended for a snapshot, so Thaw skips such a
// device. The call would also block there.
func Thaw(backend sys.Backend, target string, device blockdock.Number) (thawed bool, err error) {
	if !device.IsZero() {
		if reason, err := (blockdev.Sysfs{Backend: backend}).BlockedReason(device); err != nil {
			return false, err
		} else if reason != "" {
			return false, &BlockedError{reason}
		}
	}
	err = backend.ThawFilesystem(target)
	if errors.Is(err, syscall.EINVAL) {
		return false, nil
	}
	return err == nil, err
}

// BlockedError reports a thaw that was not attempted, because the device does not complete I/O.
type BlockedError struct{ Reason string }

func (e *BlockedError) Error() string { return "cannot thaw while " + e.Reason }

// ThawIfOnlyMount is Thaw for a filesystem that has no other mount in this namespace, and so no user whose backup could
// be running.
func ThawIfOnlyMount(backend sys.Backend, target string, stat sys.MountStat) (thawed bool, err error) {
	if !MayBeFrozen(backend, target, stat) {
		return false, nil
	}
	table, err := backend.MountTable()
	if err != nil {
		return false, err
	}
	// Only the parent is resolved, since the mount may be one whose server does not respond.
	resolved, err := mounttable.ResolveParent(backend, target)
	if err != nil {
		return false, err
	}
	if symlinkTarget, err := backend.ReadLink(resolved); err == nil && symlinkTarget != "" {
		if resolved, err = backend.Resolve(resolved); err != nil {
			return false, err
		}
	}
	entry, isOnly := findOnlyMount(table, resolved)
	if !isOnly || !superblock.IsSupported(entry.FSType) {
		return false, nil
	}
	device, _ := mounttable.FindDevice(backend, entry)
	return Thaw(backend, target, device)
}

// findOnlyMount returns the top mount at target, and whether its filesystem has no other mount. Copies that propagation
// made do not count, since they are unmounted with it.
func findOnlyMount(table []blockdock.MountEntry, target string) (top blockdock.MountEntry, isOnly bool) {
	top, found := mounttable.FindTopMount(table, target)
	byID := mounttable.NewIndex(table)
	return top, found && !slices.ContainsFunc(table, func(other blockdock.MountEntry) bool {
		return other.Filesystem == top.Filesystem && byID.MountPoint(other) != byID.MountPoint(top)
	})
}

// ThawDevice thaws the filesystem of type fsType on a device that is claimed, whether or not it has a mount. It reports
// whether that was frozen. It writes nothing to a device whose claim has just ended.
func ThawDevice(backend sys.Backend, device blockdock.Device, fsType string) (thawed bool) {
	if reason, err := (blockdev.Sysfs{Backend: backend}).BlockedReason(device.Number); err != nil || reason != "" {
		return false
	}
	for _, request := range buildJoinRequests(fsType) {
		request.Source = device.Path
		if err := backend.ThawSuperblock(request); !errors.Is(err, syscall.EBUSY) {
			return err == nil
		}
	}
	return false
}

// buildJoinRequests returns the mount requests to try, since the kernel shares an active superblock only with a mount
// of the same driver and read-only flag. It ignores the options then. They make a mount that would load a new
// superblock fail, or for btrfs, which shares with any read-only mount, write nothing.
func buildJoinRequests(fsType string) (requests []sys.MountRequest) {
	add := func(driver, option string) {
		for _, flags := range []sys.Flags{0, sys.ReadOnly} {
			requests = append(requests, sys.MountRequest{FSType: driver, Flags: flags, Data: []string{option}})
		}
	}
	switch {
	case fsType == "btrfs":
		return []sys.MountRequest{{FSType: fsType, Flags: sys.ReadOnly, Data: []string{"norecovery"}}}
	case fsType == "xfs":
		add(fsType, "logdev=/dev/null")
	case superblock.IsExt(fsType):
		for _, driver := range []string{"ext4", "ext3", "ext2"} {
			add(driver, "sb=0")
		}
	}
	return requests
}
