package sys

import (
	"slices"
	"strings"

	"github.com/blockdock/blockdock"
)

// IsWithin reports whether a clean path equals dir or is below it.
func IsWithin(name, dir string) bool {
	rest, found := strings.CutPrefix(name, dir)
	return found && (rest == "" || rest[0] == '/' || dir == "/")
}

// Holder returns the visible mount that contains name, a path without symlinks. It descends the tree as the kernel does,
// so it never returns an overmounted entry.
func Holder(table []blockdock.MountEntry, name string) (top blockdock.MountEntry, found bool) {
	listedIDs := make(map[int]bool, len(table))
	for _, entry := range table {
		listedIDs[entry.ID] = true
	}
	for {
		var next *blockdock.MountEntry
		for i, entry := range table {
			if !IsWithin(name, entry.Target) {
				continue
			}
			isRoot := entry.Parent == entry.ID || !listedIDs[entry.Parent]
			isChild := isRoot && !found || !isRoot && found && entry.Parent == top.ID
			if isChild && (next == nil || len(entry.Target) <= len(next.Target)) {
				next = &table[i]
			}
		}
		if next == nil {
			return top, found
		}
		top, found = *next, true
	}
}

// Descendants returns the mounts below the mount with the given ID, parents first.
func Descendants(table []blockdock.MountEntry, id int) []blockdock.MountEntry {
	children := map[int][]blockdock.MountEntry{}
	for _, entry := range table {
		if entry.ID != entry.Parent {
			children[entry.Parent] = append(children[entry.Parent], entry)
		}
	}
	found := slices.Clone(children[id])
	// A table that changed while it was read can contain a cycle of reused IDs.
	delete(children, id)
	for i := 0; i < len(found); i++ {
		found = append(found, children[found[i].ID]...)
		delete(children, found[i].ID)
	}
	return found
}
