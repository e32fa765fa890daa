package iscsi

import (
	"context"
	"errors"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/blockdock/blockdock/attach"
	"github.com/blockdock/blockdock/internal/errdefs"
	"github.com/blockdock/blockdock/internal/san"
	"github.com/blockdock/blockdock/internal/task"
)

// removeVolumeDevices removes the known device, if any, with its paths. If soleUser is true, it also removes the other
// devices at the LUN, unless they are mounted or claimed.
func (l *lun) removeVolumeDevices(ctx context.Context, known attach.Device, soleUser bool) error {
	allPaths, err := l.listPaths()
	if err != nil {
		return err
	}
	knownPaths := filterPaths(allPaths, func(p path) bool { return p.isPartOf(known) })
	var ownedPaths []path
	for _, p := range allPaths {
		owned := p.isPartOf(known) || slices.ContainsFunc(knownPaths, p.isSameDisk)
		if !owned && soleUser {
			if owned, err = l.waitUntilUnclaimed(ctx, p.topDevice()); err != nil {
				return err
			}
		}
		if owned {
			ownedPaths = append(ownedPaths, p)
		}
	}
	maps := collectMaps(ownedPaths)
	if _, isMap := known.MultipathWWID(); isMap && len(knownPaths) == 0 {
		maps = append(maps, known)
	}
	for _, mapped := range maps {
		if err := l.removeMultipathMap(ctx, mapped, slices.ContainsFunc(ownedPaths, path.isUsable), udevTimeout); err != nil {
			return err
		}
	}
	if err := l.deletePaths(ctx, ownedPaths); err != nil {
		return err
	}
	return l.removeLateMap(ctx, ownedPaths)
}

// removeLateMap removes a map that multipathd created from the paths just before their deletion.
func (l *lun) removeLateMap(ctx context.Context, deleted []path) error {
	if running, err := l.mayUseMultipath(); !running || len(deleted) == 0 {
		return err
	}
	entries, err := l.host.ListMaps()
	reader := san.AttributeReader{Host: l.host}
	reader.RecordError(err)
	for _, entry := range entries {
		if len(reader.List(entry.Dir+"/slaves")) > 0 {
			continue
		}
		mapped, err := l.host.DescribeAt(entry.Dir)
		reader.RecordError(err)
		if wwid, isMap := mapped.MultipathWWID(); isMap && slices.ContainsFunc(deleted, func(p path) bool { return p.identity.HasWWID(wwid) }) {
			return l.removeMultipathMap(ctx, mapped, false, udevTimeout)
		}
	}
	return reader.Err
}

// waitUntilUnclaimed reports whether a device is unclaimed. It retries, since udev rules claim a new disk briefly.
func (l *lun) waitUntilUnclaimed(ctx context.Context, device attach.Device) (bool, error) {
	if device.Number.IsZero() {
		return true, nil
	}
	unclaimed, err := task.Poll(ctx, 250*time.Millisecond, func() (bool, error) {
		claimed, err := l.host.IsClaimed(device)
		return !claimed && err == nil, err
	})
	if !unclaimed && err == nil && ctx.Err() != nil { // Otherwise the caller would skip the device as another program's.
		err = errdefs.ContextErrorf(ctx, nil, "wait for the exclusive claim on %s to be released", device.Path)
	}
	return unclaimed, err
}

func collectMaps(paths []path) (maps []attach.Device) {
	for _, p := range paths {
		if p.isMapped() && !slices.ContainsFunc(maps, p.isPartOf) {
			maps = append(maps, p.mapDevice)
		}
	}
	return maps
}

// disableQueueing makes a map without paths fail its I/O, which it may otherwise queue indefinitely. It returns the
// map's name, which is empty if the map no longer exists.
func (l *lun) disableQueueing(ctx context.Context, mapped attach.Device) (string, error) {
	if current, err := l.host.IsCurrent(mapped); !current {
		return "", err
	}
	name, err := l.host.DeviceAttribute(mapped.Number, "dm/name")
	if name == "" {
		return "", err
	}
	return name, ignoreToolFailure(l.runMultipathdCommand(ctx, "disablequeueing", "map", name))
}

// restoreQueueing undoes disableQueueing for a map that is staged again after a failed Unstage.
func (l *lun) restoreQueueing(ctx context.Context, mapped attach.Device) error {
	name, err := l.host.DeviceAttribute(mapped.Number, "dm/name")
	if name == "" {
		return err
	}
	return ignoreToolFailure(l.runMultipathdCommand(ctx, "restorequeueing", "map", name))
}

// removeMultipathMap removes a map and its WWID entry. If the map is still open after timeout, it fails with
// attach.ErrBusy, and re-enables queueing if restoreQueueingIfBusy is true.
func (l *lun) removeMultipathMap(ctx context.Context, mapped attach.Device, restoreQueueingIfBusy bool, timeout time.Duration) (err error) {
	// multipathd added the WWID to its wwids file, which would otherwise grow with each volume.
	wwid, _ := mapped.MultipathWWID()
	wwidRemoved := make(chan error)
	go func() { wwidRemoved <- ignoreToolFailure(l.runMultipath(ctx, "-w", wwid)) }()
	defer func() { err = errors.Join(err, <-wwidRemoved) }()

	name, err := l.disableQueueing(ctx, mapped)
	if name == "" || err != nil {
		return err
	}
	if err = l.deleteMap(ctx, mapped, name, timeout); restoreQueueingIfBusy && errors.Is(err, attach.ErrBusy) {
		ctx, cancel := task.WithUndoTimeout(ctx)
		defer cancel()
		return errors.Join(err, ignoreToolFailure(l.runMultipathdCommand(ctx, "restorequeueing", "map", name)))
	}
	return err
}

// offlineAndDeletePaths removes paths that no longer lead to their disk, even if they are in use. It sets them offline
// first, because deletion would otherwise write the old disk's cached data to the new disk.
func (l *lun) offlineAndDeletePaths(ctx context.Context, paths []path) error {
	if len(paths) == 0 {
		return nil
	}
	for _, p := range paths {
		if err := l.setPathOffline(p); err != nil {
			return err
		}
	}
	if err := l.deletePaths(ctx, paths); err != nil {
		return err
	}
	// multipathd re-enables a map's queueing each time it drops a path.
	if err := l.waitForStalePathRemoval(ctx); err != nil {
		return err
	}
	remaining, err := l.listPaths()
	if err != nil {
		return err
	}
	for _, mapped := range collectMaps(paths) {
		if slices.ContainsFunc(remaining, func(p path) bool { return p.isPartOf(mapped) }) {
			continue
		}
		// A map that is in use stays, and fails its I/O, until its own volume is unstaged.
		if err := l.removeMultipathMap(ctx, mapped, false, time.Second); err != nil && !errors.Is(err, attach.ErrBusy) {
			return err
		}
	}
	return nil
}

func (l *lun) setPathOffline(p path) error {
	err := san.IgnoreGone(l.host.WriteAttribute(p.dir+"/state", "offline\n")) // The kernel requires the newline.
	if !errors.Is(err, syscall.EINVAL) {
		return err
	}
	// The kernel returns EINVAL for a path that it has already stopped.
	if current, readErr := l.readPath(p.session); current.state != "running" {
		return readErr
	}
	return err
}

// deletePaths deletes the paths concurrently, since each deletion waits for the target.
func (l *lun) deletePaths(ctx context.Context, paths []path) error {
	errs := make([]error, len(paths))
	var deletions sync.WaitGroup
	for i, p := range paths {
		deletions.Go(func() {
			errs[i] = san.IgnoreGone(l.host.WriteAttribute(p.dir+"/delete", "1"))
			if errs[i] == nil {
				errs[i] = l.waitForSysfsRemoval(ctx, p.dir, "path "+p.String())
			}
		})
	}
	deletions.Wait()
	return errors.Join(errs...)
}
