package iscsi

import (
	"context"
	"slices"

	"github.com/blockdock/blockdock/attach"
	"github.com/blockdock/blockdock/internal/errdefs"
	"github.com/blockdock/blockdock/internal/san"
)

// removeStalePaths deletes the SCSI devices that remain from an earlier disk at this LUN, which a scan would mistake
// for the new disk. It returns the sysfs directories of the paths that it could not rescan.
func (l *lun) removeStalePaths(ctx context.Context, known attach.Device) (unchecked []string, err error) {
	before, err := l.listPaths()
	if err != nil || len(before) == 0 {
		return nil, err
	}
	after, err := l.rescanPaths(ctx, before, known)
	if err != nil {
		return nil, err
	}
	var stale []path
	for _, p := range after {
		switch {
		case p.unit == placeholderUnit, !p.isPartOf(known) && (p.state == "offline" || p.isUp() && p.hasDisk() && p.disk.Size == 0):
			stale = append(stale, p)
		case !slices.ContainsFunc(before, func(old path) bool { return old.dir == p.dir && old.isUp() }):
			unchecked = append(unchecked, p.dir)
		}
	}
	return unchecked, l.offlineAndDeletePaths(ctx, stale)
}

// rescanPaths makes the kernel reread each path's identity and size, and returns the updated paths. If the identity
// changed, it deletes all paths, and fails if they belonged to the known device.
func (l *lun) rescanPaths(ctx context.Context, before []path, known attach.Device) ([]path, error) {
	for _, p := range before {
		if p.isUp() && p.hasDisk() {
			if err := l.host.Rescan(ctx, p.disk); err != nil {
				return nil, err
			}
		}
	}
	after, err := l.listPaths()
	if err != nil {
		return nil, err
	}
	i := slices.IndexFunc(after, func(p path) bool {
		identityChanged := func(old attach.Device) bool {
			return old.Number == p.disk.Number && old.ID != "" && old.ID != p.disk.ID
		}
		return !p.matchesMapWWID() || p.disk.ID != "" && (identityChanged(known) || slices.ContainsFunc(before, func(old path) bool { return identityChanged(old.disk) }))
	})
	if i < 0 {
		return after, nil
	}
	if err := l.offlineAndDeletePaths(ctx, before); err != nil {
		return nil, err
	}
	if slices.ContainsFunc(before, func(p path) bool { return p.isPartOf(known) }) {
		return nil, errdefs.Errorf(attach.ErrConflict, "the target replaced the disk at %s with %s, so the paths of %s were deleted; unstage the volume", l, after[i], known.Path)
	}
	return nil, nil
}

// verifyPathIdentities returns the usable paths, after checking that they all lead to the requested disk.
func (l *lun) verifyPathIdentities(ctx context.Context, paths []path) ([]path, error) {
	usable := filterPaths(paths, path.isUsable)
	if len(usable) == 0 {
		return nil, errdefs.Errorf(attach.ErrUnreachable, "all paths to %s are down; %s", l, san.NetworkAdvice)
	}
	first := usable[0]
	for _, p := range usable {
		if !l.hasExpectedWWID(p) {
			return nil, errdefs.Errorf(attach.ErrConflict, "WWID mismatch at %s: got %s, expected %q; check the LUN's mapping on the target", l, p, l.wwid)
		}
		if p.disk.ID != first.disk.ID {
			return nil, errdefs.Errorf(attach.ErrConflict, "%s is two different disks, %s and %s; check the portals, and the LUN's mapping on the target", l, first, p)
		}
	}
	// A path that is down keeps the identity of an earlier disk, and would come back up with that identity.
	return usable, l.offlineAndDeletePaths(ctx, filterPaths(paths, func(p path) bool { return p.disk.ID != "" && p.disk.ID != first.disk.ID }))
}
