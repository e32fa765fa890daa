package mount

import (
	"context"
	"slices"
	"strconv"
	"strings"
	"uuid"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/internal/errdefs"
	"github.com/blockdock/blockdock/internal/validate"
)

// FormatOptions configures mkfs. The zero value takes the tool's defaults, except that ext reserves no space
// for root, nothing is discarded, and the filesystem also mounts on a disk with 4096-byte sectors.
type FormatOptions struct {
	Label string
	// BlockSize is in bytes.
	BlockSize int
	// InodeSize is in bytes. It is for ext and xfs.
	InodeSize int
	// BytesPerInode, Inodes and ReservedPercent are for ext.
	BytesPerInode, Inodes int64
	ReservedPercent       int
	// Discard discards the device first, which can take minutes. Where discarded space may not read as zeros, it skips
	// the ranges of the blank check.
	Discard bool
	// OldestKernel, such as "5.10", disables the features that this kernel version cannot mount. The default is the
	// running kernel.
	OldestKernel string
	// Extra holds more arguments for mkfs, 4096 bytes at most. "-O ^has_journal" may be one element or two. None may
	// name a path, since no other device has been probed.
	Extra []string
	// Noise indicates that space that was never written may read as random bytes, as on an encrypted disk. The blank
	// check then accepts zeros or noise, but no signature or backup superblock. Encrypted data without a header looks
	// the same, so set it only for a volume that the driver provisioned empty.
	Noise bool
}

const maxExtraBytes = 4096

// MinimumSize returns the bytes that a new filesystem needs, or zero for a type that Format does not make.
func MinimumSize(fsType string) int64 {
	switch validate.Normalize(fsType) {
	case "", "ext2", "ext4":
		return 1 << 20
	case "ext3": // Without room for a journal, mke2fs makes ext2.
		return minJournaledBlocks * minExtBlockSize
	case "xfs":
		return 300 << 20
	case "btrfs":
		return 109 << 20
	}
	return 0
}

// buildArguments validates o and returns the arguments that it adds to mkfs.
func (o FormatOptions) buildArguments(fsType string) ([]string, error) {
	family, maxLabelLength := 0, 16
	switch fsType {
	case "xfs":
		family, maxLabelLength = 1, 12
	case "btrfs":
		family, maxLabelLength = 2, 255
	}
	var args []string
	for _, option := range []struct {
		name  string
		value int64
		// flags is the option's spelling for ext, xfs and btrfs.
		flags [3]string
	}{
		{"BlockSize", int64(o.BlockSize), [3]string{"-b ", "-b size=", "-s "}},
		{"InodeSize", int64(o.InodeSize), [3]string{"-I ", "-i size="}},
		{"BytesPerInode", o.BytesPerInode, [3]string{"-i "}},
		{"Inodes", o.Inodes, [3]string{"-N "}},
		{"ReservedPercent", int64(o.ReservedPercent), [3]string{"-m "}},
	} {
		switch {
		case option.value < 0:
			return nil, errdefs.Errorf(ErrInvalid, "format option %s is negative: %d", option.name, option.value)
		case option.value > 0 && option.flags[family] == "":
			return nil, errdefs.Errorf(ErrInvalid, "%s has no format option %s", fsType, option.name)
		case option.value > 0:
			args = append(args, strings.Fields(option.flags[family]+strconv.FormatInt(option.value, 10))...)
		}
	}
	if len(o.Label) > maxLabelLength || strings.ContainsAny(o.Label, "\x00\n") {
		return nil, errdefs.Errorf(ErrInvalid, "FormatOptions.Label %.40q (%d bytes) must be one line of at most %d bytes for %s", o.Label, len(o.Label), maxLabelLength, fsType)
	} else if o.Label != "" {
		args = append(args, "-L", o.Label)
	}
	if _, found := parseVersion(o.OldestKernel); !found && validate.Trim(o.OldestKernel) != "" {
		return nil, errdefs.Errorf(ErrInvalid, "OldestKernel %q is not a version such as 5.10", o.OldestKernel)
	}
	extra, err := splitExtraArguments(o.Extra)
	return append(args, extra...), err
}

func splitExtraArguments(elements []string) ([]string, error) {
	var args []string
	size := 0
	for _, element := range elements {
		if size += len(element); size > maxExtraBytes {
			return nil, errdefs.Errorf(ErrInvalid, "FormatOptions.Extra has more than %d bytes", maxExtraBytes)
		}
		if element = validate.Trim(element); strings.HasPrefix(element, "-") {
			args = append(args, strings.Fields(element)...)
		} else if element != "" {
			args = append(args, element)
		}
	}
	for i, arg := range args {
		isValue := i > 0 && strings.HasPrefix(args[i-1], "-")
		if arg == "--" || strings.ContainsAny(arg, "/\x00") || !strings.HasPrefix(arg, "-") && !isValue {
			return nil, errdefs.Errorf(ErrInvalid, "extra mkfs argument %q is a path or belongs to no flag, so mkfs could interpret it as a device", arg)
		}
	}
	return args, nil
}

// buildMkfsCommand passes the force flag, since the probe has approved the disk, and disables discard, which would
// erase the markers.
func (s *System) buildMkfsCommand(ctx context.Context, fsType string, o FormatOptions, id uuid.UUID, disk blockdock.DiskInfo) (blockdock.Command, error) {
	name := "mkfs." + fsType
	args, err := o.buildArguments(fsType)
	if err != nil {
		return blockdock.Command{}, err
	}
	if _, err := s.backend.LookPath(name); err != nil {
		return blockdock.Command{}, err
	}
	var fixed []string
	switch fsType {
	case "xfs":
		fixed = []string{"-q", "-f", "-K", "-m", "uuid=" + id.String()}
	case "btrfs":
		// Given a UUID, mkfs.btrfs would first read every disk of the node.
		fixed = []string{"-q", "-f", "-K"}
	default:
		fixed, args = []string{"-q", "-F", "-m", "0", "-U", id.String()}, disableDiscard(args)
	}
	compatible, err := s.buildCompatibilityArguments(ctx, fsType, o.OldestKernel, args)
	return blockdock.Command{Name: name, Args: slices.Concat(fixed, compatible, buildSectorArguments(fsType, disk, args), args, []string{disk.Path})}, err
}

// disableDiscard adds -E nodiscard. It merges every -E into one, since mke2fs may keep only the last.
func disableDiscard(args []string) []string {
	var others, extended []string
	for i := 0; i < len(args); i++ {
		switch {
		case args[i] == "-L" && i+1 < len(args): // A label may look like a flag.
			others, i = append(others, args[i:i+2]...), i+1
		case args[i] == "-E" && i+1 < len(args):
			extended, i = append(extended, args[i+1]), i+1
		case strings.HasPrefix(args[i], "-E") && args[i] != "-E":
			extended = append(extended, args[i][2:])
		default:
			others = append(others, args[i])
		}
	}
	return append([]string{"-E", strings.Join(append(extended, "nodiscard"), ",")}, others...)
}
