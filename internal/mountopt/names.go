package mountopt

import (
	"slices"
	"strings"

	"github.com/blockdock/blockdock/internal/sys"
)

type flagChange struct{ set, clear sys.Flags }

var flagPairs = []struct {
	on, off string
	flag    sys.Flags
}{
	{"ro", "rw", sys.ReadOnly},
	{"nosuid", "suid", sys.NoSuid},
	{"nodev", "dev", sys.NoDev},
	{"noexec", "exec", sys.NoExec},
	{"sync", "async", sys.Synchronous},
	{"mand", "nomand", sys.MandLock},
	{"noatime", "atime", sys.NoAtime},
	{"nodiratime", "diratime", sys.NoDirAtime},
	{"relatime", "norelatime", sys.RelAtime},
	{"strictatime", "nostrictatime", sys.StrictAtime},
	{"lazytime", "nolazytime", sys.LazyTime},
	{"iversion", "noiversion", sys.IVersion},
	{"nosymfollow", "symfollow", sys.NoSymFollow},
	{"silent", "loud", sys.Silent},
	{on: "dirsync", flag: sys.DirSync},
	{on: "remount", flag: sys.Remount},
	{on: "move", flag: sys.Move},
	{on: "bind", flag: sys.Bind},
	{on: "rbind", flag: sys.Bind | sys.Recursive},
	{on: "user", flag: sys.NoExec | sys.NoSuid | sys.NoDev},
	{on: "users", flag: sys.NoExec | sys.NoSuid | sys.NoDev},
	{on: "owner", flag: sys.NoSuid | sys.NoDev},
	{on: "group", flag: sys.NoSuid | sys.NoDev},
	{on: "defaults"},
}

func findFlag(name string) (flagChange, bool) {
	for _, pair := range flagPairs {
		switch name {
		case pair.on:
			return flagChange{set: pair.flag}, true
		case pair.off:
			return flagChange{clear: pair.flag}, true
		}
	}
	return flagChange{}, false
}

// PropagationNamed returns the flags of an option such as "rshared".
func PropagationNamed(name string) (sys.Flags, bool) {
	var flags sys.Flags
	if plain, recursive := strings.CutPrefix(name, "r"); recursive {
		name, flags = plain, sys.Recursive
	}
	switch name {
	case "shared":
		return flags | sys.Shared, true
	case "slave":
		return flags | sys.Slave, true
	case "private":
		return flags | sys.Private, true
	case "unbindable":
		return flags | sys.Unbindable, true
	}
	return 0, false
}

// isForUserSpace reports whether mount(8) keeps an option from the kernel.
func isForUserSpace(name string) bool {
	return strings.HasPrefix(name, "x-") || slices.Contains([]string{
		"auto", "noauto", "user", "nouser", "nousers", "noowner", "nogroup", "_netdev", "nofail", "comment", "helper", "uhelper",
	}, name)
}

func needsMount8(name string) bool {
	return strings.HasPrefix(name, "x-mount.") || strings.HasPrefix(name, "verity.") ||
		slices.Contains([]string{"loop", "offset", "sizelimit", "encryption"}, name)
}

func isSecret(name string) bool {
	return name == "key" || slices.ContainsFunc([]string{"pass", "secret", "token", "_key", "-key"}, func(hint string) bool {
		return strings.Contains(name, hint)
	})
}
