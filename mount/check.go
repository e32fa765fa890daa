package mount

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/internal/errdefs"
	"github.com/blockdock/blockdock/internal/ondisk/probe"
	"github.com/blockdock/blockdock/internal/ondisk/superblock"
	"github.com/blockdock/blockdock/internal/sys"
)

// CheckPolicy determines when e2fsck runs on ext2, ext3 and ext4. It makes only the repairs that are safe without
// confirmation (e2fsck -p), and never runs on a device that is mounted or read-only. xfs and btrfs check themselves and
// replay their logs as they mount.
type CheckPolicy int

// The policies.
const (
	// CheckIfNeeded runs e2fsck when the superblock shows that it is needed: a journal to replay, recorded
	// errors, or a check that is due. If e2fsck cannot check the filesystem, MountDevice leaves it to the kernel.
	CheckIfNeeded CheckPolicy = iota
	// CheckAlways reads the whole filesystem every time.
	CheckAlways
	// CheckNever leaves everything to the kernel.
	CheckNever
)

func (p CheckPolicy) requiresCheck(f superblock.Filesystem) bool {
	return p == CheckAlways && superblock.IsExt(f.Type) || p == CheckIfNeeded && f.NeedsCheck(time.Now().Unix())
}

// Check checks and repairs the filesystem on a device, as the policy says. Errors that remain match ErrCorrupt.
// Canceling ctx ends the wait but does not kill e2fsck.
func (s *System) Check(ctx context.Context, device string, policy CheckPolicy) error {
	return s.prepareDevice(ctx, "check", device, Filesystem{Check: policy, NeverFormat: true})
}

// The bits of e2fsck's exit status.
const (
	fsckCorrected        = 1
	fsckRebootRequired   = 2 // Only for a mounted root filesystem.
	fsckUncorrected      = 4
	fsckOperationalError = 8
)

// isFsckTooOld reports whether e2fsck stopped at a feature that it does not know. It then exits with 8 or 12, as it
// does for other failures.
func isFsckTooOld(failure *ToolError) bool {
	return failure.Signal == 0 && failure.Status&fsckOperationalError != 0 && strings.Contains(failure.Message, "Get a newer version of e2fsck")
}

// canMountUnchecked reports whether checkErr only indicates that e2fsck cannot check the filesystem, so that the kernel
// decides.
func canMountUnchecked(ctx context.Context, disk blockdock.Disk, checkErr error) bool {
	failure, isToolError := errors.AsType[*ToolError](checkErr)
	switch {
	case isToolError && isFsckTooOld(failure):
		return true
	case isToolError && failure.Signal == 0 && failure.Status&fsckOperationalError != 0, errors.Is(checkErr, ErrToolMissing):
		// The kernel replays the journal and frees orphans by itself, but repairs nothing.
		probed, err := probe.Identify(ctx, disk)
		return err == nil && probed.Mountable() && !probed.Filesystem.NeedsRepair
	}
	return false
}

func (s *System) runFsck(ctx context.Context, disk blockdock.Disk, f superblock.Filesystem, policy CheckPolicy) error {
	device := disk.Info().Path
	if size := disk.Info().Size; f.Size > size && !f.BadChecksum { // e2fsck would report it as corruption.
		return errdefs.Errorf(ErrTruncated, "check %s: the filesystem has %d bytes and the device only %d; restore it to a device of at least that size", device, f.Size, size)
	}
	if f.BadChecksum {
		if err := s.repairTornSuperblock(ctx, disk); err != nil {
			return err
		}
	}
	command := blockdock.Command{Name: "e2fsck", Args: []string{"-p"}}
	if policy == CheckAlways {
		command.Args = append(command.Args, "-f")
	}
	command.Args = append(command.Args, "-C", "1", device)
	command.OnOutput = func(added []byte) {
		if progress, found := parseLastProgress(added); found {
			progress.Subject = device
			s.config.Progress(progress)
		}
	}
	release, err := s.tools.Acquire(ctx, command.Name)
	if err != nil {
		return err
	}
	defer release()
	s.config.Logger.InfoContext(ctx, "checking", "device", device)
	out, err := s.backend.Run(ctx, command)
	var failure *ToolError
	if !errors.As(err, &failure) {
		return err
	}
	out.Stdout = stripProgressLines(out.Stdout)
	failure = sys.NewToolError(command, out, failure.Status, failure.Signal)
	switch {
	case failure.Signal == 0 && failure.Status&^(fsckCorrected|fsckRebootRequired) == 0:
		s.config.Logger.WarnContext(ctx, "repaired", "device", device, "report", failure.Message)
		return nil
	case isFsckTooOld(failure):
		return errdefs.Errorf(ErrToolMissing, "%s has a feature that this e2fsck does not know, and was not checked; install a newer e2fsprogs: %w", device, failure)
	case failure.Signal == 0 && failure.Status&fsckUncorrected != 0:
		return errdefs.Errorf(ErrCorrupt, "%s requires manual fsck and was not mounted; snapshot it, then run e2fsck -f on it: %w", device, failure)
	case failure.Signal == 0 && f.BadChecksum:
		return errdefs.Errorf(ErrCorrupt, "the superblock of %s has a wrong checksum and no matching backup, "+
			"so the device was not mounted; snapshot it, then run e2fsck -f on it: %w", device, failure)
	}
	return fmt.Errorf("e2fsck on %s did not finish, so the device was not mounted: %w", device, failure)
}

// parseProgressLine parses a line of e2fsck -C: "pass done total device".
func parseProgressLine(line []byte) (Progress, bool) {
	const passes, scale = 5, 100
	var pass, done, total int64
	if _, err := fmt.Sscanf(string(line), "%d %d %d /", &pass, &done, &total); err != nil || total <= 0 {
		return Progress{}, false
	}
	return Progress{Work: "check", Done: (pass-1)*scale + done*scale/total, Total: passes * scale}, true
}

func parseLastProgress(output []byte) (last Progress, found bool) {
	for line := range bytes.Lines(output) {
		if progress, ok := parseProgressLine(line); ok {
			last, found = progress, true
		}
	}
	return last, found
}

func stripProgressLines(output []byte) (rest []byte) {
	for line := range bytes.Lines(output) {
		if _, ok := parseProgressLine(line); !ok {
			rest = append(rest, line...)
		}
	}
	return rest
}
