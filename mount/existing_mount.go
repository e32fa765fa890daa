package mount

import (
	"context"
	"errors"
	"path"
	"slices"
	"strings"
	"syscall"

	"github.com/blockdock/blockdock/internal/errdefs"
	"github.com/blockdock/blockdock/internal/mountopt"
	"github.com/blockdock/blockdock/internal/sys"
)

// checkRestrictions fails unless the mount at r.Target has every restriction in required, and no other outside allowed.
func checkRestrictions(r request, actual, required, allowed sys.Flags) error {
	if missing := required &^ actual & sys.Restrictions; missing != 0 {
		return errdefs.Errorf(ErrConflict, "%s: the existing mount lacks %s; unmount it first", r, mountopt.FormatFlags(missing))
	}
	if extra := actual &^ (required | allowed&^r.options.Clear) & sys.Restrictions; extra != 0 {
		return errdefs.Errorf(ErrConflict, "%s: the existing mount has %s, which was not requested; unmount it first", r, mountopt.FormatFlags(extra))
	}
	return nil
}

// checkLabels fails unless the filesystem at r.Target has exactly the SELinux labels that r requests.
func (s *System) checkLabels(r request) error {
	if enabled, err := s.isSELinuxEnabled(); err != nil || !enabled {
		return wrapSyscallError(r.String(), err)
	}
	entry, err := s.findEntry(r.Target)
	if err != nil {
		return wrapSyscallError(r.String(), err)
	}
	expected := mountopt.ParseTable(strings.Join(append(r.options.KernelData(), r.Secrets...), ",")).Labels()
	if actual := mountopt.ParseTable(entry.FSOptions).Labels(); actual != expected {
		return errdefs.Errorf(ErrConflict, "%s: the existing mount has %s, not %s; unmount it first", r, actual, errdefs.Redact(expected.String(), r.listSecrets()))
	}
	return nil
}

// checkSubmountFlags fails with kind unless every mount below r.Target has the flags in set and none of those in cleared.
func (s *System) checkSubmountFlags(r request, kind error, set, cleared sys.Flags) error {
	if set|cleared == 0 {
		return nil
	}
	top, table, err := s.findContainingMount(r.Target)
	if err != nil {
		return wrapSyscallError(r.String(), err)
	}
	for _, entry := range sys.Descendants(table, top.ID) {
		if actual := mountopt.ParseTable(entry.Options).Set; set&^actual|cleared&actual != 0 {
			return errdefs.Errorf(kind, "%s: the submount at %s differs in %s; remount or unmount it first", r, entry.Target, mountopt.FormatFlags(set&^actual|cleared&actual))
		}
	}
	return nil
}

// inspectTarget describes r.Target, and fails unless its state is NotMounted or Healthy.
func (s *System) inspectTarget(ctx context.Context, r request) (Info, error) {
	info, err := s.inspect(ctx, r.Target)
	switch {
	case err != nil:
		return info, err
	case info.State == Absent:
		return info, wrapSyscallError(r.String()+": the target", syscall.ENOENT)
	}
	return info, info.Cause
}

// isMountedAlready reports whether the target has the mount that r requests, and fails if it has another mount.
func (s *System) isMountedAlready(ctx context.Context, r request, device Number) (bool, error) {
	info, err := s.inspectTarget(ctx, r)
	if err != nil || info.State == NotMounted {
		return false, err
	}
	isSame := !device.IsZero() && info.Device == device && !info.Block
	if device.IsZero() {
		entry, err := s.findEntry(r.Target)
		if err != nil {
			return false, wrapSyscallError(r.String(), err)
		}
		isSame = s.matchesEntry(r, entry, info)
	}
	expectedReadOnly := r.options.Has(sys.ReadOnly)
	if isSame && info.ReadOnly && !expectedReadOnly && !device.IsZero() {
		readOnlyAttribute, _ := s.sysfs().Attribute(device, "ro")
		expectedReadOnly = readOnlyAttribute == "1"
	}
	if err := checkSameMount(r, info, isSame, expectedReadOnly); err != nil {
		return true, err
	}
	var allowed sys.Flags
	if strings.HasPrefix(info.FSType, "fuse") { // fusermount adds these by default.
		allowed = sys.NoSuid | sys.NoDev
	}
	if err := checkRestrictions(r, info.flags, r.options.Set, allowed); err != nil {
		return true, err
	}
	return true, s.checkLabels(r)
}

// matchesEntry compares a mount with a request whose source is not a device's node.
func (s *System) matchesEntry(r request, entry Entry, info Info) bool {
	if file, err := s.backend.Stat(r.Source); err == nil && file.Mode.IsRegular() && !info.Device.IsZero() {
		loop, err := s.backend.LoopStatus(entry.Source)
		return err == nil && loop.Filesystem == file.Filesystem && loop.Inode == file.Inode
	}
	if tag, value, found := strings.Cut(r.Source, "="); found && !path.IsAbs(tag) {
		node, err := s.backend.Stat("/dev/disk/by-" + strings.ToLower(tag) + "/" + strings.Trim(value, `"`))
		return err == nil && node.Node == info.Device
	}
	// A helper may report a more specific type than was requested: nfs4 for nfs, fuse.glusterfs for glusterfs.
	return normalizeShareSource(entry.Source) == normalizeShareSource(r.Source) && strings.Contains(entry.FSType, r.FSType)
}

// checkSameMount returns nil if the mount at the target has the requested source and read-only state.
func checkSameMount(r request, info Info, isSame, expectedReadOnly bool) error {
	switch {
	case !isSame:
		return errdefs.Errorf(ErrConflict, "%s: the target has another mount (%s); unmount it first", r, info.describe())
	case info.ReadOnly != expectedReadOnly:
		return errdefs.Errorf(ErrConflict, "%s: the source is already mounted at the target, but as %s; unmount it first", r, info.describe())
	}
	return nil
}

func (i Info) describe() string {
	description := i.FSType
	if i.Block {
		description = "the node"
	}
	if !i.Device.IsZero() {
		description += " of device " + i.Device.String()
	}
	if i.ReadOnly {
		return description + ", read-only"
	}
	return description + ", writable"
}

// checkExistingBind returns nil if the mount at the target is the bind that r requests.
func (s *System) checkExistingBind(ctx context.Context, r request, info Info) error {
	inherited, err := s.readSourceFlags(ctx, r)
	if err != nil {
		return err
	}
	source, sourceErr := s.backend.Stat(r.Source)
	target, targetErr := s.backend.Stat(r.Target)
	if err := errors.Join(sourceErr, targetErr); err != nil {
		return wrapSyscallError(r.String(), err)
	}
	isSame := source.Filesystem == target.Filesystem && source.Inode == target.Inode || info.Block && source.Node == info.Device
	if err := checkSameMount(r, info, isSame, (r.options.Set|inherited&^r.options.Clear)&sys.ReadOnly != 0); err != nil {
		return err
	}
	if err := checkRestrictions(r, info.flags, r.options.Set, inherited); err != nil {
		return err
	}
	if r.options.Has(sys.Recursive) {
		if err := s.checkSubmountFlags(r, ErrConflict, r.options.Set&(sys.Restrictions|sys.ReadOnly), 0); err != nil {
			return err
		}
	}
	// As for any existing mount, SELinux labels are the only filesystem options that can conflict.
	r.options.Set, r.options.Clear = 0, 0
	r.options.Data = slices.DeleteFunc(slices.Clone(r.options.Data), func(option string) bool { return !mountopt.IsSELinux(option) })
	return s.checkFilesystemOptions(r, r.Target)
}
