package devwatch

import (
	"errors"
	"path"
	"slices"
	"strings"
	"syscall"

	"github.com/blockdock/blockdock/internal/sys"
)

// expandGlob returns the paths that match a pattern, and watches the directories in which new matches may appear.
func (e *evaluation) expandGlob(pattern string) ([]string, error) {
	names := []string{"/"}
	for element := range strings.SplitSeq(strings.Trim(e.watcher.toHostPath(pattern), "/"), "/") {
		var next []string
		for _, dir := range names {
			children, err := e.listChildren(dir, element)
			if err != nil {
				return nil, newUnreadableEntry(dir, err).Err
			}
			for _, child := range children {
				next = append(next, strings.TrimSuffix(dir, "/")+"/"+child)
			}
		}
		names = next
	}
	return names, nil
}

// listChildren returns the names in a directory that match one element of a pattern.
func (e *evaluation) listChildren(dir, element string) ([]string, error) {
	resolved, err := e.resolvePath(dir)
	var names []string
	switch {
	case err != nil:
	case resolved.path == "/" && "/"+element == hostDev:
		return []string{element}, nil
	case strings.ContainsAny(element, `*?[\`):
		names, err = e.listMatches(resolved.path, element)
	default:
		e.watchEntry(resolved.path, element)
		_, err = e.watcher.sysfs.Backend.Lstat(e.watcher.toLocalPath(path.Join(resolved.path, element)))
		names = []string{element}
	}
	if sys.IsAbsent(err) || errors.Is(err, errOutsideRoot) || errors.Is(err, syscall.ELOOP) {
		return nil, nil
	}
	return names, err
}

// largeDirEntries is the size from which a directory is read once and then tracked by its events. A smaller directory
// is read at each evaluation, which also covers filesystems that send no events.
const largeDirEntries = 256

// listMatches returns the names in a directory that match a pattern.
func (e *evaluation) listMatches(dir, pattern string) (names []string, err error) {
	filter, large := e.addWatch(dir, pattern, true), false
	dir = e.watcher.toLocalPath(dir)
	if filter != nil {
		names, large = filter.takeCandidates()
		defer func() { filter.restoreCandidates(names, large && err == nil) }()
	}
	if large {
		return slices.DeleteFunc(names, func(name string) bool {
			_, err := e.watcher.sysfs.Backend.Lstat(path.Join(dir, name))
			return sys.IsAbsent(err)
		}), nil
	}
	names, err = e.watcher.sysfs.Backend.ReadDir(dir)
	large = len(names) >= largeDirEntries
	return slices.DeleteFunc(names, func(name string) bool { return !matchesPattern(pattern, name) }), err
}
