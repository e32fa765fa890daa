package devwatch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/internal/errdefs"
	"github.com/blockdock/blockdock/internal/sys"
	"github.com/blockdock/blockdock/internal/validate"
)

// Selector specifies a device. It is immutable. A malformed Selector fails the call that it is passed to.
type Selector struct {
	description string
	err         error
	match       func(*evaluation) ([]Entry, error)
	// direct is true if match neither scans all devices nor calls a function supplied by the caller.
	direct bool
}

// String describes the selected device.
func (s Selector) String() string { return s.description }

// Err returns why the selector is malformed, or nil. The error matches ErrInvalid.
func (s Selector) Err() error {
	if s.err == nil && s.match == nil {
		return errdefs.Errorf(blockdock.ErrInvalid, "the selector is empty; create one with Path, Serial, WWID or the like")
	}
	return s.err
}

// Invalid returns a selector that fails every call with reason. It is for functions that build a selector from input.
func Invalid(reason error) Selector {
	return Selector{description: "an invalid selector", err: errdefs.Errorf(blockdock.ErrInvalid, "%w", reason)}
}

// Path selects the device that a node or a symlink resolves to. name is a host path. A symlink in a directory named
// by-id matches only if the kernel does not contradict the serial or WWN in its name. A path to any other file type
// fails immediately.
func Path(name string) Selector {
	name = validate.Trim(name)
	return Selector{description: name, direct: true, err: validate.Path("the device path", name), match: func(e *evaluation) ([]Entry, error) {
		entry := e.evaluatePath(name)
		if entry.Err != nil && !errors.Is(entry.Err, blockdock.ErrNotFound) {
			return nil, entry.Err
		}
		return []Entry{entry}, nil
	}}
}

// Glob selects by a pattern of [path.Match], such as "/dev/disk/by-path/*-lun-3". Each match is treated as by [Path],
// but one that is not a block device is skipped.
func Glob(pattern string) Selector {
	pattern = validate.Trim(pattern)
	err := validate.Path("the pattern", pattern)
	for element := range strings.SplitSeq(pattern, "/") {
		if _, malformed := path.Match(element, ""); err == nil && malformed != nil {
			err = errdefs.Errorf(blockdock.ErrInvalid, "the pattern %q is malformed at %q; close each [ and escape a literal one", pattern, element)
		}
	}
	return Selector{description: pattern, direct: true, err: err, match: func(e *evaluation) ([]Entry, error) {
		names, err := e.expandGlob(pattern)
		if len(names) == 0 && e.collectHints {
			e.addSimilarNamesHint(pattern)
			if remedy := e.staticRootRemedyFor(pattern); remedy != "" {
				e.addHint("%s", strings.TrimPrefix(remedy, "; "))
			}
		}
		return e.evaluatePaths(names), err
	}}
}

func (e *evaluation) evaluatePaths(names []string) []Entry {
	entries := make([]Entry, len(names))
	for i, name := range names {
		entries[i] = e.evaluatePath(name)
	}
	return entries
}

// Same selects the disk that an earlier call returned in this boot, and not a later disk that reuses its number.
func Same(device Device) Selector {
	if device.Number.IsZero() {
		return Invalid(errors.New("the device has no number"))
	}
	name := cmp.Or(device.Path, device.Number.String())
	return Selector{description: fmt.Sprintf("%s (%s)", name, device.Number), direct: true, match: func(e *evaluation) ([]Entry, error) {
		hostPath := e.watcher.toHostPath(name)
		e.watchEntry(path.Dir(hostPath), path.Base(hostPath))
		var node deviceNode
		if info, err := e.watcher.sysfs.Backend.Stat(device.Path); err == nil && info.IsBlockDevice() && info.Node == device.Number {
			node = deviceNode{device.Path, info}
		}
		entry := e.evaluateDevice(name, device.Number, node)
		if current, err := e.watcher.sysfs.IsCurrent(device); err != nil {
			return nil, newUnreadableEntry(name, err).Err
		} else if !current && !errors.Is(entry.Err, blockdock.ErrUnreadable) {
			entry = newNotFoundEntry(name, "%s has been detached", name)
		}
		return []Entry{entry}, nil
	}}
}

// Func selects the devices whose paths lookup returns, such as "/dev/sdb" for a name that it read in sysfs. Each is
// treated as by [Path]. lookup returns no paths while the device is absent, and an error ends the wait. It is called
// again whenever an entry of /dev changes, and at least once a second.
func Func(description string, lookup func(context.Context) ([]string, error)) Selector {
	if lookup == nil {
		return Invalid(errors.New("the lookup of Func is nil"))
	}
	return Selector{description: description, match: func(e *evaluation) ([]Entry, error) {
		e.watchNodes()
		e.needsPolling = true
		names, err := lookup(e.ctx)
		if err != nil || len(names) == 0 {
			return nil, err
		}
		paths := make([]Selector, len(names))
		for i, name := range names {
			paths[i] = Path(name)
		}
		all := Any(paths...)
		if all.err != nil {
			return nil, all.err
		}
		return all.match(e)
	}}
}

// Any selects the union of several selectors. Those that match must select the same device.
func Any(selectors ...Selector) Selector {
	if len(selectors) == 0 {
		return Invalid(errors.New("no selector was given to Any"))
	}
	selectors = slices.Clone(selectors)
	union := Selector{direct: true}
	descriptions := make([]string, len(selectors))
	for i, s := range selectors {
		descriptions[i], union.err, union.direct = s.description, cmp.Or(union.err, s.Err()), union.direct && s.direct
	}
	union.description = strings.Join(descriptions, " or ")
	union.match = func(e *evaluation) (all []Entry, _ error) {
		for _, s := range selectors {
			entries, err := s.match(e)
			if err != nil {
				return nil, err
			}
			all = append(all, entries...)
		}
		return all, nil
	}
	return union
}

// mapEntries returns a selector that applies transform to each entry of s that has a device.
func (s Selector) mapEntries(transform func(*evaluation, Entry) Entry) Selector {
	inner := s.match
	s.err = s.Err()
	s.match = func(e *evaluation) ([]Entry, error) {
		entries, err := inner(e)
		for i, entry := range entries {
			if !entry.Device.Number.IsZero() {
				entries[i] = transform(e, entry)
			}
		}
		return entries, err
	}
	return s
}

// Where keeps the devices of s whose identity satisfies predicate, which must not block. Use it to verify a path that
// may refer to another disk.
func (s Selector) Where(predicate func(Identity) bool) Selector {
	if predicate == nil {
		return Invalid(errors.New("the predicate of Where is nil"))
	}
	return s.mapEntries(func(e *evaluation, entry Entry) Entry {
		id, err := e.watcher.sysfs.Identity(entry.Device.Number)
		switch {
		case sys.IsGone(err):
			return newNotFoundEntry(entry.Name, "%s has been detached", entry.Name)
		case err != nil:
			return newUnreadableEntry(entry.Name, err)
		case !predicate(id):
			return newNotFoundEntry(entry.Name, "%s is another disk: %s", entry.Name, id)
		}
		return entry
	})
}

// Partition selects partition n of the disk that s selects. Zero means the whole disk.
func (s Selector) Partition(n int) Selector {
	if n == 0 {
		return s
	} else if n < 0 {
		return Invalid(fmt.Errorf("partition %d is negative; the first is 1, and 0 is the whole disk", n))
	}
	s.description = fmt.Sprintf("partition %d of %s", n, s.description)
	return s.mapEntries(func(e *evaluation, disk Entry) Entry {
		e.watchNodes()
		number, err := e.watcher.sysfs.FindPartition(disk.Device.Number, n)
		switch {
		case err != nil && !sys.IsGone(err):
			return newUnreadableEntry(disk.Name, err)
		case number.IsZero():
			return newNotFoundEntry(disk.Name, "%s exists, but has no partition %d", disk.Device.Path, n)
		}
		return e.evaluateDevice(disk.Name, number, deviceNode{})
	})
}

// WakeOn makes a wait re-evaluate s as soon as file is created, replaced or removed. It is for a [Func] that reads more
// than /dev and sysfs, such as udev's database.
func (s Selector) WakeOn(file string) Selector {
	file = validate.Trim(file)
	inner := s.match
	s.err = cmp.Or(s.Err(), validate.Path("the file to wake on", file))
	s.match = func(e *evaluation) ([]Entry, error) {
		e.watchEntry(path.Dir(file), path.Base(file))
		return inner(e)
	}
	return s
}

// Advise appends advice to the error of a failed wait for s: what to check if the disk does not appear.
func (s Selector) Advise(advice string) Selector {
	inner := s.match
	s.err = s.Err()
	s.match = func(e *evaluation) ([]Entry, error) {
		defer e.addHint("%s", advice)
		return inner(e)
	}
	return s
}
