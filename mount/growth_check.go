package mount

import (
	"context"
	"strings"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/internal/ondisk/probe"
)

// checkGrowth keeps result.CanGrow only if the space after the filesystem, which is mounted at p.Target, passes the blank
// check. A failed read does not fail the mount.
func (s *System) checkGrowth(ctx context.Context, disk blockdock.Disk, p mountPlan, result Mounted) Mounted {
	if !result.CanGrow {
		return result
	}
	var err error
	result.CanGrow, result.TrailingData, err = s.probeGainedSpace(ctx, disk, p)
	if err != nil {
		s.config.Logger.WarnContext(ctx, "cannot check the space after the filesystem", "device", disk.Info().Path, "error", err)
		result.CanGrow, result.TrailingData = false, true
	}
	return result
}

func (s *System) probeGainedSpace(ctx context.Context, disk blockdock.Disk, p mountPlan) (canGrow, trailingData bool, err error) {
	// A journal replay may have changed the size.
	probed, err := probe.Identify(ctx, disk)
	if err != nil {
		return false, false, err
	}
	f := probed.Filesystem
	if f.Type == "xfs" {
		// After a growth, the new size can stay in the log for as long as the filesystem is mounted.
		usage, err := s.Usage(ctx, p.Target)
		if err != nil {
			return false, false, err
		}
		f.Size = max(f.Size, usage.TotalBytes+f.LogSize)
	}
	// Grow would extend the other devices of a btrfs too, and their space has not been checked.
	if !probed.Mountable() || !f.CanGrowTo(disk.Info().Size) || f.DeviceCount > 1 {
		return false, false, nil
	}
	mapUUID, err := s.sysfs().Attribute(disk.Info().Number, "dm/uuid")
	if err != nil {
		return false, false, err
	}
	// dm-crypt decrypts unwritten space to random bytes, and data that was written through it to plaintext.
	noise := p.Format.Noise || strings.HasPrefix(mapUUID, "CRYPT-")
	trailingData, err = probe.HasTrailingData(ctx, disk, f.Size, noise)
	return !trailingData, trailingData, err
}
