package iscsi

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/attach"
	"github.com/blockdock/blockdock/devwatch"
	"github.com/blockdock/blockdock/internal/errdefs"
	"github.com/blockdock/blockdock/internal/san"
	"github.com/blockdock/blockdock/internal/task"
)

// udevTimeout is how long udev's processing of a map may delay a change to that map.
const udevTimeout = 10 * time.Second

func (l *lun) runMultipath(ctx context.Context, args ...string) error {
	_, err := l.host.Run(ctx, attach.Command{Name: "multipath", Args: args})
	return err
}

func (l *lun) runMultipathdCommand(ctx context.Context, args ...string) error {
	_, err := l.host.QueryMultipathd(ctx, args...)
	return err
}

// isToolFailure reports whether err is a non-zero exit status or a missing tool.
func isToolFailure(err error) bool {
	return exitStatus(err) != 0 || errors.Is(err, blockdock.ErrToolMissing)
}

// ignoreToolFailure filters the error of a best-effort command.
func ignoreToolFailure(err error) error {
	if isToolFailure(err) {
		return nil
	}
	return err
}

func (l *lun) pathExists(file string) (bool, error) {
	_, err := l.host.Lstat(file)
	return err == nil, san.IgnoreGone(err)
}

// assembleDevice returns the multipath map of the paths, or the single disk.
func (l *lun) assembleDevice(ctx context.Context, paths []path) (attach.Device, error) {
	var err error
	if l.multipath || len(paths) > 1 {
		paths, err = l.addPathsToMap(ctx, paths)
	} else if !paths[0].isMapped() {
		err = l.registerSinglePath(ctx, paths)
	}
	if err != nil {
		return attach.Device{}, err
	}
	return l.host.Devices().Wait(ctx, devwatch.Path(paths[0].disk.Path))
}

func (l *lun) mayUseMultipath() (bool, error) {
	if l.multipath {
		return true, nil
	}
	return l.pathExists("/run/multipathd.pid")
}

// registerSinglePath makes a running multipathd decide now whether it claims the disk. It would otherwise do so
// asynchronously, after Attach has returned.
func (l *lun) registerSinglePath(ctx context.Context, paths []path) error {
	if running, err := l.mayUseMultipath(); !running {
		return err
	}
	_, _, err := l.registerPaths(ctx, paths)
	return ignoreToolFailure(err)
}

// addPathsToMap makes multipathd create the map, even for one path, and returns the paths that are in it.
func (l *lun) addPathsToMap(ctx context.Context, paths []path) ([]path, error) {
	mapped, unmapped := filterPaths(paths, path.isMapped), filterPaths(paths, func(p path) bool { return !p.isMapped() })
	if len(unmapped) == 0 {
		return l.waitForMap(ctx, mapped, nil)
	}
	accepted, wwid, toolErr := l.registerPaths(ctx, unmapped)
	if len(accepted) > 0 && len(mapped) == 0 {
		// Given a WWID, multipathd creates the map regardless of find_multipaths, with all paths in one step.
		if toolErr = l.runMultipathdCommand(ctx, "add", "map", wwid); isToolFailure(toolErr) {
			// multipathd also reports a failure if it created the map under an alias.
			if current, err := l.listPaths(); err != nil {
				return nil, err
			} else if !slices.ContainsFunc(current, path.isMapped) {
				accepted = nil
			}
		}
	}
	if toolErr != nil && !isToolFailure(toolErr) {
		return nil, toolErr
	}
	return l.waitForMap(ctx, append(mapped, accepted...), toolErr)
}

// waitForMap waits until the accepted paths are in a map. multipathd defers a path while udev processes a new map.
func (l *lun) waitForMap(ctx context.Context, paths []path, toolErr error) (joined []path, err error) {
	if _, err := task.Poll(ctx, udevTimeout, func() (_ bool, err error) {
		for i, p := range paths {
			paths[i], err = l.readPath(p.session)
			if err != nil {
				return false, err
			}
		}
		joined = filterPaths(paths, path.isMapped)
		return len(joined) == len(paths), nil
	}); err != nil {
		return nil, err
	}
	switch {
	case len(joined) == 0 && ctx.Err() != nil:
		return nil, errdefs.ContextErrorf(ctx, attach.ErrNotFound, "multipathd has not created a map for %s yet", l)
	case len(joined) == 0 && toolErr == nil:
		return nil, l.newNoMapError(errors.New("the paths were not added to a map"))
	case len(joined) == 0:
		return nil, l.newNoMapError(toolErr)
	}
	for _, p := range joined {
		if !p.matchesMapWWID() || p.mapDevice.Number != joined[0].mapDevice.Number {
			return nil, errdefs.Errorf(attach.ErrConflict, "multipathd added %s to %s (%s), the map of another disk; check uid_attribute in multipath.conf", p, p.mapDevice.Path, p.mapDevice.ID)
		}
	}
	return joined, nil
}

func (l *lun) newNoMapError(cause error) error {
	return errdefs.Errorf(attach.ErrNotSetUp, "multipathd did not create a map for %s: %w; check that multipathd is running and that multipath.conf does not blacklist the disk, "+
		"or specify one portal and set Multipath to false", l, cause)
}

// deleteMap deletes the named map. It fails with attach.ErrBusy if the map is still open after timeout.
func (l *lun) deleteMap(ctx context.Context, mapped attach.Device, name string, timeout time.Duration) error {
	var toolErr error
	if deadline, hasDeadline := ctx.Deadline(); hasDeadline { // Reserve time to identify the holder.
		timeout = max(time.Millisecond, min(timeout, time.Until(deadline)/2))
	}
	gone, err := task.Poll(ctx, timeout, func() (bool, error) {
		// multipathd is faster. "multipath -f" handles a map that no daemon tracks.
		if toolErr = l.runMultipathdCommand(ctx, "del", "map", name); isToolFailure(toolErr) {
			toolErr = l.runMultipath(ctx, "-f", name)
		}
		if toolErr != nil && exitStatus(toolErr) == 0 {
			return false, toolErr
		}
		current, err := l.host.IsCurrent(mapped)
		return !current, err
	})
	if gone || err != nil {
		return err
	}
	return l.host.NewBusyError(mapped, toolErr)
}
