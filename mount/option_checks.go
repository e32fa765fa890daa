package mount

import (
	"slices"
	"strings"

	"github.com/blockdock/blockdock/internal/errdefs"
	"github.com/blockdock/blockdock/internal/mountopt"
	"github.com/blockdock/blockdock/internal/sys"
)

// This file ensures that each mount option is applied or refused. The kernel and mount(8) silently ignore many.

const mkdirOption = "x-mount.mkdir"

// checkFilesystemOptions refuses the filesystem-level options of a bind unless the filesystem at path has them
// already. A bind shares its source's superblock and cannot change it.
func (s *System) checkFilesystemOptions(r request, path string) error {
	o := r.options
	flags := o.Set & sys.PerFilesystem
	if o.Layer == mountopt.FilesystemLayer {
		flags |= o.Set & sys.ReadOnly
	}
	data, err := s.buildKernelOptions(r)
	cleared := o.Clear & sys.PerFilesystem
	if err != nil || len(data) == 0 && flags|cleared == 0 {
		return wrapSyscallError(r.String(), err)
	}
	entry, _, err := s.findContainingMount(path)
	if err != nil {
		return wrapSyscallError(r.String(), err)
	}
	actual := mountopt.ParseTable(entry.FSOptions)
	refuse := func(names string) error {
		return errdefs.Errorf(ErrInvalid, "%s: a bind cannot apply option %s, and the filesystem at %s does not list it; "+
			"pass it only when that filesystem is mounted", r, names, entry.Target)
	}
	if missing := flags &^ actual.Set; missing != 0 {
		return refuse(mountopt.FormatFlags(missing))
	}
	if kept := cleared & actual.Set; kept != 0 {
		return errdefs.Errorf(ErrInvalid, "%s: the filesystem at %s has %s, which a bind cannot clear; remount that filesystem", r, entry.Target, mountopt.FormatFlags(kept))
	}
	for _, option := range data {
		if mountopt.IsSELinux(option) && !actual.Labels().Includes(o.Labels()) {
			return errdefs.Errorf(ErrConflict, "%s: the filesystem at %s has %s, and a bind cannot change that to %s; unmount the filesystem first",
				r, entry.Target, actual.Labels(), o.Labels())
		}
		if name, _, _ := strings.Cut(option, "="); !mountopt.IsSELinux(option) && !slices.Contains(actual.KernelData(), option) {
			return refuse(name)
		}
	}
	return nil
}

// enforceRestrictions adds the restrictions that a mount helper ignored, and fails if the kernel ignores one, as it
// does nosymfollow before Linux 5.10.
func (s *System) enforceRestrictions(r request) error {
	expected := r.options.Set & (sys.Restrictions | sys.ReadOnly)
	for attempt := 0; expected != 0; attempt++ {
		entry, err := s.findEntry(r.Target)
		if err != nil {
			return wrapSyscallError(r.String(), err)
		}
		actual := mountopt.ParseTable(entry.Options).Set
		if expected&^actual == 0 {
			break
		}
		if attempt > 0 {
			return errdefs.Errorf(ErrInvalid, "%s: this kernel ignores option %s; upgrade it or remove the option", r, mountopt.FormatFlags(expected&^actual))
		}
		if err := s.backend.Remount(r.Target, actual|expected|sys.Bind, ""); err != nil {
			return wrapSyscallError(r.String(), err)
		}
	}
	return nil
}
