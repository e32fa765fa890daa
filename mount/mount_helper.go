package mount

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/internal/errdefs"
	"github.com/blockdock/blockdock/internal/mountopt"
	"github.com/blockdock/blockdock/internal/ondisk/superblock"
	"github.com/blockdock/blockdock/internal/sys"
)

func (s *System) runHelper(ctx context.Context, r request, arguments []string) error {
	if err := s.checkMount8Support(ctx, r); err != nil {
		return err
	}
	err := s.backend.MountWithHelper(ctx, sys.HelperRequest{
		Source: r.Source, Target: r.Target, FSType: r.FSType, Options: slices.Concat(r.options.HelperTokens(), r.Secrets), Secrets: r.listSecrets(), Arguments: arguments,
	})
	return r.wrapHelperError(ctx, err)
}

// mountWithHelper makes a mount with mount(8), and verifies what that program or its helper may ignore.
func (s *System) mountWithHelper(ctx context.Context, r request, arguments []string) error {
	if err := s.runHelper(ctx, r, arguments); err != nil {
		return err
	}
	if err := s.enforceRestrictions(r); err != nil {
		return errors.Join(err, sys.UndoMount(s.backend, r.Target, r.options.Has(sys.Recursive)))
	}
	return nil
}

// needsNoHelper lists the filesystems for which mount(8) only calls the kernel.
func needsNoHelper(fsType string) bool {
	return superblock.IsSupported(fsType) || slices.Contains([]string{
		"tmpfs", "ramfs", "hugetlbfs", "overlay", "proc", "sysfs", "devtmpfs", "cgroup", "cgroup2", "mqueue", "configfs",
		"bpf", "vfat", "squashfs", "erofs", "iso9660",
	}, fsType)
}

// firstUtilLinuxMinor returns the first util-linux 2.x that implements an X-mount option, or 0 if none does.
func firstUtilLinuxMinor(name string) int {
	switch strings.TrimPrefix(name, "x-mount.") {
	case "subdir":
		return 38
	case "idmap", "owner", "group", "mode", "auto-fstypes":
		return 39
	case "nocanonicalize", "noloop":
		return 41
	}
	return 0
}

// checkMount8Support refuses an X-mount option that the installed mount(8) would treat as a comment.
func (s *System) checkMount8Support(ctx context.Context, r request) error {
	for _, name := range r.options.Mount8Names() {
		suffix, isXMount := strings.CutPrefix(name, "x-mount.")
		if !isXMount || name == mkdirOption {
			continue
		}
		required := firstUtilLinuxMinor(name)
		// mount(8) matches these names case-sensitively.
		if required == 0 || !slices.ContainsFunc(r.options.Tokens, func(option string) bool { return strings.HasPrefix(option, "X-mount."+suffix) }) {
			return errdefs.Errorf(ErrInvalid, "%s: mount(8) would ignore option %s; check its spelling and letter case", r, name)
		}
		output, err := s.backend.Run(ctx, blockdock.Command{Name: "mount", Args: []string{"--version"}, Interruptible: true})
		var major, minor int
		_, _ = fmt.Sscanf(string(output.Stdout), "mount from util-linux %d.%d", &major, &minor)
		if ctx.Err() != nil && err != nil {
			return wrapSyscallError(r.String(), err)
		}
		if major < 2 || major == 2 && minor < required {
			return errdefs.Errorf(ErrInvalid, "%s: option X-mount.%s needs mount(8) from util-linux 2.%d, and mount --version printed %q; upgrade it or remove the option",
				r, suffix, required, strings.TrimSpace(string(output.Stdout)))
		}
	}
	return nil
}

// mountWithArguments is Mount through mount(8) with extra command-line arguments.
func (s *System) mountWithArguments(ctx context.Context, r request, arguments []string) error {
	if r.options.Recursive != 0 || r.options.Layer == mountopt.MountLayer && r.options.Has(sys.Remount) {
		return errdefs.Errorf(ErrInvalid, "%s: mount(8) may ignore the arguments recursive and vfs; remove them or the flags %q", r, arguments)
	}
	if r.options.Has(sys.Remount) || r.Source == "" {
		return s.runHelper(ctx, r, arguments)
	}
	if err := s.createTarget(r); err != nil {
		return err
	}
	unlock, err := s.lockTarget(ctx, r.Target)
	if err != nil {
		return err
	}
	defer unlock()
	info, err := s.inspect(ctx, r.Target)
	switch {
	case err != nil:
		return err
	case !info.Mounted():
		return s.mountWithHelper(ctx, r, arguments)
	case r.options.Has(sys.Bind):
		_, err = s.bind(ctx, r)
	default:
		_, err = s.mountNew(ctx, r)
	}
	return err
}
