package iscsi

import (
	"cmp"
	"context"
	"errors"
	pathpkg "path"
	"slices"
	"strconv"
	"strings"

	"github.com/blockdock/blockdock/attach"
	"github.com/blockdock/blockdock/internal/task"
)

// multipathd handles udev events in batches, a second or more late, and identifies a path only by its kernel name.
// Until it has processed the removal of an old sda, it treats a new sda as the old disk, and then removes it from a map
// that may be in use. So a path is registered only after multipathd has dropped the previous path with that name.

// daemonPath is one line of "multipathd show paths".
type daemonPath struct{ name, address, wwid string }

func (l *lun) listDaemonPaths(ctx context.Context) (daemonPaths []daemonPath, err error) {
	reply, err := l.host.QueryMultipathd(ctx, "show", "paths", "raw", "format", "%d %i %w")
	for line := range strings.Lines(reply) {
		if fields := strings.SplitN(strings.TrimSpace(line), " ", 3); len(fields) == 3 {
			daemonPaths = append(daemonPaths, daemonPath{fields[0], fields[1], fields[2]})
		}
	}
	return daemonPaths, err
}

// purgeStaleDaemonPaths waits until multipathd lists no stale path, and returns its paths. After udevTimeout it assumes
// that an event was lost, and deletes the stale paths itself.
func (l *lun) purgeStaleDaemonPaths(ctx context.Context, isStale func(daemonPath) bool) (daemonPaths []daemonPath, err error) {
	if _, err := task.Poll(ctx, udevTimeout, func() (_ bool, err error) {
		daemonPaths, err = l.listDaemonPaths(ctx)
		return !slices.ContainsFunc(daemonPaths, isStale), err
	}); err != nil {
		return nil, err
	}
	daemonPaths = slices.DeleteFunc(daemonPaths, func(old daemonPath) bool {
		if !isStale(old) {
			return false
		}
		err = errors.Join(err, ignoreToolFailure(l.runMultipathdCommand(ctx, "del", "path", old.name)))
		return true
	})
	return daemonPaths, err
}

// waitForStalePathRemoval must run before the scan, after which old and new paths of one disk are indistinguishable.
func (l *lun) waitForStalePathRemoval(ctx context.Context) error {
	if running, err := l.mayUseMultipath(); !running {
		return err
	}
	_, err := l.purgeStaleDaemonPaths(ctx, func(old daemonPath) bool {
		if !strings.HasSuffix(old.address, ":"+strconv.Itoa(l.number)) || !strings.HasPrefix(old.name, "sd") {
			return false
		}
		device, err := l.host.Resolve("/sys/block/" + old.name + "/device")
		return attach.IsGone(err) || err == nil && pathpkg.Base(device) != old.address
	})
	return ignoreToolFailure(err)
}

// registerPaths adds the paths to multipathd. It returns the accepted paths and their WWID as multipathd formats it.
func (l *lun) registerPaths(ctx context.Context, paths []path) (accepted []path, wwid string, err error) {
	for _, p := range paths {
		if err := l.waitForUdev(ctx, p); err != nil {
			return nil, "", err
		}
	}
	daemonPaths, err := l.purgeStaleDaemonPaths(ctx, func(old daemonPath) bool {
		return slices.ContainsFunc(paths, func(p path) bool {
			return p.identity.Name == old.name && (pathpkg.Base(p.dir) != old.address || !p.mayHaveWWID(old.wwid))
		})
	})
	if err != nil {
		return nil, "", err
	}
	lookUpWWID := func(p path) string {
		if i := slices.IndexFunc(daemonPaths, func(known daemonPath) bool { return known.name == p.identity.Name }); i >= 0 {
			return daemonPaths[i].wwid
		}
		return ""
	}
	var toolErr error
	for _, p := range paths {
		if lookUpWWID(p) == "" {
			switch reply, err := l.host.QueryMultipathd(ctx, "add", "path", p.identity.Name); {
			case isToolFailure(err) || reply == "blacklisted":
				toolErr = err
				continue
			case err != nil:
				return nil, "", err
			}
		}
		accepted, wwid = append(accepted, p), cmp.Or(wwid, lookUpWWID(p))
	}
	if wwid == "" && len(accepted) > 0 && (l.multipath || len(paths) > 1) {
		daemonPaths, err = l.listDaemonPaths(ctx)
		if wwid = lookUpWWID(accepted[0]); wwid == "" {
			return nil, "", err
		}
	}
	return accepted, wwid, toolErr
}
