package mount

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"syscall"
	"time"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/internal/errdefs"
	"github.com/blockdock/blockdock/internal/mounttable"
	"github.com/blockdock/blockdock/internal/sys"
	"github.com/blockdock/blockdock/internal/task"
	"github.com/blockdock/blockdock/internal/validate"
)

type (
	// Usage is the space and inode usage of a filesystem.
	Usage = blockdock.Usage
	// Entry is one line of the mount table, with escapes decoded.
	Entry = blockdock.MountEntry
)

// State is what Inspect found at a path. The zero value comes only with an error.
type State int

// The states of a path.
const (
	// Absent means that the path does not exist.
	Absent State = iota + 1
	// NotMounted means that it exists and is not a mount point.
	NotMounted
	// Healthy means that it is a mount point whose filesystem responds.
	Healthy
	// Broken means that it is a mount point whose filesystem returns errors or does not respond.
	Broken
)

func (s State) String() string {
	if s < Absent || s > Broken {
		return "unknown"
	}
	return [...]string{"absent", "not mounted", "healthy", "broken"}[s-Absent]
}

// Info describes a path. Only State is set unless it is a mount point.
type Info struct {
	State State
	// Device is the block device under the filesystem or, if Block, the device whose node is bound here. It is zero
	// for a filesystem without one, and for a broken btrfs.
	Device Number
	Block  bool
	// FSType may be empty if the mount is broken. Before Linux 6.8, ext2 and ext3 show as ext4.
	FSType string
	// ReadOnly indicates that the mount or its filesystem is. It is known only if the mount is healthy.
	ReadOnly bool
	// Usage is set if the mount is healthy and not Block.
	Usage Usage
	// Cause is the reason that the mount is broken. It matches ErrBroken.
	Cause error

	stat  sys.MountStat
	flags sys.Flags
}

// Mounted reports whether the path is a mount point, healthy or broken.
func (i Info) Mounted() bool { return i.State == Healthy || i.State == Broken }

// Inspect describes the top mount at a path, binds within one filesystem included. It does not read the mount table
// unless the mount is broken. An unresponsive filesystem costs at most Config.AnswerTimeout, and one goroutine however
// often it is inspected.
func (s *System) Inspect(ctx context.Context, path string) (Info, error) {
	if err := validate.Path("the path", path); err != nil {
		return Info{}, err
	}
	return task.Call(ctx, s.config.Timeout, "inspect "+path, func(ctx context.Context) (Info, error) { return s.inspect(ctx, path) })
}

func (s *System) inspect(ctx context.Context, path string) (Info, error) {
	return task.CallInNamespace(ctx, s.config.Namespace, func(ctx context.Context) (Info, error) { return s.inspectInNamespace(ctx, path) })
}

// inspectInNamespace accepts a result only if the same mount is at path afterwards. Otherwise the result may describe
// the parent directory.
func (s *System) inspectInNamespace(ctx context.Context, path string) (Info, error) {
	var (
		previous     sys.MountStat
		previousInfo Info
		previousErr  error
	)
	for {
		stat, err := s.statMount(path)
		switch {
		case sys.IsAbsent(err):
			return Info{State: Absent}, nil
		case err != nil:
			return Info{}, wrapSyscallError("inspect "+path, err)
		case !stat.Mounted:
			return Info{State: NotMounted, stat: stat}, nil
		case stat == previous:
			return previousInfo, previousErr
		case previous.Mounted && ctx.Err() != nil:
			return Info{}, errdefs.ContextErrorf(ctx, nil, "inspect %s: the mount changed during every attempt", path)
		}
		previous = stat
		previousInfo, previousErr = s.describeMount(ctx, path, stat)
	}
}

func (s *System) describeMount(ctx context.Context, path string, stat sys.MountStat) (Info, error) {
	info := Info{State: Healthy, Device: stat.Node, Block: !stat.Node.IsZero(), FSType: stat.FSType, stat: stat}
	if !info.Block && stat.Filesystem.Major != 0 {
		info.Device = stat.Filesystem
	}
	fsStat, err := s.statFSWithTimeout(ctx, path, stat)
	if errors.Is(err, ErrBroken) {
		info.State, info.Cause, info.FSType = Broken, err, cmp.Or(fsStat.FSType, stat.FSType)
		if !info.Block {
			info.Device, _ = s.resolveBackingDevice(info.Device) // After an error it is the mounted device.
		}
		return info, nil
	} else if err != nil {
		return Info{}, err
	}
	info.FSType, info.flags, info.ReadOnly = fsStat.FSType, fsStat.Flags, fsStat.Flags&sys.ReadOnly != 0
	if info.Block {
		return info, nil
	}
	info.Device, info.Usage = fsStat.Device, fsStat.Usage
	if info.ReadOnly {
		info.Device, err = s.resolveBackingDevice(info.Device)
		if err != nil {
			return Info{}, wrapSyscallError("inspect "+path, err)
		}
	}
	return info, nil
}

// isBrokenMountError reports whether err indicates a failed filesystem rather than a caller's mistake.
func isBrokenMountError(err error) bool {
	return isAnyOf(err, syscall.EIO, syscall.ENOTCONN, syscall.ESTALE, syscall.EHOSTDOWN, syscall.EHOSTUNREACH,
		syscall.ECONNABORTED, syscall.ETIMEDOUT, syscall.ENODEV, syscall.EROFS)
}

// statMount calls StatMount, and falls back to the mount table if name cannot be resolved, as with a stale NFS mount.
func (s *System) statMount(name string) (sys.MountStat, error) {
	stat, err := s.backend.StatMount(name)
	if !isBrokenMountError(err) {
		return stat, err
	}
	target, parentErr := mounttable.ResolveParent(s.backend, name)
	if parentErr != nil {
		return stat, err
	}
	entry, found, tableErr := s.findTopEntry(target)
	if !found {
		return stat, errors.Join(err, tableErr)
	}
	return sys.MountStat{Mounted: true, MountID: uint64(entry.ID), Filesystem: entry.Filesystem, FSType: entry.FSType}, nil
}

// statFSWithTimeout calls StatFS. The error matches ErrBroken if the filesystem has failed, or does not respond within
// Config.AnswerTimeout.
func (s *System) statFSWithTimeout(ctx context.Context, path string, stat sys.MountStat) (fsStat sys.FSStat, err error) {
	if stat.IsLocal() {
		fsStat, err = s.backend.StatFS(path, stat)
	} else {
		flight, _ := s.pendingStats.Start(stat, path, func() (sys.FSStat, error) { return s.backend.StatFS(path, stat) })
		timeout := s.config.AnswerTimeout - time.Since(flight.StartTime)
		if deadline, bounded := ctx.Deadline(); bounded {
			timeout = min(timeout, time.Until(deadline)/2)
		}
		select {
		case <-flight.Done():
			fsStat, err = flight.Wait()
		case <-time.After(timeout):
			err = fmt.Errorf("statfs has not returned after %v: %w", time.Since(flight.StartTime).Round(time.Millisecond), syscall.ETIMEDOUT)
		case <-ctx.Done():
			return fsStat, errdefs.ContextErrorf(ctx, nil, "the filesystem at %s has not responded", path)
		}
	}
	if isBrokenMountError(err) {
		return fsStat, errdefs.Errorf(ErrBroken, "the mount at %s is broken: %w; restore its disk or server, then unmount and mount it again", path, err)
	}
	return fsStat, wrapSyscallError("inspect "+path, err)
}

// Usage returns the space and inode usage of the filesystem that contains path.
func (s *System) Usage(ctx context.Context, path string) (Usage, error) {
	if err := validate.Path("the path", path); err != nil {
		return Usage{}, err
	}
	return task.Call(ctx, s.config.Timeout, "measure "+path, func(ctx context.Context) (Usage, error) {
		stat, err := s.statMount(path)
		if err != nil {
			return Usage{}, wrapSyscallError("measure "+path, err)
		}
		if !stat.Node.IsZero() {
			return Usage{}, errdefs.Errorf(ErrInvalid, "%s is a block device, which has a size and no usage", path)
		}
		fsStat, err := s.statFSWithTimeout(ctx, path, stat)
		return fsStat.Usage, err
	})
}

// requireHealthyMount returns the mount at path, and fails unless it is healthy.
func (s *System) requireHealthyMount(ctx context.Context, operation, path string) (Info, error) {
	info, err := s.inspect(ctx, path)
	switch {
	case err != nil:
		return info, err
	case info.State == Absent:
		return info, wrapSyscallError(operation, syscall.ENOENT)
	case info.State == NotMounted:
		return info, errdefs.Errorf(ErrNotMounted, "%s: the path is not a mount point", operation)
	}
	return info, info.Cause
}
