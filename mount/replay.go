package mount

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"syscall"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/internal/blockdev/holders"
	"github.com/blockdock/blockdock/internal/blockdev/overlay"
	"github.com/blockdock/blockdock/internal/errdefs"
	"github.com/blockdock/blockdock/internal/ondisk/probe"
	"github.com/blockdock/blockdock/internal/sys"
	"github.com/blockdock/blockdock/internal/task/lock"
)

// mountReplayed mounts a dirty filesystem read-only with all its committed data: through an overlay, or else in place.
func (s *System) mountReplayed(ctx context.Context, r request, p mountPlan, disk blockdock.Disk) error {
	info := disk.Info()
	overlayErr := s.mountThroughOverlay(ctx, r, disk)
	if !errors.Is(overlayErr, errNoOverlay) {
		return overlayErr
	}
	if err := s.checkUnclaimed(ctx, disk); errors.Is(err, syscall.EBUSY) {
		return s.shareMountedFilesystem(ctx, r, info, err)
	} else if err != nil {
		return err
	}
	reason := "the device is write-protected"
	if p.MultiNode {
		reason = "other nodes may have the device mounted"
	} else if !info.ReadOnly {
		s.config.Logger.WarnContext(ctx, "replaying the journal in place for a read-only mount", "device", info.Path, "reason", overlayErr)
		return s.mountInKernel(ctx, r, info.Number)
	}
	return errdefs.Errorf(ErrReplayRequired, "%s: the journal holds committed data and cannot be replayed in place, since %s, or into an overlay (%v); "+
		"load the dm_snapshot module, or mount the filesystem writable once, or add the option norecovery to read it without that data", r, reason, overlayErr)
}

// errNoOverlay is the kind of a failure to create an overlay, after which the device itself may still be mounted.
var errNoOverlay = errors.New("no overlay")

func (s *System) mountThroughOverlay(ctx context.Context, r request, disk blockdock.Disk) error {
	info := disk.Info()
	// Replay would mark the journal clean, or change the other devices, while the writes to this device are discarded
	// with the overlay.
	if filesystem, err := probe.ReadSuperblock(disk, r.FSType); err != nil {
		return errdefs.Errorf(ErrUnreadable, "%s: %w; check the disk's connection and retry", r, err)
	} else if filesystem.MultiDevice {
		return errdefs.Errorf(errNoOverlay, "the filesystem has an external journal or more devices")
	}
	held, err := lock.Wait(ctx, "device "+info.Path, disk.TryLock)
	if err != nil {
		return err
	}
	defer held.Unlock()
	upper, err := overlay.Open(ctx, s.backend, info)
	if errors.Is(err, syscall.EBUSY) && s.checkUnclaimed(ctx, disk) == nil { // The claim was transient.
		upper, err = overlay.Open(ctx, s.backend, info)
	}
	switch {
	case errors.Is(err, errors.ErrUnsupported):
		return errdefs.Errorf(errNoOverlay, "%w", err)
	case errors.Is(err, syscall.EBUSY):
		return s.shareMountedFilesystem(ctx, r, info, err)
	case err != nil:
		return wrapSyscallError(r.String()+": create an overlay for the journal replay", err)
	}
	// A second mount finds the journal replayed and the overlay protected.
	if err = s.mountStackedDevice(ctx, r, upper.Info()); err == nil {
		// This only stops other programs from remounting it writable. Remount has its own check.
		if err := s.backend.ProtectMap(upper.Info().Path); err != nil {
			s.config.Logger.WarnContext(ctx, "could not write-protect the overlay", "device", info.Path, "reason", err)
		}
	}
	_ = upper.Close()
	if err != nil {
		return errors.Join(err, overlay.Overlay{Number: upper.Info().Number, Origin: info.Number}.WaitForRemoval(ctx, s.backend))
	}
	return nil
}

// shareMountedFilesystem mounts a dirty device that is claimed. The kernel shares a mounted filesystem whatever the new
// options are, so that one must be known to have replayed its journal.
func (s *System) shareMountedFilesystem(ctx context.Context, r request, disk blockdock.DiskInfo, busy error) error {
	table, err := s.backend.MountTable()
	if err != nil {
		return wrapSyscallError(r.String(), err)
	}
	source := s.findMapperPath(disk.Path, disk.Number)
	if slices.ContainsFunc(table, func(entry Entry) bool {
		return (entry.Filesystem == disk.Number || entry.Source == source) && !slices.ContainsFunc(strings.Split(entry.FSOptions, ","), disablesReplay)
	}) {
		return s.mountInKernel(ctx, r, disk.Number)
	}
	return fmt.Errorf("%s: replay the journal: %w", r, holders.NewDeviceBusyError(s.backend, disk.Path, disk.Number, busy))
}

// removeOrphanedOverlay removes an overlay that a killed process has left on device, whose node is at path, and reports
// whether it did.
func (s *System) removeOrphanedOverlay(ctx context.Context, path string, device Number) bool {
	disk, err := s.openExpected(path, device)
	if err != nil {
		return false
	}
	defer disk.Close()
	held, err := disk.TryLock() // A live mount holds this lock while it creates an overlay.
	if err != nil {
		return false
	}
	defer held.Unlock()
	removed, err := overlay.RemoveOrphan(ctx, s.backend, disk.Info().Number)
	return removed && err == nil
}

// unmountAndRelease calls unmount for the mount that stat describes. If that was the last user of an overlay, it waits
// until the device below is free.
func (s *System) unmountAndRelease(ctx context.Context, stat sys.MountStat, unmount func() error) error {
	var overlays []overlay.Overlay
	switch {
	case !stat.Node.IsZero() || stat.Filesystem.Major == loopMajor:
	case stat.Filesystem.Major != 0:
		if o, found, _ := overlay.Describe(s.backend, stat.Filesystem); found {
			overlays = append(overlays, o)
		}
	case stat.FSType == "btrfs" || stat.FSType == "": // Finding its device would require a call into the filesystem.
		overlays, _ = overlay.List(s.backend)
	}
	if err := unmount(); err != nil {
		return err
	}
	for _, o := range overlays {
		if err := o.WaitForRemoval(ctx, s.backend); err != nil {
			return err
		}
	}
	return nil
}
