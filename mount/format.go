package mount

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"uuid"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/internal/errdefs"
	"github.com/blockdock/blockdock/internal/ondisk/blank"
	"github.com/blockdock/blockdock/internal/ondisk/formatmarker"
	"github.com/blockdock/blockdock/internal/ondisk/probe"
	"github.com/blockdock/blockdock/internal/ondisk/superblock"
)

// Format makes a filesystem on a blank device, or finishes a format that was interrupted, on this node or another. It
// succeeds without a change if the device holds that type already, and fails with ErrOccupied if it holds anything
// else. An empty type accepts any of ext2, ext3, ext4, xfs and btrfs, and makes ext4.
//
// Canceling ctx ends the wait but does not kill mkfs. The device stays locked until mkfs exits, even if this process
// dies.
func (s *System) Format(ctx context.Context, device, fsType string, options FormatOptions) error {
	return s.prepareDevice(ctx, "format", device, Filesystem{FSType: fsType, Format: options, Check: CheckNever})
}

// AbandonFormat clears the markers that identify an unfinished format. Call it before exposing a device as raw block,
// so that data written later is never mistaken for the output of an interrupted mkfs.
func (s *System) AbandonFormat(ctx context.Context, device string) error {
	_, err := s.withOpenDisk(ctx, "abandon the format of", device, func(ctx context.Context, disk blockdock.Disk) (struct{}, error) {
		probed, err := probe.Markers(disk)
		if err != nil || len(probed.Markers) == 0 {
			return struct{}{}, err
		}
		return struct{}{}, s.withLockedDisk(ctx, disk, func(_ context.Context, markers *formatmarker.Writer) error {
			if err := markers.RequireUnclaimed(); err != nil {
				return s.addDeviceHolders(disk, err)
			}
			if probed, err = probe.Markers(markers.Disk()); err != nil {
				return err
			}
			return markers.Clear(probed.Markers)
		})
	})
	return err
}

// formatDisk runs mkfs on a locked, unclaimed disk for which before is Formattable, and returns the new probe result.
func (s *System) formatDisk(ctx context.Context, markers *formatmarker.Writer, before probe.Result, p mountPlan) (probe.Result, error) {
	disk := markers.Disk()
	info, fsType := disk.Info(), p.formatType()
	if info.Size < MinimumSize(fsType) {
		return before, errdefs.Errorf(ErrTooSmall, "%s has %d bytes and %s needs %d; make the volume larger, or choose ext4", info.Path, info.Size, fsType, MinimumSize(fsType))
	}
	plannedUUID := before.PlannedUUID // A retry reuses the UUID, which identifies what earlier attempts wrote.
	if !before.Unfinished {
		plannedUUID = uuid.NewV4()
	}
	command, err := s.buildMkfsCommand(ctx, fsType, p.Format, plannedUUID, info)
	if err != nil {
		return before, err
	}
	release, err := s.tools.Acquire(ctx, command.Name)
	if err != nil {
		return before, err
	}
	defer release()
	s.config.Logger.InfoContext(ctx, "formatting", "device", info.Path, "type", fsType, "resumed", before.Unfinished)
	if p.Format.Discard && !before.Unfinished {
		if err := discardKeepingBlank(disk); err != nil && !errors.Is(err, syscall.EOPNOTSUPP) {
			return before, err
		}
	}
	offsets := blank.Markers(info.Size)
	if superblock.IsExt(fsType) {
		offsets = slices.Compact(append(offsets, slices.Max(blank.FallbackMarkers(info.Size))))
	}
	after := before
	runTool := func() (err error) {
		if err := s.runMkfs(ctx, command); err != nil {
			return fmt.Errorf("format %s: %w", info.Path, err)
		}
		after, err = probe.Disk(ctx, disk, p.Format.Noise)
		switch {
		case err != nil:
			return err
		case !after.Mountable():
			return fmt.Errorf("%s succeeded, but %s contains %v; check FormatOptions.Extra", command.Name, info.Path, after.Contents)
		case !p.acceptsType(after.Type):
			// Without its primary superblock this is an unfinished format again, which a corrected call can finish.
			return errors.Join(describeWrongType(info, fsType, after), markers.Clear([]int64{0}))
		}
		return nil
	}
	listObsolete := func(formatErr error) []int64 {
		if formatErr == nil {
			return after.Markers
		}
		if current, err := probe.Disk(ctx, disk, p.Format.Noise); err == nil && current.HasOnlyMarkers {
			return current.Markers
		}
		return nil
	}
	err = markers.Format(offsets, plannedUUID, runTool, listObsolete)
	return after, err
}

// describeWrongType explains why mke2fs made another type of ext than fsType.
func describeWrongType(disk blockdock.DiskInfo, fsType string, actual probe.Result) error {
	if needed := minJournaledBlocks * actual.Filesystem.AllocationUnit; actual.Type == "ext2" && disk.Size < needed {
		return errdefs.Errorf(ErrTooSmall, "%s has %d bytes and %s with blocks of %d bytes needs %d for its journal; make the volume larger, or choose ext4",
			disk.Path, disk.Size, fsType, actual.Filesystem.AllocationUnit, needed)
	}
	return errdefs.Errorf(ErrInvalid, "mkfs.%s made %s on %s, not %[1]s; correct FormatOptions.Extra or the type", fsType, actual.Type, disk.Path)
}

// discardKeepingBlank discards a blank disk so that it passes the blank check throughout. Discarded space reads as
// zeros on sparse storage, but as random bytes through dm-crypt, and as anything on some disks.
func discardKeepingBlank(disk blockdock.Disk) error {
	size := disk.Info().Size
	ranges := []blockdock.Range{{Length: size}}
	if _, err := disk.Allocation(size / blank.BlockSize * blank.BlockSize); err != nil {
		ranges = blank.Subtract(ranges, blank.Ranges(size))
	}
	for _, r := range ranges {
		if err := disk.Discard(r); err != nil {
			return err
		}
	}
	return nil
}

// runMkfs runs mkfs, and retries if mkfs.btrfs fails its mount check. That check opens every mounted loop device of the
// node before any write, and fails if one is being detached.
func (s *System) runMkfs(ctx context.Context, command blockdock.Command) (err error) {
	const maxAttempts = 20
	for range maxAttempts {
		_, err = s.backend.Run(ctx, command)
		if failure, failed := errors.AsType[*ToolError](err); !failed || !strings.Contains(failure.Message, "cannot check mount status") {
			break
		}
	}
	return err
}
