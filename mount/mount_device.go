package mount

import (
	"cmp"
	"context"
	"errors"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/internal/errdefs"
	"github.com/blockdock/blockdock/internal/mountopt"
	"github.com/blockdock/blockdock/internal/ondisk/superblock"
	"github.com/blockdock/blockdock/internal/sys"
	"github.com/blockdock/blockdock/internal/validate"
)

// Filesystem specifies the device to mount, its target, and whether to format or check it first.
type Filesystem struct {
	// Device is the device's node, or a symlink to it. Target is a directory that exists.
	Device, Target string
	// FSType is ext2, ext3, ext4, xfs or btrfs. Empty accepts whichever of them is there, and makes ext4.
	FSType string
	// Options are mount options. With "ro", or on a write-protected device, nothing is formatted, repaired or
	// grown, and a journal is replayed into a temporary overlay. Without device-mapper it is replayed in place or, if the
	// device is write-protected or MultiNode, the error matches ErrReplayRequired. "norecovery" skips the journal.
	Options []string
	Format  FormatOptions
	// NeverFormat fails with ErrNoFilesystem on a blank device.
	NeverFormat bool
	Check       CheckPolicy
	// Found, if set, is the disk that devwatch found at Device. If Device now refers to another disk, the mount fails.
	Found Device
	// UUID, if set, must match the filesystem's. It implies NeverFormat.
	UUID string
	// MultiNode indicates that other nodes may have the device mounted, so a read-only mount never writes to it.
	MultiNode bool

	// likeMount8 makes a read-only mount use the device itself and replay in place, as mount(8) does.
	likeMount8 bool
}

// Mounted is the result of MountDevice.
type Mounted struct {
	Contents Contents
	ReadOnly bool
	// Formatted and Checked indicate that this call ran mkfs or e2fsck.
	Formatted, Checked bool
	// CanGrow indicates that the device has space that the filesystem does not use, and that this space passes the
	// blank check, so that Grow would overwrite nothing. It is false for a btrfs with several devices.
	CanGrow bool
	// TrailingData indicates that the device has such space, but that it fails the blank check. CanGrow is then false.
	TrailingData bool
}

// mountPlan is a validated Filesystem.
type mountPlan struct {
	Filesystem
	options mountopt.Options
}

func (p mountPlan) formatType() string { return cmp.Or(p.FSType, "ext4") }

// Validate checks every field except Device and Target, without any I/O.
func (f Filesystem) Validate() error {
	_, err := newMountPlan(f)
	return err
}

func newMountPlan(f Filesystem) (mountPlan, error) {
	f.FSType, f.UUID = normalizeFSType(f.FSType), validate.Normalize(f.UUID)
	options, err := mountopt.Parse(f.Options)
	p := mountPlan{f, options}
	switch {
	case err != nil:
	case !superblock.IsSupported(p.formatType()):
		err = errdefs.Errorf(ErrInvalid, "filesystem type %.40q is not ext2, ext3, ext4, xfs or btrfs", f.FSType)
	case options.NeedsMount8 || options.Has(sys.Bind|sys.Remount|sys.Move):
		err = errdefs.Errorf(ErrInvalid, "bind, remount, move, loop, verity and X-mount options do not apply to a device's filesystem")
	case f.Check < CheckIfNeeded || f.Check > CheckNever:
		err = errdefs.Errorf(ErrInvalid, "check policy %d does not exist", f.Check)
	default:
		_, err = f.Format.buildArguments(p.formatType())
	}
	return p, err
}

// MountDevice mounts the filesystem on a device. It formats the device first if it is blank, or holds an interrupted
// format, and checks it as the policy says. A device that holds anything else is left untouched, and so is one that
// cannot be read. An xfs clone can be mounted while its origin is.
//
// It succeeds without a change if the device is mounted at the target already.
func (s *System) MountDevice(ctx context.Context, filesystem Filesystem) (Mounted, error) {
	p, err := newMountPlan(filesystem)
	if err = cmp.Or(err, validate.Path("the target", filesystem.Target)); err != nil {
		return Mounted{}, err
	}
	return s.withOpenDisk(ctx, "mount", p.Device, func(ctx context.Context, disk blockdock.Disk) (Mounted, error) {
		info := disk.Info()
		if !p.Found.Number.IsZero() {
			expected := p.Found
			expected.Path = cmp.Or(expected.Path, p.Device)
			if err := s.sysfs().Verify(expected, info); err != nil {
				return Mounted{}, err
			}
		}
		switch {
		case info.ReadOnly && p.options.Clear&sys.ReadOnly != 0:
			return Mounted{}, errdefs.Errorf(ErrReadOnly, "%s is write-protected; attach it writable, or mount it with ro", info.Path)
		case info.ReadOnly:
			p.options.Set |= sys.ReadOnly
		}
		r := request{Spec{Source: info.Path, Target: p.Target}, p.options}
		unlock, err := s.lockTarget(ctx, p.Target)
		if err != nil {
			return Mounted{}, err
		}
		defer unlock()
		done, err := s.isMountedAlready(ctx, r, info.Number)
		if err != nil {
			return Mounted{}, err
		}
		if done {
			probed, err := p.probeAndCheck(ctx, disk, false)
			if errors.Is(err, ErrOccupied) {
				err = errdefs.Errorf(ErrConflict, "%s: the device is already mounted at the target, as %v", r, probed.Contents)
			}
			if err != nil {
				return Mounted{Contents: probed.Contents}, err
			}
			return s.checkGrowth(ctx, disk, p, p.buildResult(probed, info)), nil
		}
		probed, result, err := s.prepareFilesystem(ctx, disk, p)
		if err != nil {
			return result, err
		}
		if ctx.Err() != nil {
			return result, errdefs.ContextErrorf(ctx, nil, "%s: the filesystem is ready and was not mounted; retry", r)
		}
		r.FSType = cmp.Or(p.FSType, probed.Type)
		if err := s.mountPrepared(ctx, r, p, disk, probed.Filesystem); err != nil {
			return result, err
		}
		return s.checkGrowth(ctx, disk, p, result), s.finishMount(r, true)
	})
}
