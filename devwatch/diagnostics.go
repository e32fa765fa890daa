package devwatch

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/blockdock/blockdock/internal/sys"
)

// maxListed is the maximum number of items in one list of an error message.
const maxListed = 5

// describeResult explains why the evaluation found no usable device.
func (e *evaluation) describeResult() string {
	var reasons []string
	for _, entry := range e.entries {
		if entry.Err != nil && !slices.Contains(reasons, entry.Err.Error()) {
			reasons = append(reasons, entry.Err.Error())
		}
	}
	if len(reasons) == 0 {
		reasons = []string{"nothing matches"}
	}
	return strings.Join(append(truncateList(reasons), e.hints...), "; ")
}

func truncateList(items []string) []string {
	if len(items) <= maxListed {
		return items
	}
	return append(items[:maxListed:maxListed], fmt.Sprintf("%d more", len(items)-maxListed))
}

// newAbsentEntry returns the entry for a path that resolves to a nonexistent file.
func (e *evaluation) newAbsentEntry(name string, resolved resolvedPath) Entry {
	message := e.watcher.toLocalPath(resolved.path) + " does not exist"
	if len(resolved.symlinks) == 0 {
		if e.collectHints {
			message += e.diagnoseAbsence(e.watcher.toHostPath(name))
		}
		return newNotFoundEntry(name, "%s", message)
	}
	last := resolved.symlinks[len(resolved.symlinks)-1]
	if e.collectHints && sys.IsWithin(resolved.path, hostDev) {
		message += cmp.Or(e.diagnoseMissingNode(resolved.path), "; check that the disk is attached, and that the host's /dev is mounted at "+e.watcher.sysfs.DevRoot)
	}
	return newNotFoundEntry(name, "%s is a dangling symlink to %s: %s", last.name, last.target, message)
}

// diagnoseAbsence returns the cause of a path's absence if it is known, and otherwise adds hints about similar names.
func (e *evaluation) diagnoseAbsence(name string) string {
	if cause := e.diagnoseMissingNode(name); cause != "" {
		return cause
	}
	if inventory, err := e.getInventory(); err != nil {
		e.addHint("%v", err)
	} else if claimedID := byIDName(name); claimedID != "" {
		e.addDiskListHint(claimedID, inventory.devices)
	} else if sys.IsWithin(name, "/dev/disk") {
		e.addMissingNodeHint(inventory.devices)
	}
	e.addSimilarNamesHint(name)
	return e.staticRootRemedyFor(name)
}

// diagnoseMissingNode returns the cause and remedy if the kernel has the disk that a nonexistent path refers to.
func (e *evaluation) diagnoseMissingNode(name string) string {
	inventory, _ := e.getInventory() // A failure leaves the list empty.
	for _, id := range inventory.devices {
		if path.Join(hostDev, id.Name) == name || matchesSymlinkName(id, byIDName(name)) {
			remedy := cmp.Or(e.staticRootRemedy(), "; check that udev runs on the host, or select the disk by serial, WWID or name")
			return fmt.Sprintf(", though the kernel has this disk as %s%s", id, remedy)
		}
	}
	return ""
}

// addMissingNodeHint names a disk that has no node. It is for a symlink whose name does not identify a disk.
func (e *evaluation) addMissingNodeHint(devices []Identity) {
	for _, id := range devices {
		if _, err := e.watcher.sysfs.Backend.Stat(path.Join(e.watcher.sysfs.DevRoot, id.Name)); sys.IsAbsent(err) && !id.IsAnonymous() {
			e.addHint("the kernel has %s, which has no node", id)
			return
		}
	}
}

// matchesSymlinkName reports whether a by-id name matches this device specifically, and not every device.
func matchesSymlinkName(id Identity, symlinkName string) bool {
	other := id
	other.Serial, other.VendorID, other.WWIDs, other.MapperName, other.MapperUUID = "?", "", nil, "", ""
	return !id.IsAnonymous() && !contradictsSymlinkName(id, symlinkName) && contradictsSymlinkName(other, symlinkName)
}

// staticRootRemedy returns a remedy if the root is not devtmpfs, the only filesystem in which the kernel creates nodes.
func (e *evaluation) staticRootRemedy() string {
	if !e.collectHints {
		return ""
	}
	if e.rootRemedy == nil {
		e.rootRemedy = new(e.diagnoseRoot())
	}
	return *e.rootRemedy
}

// staticRootRemedyFor is staticRootRemedy for a path in /dev, which can never appear in a static copy, whether or not
// its disk is attached.
func (e *evaluation) staticRootRemedyFor(name string) string {
	if !sys.IsWithin(e.watcher.toHostPath(name), hostDev) {
		return ""
	}
	return e.staticRootRemedy()
}

func (e *evaluation) diagnoseRoot() string {
	const remedy = "mount the host's /dev there, or set Root or Namespace to reach it"
	root, err := e.watcher.sysfs.Backend.Resolve(e.watcher.sysfs.DevRoot)
	if sys.IsAbsent(err) {
		return fmt.Sprintf("; the device root %s does not exist: %s", e.watcher.sysfs.DevRoot, remedy)
	}
	mounts, err := e.watcher.sysfs.Backend.MountTable()
	if err != nil {
		return ""
	}
	top, _ := sys.Holder(mounts, root)
	if top.FSType == "devtmpfs" {
		return ""
	}
	return fmt.Sprintf("; %s is on %s, not devtmpfs, so it is a static copy that gets no new devices: %s", e.watcher.sysfs.DevRoot, top.FSType, remedy)
}

// addSimilarNamesHint lists the entries in a nonexistent path's directory that most resemble its name.
func (e *evaluation) addSimilarNamesHint(name string) {
	dir, base := path.Split(name)
	unwatched := evaluation{watcher: e.watcher}
	names, _ := unwatched.listChildren(dir, "*") // On error, the hint is omitted.
	names = slices.DeleteFunc(names, func(other string) bool { return 2*countSharedTrigrams(base, other) < len(base)-1 })
	if len(names) > 0 {
		e.addHint("similar names in %s: %s", path.Clean(dir), strings.Join(rankBySimilarity(base, names), ", "))
	}
	e.addHint("check the name, and that the disk is attached to this machine")
}

// addDiskListHint lists the kernel's disks, most similar to query first.
func (e *evaluation) addDiskListHint(query string, devices []Identity) {
	if e.listedDisks {
		return
	}
	e.listedDisks = true
	var disks []string
	for _, id := range devices {
		if id.Partition == 0 && !id.IsAnonymous() {
			disks = append(disks, id.String())
		}
	}
	if len(disks) == 0 {
		e.addHint("no disk on this machine has a serial or WWID")
	} else {
		e.addHint("the kernel has, closest first: %s", strings.Join(rankBySimilarity(query, disks), ", "))
	}
	e.addHint("check the name, and that the disk is attached to this machine")
}

func rankBySimilarity(query string, candidates []string) []string {
	scores := make(map[string]int, len(candidates))
	for _, candidate := range candidates {
		scores[candidate] = countSharedTrigrams(query, candidate)
	}
	slices.SortStableFunc(candidates, func(a, b string) int { return scores[b] - scores[a] })
	return truncateList(candidates)
}

// countSharedTrigrams counts the three-byte substrings of query that also occur in candidate.
func countSharedTrigrams(query, candidate string) (count int) {
	query, candidate = strings.ToLower(query), strings.ToLower(candidate)
	for i := range len(query) - 2 {
		if strings.Contains(candidate, query[i:i+3]) {
			count++
		}
	}
	return count
}
