// Package mountopt parses mount options as mount(8) does.
package mountopt

import (
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/internal/errdefs"
	"github.com/blockdock/blockdock/internal/sys"
	"github.com/blockdock/blockdock/internal/validate"
)

// MaxBytes is the maximum total size of the options: mount(2) reads one page, and would truncate the rest.
const MaxBytes = 4095

// Options is a parsed list of options. The last of two opposite options wins.
type Options struct {
	// Set holds the flags that were requested, and Clear those whose opposite was.
	Set, Clear sys.Flags
	// Recursive holds the flags that had the argument "recursive", as in ro=recursive.
	Recursive sys.Flags
	// Layer is the layer that ro or rw was limited to. Every spelling of ro is in Set.
	Layer Layer
	// Propagation holds each change of propagation, in order.
	Propagation []sys.Flags
	// Data holds the filesystem's own options.
	Data []string
	// NeedsMount8 indicates that an option, such as loop, requires mount(8).
	NeedsMount8 bool
	// Tokens holds every option, normalized.
	Tokens []string
	// Secrets holds the values of options whose names suggest one.
	Secrets []string
}

// Has reports whether any of flags was requested.
func (o Options) Has(flags sys.Flags) bool { return o.Set&flags != 0 }

// Parse parses options, each element of which may hold several, separated by commas.
func Parse(elements []string) (Options, error) {
	size := 0
	for _, element := range elements {
		size += len(element) + 1
	}
	if size > MaxBytes+1 {
		return Options{}, errdefs.Errorf(blockdock.ErrInvalid, "mount options have %d bytes; the kernel's limit is %d", size-1, MaxBytes)
	}
	var o Options
	for _, element := range elements {
		options, err := Split(element)
		if err != nil {
			return Options{}, err
		}
		for _, option := range options {
			if err := o.add(option); err != nil {
				return Options{}, err
			}
		}
	}
	return o, nil
}

// Split splits list at the commas that are outside double quotes, and drops empty options.
func Split(list string) ([]string, error) {
	var options []string
	start, quoted := 0, false
	for i := 0; i <= len(list); i++ {
		switch {
		case i < len(list) && list[i] == '"':
			quoted = !quoted
		case i == len(list) && quoted:
			return nil, errdefs.Errorf(blockdock.ErrInvalid, "mount option %q has no closing quote", parseName(list[start:]))
		case i == len(list) || list[i] == ',' && !quoted:
			options, start = appendOption(options, validate.Trim(list[start:i])), i+1
		}
	}
	return options, nil
}

var categoryPattern = regexp.MustCompile(`^c\d+(\.c\d+)?$`)

// appendOption rejoins an SELinux context that was given without quotes, as in context=a:b:c:s0:c1,c2.
func appendOption(options []string, option string) []string {
	if option == "" {
		return options
	}
	if last := len(options) - 1; last >= 0 && IsSELinux(options[last]) && categoryPattern.MatchString(option) {
		name, value, _ := strings.Cut(options[last], "=")
		options[last] = name + `="` + strings.Trim(validate.Trim(value), `"`) + "," + option + `"`
		return options
	}
	return append(options, option)
}

// parseName returns an option's name in lower case. Errors show only that, since a value may be secret.
func parseName(option string) string {
	name, _, _ := strings.Cut(option, "=")
	return validate.Normalize(name)
}

// IsSELinux reports whether an option is for SELinux.
func IsSELinux(option string) bool {
	return slices.Contains([]string{"context", "fscontext", "defcontext", "rootcontext", "seclabel"}, parseName(option))
}

func (o *Options) add(option string) error {
	rawName, value, hasValue := strings.Cut(option, "=")
	name := parseName(option)
	switch {
	case strings.ContainsRune(option, 0):
		return errdefs.Errorf(blockdock.ErrInvalid, "mount option %q contains a NUL byte", name)
	case name == "" || strings.HasPrefix(name, "-") || strings.ContainsFunc(name, unicode.IsSpace):
		return errdefs.Errorf(blockdock.ErrInvalid, "mount option %q is not a name or name=value; separate options with commas, and leave out -o", name)
	case hasValue:
		value = validate.Trim(value)
		option = validate.Trim(rawName) + "=" + value
		if isSecret(name) {
			o.Secrets = append(o.Secrets, strings.Trim(value, `"`))
		}
	}
	if flag, known := lookUpFlag(name, hasValue); known {
		var err error
		if option, err = o.addFlag(name, flag, value, hasValue); err != nil {
			return err
		}
	} else if propagation, known := PropagationNamed(name); known && !hasValue {
		o.Propagation = append(o.Propagation, propagation)
		option = name
	} else if needsMount8(name) {
		o.NeedsMount8 = true
	} else if !isForUserSpace(name) {
		o.Data = append(o.Data, option)
	}
	o.Tokens = append(o.Tokens, option)
	return nil
}

// KernelData returns Data for the filesystems that the kernel mounts by itself, whose option names are all in
// lower case.
func (o Options) KernelData() []string {
	data := make([]string, len(o.Data))
	for i, option := range o.Data {
		name, _, _ := strings.Cut(option, "=")
		data[i] = strings.ToLower(name) + option[len(name):]
	}
	return data
}

// WithoutSecrets returns Tokens without those that contain a secret.
func (o Options) WithoutSecrets() []string {
	return slices.DeleteFunc(slices.Clone(o.Tokens), func(option string) bool { return isSecret(parseName(option)) })
}
