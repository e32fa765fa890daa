package mount

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"path"
	"strconv"
	"strings"
	"syscall"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/internal/errdefs"
	"github.com/blockdock/blockdock/internal/ondisk/superblock"
	"github.com/blockdock/blockdock/internal/sys"
	"github.com/blockdock/blockdock/internal/task"
	"github.com/blockdock/blockdock/internal/task/lock"
)

// Mount does what mount(8) does with the same arguments, but never stacks. If the same source is already mounted at the
// target, it succeeds. It fails with ErrConflict if another source is, or the same source with another read-only state,
// another SELinux label, or a difference in nosuid, nodev, noexec or nosymfollow.
//
// An option that the operation cannot apply is refused with ErrInvalid.
//
// Mount never formats, checks or grows: see MountDevice.
func (s *System) Mount(ctx context.Context, spec Spec) error {
	r, err := parseSpec(spec)
	if err != nil {
		return err
	}
	return task.Run(ctx, s.config.Timeout, r.String(), func(ctx context.Context) error {
		if r.options.Has(sys.Bind) {
			return task.RunInNamespace(ctx, s.config.Namespace, func(ctx context.Context) error { return s.mountLocked(ctx, r) })
		}
		return s.mountLocked(ctx, r)
	})
}

func (s *System) mountLocked(ctx context.Context, r request) error {
	if err := s.createTarget(r); err != nil {
		return err
	}
	unlock, err := s.lockTarget(ctx, r.Target)
	if err != nil {
		return err
	}
	defer unlock()
	var created bool
	switch {
	case r.options.Has(sys.Remount):
		err = s.remount(ctx, r)
	case r.options.Has(sys.Bind):
		created, err = s.bind(ctx, r)
	case r.isPropagationOnly():
	default:
		created, err = s.mountNew(ctx, r)
	}
	if err != nil {
		return err
	}
	return s.finishMount(r, created)
}

// finishMount verifies nosymfollow and applies the propagation options. If that fails, it unmounts a mount that this
// call created.
func (s *System) finishMount(r request, created bool) (err error) {
	if r.options.Has(sys.NoSymFollow) {
		err = s.enforceRestrictions(r)
	}
	for _, propagation := range r.options.Propagation {
		if err == nil {
			err = s.propagate(r.Target, propagation)
		}
	}
	if err != nil && created {
		return errors.Join(err, sys.UndoMount(s.backend, r.Target, r.options.Has(sys.Recursive)))
	}
	return err
}

func (s *System) mountNew(ctx context.Context, r request) (created bool, err error) {
	var device Number
	if path.IsAbs(r.Source) && (r.FSType == "" || needsNoHelper(r.FSType)) {
		// For tmpfs and other virtual filesystems the source is only a name.
		if source, err := s.backend.Stat(r.Source); err == nil && source.IsBlockDevice() {
			device = source.Node
			r.Source, err = s.backend.Resolve(r.Source)
			if err != nil {
				return false, wrapSyscallError("mount on "+r.Target, err)
			}
		} else if err == nil && source.Mode.IsRegular() {
			r.options.NeedsMount8 = true
		} else if err != nil && (r.FSType == "" || superblock.IsSupported(r.FSType)) {
			return false, wrapSyscallError(r.String(), err)
		}
	} else if strings.Contains(r.Source, "=") { // UUID=, LABEL= and so on.
		r.options.NeedsMount8 = true
	}
	if done, err := s.isMountedAlready(ctx, r, device); done || err != nil {
		return false, err
	}
	if r.FSType == "" && !device.IsZero() {
		contents, err := s.Probe(ctx, r.Source)
		if err != nil {
			return false, err
		}
		if contents.Mountable() {
			r.FSType = contents.Type
		}
	}
	if r.options.NeedsMount8 || r.options.Has(sys.Move) || !needsNoHelper(r.FSType) {
		err := s.mountWithHelper(ctx, r, nil)
		return err == nil, err
	}
	err = s.mountInKernel(ctx, r, device)
	if !device.IsZero() && !r.options.Has(sys.ReadOnly) && (errors.Is(err, syscall.EACCES) || errors.Is(err, syscall.EROFS)) {
		// Like mount(8), fall back to read-only for a write-protected device.
		r.options.Set |= sys.ReadOnly
		err = s.mountInKernel(ctx, r, device)
	}
	return err == nil, err
}

// createTarget applies X-mount.mkdir.
func (s *System) createTarget(r request) error {
	value, found := r.options.Value(mkdirOption)
	if !found {
		return nil
	}
	mode, err := strconv.ParseUint(cmp.Or(value, "755"), 8, 9)
	if err != nil {
		return errdefs.Errorf(ErrInvalid, "%s: X-mount.mkdir=%s is not an octal mode up to 0777", r, value)
	}
	return wrapSyscallError(r.String(), sys.MkdirAll(s.backend, r.Target, fs.FileMode(mode)))
}

// lockTarget serializes the check for an existing mount and the mount itself, across Systems and processes.
func (s *System) lockTarget(ctx context.Context, target string) (unlock func(), err error) {
	name := "path " + target
	if lock.IsHeld(ctx, name) { // Package attach has locked it.
		return func() {}, nil
	}
	held, err := lock.Wait(ctx, name, func() (blockdock.Lock, error) { return s.backend.TryLockMountPoint(target) })
	if sys.IsAbsent(err) {
		return nil, wrapSyscallError("mount on "+target+": the target", syscall.ENOENT)
	}
	if isBrokenMountError(err) || errors.Is(err, syscall.EACCES) { // The caller's inspection or mount reports these errors.
		return func() {}, nil
	}
	if err != nil {
		return nil, err
	}
	return held.Unlock, nil
}
