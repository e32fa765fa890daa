package mount

import (
	"slices"
	"strings"

	"github.com/blockdock/blockdock/internal/errdefs"
	"github.com/blockdock/blockdock/internal/mountopt"
	"github.com/blockdock/blockdock/internal/sys"
	"github.com/blockdock/blockdock/internal/validate"
)

// Spec is the arguments of mount(8).
type Spec struct {
	// Source is a device, a path to bind, or a filesystem-specific source, such as "server:/export".
	Source string
	// Target must exist.
	Target string
	// FSType may be empty or "auto" for a device.
	FSType string
	// Options may include bind, rbind, remount and propagation. With Secrets, they hold at most 4095 bytes.
	Options []string
	// Secrets are more options, passed on exactly as they are and kept out of errors. A mount helper still gets
	// them in its arguments: prefer its credentials file.
	Secrets []string
}

// request is a validated Spec.
type request struct {
	Spec
	options mountopt.Options
}

func (r request) String() string {
	return errdefs.Redact("mount "+r.Source+" on "+r.Target, r.listSecrets())
}

// listSecrets returns the strings to redact from errors, whole options before their values.
func (r request) listSecrets() []string {
	all := slices.Concat(r.Secrets, r.options.Secrets)
	for _, option := range r.Secrets {
		if _, value, found := strings.Cut(option, "="); found {
			all = append(all, value)
		}
	}
	return all
}

// normalizeFSType returns fsType trimmed and in lower case, or "" for "auto".
func normalizeFSType(fsType string) string {
	if fsType = validate.Normalize(fsType); fsType == "auto" {
		return ""
	}
	return fsType
}

func parseSpec(spec Spec) (request, error) {
	options, err := mountopt.Parse(spec.Options)
	if err != nil {
		return request{}, err
	}
	spec.FSType = normalizeFSType(spec.FSType)
	joined := strings.Join(slices.Concat(options.Tokens, spec.Secrets), ",")
	switch {
	case len(joined) > mountopt.MaxBytes:
		err = errdefs.Errorf(ErrInvalid, "mount options have %d bytes; the kernel's limit is %d", len(joined), mountopt.MaxBytes)
	case len(spec.Source) > validate.MaxPath || len(spec.FSType) > validate.MaxPath:
		err = errdefs.Errorf(ErrInvalid, "Source has %d bytes and FSType %d; the limit is %d", len(spec.Source), len(spec.FSType), validate.MaxPath)
	case strings.ContainsRune(joined+spec.Source+spec.FSType, 0):
		err = errdefs.Errorf(ErrInvalid, "Source, FSType, Options or Secrets contains a NUL byte")
	case strings.HasPrefix(spec.Source, "-") || strings.HasPrefix(spec.FSType, "-") || strings.ContainsAny(spec.FSType, "/, \t\n"):
		err = errdefs.Errorf(ErrInvalid, "invalid Source %q or FSType %q: neither may start with a hyphen, and FSType must be a single name", spec.Source, spec.FSType)
	default:
		err = validate.Path("the target", spec.Target)
	}
	r := request{spec, options}
	if err != nil {
		return r, err
	}
	return r, r.validateOptions()
}

func (r request) isPropagationOnly() bool {
	return (r.Source == "" || r.Source == "none") && r.FSType == "" && len(r.options.Propagation) > 0 && !r.options.Has(sys.Remount|sys.Bind)
}

// validateOptions refuses the options that the requested operation would ignore.
func (r request) validateOptions() error {
	o := r.options
	mount8Names := slices.DeleteFunc(o.Mount8Names(), func(name string) bool { return name == mkdirOption })
	hasFilesystemOptions := len(o.Data)+len(r.Secrets) > 0 || (o.Set|o.Clear)&sys.PerFilesystem != 0
	switch {
	case o.Has(sys.Move) || r.isPropagationOnly():
		if hasFilesystemOptions || len(mount8Names) > 0 || o.Set&^(sys.Move|sys.Silent) != 0 || o.Clear&sys.PerMount != 0 {
			return errdefs.Errorf(ErrInvalid, "%s: a move or a change of propagation applies no other option; pass the others to Remount", r)
		}
	case !o.Has(sys.Bind | sys.Remount):
	case len(mount8Names) > 0:
		return errdefs.Errorf(ErrInvalid, "%s: option %s cannot be applied to a bind or a remount; remove it", r, mount8Names[0])
	case o.Has(sys.Bind) && len(r.Secrets) > 0:
		return errdefs.Errorf(ErrInvalid, "%s: Secrets cannot be applied to a bind; pass them when the source is mounted", r)
	case o.Has(sys.Recursive) && !o.Has(sys.Remount) && o.Recursive&o.Clear != 0:
		return errdefs.Errorf(ErrInvalid, "%s: a bind keeps the flags of its source, so %s cannot be cleared recursively", r, mountopt.FormatFlags(o.Recursive&o.Clear))
	case !o.Has(sys.Remount) || o.Has(sys.Bind):
	case o.Layer == mountopt.MountLayer && len(r.Secrets) > 0:
		return errdefs.Errorf(ErrInvalid, "%s: ro=vfs and rw=vfs cannot be combined with Secrets; remount twice", r)
	case o.Layer == mountopt.FilesystemLayer && !o.Has(sys.ReadOnly):
		return errdefs.Errorf(ErrInvalid, "%s: rw=fs cannot be applied without making the mount writable too; pass rw", r)
	}
	return nil
}

func (r request) withOption(option string) request {
	r.options.Data = append(slices.Clip(r.options.Data), option)
	return r
}
