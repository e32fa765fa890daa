package mountopt

import (
	"slices"
	"strings"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/internal/errdefs"
	"github.com/blockdock/blockdock/internal/sys"
	"github.com/blockdock/blockdock/internal/validate"
)

// Layer is the argument of ro or rw that limits it to the mount or to the filesystem.
type Layer string

// The layers of ro and rw.
const (
	BothLayers      Layer = ""
	MountLayer      Layer = "vfs"
	FilesystemLayer Layer = "fs"
)

// addFlag applies a flag option with its argument, if it has one, and returns the normalized option.
func (o *Options) addFlag(name string, f flagChange, rawArguments string, hasArgument bool) (string, error) {
	affected := f.set | f.clear
	var arguments []string
	if hasArgument {
		arguments = strings.Split(validate.Normalize(strings.Trim(rawArguments, `"`)), ",")
	}
	for _, argument := range arguments {
		isLayer := argument == string(MountLayer) || argument == string(FilesystemLayer)
		switch {
		case affected == sys.ReadOnly && !isLayer && argument != "recursive":
			return "", errdefs.Errorf(blockdock.ErrInvalid, "mount option %q accepts only the arguments recursive, vfs and fs", name)
		case affected&sys.PerMount == 0:
			return "", errdefs.Errorf(blockdock.ErrInvalid, "mount option %q accepts no argument", name)
		case affected != sys.ReadOnly && argument != "recursive":
			return "", errdefs.Errorf(blockdock.ErrInvalid, "mount option %q accepts only the argument recursive", name)
		}
	}
	if affected == sys.ReadOnly {
		layer := BothLayers
		switch mount, filesystem := slices.Contains(arguments, string(MountLayer)), slices.Contains(arguments, string(FilesystemLayer)); {
		case mount && !filesystem:
			layer = MountLayer
		case filesystem && !mount:
			layer = FilesystemLayer
		}
		if layer != BothLayers && layer != o.Layer && o.Has(sys.ReadOnly) {
			if f.clear != 0 {
				return "", errdefs.Errorf(blockdock.ErrInvalid, "mount option rw=%s follows ro and would leave the other layer read-only; pass only one of them", layer)
			}
			layer = BothLayers
		}
		o.Layer = layer
	}
	if slices.Contains(arguments, "recursive") {
		o.Recursive |= affected
	}
	o.Set, o.Clear = o.Set&^f.clear|f.set, o.Clear&^f.set|f.clear
	switch len(arguments) {
	case 0:
		return name, nil
	case 1:
		return name + "=" + arguments[0], nil
	}
	return name + `="` + strings.Join(arguments, ",") + `"`, nil
}

// lookUpFlag is findFlag, except that user=, users=, owner= and group= belong to a helper or to the filesystem.
func lookUpFlag(name string, hasValue bool) (flagChange, bool) {
	if hasValue && slices.Contains([]string{"user", "users", "owner", "group"}, name) {
		return flagChange{}, false
	}
	return findFlag(name)
}

// HelperTokens returns Tokens without the arguments of flags, which older versions of mount(8) and helpers do not
// parse.
func (o Options) HelperTokens() []string {
	options := slices.Clone(o.Tokens)
	for i, option := range options {
		if _, isFlag := lookUpFlag(parseName(option), true); isFlag {
			options[i] = parseName(option)
		}
	}
	return options
}

// Mount8Names returns the lower-case names of the options that only mount(8) implements.
func (o Options) Mount8Names() []string {
	var names []string
	for _, option := range o.Tokens {
		if name := parseName(option); needsMount8(name) {
			names = append(names, name)
		}
	}
	return names
}

// Value returns the unquoted value of the last option with the lower-case name.
func (o Options) Value(name string) (value string, found bool) {
	for _, option := range slices.Backward(o.Tokens) {
		if parseName(option) == name {
			_, value, _ = strings.Cut(option, "=")
			return strings.Trim(value, `"`), true
		}
	}
	return "", false
}

// ForBind returns Tokens without the filesystem-level options that are in applied, the options with which the source
// was mounted. CSI passes one list to both NodeStageVolume and NodePublishVolume.
func (o Options) ForBind(applied Options) []string {
	appliedData, data := applied.KernelData(), o.KernelData()
	return slices.DeleteFunc(slices.Clone(o.Tokens), func(option string) bool {
		if f, isFlag := findFlag(option); isFlag {
			return f.set&sys.PerFilesystem&applied.Set != 0
		}
		index := slices.Index(o.Data, option)
		return index >= 0 && slices.Contains(appliedData, data[index])
	})
}

// FormatFlags returns the names of the single flags in flags, joined by commas.
func FormatFlags(flags sys.Flags) string {
	var names []string
	for _, pair := range flagPairs {
		if pair.flag&flags != 0 && pair.flag&(pair.flag-1) == 0 {
			names = append(names, pair.on)
		}
	}
	return strings.Join(names, ",")
}

// ParseTable reads an options column of the mount table, which has no size limit. It skips what Parse would refuse.
func ParseTable(column string) Options {
	options, err := Split(column)
	if err != nil {
		options = strings.Split(column, ",")
	}
	var o Options
	for _, option := range options {
		_ = o.add(option)
	}
	return o
}
