package mount

import (
	"cmp"
	"context"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/internal/ondisk/superblock"
	"github.com/blockdock/blockdock/internal/sys"
)

const (
	// portableSectorSize is the largest logical sector size in common use. A filesystem whose blocks (ext) or sectors (xfs)
	// are smaller does not mount on such a disk.
	portableSectorSize = 4096
	// minJournaledBlocks is the block count below which mke2fs leaves the journal out.
	minJournaledBlocks = 2048
	minExtBlockSize    = 1024
)

// mkfsArguments is a command line of mkfs without the device.
type mkfsArguments []string

// listValues returns the comma-separated values of a short flag, given as "-O a,b" or "-Oa,b".
func (args mkfsArguments) listValues(flag string) (values []string) {
	for i := 0; i < len(args); i++ {
		switch {
		case args[i] == "-L": // A label may look like a flag or a feature.
			i++
		case args[i] == flag && i+1 < len(args):
			i++
			values = append(values, strings.Split(args[i], ",")...)
		case strings.HasPrefix(args[i], flag):
			values = append(values, strings.Split(args[i][len(flag):], ",")...)
		}
	}
	return values
}

// hasSetting reports whether a flag has the value name, ^name or name=….
func (args mkfsArguments) hasSetting(flag, name string) bool {
	return slices.ContainsFunc(args.listValues(flag), func(value string) bool {
		key, _, _ := strings.Cut(strings.TrimPrefix(value, "^"), "=")
		return key == name
	})
}

// buildSectorArguments returns the arguments that keep the filesystem mountable on a disk with 4096-byte sectors,
// unless userArgs sets a conflicting size. btrfs has no smaller sectors.
func buildSectorArguments(fsType string, disk blockdock.DiskInfo, userArgs mkfsArguments) []string {
	size := max(portableSectorSize, disk.SectorSize)
	switch {
	case superblock.IsExt(fsType):
		// Where only smaller blocks leave room for a journal, the journal matters more.
		needsSmallBlocks := fsType != "ext2" && disk.Size < minJournaledBlocks*int64(size) &&
			disk.Size >= minJournaledBlocks*int64(max(minExtBlockSize, disk.SectorSize))
		if needsSmallBlocks {
			size = max(minExtBlockSize, disk.SectorSize)
		}
		if len(userArgs.listValues("-b")) == 0 {
			return []string{"-b", strconv.Itoa(size)}
		}
	case fsType == "xfs":
		hasSmallBlocks := slices.ContainsFunc(userArgs.listValues("-b"), func(value string) bool {
			return slices.Contains([]string{"size=512", "size=1024", "size=1k", "size=2048", "size=2k"}, strings.ToLower(value))
		})
		// mkfs.xfs refuses a second sector size.
		if !hasSmallBlocks && len(userArgs.listValues("-s")) == 0 && !userArgs.hasSetting("-d", "sectsize") && !userArgs.hasSetting("-l", "sectsize") {
			return []string{"-s", "size=" + strconv.Itoa(size)}
		}
	}
	return nil
}

type version struct{ major, minor int }

func (v version) isBefore(other version) bool {
	return cmp.Or(cmp.Compare(v.major, other.major), cmp.Compare(v.minor, other.minor)) < 0
}

var versionPattern = regexp.MustCompile(`(\d{1,4})\.(\d{1,4})`)

func parseVersion(input string) (version, bool) {
	match := versionPattern.FindStringSubmatch(input)
	if match == nil {
		return version{}, false
	}
	major, _ := strconv.Atoi(match[1])
	minor, _ := strconv.Atoi(match[2])
	return version{major, minor}, true
}

// newFeatures lists what mkfs turns on by default and an older kernel cannot mount.
var newFeatures = []struct {
	// family is "ext", "xfs" or "btrfs".
	family, name, flag, off string
	// kernel is the first that supports the feature, and tool the first release of mkfs that can turn it off.
	kernel, tool version
}{
	// An older kernel refuses a writable mount once a crash has left orphan_present set.
	{"ext", "orphan_file", "-O", "^orphan_file", version{5, 15}, version{1, 47}},
	{"xfs", "bigtime", "-m", "bigtime=0", version{5, 10}, version{5, 10}},
	{"xfs", "inobtcount", "-m", "inobtcount=0", version{5, 10}, version{5, 10}},
	{"xfs", "nrext64", "-i", "nrext64=0", version{5, 19}, version{5, 19}},
	{"xfs", "exchange", "-i", "exchange=0", version{6, 12}, version{6, 10}},
	{"xfs", "parent", "-n", "parent=0", version{6, 12}, version{6, 10}},
	{"xfs", "metadir", "-m", "metadir=0", version{6, 13}, version{6, 13}},
	{"btrfs", "block-group-tree", "-O", "^block-group-tree", version{6, 1}, version{6, 3}},
}

// buildCompatibilityArguments returns the arguments that keep the filesystem mountable on the oldest kernel.
func (s *System) buildCompatibilityArguments(ctx context.Context, fsType, oldestKernel string, userArgs mkfsArguments) ([]string, error) {
	oldest, found := parseVersion(oldestKernel)
	if !found {
		release, err := sys.ReadAttribute(s.backend, "/proc/sys/kernel/osrelease")
		if oldest, found = parseVersion(release); err != nil || !found {
			return nil, err
		}
	}
	var args []string
	var tool version
	for _, feature := range newFeatures {
		if !strings.HasPrefix(fsType, feature.family) || !oldest.isBefore(feature.kernel) || userArgs.hasSetting(feature.flag, feature.name) {
			continue
		}
		if tool == (version{}) {
			out, err := s.backend.Run(ctx, blockdock.Command{Name: "mkfs." + fsType, Args: []string{"-V"}, Interruptible: true})
			if err != nil {
				return nil, err
			}
			tool, _ = parseVersion(string(out.Stdout) + string(out.Stderr)) // mke2fs prints to the latter.
		}
		if !tool.isBefore(feature.tool) {
			args = append(args, feature.flag, feature.off)
		}
	}
	return args, nil
}
