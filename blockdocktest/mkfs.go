package blockdocktest

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"syscall"
	"uuid"
)

// Filesystem describes the filesystem that [Disk.Format] creates.
type Filesystem struct {
	// Type is "ext2", "ext3", "ext4" (the default), "xfs" or "btrfs".
	Type string
	// Label is the filesystem label.
	Label string
	// UUID is random if empty.
	UUID string
	// Files maps paths within the filesystem to their contents.
	Files map[string]string
	// Dirty leaves a journal to replay, as a crash does.
	Dirty bool
	// Health selects the errors that the filesystem has. The default is none.
	Health Health
}

// Format overwrites the disk with a new filesystem. It panics if spec is invalid or the disk is too small.
func (d *Disk) Format(spec Filesystem) {
	defer d.m.lock()()
	fsType := cmp.Or(spec.Type, "ext4")
	if !slices.Contains(diskFSTypes, fsType) {
		panicOnError(fmt.Errorf("format %s: invalid Filesystem.Type %q: expected one of %v", d.Node(), fsType, diskFSTypes))
	}
	d.zero(0, d.spec.Size)
	panicOnError(d.format(superblock{fsType: fsType, label: spec.Label, dirty: spec.Dirty, health: spec.Health}, spec.UUID))
	if len(spec.Files) == 0 {
		return
	}
	f := d.m.newFilesystem(fsType)
	f.disk = d
	panicOnError(f.loadFiles())
	root := (&mount{fs: f, root: f.root}).rootRef()
	for _, name := range slices.Sorted(maps.Keys(spec.Files)) {
		d.m.putFileAt(root, name, newRegularInode(spec.Files[name]))
	}
	d.m.saveFiles()
}

var diskFSTypes = []string{"ext2", "ext3", "ext4", "xfs", "btrfs"}

func (d *Disk) format(s superblock, id string) error {
	if id == "" || id == "random" {
		s.id = uuid.NewV4()
	} else if s.id.UnmarshalText([]byte(id)) != nil {
		return fmt.Errorf("could not parse UUID: %s", id)
	}
	if minSize := layoutOf(s.fsType).minSize; d.spec.Size < minSize {
		return fmt.Errorf("%s is too small for %s, which needs %d bytes", d.Node(), s.fsType, minSize)
	}
	s.size = d.spec.Size / pageSize * pageSize
	d.zero(0, filesOffset+pageSize)
	if backupOffset := s.backupOffset(); backupOffset < s.size {
		d.writeSuperblockAt(backupOffset, s)
	}
	d.writeSuperblock(s)
	return nil
}

func installFilesystemTools(m *model) {
	for _, fsType := range diskFSTypes {
		m.programs["mkfs."+fsType] = runMkfs
	}
	m.programs["e2fsck"] = runE2fsck
}

// commandLine is a tool's arguments: the device, which comes last, and the flags before it.
type commandLine struct {
	device string
	flags  []string
}

func parseCommandLine(args []string) commandLine {
	if len(args) == 0 {
		return commandLine{}
	}
	return commandLine{args[len(args)-1], args[:len(args)-1]}
}

func (c commandLine) hasFlag(names ...string) bool {
	return slices.ContainsFunc(c.flags, func(flag string) bool { return slices.Contains(names, flag) })
}

// flagValue returns the argument that follows the last of the named flags.
func (c commandLine) flagValue(names ...string) (value string) {
	for i, flag := range c.flags {
		if slices.Contains(names, flag) && i+1 < len(c.flags) {
			value = c.flags[i+1]
		}
	}
	return value
}

// lookupSetting returns the value of name in a list such as "crc=1,uuid=…".
func (c commandLine) lookupSetting(name string) (value string, found bool) {
	for _, flag := range c.flags {
		for setting := range strings.SplitSeq(flag, ",") {
			if key, settingValue, _ := strings.Cut(setting, "="); key == name {
				value, found = settingValue, true
			}
		}
	}
	return value, found
}

// claimDisk returns the disk at device, and an error if a tool cannot open it exclusively for writing.
func (p *Process) claimDisk(device string) (*Disk, error) {
	d, _, err := p.view.findDisk(device)
	switch {
	case err != nil:
		return nil, err
	case d.isClaimed():
		return nil, syscall.EBUSY
	case d.spec.ReadOnly:
		return d, syscall.EROFS
	}
	return d, d.checkIO()
}

func runMkfs(p *Process) int {
	defer p.view.m.lock()()
	fsType, line := strings.TrimPrefix(p.Name, "mkfs."), parseCommandLine(p.Args)
	if line.device == "-V" {
		fmt.Fprintln(&p.Stdout, p.Name, "version 6.13.0")
		return 0
	}
	d, err := p.claimDisk(line.device)
	if err != nil {
		return p.Exit(1, "%s: cannot open %s: %v", p.Name, line.device, err)
	}
	// mke2fs asks for confirmation only on a terminal, so it overwrites without -f.
	if old, found := d.probeSuperblock(); found && !isExt(fsType) && !line.hasFlag("-f", "--force") {
		return p.Exit(1, "%s: %s appears to contain an existing filesystem (%s); use -f to overwrite it", p.Name, line.device, old.fsType)
	}
	if isExt(fsType) && line.hasFlag("-n") || fsType == "xfs" && line.hasFlag("-N") {
		return 0
	}
	if _, noDiscard := line.lookupSetting("nodiscard"); !noDiscard && !line.hasFlag("-K", "--nodiscard") && d.spec.Size >= layoutOf(fsType).minSize {
		d.zero(0, d.spec.Size)
	}
	id, _ := line.lookupSetting("uuid")
	if err := d.format(superblock{fsType: fsType, label: line.flagValue("-L", "--label")}, cmp.Or(line.flagValue("-U", "--uuid"), id)); err != nil {
		return p.Exit(1, "%s: %v", p.Name, err)
	}
	return 0
}

func runE2fsck(p *Process) int {
	const corrected, uncorrected, failed = 1, 4, 8
	defer p.view.m.lock()()
	line := parseCommandLine(p.Args)
	dryRun := line.hasFlag("-n", "-fn", "-nf")
	d, err := p.claimDisk(line.device)
	if err != nil && (!dryRun || !errors.Is(err, syscall.EROFS)) {
		return p.Exit(failed, "e2fsck: %v while trying to open %s", err, line.device)
	}
	s, found := d.readSuperblock("ext4")
	switch {
	case !found:
		return p.Exit(failed, "e2fsck: Bad magic number in super-block while trying to open %s", line.device)
	case s.health == Corrupt && !line.hasFlag("-y", "-fy", "-yf") || s.size > d.spec.Size || dryRun && s.health != Healthy:
		return p.Exit(uncorrected, "%s: UNEXPECTED INCONSISTENCY; RUN fsck MANUALLY.", line.device)
	case dryRun:
		return 0
	}
	status := 0
	if s.health != Healthy {
		status = corrected
	}
	s.health, s.dirty = Healthy, false
	d.writeSuperblock(s)
	return status
}
