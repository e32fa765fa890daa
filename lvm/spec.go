package lvm

import (
	"slices"
	"strings"

	"github.com/blockdock/blockdock/internal/errdefs"
	"github.com/blockdock/blockdock/internal/validate"
)

// Spec describes a volume to create.
type Spec struct {
	// Name is the volume's name in LVM. It defaults to NameFor(group, Label).
	Name string
	// Label is any string of up to 512 bytes, such as a CSI name. It is stored with the volume.
	Label string
	// Size is the minimum size in bytes, which is rounded up to whole extents. Limit, unless zero, is the maximum.
	Size, Limit int64
	Layout      Layout
	Tags        []string
	// Source names a volume to clone or a snapshot to restore, in the same group. Size then defaults to the
	// source's, and cannot be less.
	Source string
	// FilesystemOnly reserves the volume for a filesystem, which never returns unwritten blocks. Create and Extend then
	// zero only the ranges of the blank check, not every new extent, and package attach refuses the volume as raw
	// block. Snapshots and clones inherit it.
	FilesystemOnly bool
	// ExtraArgs are additional arguments for lvcreate: long options such as "--readahead=none", and devices or @tags to
	// allocate from. Options that this package sets, or that disable LVM's safety checks, are rejected.
	ExtraArgs []string
}

const (
	maxLabelLength = 512
	maxExtraArgs   = 256
)

// reservedOptions would contradict a Spec, or defeat a safety check.
var reservedOptions = []string{
	"activate", "addtag", "autobackup", "available", "cache", "cachedevice", "cachepool", "cachevol", "commandprofile", "config",
	"devices", "devicesfile", "driverloaded", "extents", "help", "lockopt", "longhelp", "mirrors", "name", "nolocking", "permission",
	"profile", "size", "snapshot", "stripes", "stripesize", "test", "thin", "thinpool", "type", "vdo", "vdopool", "version",
	"virtualsize", "virtualoriginsize", "wipesignatures", "zero",
}

func (g *Group) cleanNewName(name, label string) (string, error) {
	if len(label) > maxLabelLength {
		return "", errdefs.Errorf(ErrInvalid, "the label has %d bytes; the limit is %d", len(label), maxLabelLength)
	}
	if name = validate.Trim(name); name == "" && label != "" {
		name = NameFor(g.name, label)
	}
	return name, ValidateName(g.name, name)
}

// filesystemOnlyTags returns the state tag that records Spec.FilesystemOnly, if that is set.
func filesystemOnlyTags(filesystemOnly bool) []string {
	if filesystemOnly {
		return []string{tagFilesystemOnly}
	}
	return nil
}

// newTags returns the initial tags of a new volume: the caller's, the owner's and the state tags.
func (g *Group) newTags(tags []string, label string, stateTags ...string) []string {
	if label != "" {
		stateTags = append(stateTags, tagLabel+labelEncoding.EncodeToString([]byte(label)))
	}
	return slices.Concat(g.host.withOwnerTag(tags), stateTags)
}

func (g *Group) cleanSpec(spec Spec) (_ Spec, err error) {
	spec.Name, err = g.cleanNewName(spec.Name, spec.Label)
	if err != nil {
		return spec, err
	}
	spec.Layout, err = spec.Layout.normalize()
	if err != nil {
		return spec, err
	}
	spec.Tags, err = cleanTags(spec.Tags)
	if err != nil {
		return spec, err
	}
	spec.ExtraArgs, err = cleanExtraArgs(spec.ExtraArgs)
	if err != nil {
		return spec, err
	}
	spec.Source = validate.Trim(spec.Source)
	switch {
	case spec.Layout.Type == ThinPool:
		return spec, errdefs.Errorf(ErrInvalid, "volume %s has Layout.Type thin-pool; use CreatePool", spec.Name)
	case spec.Source == spec.Name:
		return spec, errdefs.Errorf(ErrInvalid, "volume %s cannot be its own source", spec.Name)
	case spec.Source != "":
		if err := validateNameSyntax("source", spec.Source); err != nil {
			return spec, err
		}
	case spec.Size == 0:
		return spec, errdefs.Errorf(ErrInvalid, "volume %s has no size", spec.Name)
	}
	return spec, spec.bounds().validate()
}

func (spec Spec) bounds() bounds { return bounds{spec.Size, spec.Limit} }

func cleanExtraArgs(args []string) ([]string, error) {
	if len(args) > maxExtraArgs {
		return nil, errdefs.Errorf(ErrInvalid, "Spec.ExtraArgs has %d entries; the limit is %d", len(args), maxExtraArgs)
	}
	var clean []string
	for _, arg := range args {
		arg = validate.Trim(arg)
		option, long := strings.CutPrefix(arg, "--")
		option, _, _ = strings.Cut(option, "=")
		switch {
		case arg == "":
			continue
		case len(arg) > validate.MaxPath || strings.ContainsRune(arg, 0):
			return nil, errdefs.Errorf(ErrInvalid, "the extra argument %.60q is too long or contains a NUL byte", arg)
		case !long && arg[0] == '-' || long && strings.ContainsAny(option, " \t"):
			return nil, errdefs.Errorf(ErrInvalid, "write the extra argument %q as one long option, such as --readahead=none", arg)
		// lvm accepts any prefix of an option's name, and ignores hyphens within it.
		case long && slices.ContainsFunc(reservedOptions, func(name string) bool { return strings.HasPrefix(name, strings.ReplaceAll(option, "-", "")) }):
			return nil, errdefs.Errorf(ErrInvalid, "the extra argument %q is not allowed; the fields of Spec set name, size, layout and wiping", arg)
		}
		clean = append(clean, arg)
	}
	return clean, nil
}

// checkSatisfied returns ErrConflict unless the existing volume v matches spec.
func (spec Spec) checkSatisfied(v *volumeRecord) error {
	var difference string
	switch {
	case v.IsSnapshot:
		difference = "is a snapshot"
	case !v.Layout.satisfies(spec.Layout):
		difference = "is " + v.Layout.String() + ", not " + spec.Layout.String()
	case v.FilesystemOnly && !spec.FilesystemOnly:
		difference = "was created with FilesystemOnly, so its unwritten extents are not zeroed"
	case v.Size < spec.Size:
		difference = "has " + formatSize(v.Size) + ", less than " + formatSize(spec.Size) + "; Extend grows it"
	case !spec.bounds().contains(v.Size):
		difference = "has " + formatSize(v.Size) + ", more than the limit " + formatSize(spec.Limit)
	default:
		return checkSameOrigin(v, spec.Label, spec.Source)
	}
	return errdefs.Errorf(ErrConflict, "volume %s exists and %s", v.Name, difference)
}

func checkSameOrigin(v *volumeRecord, label, source string) error {
	switch {
	case v.Source != source:
		return errdefs.Errorf(ErrConflict, "%s exists and has the source %q, not %q", v.Name, v.Source, source)
	case label != "" && v.Label != "" && v.Label != label:
		return errdefs.Errorf(ErrConflict, "%s exists and has the label %q, not %q", v.Name, v.Label, label)
	}
	return nil
}
