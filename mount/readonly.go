package mount

import (
	"context"
	"errors"
	"slices"
	"strings"
	"syscall"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/internal/blockdev/overlay"
	"github.com/blockdock/blockdock/internal/errdefs"
	"github.com/blockdock/blockdock/internal/ondisk/superblock"
	"github.com/blockdock/blockdock/internal/sys"
)

func (s *System) mountPrepared(ctx context.Context, r request, p mountPlan, disk blockdock.Disk, f superblock.Filesystem) error {
	if f.Type == "xfs" {
		r = r.withOption("nouuid") // A clone has its origin's UUID. The kernel still mounts one device only once.
	}
	replayDisabled := slices.ContainsFunc(r.options.Data, disablesReplay)
	switch {
	case !r.options.Has(sys.ReadOnly) || p.likeMount8:
	case f.Type == "xfs" && !replayDisabled:
		err := s.mountXFSReadOnly(ctx, r, p, disk)
		if errors.Is(err, ErrBusy) && s.thawUnreachable(r, disk.Info().Number) { // The log of a frozen xfs is dirty.
			return s.mountXFSReadOnly(ctx, r, p, disk)
		}
		return err
	case f.Dirty && !replayDisabled:
		return s.mountReplayed(ctx, r, p, disk)
	case f.Orphans && !disk.Info().ReadOnly && s.checkUnclaimed(ctx, disk) == nil:
		// No option keeps ext from freeing orphans, but a write-protected device does.
		return s.mountThroughReadOnlyLoop(ctx, r)
	}
	return s.mountInKernel(ctx, r, disk.Info().Number)
}

// disablesReplay reports whether a mount option makes the kernel ignore the journal.
func disablesReplay(option string) bool {
	if modes, found := strings.CutPrefix(option, "rescue="); found {
		return slices.ContainsFunc(strings.Split(modes, ":"), func(mode string) bool { return mode == "nologreplay" || mode == "all" })
	}
	return option == "norecovery" || option == "noload" || option == "nologreplay"
}

// mountXFSReadOnly lets the kernel determine whether the log is clean, which the superblock does not record: xfs
// refuses a write-protected device if it is not.
func (s *System) mountXFSReadOnly(ctx context.Context, r request, p mountPlan, disk blockdock.Disk) error {
	device := disk.Info().Number
	if disk.Info().ReadOnly {
		if err := s.mountInKernel(ctx, r, device); !errors.Is(err, ErrReplayRequired) && !errors.Is(err, ErrBusy) {
			return err
		}
		return s.mountReplayed(ctx, r, p, disk)
	}
	switch err := s.mountThroughReadOnlyLoop(ctx, r); {
	case err == nil:
		// A loop device does not claim the device below it, so this mount would not exclude a writer.
		if err := retryWhileBusy(ctx, func() error { return s.backend.Unmount(r.Target, 0) }); err != nil {
			return wrapSyscallError(r.String(), err)
		}
	case errors.Is(err, syscall.EPERM) && errors.Is(err, ErrBadOption): // xfs checks the quota options after the log.
	case errors.Is(err, ErrReplayRequired) || errors.Is(err, errNoLoopDevice):
		return s.mountReplayed(ctx, r, p, disk)
	default:
		return err
	}
	// Without the option, xfs writes to its log even if that is clean.
	return s.mountInKernel(ctx, r.withOption("norecovery"), device)
}

var errNoLoopDevice = errdefs.NewKind(blockdock.CodeFailedPrecondition, "no loop device")

// mountThroughReadOnlyLoop mounts a read-only loop device over r.Source, which is detached with the mount.
func (s *System) mountThroughReadOnlyLoop(ctx context.Context, r request) error {
	loop, err := s.backend.AttachLoop(blockdock.LoopRequest{Backing: r.Source, Tag: readOnlyLoopTag, ReadOnly: true, AutoClear: true})
	if sys.IsGone(err) {
		return errdefs.Errorf(errNoLoopDevice, "%s: %w", r, err)
	} else if err != nil {
		return wrapSyscallError(r.String(), err)
	}
	defer loop.Close()
	return s.mountStackedDevice(ctx, r, loop.Info())
}

// mountStackedDevice mounts a device that is stacked on r.Source.
func (s *System) mountStackedDevice(ctx context.Context, r request, upper blockdock.DiskInfo) error {
	origin := r.Source
	r.Source = upper.Path
	return errdefs.Prefix(origin+" through "+upper.Path, s.mountInKernel(ctx, r, upper.Number))
}

const (
	readOnlyLoopTag = "blockdock read-only mount"
	loopMajor       = 7
)

// resolveBackingDevice returns the device behind a read-only mount, which differs if mountPrepared has put a loop
// device or an overlay over it.
func (s *System) resolveBackingDevice(device Number) (Number, error) {
	if device.IsZero() {
		return device, nil
	}
	if device.Major != loopMajor {
		o, found, err := overlay.Describe(s.backend, device)
		if !found {
			return device, err
		}
		return o.Origin, nil
	}
	if readOnlyAttribute, err := s.sysfs().Attribute(device, "ro"); err != nil || readOnlyAttribute != "1" {
		return device, err
	}
	loop, err := s.sysfs().Describe(device)
	if err != nil {
		return device, err
	}
	// Without root the tag cannot be read, and the loop device itself is reported.
	if status, err := s.backend.LoopStatus(loop.Path); err == nil && status.Tag == readOnlyLoopTag {
		return status.Node, nil
	}
	return device, nil
}
