package lvm

import (
	"path/filepath"
	"slices"
	"strings"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/internal/blockdev"
	"github.com/blockdock/blockdock/internal/sys"
)

// A pod can write any LVM label into its raw volume, and lvm then finds that label on kubelet's loop device and on
// anything else stacked on the volume. Names and UUIDs can be copied, so only the kernel's device stack distinguishes
// such a device from the host's own.

// maxStackLevels bounds the walk down a stack of devices.
const maxStackLevels = 16

// stacking describes the devices below a device.
type stacking struct {
	// depth counts the logical volumes and the loop devices over block devices, from the device down. The content of
	// a volume is always deeper than the physical volumes of the volume's group.
	depth int
	// volumeMaps are the device-mapper names of those logical volumes.
	volumeMaps []string
}

// isInsideGroup reports whether the device is, or is stacked on, a logical volume of the group with that name.
func (s stacking) isInsideGroup(group string) bool {
	return slices.ContainsFunc(s.volumeMaps, func(name string) bool {
		rest, found := strings.CutPrefix(name, mapperName(group, ""))
		return found && !strings.HasPrefix(rest, "-") // A doubled hyphen is part of a longer group name.
	})
}

// stackReader reads the stacking of devices from sysfs. A device that cannot be read counts as a plain disk.
type stackReader struct {
	backend sys.Backend
	sysfs   blockdev.Sysfs
}

// readStackings returns the stacking of each device, by its path.
func (h *Host) readStackings(paths []string) map[string]stacking {
	reader := stackReader{h.backend, h.sysfs}
	stackings, numbers := map[string]stacking{}, map[string]blockdock.Number{}
	var loopBackings []blockdock.Number
	for _, path := range paths {
		if info, err := h.backend.Stat(path); err == nil && info.IsBlockDevice() {
			numbers[path] = info.Node
			loopBackings = append(loopBackings, reader.readLoop(info.Node).Node)
		}
	}
	for path, number := range numbers {
		found := reader.readStacking(number, maxStackLevels)
		// kubelet puts a loop device over each raw volume, whichever driver provides it. Both devices rank after a
		// group whose image file is on a logical volume.
		if slices.Contains(loopBackings, number) || !reader.readLoop(number).Node.IsZero() {
			found.depth += 2
		}
		stackings[path] = found
	}
	return stackings
}

func (r stackReader) readStacking(number blockdock.Number, levels int) (found stacking) {
	if levels == 0 || number.IsZero() {
		return found
	}
	loop := r.readLoop(number)
	lower := r.listLower(number)
	if loop.Node.IsZero() {
		lower = append(lower, loop.Filesystem)
	} else {
		lower = append(lower, loop.Node)
	}
	for _, lowerNumber := range lower {
		s := r.readStacking(lowerNumber, levels-1)
		found.depth, found.volumeMaps = max(found.depth, s.depth), append(found.volumeMaps, s.volumeMaps...)
	}
	if uuid, _ := r.sysfs.Attribute(number, "dm/uuid"); strings.HasPrefix(uuid, "LVM-") {
		name, _ := r.sysfs.Attribute(number, "dm/name")
		found.depth, found.volumeMaps = found.depth+1, append(found.volumeMaps, name)
	} else if !loop.Node.IsZero() {
		found.depth++
	}
	return found
}

// readLoop returns the zero value for any device but an attached loop device. The backing file's path in sysfs is not
// usable, since it belongs to kubelet's mount namespace.
func (r stackReader) readLoop(number blockdock.Number) blockdock.LoopStatus {
	if backing, _ := r.sysfs.Attribute(number, "loop/backing_file"); backing == "" {
		return blockdock.LoopStatus{}
	}
	target, err := r.backend.ReadLink(r.sysfs.Dir(number))
	if err != nil {
		return blockdock.LoopStatus{}
	}
	status, _ := r.backend.LoopStatus("/dev/" + filepath.Base(target))
	return status
}

// listLower returns the devices that a map or an array is made of, or the disk of a partition.
func (r stackReader) listLower(number blockdock.Number) []blockdock.Number {
	lower, _ := r.sysfs.LowerDevices(number)
	if index, _ := r.sysfs.Attribute(number, "partition"); index != "" {
		value, _ := r.sysfs.Attribute(number, "../dev")
		if disk, err := blockdock.ParseNumber(value); err == nil {
			lower = append(lower, disk)
		}
	}
	return lower
}
