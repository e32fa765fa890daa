package mount

import (
	"context"
	"errors"
	"io/fs"
	"syscall"

	"github.com/blockdock/blockdock/internal/blockdev/holders"
	"github.com/blockdock/blockdock/internal/errdefs"
	"github.com/blockdock/blockdock/internal/freeze"
	"github.com/blockdock/blockdock/internal/sys"
	"github.com/blockdock/blockdock/internal/task"
	"github.com/blockdock/blockdock/internal/validate"
)

// Unmount removes every mount that is stacked on target, and succeeds if there is none or target is absent. It never
// calls into the filesystem, so an unresponsive one cannot block it, and it is never lazy: a mount that is in use
// stays, and the error lists its holders.
func (s *System) Unmount(ctx context.Context, target string) error {
	return s.runUnmount(ctx, target, unmountMode{}, nil)
}

// ForceUnmount is Unmount that first aborts the requests to an NFS, CIFS, Ceph or FUSE server, for every mount of that
// filesystem. Writes that the server has not received are lost. It does not wait for NFSv4 session teardown with a
// server that is down.
func (s *System) ForceUnmount(ctx context.Context, target string) error {
	return s.runUnmount(ctx, target, unmountMode{flags: sys.UnmountForce}, nil)
}

// Remove is UnmountTree, and then removes target if it is an empty directory, an empty file or a symlink. It deletes no
// data: anything else stays, and the error matches ErrOccupied.
func (s *System) Remove(ctx context.Context, target string) error {
	return s.runUnmount(ctx, target, unmountMode{recursive: true}, s.removeEmpty)
}

type unmountMode struct {
	flags     sys.UnmountFlags
	recursive bool
}

func (s *System) runUnmount(ctx context.Context, target string, mode unmountMode, afterUnmount func(string, sys.MountStat) error) error {
	if err := validate.Path("the target", target); err != nil {
		return err
	}
	operation := "unmount " + target
	return task.Run(ctx, s.config.Timeout, operation, func(ctx context.Context) error {
		return task.RunInNamespace(ctx, s.config.Namespace, func(ctx context.Context) error { return s.unmountAll(ctx, operation, target, mode, afterUnmount) })
	})
}

func (s *System) unmountAll(ctx context.Context, operation, target string, mode unmountMode, afterUnmount func(string, sys.MountStat) error) error {
	// The kernel would treat this as a request to make the root read-only.
	if resolved, _ := s.backend.Resolve(target); resolved == "/" {
		return errdefs.Errorf(ErrInvalid, "%s: the target is the root directory", operation)
	}
	var isolated bool
	for {
		stat, err := s.statMount(target)
		switch {
		case sys.IsAbsent(err):
			return nil
		case err != nil:
			return wrapSyscallError(operation, err)
		case !stat.Mounted && afterUnmount != nil:
			return afterUnmount(target, stat)
		case !stat.Mounted && isolated:
			return wrapSyscallError(operation, s.detachCopies(target))
		case !stat.Mounted:
			return nil
		case ctx.Err() != nil:
			return errdefs.ContextErrorf(ctx, ErrInProgress, "%s: mounts remain", operation)
		}
		if err = s.unmountTop(ctx, target, stat, mode.flags); err != nil && mode.recursive {
			var submountsIsolated bool
			submountsIsolated, err = s.unmountSubmounts(ctx, target, err)
			isolated = isolated || submountsIsolated
		}
		if err != nil {
			return wrapSyscallError(operation, err)
		}
	}
}

func (s *System) unmountTop(ctx context.Context, target string, stat sys.MountStat, mode sys.UnmountFlags) error {
	if !freeze.IsDelegated(ctx) {
		s.thawBeforeUnmount(target, stat)
	}
	unmount := func() error { return retryWhileBusy(ctx, func() error { return s.backend.Unmount(target, mode) }) }
	err := task.RunStep(ctx, "unmount", func() error {
		if mode == sys.UnmountForce && s.isNFS(target, stat) {
			return s.waitUntilDetached(target, stat, unmount)
		}
		return s.unmountAndRelease(ctx, stat, unmount)
	})
	if errors.Is(err, syscall.EBUSY) {
		return s.addMountHolders(target, err)
	}
	if errors.Is(err, syscall.EINVAL) || sys.IsAbsent(err) {
		// Either a concurrent call has unmounted it, or the mount is locked in this namespace.
		if current, locateErr := s.statMount(target); sys.IsAbsent(locateErr) || locateErr == nil && current != stat {
			return nil
		}
	}
	return err
}

func (s *System) addMountHolders(target string, cause error) error {
	if resolved, err := s.backend.Resolve(target); err == nil {
		target = resolved
	}
	return holders.NewMountBusyError(s.backend, target, cause)
}

func (s *System) removeEmpty(target string, stat sys.MountStat) error {
	if !stat.Type.IsDir() {
		file, err := s.backend.Lstat(target)
		if err != nil {
			return wrapSyscallError("remove "+target, err)
		}
		if empty := file.Mode.IsRegular() && file.Size == 0; !empty && file.Mode.Type() != fs.ModeSymlink {
			return errdefs.Errorf(ErrOccupied, "%s is neither an empty file nor a mount point, and was not removed; move it elsewhere", target)
		}
	}
	err := sys.RemoveIfPresent(s.backend, target)
	if errors.Is(err, syscall.ENOTEMPTY) {
		return errdefs.Errorf(ErrOccupied, "%s contains files that were written while nothing was mounted on it, and was not removed; move them elsewhere: %w", target, syscall.ENOTEMPTY)
	}
	return wrapSyscallError("remove "+target, err)
}
