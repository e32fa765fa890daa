package fakelvm

import (
	"bytes"
	"slices"
	"strconv"
	"strings"
)

// The options that the fake knows. Those that only tune a volume are accepted and have no effect.
var (
	flagOptions = strings.Fields(`all force ignoreactivationskip ignoremonitoring nameprefixes noheadings nosuffix nosync noudevsync
		quiet refresh segments shared snapshot splitsnapshot unquoted verbose yes`)
	numericOptions = strings.Fields("chunksize extents mirrors physicalextentsize poolmetadatasize size stripes stripesize virtualsize")
	stringOptions  = strings.Fields(`activate addtag alloc config configreport contiguous deltag devices discards errorwhenfull maxrecoveryrate
		minrecoveryrate monitor name options permission raidintegrity readahead regionsize reportformat select separator
		setactivationskip setautoactivation sort thinpool type typeconfig units wipesignatures zero`)
)

// command is one command line.
type command struct {
	name      string
	options   map[string][]string
	arguments []string
	// loggedArgs is the command line without the options that every command has.
	loggedArgs []string
	stdout     *bytes.Buffer
}

func parseCommand(args []string, stdout *bytes.Buffer) (*command, error) {
	if len(args) == 0 {
		return nil, newLVMError("No command is given")
	}
	c := &command{name: args[0], options: map[string][]string{}, loggedArgs: []string{args[0]}, stdout: stdout}
	for i := 1; i < len(args); i++ {
		start := i
		option, isOption := strings.CutPrefix(args[i], "--")
		option, value, hasValue := strings.Cut(option, "=")
		switch {
		case !strings.HasPrefix(args[i], "-"):
			c.arguments = append(c.arguments, args[i])
		case slices.Contains(flagOptions, option):
		case !slices.Contains(stringOptions, option) && !slices.Contains(numericOptions, option):
			return nil, newLVMError("%s: unrecognized option '%s'", c.name, args[i])
		case !hasValue && i+1 == len(args):
			return nil, newLVMError("%s: option '%s' requires an argument", c.name, args[i])
		case !hasValue:
			i++
			value = args[i]
		}
		if isOption {
			c.options[option] = append(c.options[option], value)
		}
		if !isOption || option != "devices" && option != "config" && option != "yes" {
			c.loggedArgs = append(c.loggedArgs, args[start:i+1]...)
		}
	}
	for _, option := range numericOptions {
		if c.has(option) && c.intOption(option) == 0 {
			return nil, newLVMError("Invalid argument for --%s: %s", option, c.stringOption(option))
		}
	}
	return c, nil
}

func (c *command) String() string { return strings.Join(c.loggedArgs, " ") }

func (c *command) has(option string) bool { return len(c.options[option]) > 0 }

func (c *command) stringOption(option string) string {
	if !c.has(option) {
		return ""
	}
	return c.options[option][0]
}

// intOption parses a plain number, or a size in bytes. It returns zero for an option that is absent or malformed.
func (c *command) intOption(option string) int64 {
	n, err := strconv.ParseUint(strings.TrimSuffix(c.stringOption(option), "b"), 10, 62)
	if err != nil {
		return 0
	}
	return int64(n)
}

func (c *command) listOption(option string) []string {
	return strings.FieldsFunc(c.stringOption(option), func(r rune) bool { return r == ',' })
}

func (c *command) argument(i int) string {
	if i >= len(c.arguments) {
		return ""
	}
	return c.arguments[i]
}

// applyTags returns tags with the command's changes, sorted.
func (c *command) applyTags(tags []string) []string {
	tags = slices.Compact(slices.Sorted(slices.Values(slices.Concat(tags, c.options["addtag"]))))
	return slices.DeleteFunc(tags, func(tag string) bool { return slices.Contains(c.options["deltag"], tag) })
}

func (c *command) changesTags() bool { return c.has("addtag") || c.has("deltag") }
