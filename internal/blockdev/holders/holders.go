// Package holders finds the users of a busy device or mount. It scans /proc, so use it only on error paths.
package holders

import (
	"path"
	"slices"
	"strings"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/internal/blockdev"
	"github.com/blockdock/blockdock/internal/sys"
)

// NewDeviceBusyError returns an error that lists the holders of a device that cannot be claimed.
func NewDeviceBusyError(backend sys.Backend, device string, number blockdock.Number, cause error) *blockdock.BusyError {
	dir := blockdev.Sysfs{Backend: backend}.Dir(number)
	holders := listStackedDevices(backend, dir)
	numbers := []string{number.String()}
	entries, _ := backend.ReadDir(dir)
	for _, entry := range entries {
		if partition, err := sys.ReadAttribute(backend, path.Join(dir, entry, "dev")); err == nil && strings.HasPrefix(entry, path.Base(device)) {
			numbers = append(numbers, partition)
			holders = append(holders, listStackedDevices(backend, path.Join(dir, entry))...)
		}
	}
	// btrfs reports an anonymous device number, so its mounts are matched by source.
	usesDevice := func(number, source string) bool { return source == device || slices.Contains(numbers, number) }

	table, _ := backend.MountTable()
	var targets []string
	for _, entry := range table {
		if usesDevice(entry.Filesystem.String(), entry.Source) {
			holders, targets = append(holders, blockdock.Holder{Kind: "mount", Name: entry.Target}), append(targets, entry.Target)
		}
	}
	if swaps, _ := backend.ReadFile("/proc/swaps"); strings.Contains(string(swaps), "\n"+device+" ") {
		holders = append(holders, blockdock.Holder{Kind: "swap", Name: device})
	}
	seen := map[string]bool{}
	for _, p := range listProcesses(backend) {
		if p.hasOpen(backend, func(file string) bool { return file == device }) {
			holders = append(holders, blockdock.Holder{Kind: "process", Name: p.describe(backend)})
		}
		namespace, err := backend.ReadLink(p.dir + "/ns/mnt")
		if err != nil || seen[namespace] {
			continue
		}
		seen[namespace] = true
		mountInfo, _ := backend.ReadFile(p.dir + "/mountinfo")
		for line := range strings.Lines(string(mountInfo)) {
			if fields := strings.Fields(line); len(fields) >= 10 && usesDevice(fields[2], fields[len(fields)-2]) && !slices.Contains(targets, fields[4]) {
				holders = append(holders, blockdock.Holder{Kind: "mount", Name: fields[4] + " in the mount namespace of process " + p.describe(backend)})
			}
		}
	}
	return &blockdock.BusyError{Subject: device, Holders: holders, Err: cause}
}

// IsOpen reports whether one of nodes is open in a visible process, backs a loop device, or is bind-mounted. None of
// these claims the device. udev is ignored, because it briefly opens every new disk.
func IsOpen(backend sys.Backend, nodes []string) (bool, error) {
	isNode := func(file string) bool { return slices.Contains(nodes, file) }
	table, err := backend.MountTable()
	if err != nil {
		return false, err
	}
	if slices.ContainsFunc(table, func(entry blockdock.MountEntry) bool { return entry.FSType == "devtmpfs" && isNode("/dev"+entry.Root) }) {
		return true, nil
	}
	disks, err := backend.ReadDir("/sys/block")
	if err != nil {
		return false, err
	}
	for _, disk := range disks {
		if strings.HasPrefix(disk, "loop") {
			if backing, _ := sys.ReadAttribute(backend, "/sys/block/"+disk+"/loop/backing_file"); isNode(backing) {
				return true, nil
			}
		}
	}
	return slices.ContainsFunc(listProcesses(backend), func(p process) bool {
		return p.hasOpen(backend, isNode) && !strings.Contains(p.describe(backend), "udev")
	}), nil
}

// NewMountBusyError returns an error that lists the holders of the mount at target, a path without symlinks.
func NewMountBusyError(backend sys.Backend, target string, cause error) *blockdock.BusyError {
	var holders []blockdock.Holder
	table, _ := backend.MountTable()
	for _, entry := range table {
		if strings.HasPrefix(entry.Target, target+"/") {
			holders = append(holders, blockdock.Holder{Kind: "mount", Name: entry.Target})
		}
	}
	for _, p := range listProcesses(backend) {
		if p.hasOpen(backend, func(file string) bool { return file == target || strings.HasPrefix(file, target+"/") }) {
			holders = append(holders, blockdock.Holder{Kind: "process", Name: p.describe(backend)})
		}
	}
	return &blockdock.BusyError{Subject: target, Holders: holders, Err: cause}
}

// listStackedDevices returns the devices stacked on the device with the sysfs directory dir.
func listStackedDevices(backend sys.Backend, dir string) []blockdock.Holder {
	var holders []blockdock.Holder
	names, _ := backend.ReadDir(dir + "/holders")
	for _, name := range names {
		holder := blockdock.Holder{Kind: "stacked device", Name: name}
		if mapName, err := sys.ReadAttribute(backend, path.Join(dir, "holders", name, "dm/name")); err == nil {
			holder = blockdock.Holder{Kind: "device-mapper map", Name: mapName + " (" + name + ")"}
			uuid, _ := sys.ReadAttribute(backend, path.Join(dir, "holders", name, "dm/uuid"))
			switch subsystem, _, _ := strings.Cut(uuid, "-"); subsystem {
			case "mpath":
				holder.Kind = "multipath map"
			case "LVM":
				holder.Kind = "LVM volume"
			case "CRYPT":
				holder.Kind = "encrypted volume"
			}
		}
		holders = append(holders, holder)
	}
	return holders
}

type process struct{ dir string }

func listProcesses(backend sys.Backend) []process {
	var processes []process
	names, _ := backend.ReadDir("/proc")
	for _, name := range names {
		if name[0] >= '1' && name[0] <= '9' {
			processes = append(processes, process{"/proc/" + name})
		}
	}
	return processes
}

func (p process) describe(backend sys.Backend) string {
	command, _ := sys.ReadAttribute(backend, p.dir+"/comm")
	return path.Base(p.dir) + " (" + command + ")"
}

// hasOpen reads symlinks without following them, so a hung filesystem cannot block it.
func (p process) hasOpen(backend sys.Backend, matches func(file string) bool) bool {
	symlinks := []string{"cwd", "exe"}
	descriptors, _ := backend.ReadDir(p.dir + "/fd")
	for _, descriptor := range descriptors {
		symlinks = append(symlinks, "fd/"+descriptor)
	}
	return slices.ContainsFunc(symlinks, func(symlink string) bool {
		file, err := backend.ReadLink(p.dir + "/" + symlink)
		return err == nil && matches(file)
	})
}
