package lvm

import (
	"cmp"
	"strings"

	"github.com/blockdock/blockdock/internal/errdefs"
	"github.com/blockdock/blockdock/internal/validate"
)

const (
	// maxNameLength is the limit on both LVM names and device-mapper names.
	maxNameLength = 127
	// maxLayerSuffixLength is reserved for the suffixes of hidden sub-volumes, of which "_rimage_63" is the longest.
	maxLayerSuffixLength = 10
	maxTagLength         = 1024
	maxTagCount          = 256
)

var (
	reservedPrefixes = []string{"snapshot", "pvmove"}
	reservedParts    = []string{
		"_cdata", "_cmeta", "_corig", "_cpool", "_cvol", "_imeta", "_iorig", "_mimage", "_mlog", "_pmspare",
		"_rimage", "_rmeta", "_tdata", "_tmeta", "_vdata", "_vorigin", "_wcorig",
	}
)

func isNameRune(r rune) bool {
	return 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' || '0' <= r && r <= '9' || strings.ContainsRune("+_.-", r)
}

// validateNameSyntax checks the rules that group and volume names share.
func validateNameSyntax(kind, name string) error {
	switch {
	case name == "":
		return errdefs.Errorf(ErrInvalid, "the %s name is empty", kind)
	case len(name) > maxNameLength:
		return errdefs.Errorf(ErrInvalid, "the %s name has %d bytes; the limit is %d", kind, len(name), maxNameLength)
	case name == "." || name == ".." || name[0] == '-':
		return errdefs.Errorf(ErrInvalid, "the %s name %q is a dot, two dots, or starts with a hyphen", kind, name)
	}
	for _, r := range name {
		if !isNameRune(r) {
			return errdefs.Errorf(ErrInvalid, "the %s name %q contains %q; LVM allows letters, digits and + _ . -", kind, name, r)
		}
	}
	return nil
}

// cleanName trims and validates the name of an object that may already exist.
func cleanName(kind, name string) (string, error) {
	name = validate.Trim(name)
	return name, validateNameSyntax(kind, name)
}

// ValidateExisting returns ErrInvalid if no volume can have this group and name. It allows more than ValidateName, since
// other programs create names that Create rejects.
func ValidateExisting(group, name string) error {
	_, groupErr := cleanName("group", group)
	_, nameErr := cleanName("volume", name)
	return cmp.Or(groupErr, nameErr)
}

// ValidateName returns ErrInvalid if a new volume in group cannot have this name.
func ValidateName(group, name string) error {
	if err := validateNameSyntax("group", group); err != nil {
		return err
	}
	if err := validateNameSyntax("volume", name); err != nil {
		return err
	}
	for _, prefix := range reservedPrefixes {
		if strings.HasPrefix(name, prefix) {
			return errdefs.Errorf(ErrInvalid, "the volume name %q starts with %q, which LVM reserves; lvm.NameFor gives a valid one", name, prefix)
		}
	}
	for _, part := range reservedParts {
		if strings.Contains(name, part) {
			return errdefs.Errorf(ErrInvalid, "the volume name %q contains %q, which LVM reserves; lvm.NameFor gives a valid one", name, part)
		}
	}
	if excess := len(mapperName(group, name)) + maxLayerSuffixLength - maxNameLength; excess > 0 {
		return errdefs.Errorf(ErrInvalid, "the volume name %q is %d bytes too long for group %s, where each hyphen counts twice; lvm.NameFor gives a valid one",
			name, excess, group)
	}
	return nil
}

// NameFor maps any string, such as a CSI name, to a volume name that is valid in group. A valid name maps to itself. Any
// other maps to its first characters and a 128-bit hash. The mapping will never change.
func NameFor(group, label string) string {
	if ValidateName(group, label) == nil {
		return label
	}
	readable := strings.Map(func(r rune) rune {
		if isNameRune(r) && r != '_' && r != '-' {
			return r
		}
		return '.'
	}, label)
	hash := validate.Digest(label)
	if name := "lv." + readable[:min(len(readable), 20)] + "." + hash; ValidateName(group, name) == nil {
		return name
	}
	return hash
}

// mapperName returns a volume's device-mapper name.
func mapperName(group, name string) string {
	return strings.ReplaceAll(group, "-", "--") + "-" + strings.ReplaceAll(name, "-", "--")
}

// validateTag checks a caller's tag.
func validateTag(tag string) error {
	switch {
	case tag == "":
		return errdefs.Errorf(ErrInvalid, "a tag is empty")
	case len(tag) > maxTagLength:
		return errdefs.Errorf(ErrInvalid, "a tag has %d bytes; the limit is %d", len(tag), maxTagLength)
	case tag[0] == '-':
		return errdefs.Errorf(ErrInvalid, "the tag %q starts with a hyphen", tag)
	case strings.HasPrefix(tag, stateTagPrefix):
		return errdefs.Errorf(ErrInvalid, "the tag %q starts with %q, which this library reserves", tag, stateTagPrefix)
	}
	for _, r := range tag {
		if !isNameRune(r) && !strings.ContainsRune("/=!:#&", r) {
			return errdefs.Errorf(ErrInvalid, "the tag %q contains %q; LVM allows letters, digits and + _ . - / = ! : # &", tag, r)
		}
	}
	return nil
}

// cleanTags trims and validates a caller's tags. Like lvm, it strips a leading @.
func cleanTags(tags []string) ([]string, error) {
	if len(tags) > maxTagCount {
		return nil, errdefs.Errorf(ErrInvalid, "tag count %d exceeds the limit of %d", len(tags), maxTagCount)
	}
	clean := make([]string, len(tags))
	for i, tag := range tags {
		clean[i] = strings.TrimPrefix(validate.Trim(tag), "@")
		if err := validateTag(clean[i]); err != nil {
			return nil, err
		}
	}
	return clean, nil
}
