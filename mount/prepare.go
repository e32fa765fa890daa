package mount

import (
	"cmp"
	"context"
	"errors"
	"syscall"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/internal/errdefs"
	"github.com/blockdock/blockdock/internal/ondisk/formatmarker"
	"github.com/blockdock/blockdock/internal/ondisk/probe"
	"github.com/blockdock/blockdock/internal/ondisk/superblock"
	"github.com/blockdock/blockdock/internal/sys"
	"github.com/blockdock/blockdock/internal/task"
)

func (p mountPlan) buildResult(probed probe.Result, disk blockdock.DiskInfo) Mounted {
	readOnly := disk.ReadOnly || p.options.Has(sys.ReadOnly)
	return Mounted{Contents: probed.Contents, ReadOnly: readOnly, CanGrow: !readOnly && probed.Mountable() && probed.Filesystem.CanGrowTo(disk.Size)}
}

// probeAndCheck probes the disk, and fails as checkContents does.
func (p mountPlan) probeAndCheck(ctx context.Context, disk blockdock.Disk, mayFormat bool) (probe.Result, error) {
	probed, err := probe.Disk(ctx, disk, p.Format.Noise)
	if err != nil {
		return probed, err
	}
	return probed, p.checkContents(probed, disk.Info().Path, mayFormat)
}

func (p mountPlan) acceptsType(fsType string) bool {
	// The ext4 driver also mounts ext2 and ext3.
	return p.FSType == "" || p.FSType == fsType || p.FSType == "ext4" && superblock.IsExt(fsType)
}

// checkContents fails unless the device holds the requested filesystem or, if mayFormat, is formattable.
func (p mountPlan) checkContents(probed probe.Result, device string, mayFormat bool) error {
	switch {
	case probed.Formattable() && mayFormat:
	case probed.Formattable():
		return errdefs.Errorf(ErrNoFilesystem, "%s has no filesystem (probe result: %v), and is read-only or has NeverFormat or UUID set; check that this is the right disk", device, probed.Contents)
	case !probed.Mountable() || !p.acceptsType(probed.Type):
		return &OccupiedError{Device: device, Contents: probed.Contents, Wanted: cmp.Or(p.FSType, "a filesystem")}
	case p.UUID != "" && p.UUID != probed.UUID:
		return &OccupiedError{Device: device, Contents: probed.Contents, Wanted: "filesystem " + p.UUID + " (its UUID is " + probed.UUID + ")"}
	}
	return nil
}

// prepareDevice implements Format and Check: it is MountDevice without the mount.
func (s *System) prepareDevice(ctx context.Context, verb, device string, filesystem Filesystem) error {
	p, err := newMountPlan(filesystem)
	if err != nil {
		return err
	}
	_, err = s.withOpenDisk(ctx, verb, device, func(ctx context.Context, disk blockdock.Disk) (Mounted, error) {
		_, result, err := s.prepareFilesystem(ctx, disk, p)
		return result, err
	})
	return err
}

// prepareFilesystem formats or checks the disk as p requires. A clean filesystem needs only a probe and no lock.
func (s *System) prepareFilesystem(ctx context.Context, disk blockdock.Disk, p mountPlan) (probe.Result, Mounted, error) {
	if disk.Info().ReadOnly || p.options.Has(sys.ReadOnly) {
		probed, err := p.probeAndCheck(ctx, disk, false)
		return probed, p.buildResult(probed, disk.Info()), err
	}
	probed, err := probe.Identify(ctx, disk)
	if err != nil {
		return probed, Mounted{}, err
	}
	if probed.Mountable() && len(probed.Markers) == 0 && !p.Check.requiresCheck(probed.Filesystem) {
		return probed, p.buildResult(probed, disk.Info()), p.checkContents(probed, disk.Info().Path, false)
	}
	var formatted, checked bool
	err = s.withLockedDisk(ctx, disk, func(ctx context.Context, markers *formatmarker.Writer) (err error) {
		disk := markers.Disk()
		if probed, err = p.probeAndCheck(ctx, disk, !p.NeverFormat && p.UUID == ""); err != nil {
			return err
		}
		if err := markers.RequireUnclaimed(); errors.Is(err, syscall.EBUSY) && probed.Mountable() {
			return nil // If it is mounted elsewhere, the kernel shares that filesystem; if not, the mount's error lists the holders.
		} else if err != nil {
			return s.addDeviceHolders(disk, err)
		}
		if formatted = probed.Formattable(); formatted {
			return task.RunStep(ctx, "format", func() (err error) {
				probed, err = s.formatDisk(ctx, markers, probed, p)
				return err
			})
		}
		if err := markers.Clear(probed.Markers); err != nil {
			return err
		}
		if !p.Check.requiresCheck(probed.Filesystem) {
			return nil
		}
		err = task.RunStep(ctx, "check", func() error { return s.runFsck(ctx, disk, probed.Filesystem, p.Check) })
		checked = err == nil
		if p.Target != "" && p.Check == CheckIfNeeded && canMountUnchecked(ctx, disk, err) {
			s.config.Logger.WarnContext(ctx, "mounting without a check", "device", disk.Info().Path, "error", err)
			return nil
		}
		return err
	})
	if err != nil {
		return probed, Mounted{}, err
	}
	result := p.buildResult(probed, disk.Info())
	result.Formatted, result.Checked, result.CanGrow = formatted, checked, result.CanGrow && !formatted
	return probed, result, nil
}
