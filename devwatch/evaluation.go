package devwatch

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/internal/blockdev"
	"github.com/blockdock/blockdock/internal/errdefs"
	"github.com/blockdock/blockdock/internal/sys"
	"github.com/blockdock/blockdock/internal/task"
)

// Entry is one match of a selector: a usable device, or the reason why it is unusable.
type Entry struct {
	// Name is the host path that matched.
	Name string
	// Device is zero if the path does not resolve to a device that the selector accepts.
	Device Device
	// Err is the reason why the entry is unusable. It matches ErrNotFound, ErrInvalid or ErrUnreadable.
	Err error
}

func newNotFoundEntry(name, format string, args ...any) Entry {
	return Entry{Name: name, Err: errdefs.Errorf(blockdock.ErrNotFound, format, args...)}
}

func newUnreadableEntry(name string, err error) Entry {
	return Entry{Name: name, Err: errdefs.Errorf(blockdock.ErrUnreadable, "cannot inspect %s: %w", name, err)}
}

// evaluationMode is the kind of call for which a selector is evaluated.
type evaluationMode int

const (
	modeUse evaluationMode = iota
	// modeRemoval never opens a device, which would make its removal fail with EBUSY.
	modeRemoval
	// modeStream collects hints in every evaluation, and must detect new sizes without udev.
	modeStream
)

// evaluation holds the state and result of one evaluation of a selector.
type evaluation struct {
	ctx     context.Context
	watcher *Watcher
	// subscription is nil in the first evaluation, which adds no watches.
	subscription *subscription
	// requestedAt is the notifier's clock when this evaluation became necessary.
	requestedAt uint64
	mode        evaluationMode
	// collectHints enables diagnostic hints, which cost additional reads.
	collectHints bool

	entries []Entry
	hints   []string
	// needsPolling is set if the result can change without an event.
	needsPolling bool
	// listedDisks and rootRemedy prevent computing the same hint twice.
	listedDisks bool
	rootRemedy  *string
}

// run evaluates a selector.
func (e *evaluation) run(selector Selector) error {
	evaluate := func(context.Context) (err error) {
		e.entries, err = selector.match(e)
		return err
	}
	// Watches, hints and scans enter the namespace themselves.
	if selector.direct && e.subscription == nil && !e.collectHints {
		return task.RunInNamespace(e.ctx, e.watcher.namespace, evaluate)
	}
	return evaluate(e.ctx)
}

// watchEntry wakes the wait when the entry name of dir changes. Call it before reading the entry.
func (e *evaluation) watchEntry(dir, name string) { e.addWatch(dir, name, false) }

// watchNodes is watchEntry for every entry of the root, where the kernel creates each new device node.
func (e *evaluation) watchNodes() { e.addWatch(hostDev, "*", true) }

func (e *evaluation) addWatch(dir, name string, isPattern bool) *watchFilter {
	if e.subscription == nil {
		return nil
	}
	added := e.subscription.addFilter(e.watcher.toLocalPath(dir), name, isPattern)
	e.needsPolling = e.needsPolling || added == nil
	return added
}

func (e *evaluation) addHint(format string, args ...any) {
	if message := fmt.Sprintf(format, args...); !slices.Contains(e.hints, message) {
		e.hints = append(e.hints, message)
	}
}

// deviceNode is a device node that the evaluation has already read with stat. The zero value means none.
type deviceNode struct {
	path string
	info blockdock.FileInfo
}

// evaluateDisk is evaluateDevice, but returns the multipath map for a device that is one of its paths.
func (e *evaluation) evaluateDisk(name string, number Number, node deviceNode) Entry {
	if number.Major == loopMajor {
		return e.evaluateDevice(name, number, node)
	}
	mapped, isPath, err := e.watcher.sysfs.MultipathMap(number)
	switch {
	case err != nil && !sys.IsGone(err):
		return newUnreadableEntry(name, err)
	case !isPath:
		return e.evaluateDevice(name, number, node)
	case mapped.IsZero():
		e.needsPolling = true
		return newNotFoundEntry(name, "%s is on a path of a multipath map that lacks this partition; run kpartx -a on the map", name)
	}
	return e.evaluateDevice(name, mapped, deviceNode{})
}

const loopMajor = 7

// evaluateDevice describes the device with a number, and checks that it is usable through its node.
func (e *evaluation) evaluateDevice(name string, number Number, node deviceNode) Entry {
	device, err := e.watcher.sysfs.Describe(number)
	if sys.IsGone(err) {
		e.needsPolling = true
		if _, err := e.watcher.sysfs.ListNumbers(); err != nil {
			return newUnreadableEntry(name, fmt.Errorf("%w; check that sysfs is mounted at %s", err, e.watcher.sysfs.Root))
		}
		return newNotFoundEntry(name, "%s refers to device %s, which the kernel does not have%s", name, number, e.staticRootRemedy())
	} else if err != nil {
		return newUnreadableEntry(name, err)
	}
	kernelName := path.Base(device.Path)
	if node.path != "" {
		device.Path = node.path
	}
	entry := Entry{Name: name, Device: device}
	if device.Size == 0 {
		e.needsPolling = true
		entry.Err = errdefs.Errorf(blockdock.ErrNotFound, "%s has size zero: nothing is attached to it yet", device.Path)
		// These devices keep their number when detached, so WaitGone must treat them as removed.
		if strings.HasPrefix(kernelName, "loop") || strings.HasPrefix(kernelName, "nbd") {
			entry.Device = Device{}
		}
		return entry
	}
	if node.path == "" {
		hostPath := e.watcher.toHostPath(device.Path)
		e.watchEntry(path.Dir(hostPath), path.Base(hostPath))
		node.info, err = e.watcher.sysfs.Backend.Stat(device.Path)
		if err != nil && !sys.IsAbsent(err) {
			entry.Err = newUnreadableEntry(name, err).Err
			return entry
		}
		if !node.info.IsBlockDevice() || node.info.Node != number {
			entry.Err = errdefs.Errorf(blockdock.ErrNotFound, "the kernel has %s (%s), but %s is not its device node%s", kernelName, number, device.Path, e.staticRootRemedy())
			return entry
		}
	}
	if e.mode != modeRemoval && !e.isOpenable(device, node.info) {
		e.needsPolling = true
		entry.Err = errdefs.Errorf(blockdock.ErrNotFound, "%s exists, but cannot be opened yet", device.Path)
	}
	return entry
}

// newNodeMaxAge is the age up to which a node may belong to a disk that the kernel is still adding.
const newNodeMaxAge = 10 * time.Second

// isOpenable is false between a node's creation and the first open that the kernel allows. Older nodes are not opened,
// since an open can block on an unreachable target.
func (e *evaluation) isOpenable(device Device, info blockdock.FileInfo) bool {
	// Loop and device-mapper devices get their size only after they can be opened.
	if device.Number.Major == loopMajor || strings.HasPrefix(device.ID, "dm:") || time.Since(info.ModTime).Abs() > newNodeMaxAge {
		return true
	}
	disk, err := e.watcher.sysfs.OpenVerified(device, 0)
	if err == nil {
		_ = disk.Close() // Nothing was written.
	} else if errors.Is(err, blockdev.ErrReplaced) {
		return false
	}
	// Only a devtmpfs node can exist before its disk can be opened.
	return !sys.IsGone(err) || e.diagnoseRoot() != ""
}

// usableDevices returns the distinct devices that can be used.
func (e *evaluation) usableDevices() []Device {
	return e.filterDevices(func(entry Entry) bool { return entry.Err == nil })
}

// presentDevices returns the distinct devices with a non-zero size, usable or not.
func (e *evaluation) presentDevices() []Device {
	return e.filterDevices(func(entry Entry) bool { return entry.Device.Size > 0 })
}

func (e *evaluation) filterDevices(keep func(Entry) bool) (devices []Device) {
	for _, entry := range e.entries {
		if keep(entry) && !slices.ContainsFunc(devices, func(d Device) bool { return d.Number == entry.Device.Number }) {
			devices = append(devices, entry.Device)
		}
	}
	return devices
}

// firstReadError returns the first read error. If there is one, the caller must not conclude that a device is absent.
func (e *evaluation) firstReadError() error {
	for _, entry := range e.entries {
		if errors.Is(entry.Err, blockdock.ErrUnreadable) {
			return entry.Err
		}
	}
	return nil
}
