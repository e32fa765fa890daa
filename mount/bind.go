package mount

import (
	"context"
	"errors"
	"slices"
	"syscall"

	"github.com/blockdock/blockdock/internal/errdefs"
	"github.com/blockdock/blockdock/internal/mountopt"
	"github.com/blockdock/blockdock/internal/sys"
	"github.com/blockdock/blockdock/internal/validate"
)

// Bind makes source, a directory, file or device node, visible at target too. The option "rbind" includes the mounts
// below source.
//
// The bind keeps the restrictions of source's mount and adds those in options, such as "ro". From Linux 5.12 it is
// never visible without them, in any namespace. Before that it takes two calls, and is rolled back if the second fails.
// An option that would lift a restriction is refused, and so is a filesystem option that source's filesystem does not
// list. A read-only bind of a device node does not stop writes to the device.
func (s *System) Bind(ctx context.Context, source, target string, options ...string) error {
	return s.Mount(ctx, Spec{Source: source, Target: target, Options: slices.Concat([]string{"bind"}, options)})
}

func (s *System) bind(ctx context.Context, r request) (created bool, err error) {
	if err := validate.Path("the source", r.Source); err != nil {
		return false, err
	}
	info, err := s.inspectTarget(ctx, r)
	if err != nil {
		return false, err
	}
	if info.State == Healthy {
		return false, s.checkExistingBind(ctx, r, info)
	}
	if err := s.checkFilesystemOptions(r, r.Source); err != nil {
		return false, err
	}
	if r.options.Clear&sys.PerMount != 0 {
		inherited, err := s.readSourceFlags(ctx, r)
		if err != nil {
			return false, err
		}
		if kept := inherited & r.options.Clear &^ sys.AtimeModes; kept != 0 {
			return false, errdefs.Errorf(ErrInvalid, "%s: the source has %s, which a bind cannot clear; remove the opposite option, or remount the source",
				r, mountopt.FormatFlags(kept))
		}
		if inherited&r.options.Clear != 0 && !r.options.Has(sys.AtimeModes) {
			r.options.Set |= sys.RelAtime
		}
	}
	err = s.backend.Bind(r.Source, r.Target, r.options.Has(sys.Recursive), selectAtimeMode(r.options.Set&sys.PerMount))
	if errors.Is(err, syscall.ENOTDIR) || errors.Is(err, syscall.EINVAL) {
		if source, locateErr := s.backend.StatMount(r.Source); locateErr == nil && source.Type.IsDir() != info.stat.Type.IsDir() {
			return false, errdefs.Errorf(ErrInvalid, "%s: source and target must both be directories or both be files: %w", r, syscall.ENOTDIR)
		}
	}
	return err == nil, wrapSyscallError(r.String(), err)
}

// readSourceFlags returns the flags that a bind of r.Source inherits.
func (s *System) readSourceFlags(ctx context.Context, r request) (sys.Flags, error) {
	stat, err := s.statMount(r.Source)
	if err != nil {
		return 0, wrapSyscallError(r.String(), err)
	}
	fsStat, err := s.statFSWithTimeout(ctx, r.Source, stat)
	return fsStat.Flags, err
}

// selectAtimeMode keeps the mode that the kernel would choose among several.
func selectAtimeMode(flags sys.Flags) sys.Flags {
	for _, mode := range []sys.Flags{sys.StrictAtime, sys.NoAtime} {
		if flags&mode != 0 {
			return flags.With(mode)
		}
	}
	return flags
}
