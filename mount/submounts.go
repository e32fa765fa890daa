package mount

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"syscall"

	"github.com/blockdock/blockdock/internal/errdefs"
	"github.com/blockdock/blockdock/internal/mounttable"
	"github.com/blockdock/blockdock/internal/sys"
)

// UnmountTree is Unmount that first unmounts the mounts below target, such as those that a pod has propagated there.
// Their copies below other binds of the same filesystem stay mounted. If a process uses the tree, nothing changes.
func (s *System) UnmountTree(ctx context.Context, target string) error {
	return s.runUnmount(ctx, target, unmountMode{recursive: true}, nil)
}

// unmountSubmounts handles a failed unmount of target. It returns cause unless submounts are the only known users.
// isolated indicates that the unmounts did not propagate, so other mount namespaces may keep a copy of the tree.
func (s *System) unmountSubmounts(ctx context.Context, target string, cause error) (isolated bool, err error) {
	busy, isBusy := errors.AsType[*BusyError](cause)
	if !isBusy || slices.ContainsFunc(busy.Holders, func(owner Holder) bool { return owner.Kind == "process" }) {
		return false, cause
	}
	top, table, err := s.findContainingMount(target)
	if err != nil {
		return false, err
	}
	if len(sys.Descendants(table, top.ID)) == 0 {
		return false, cause
	}
	peers := classifyPeers(table, top)
	isolated = len(peers.binds) > 0
	if isolated && peers.hasCoveredCopy {
		// Only propagation reaches a covered copy, which would keep the directory busy permanently.
		if len(peers.binds) > 1 || kubeletTargetPattern.MatchString(peers.binds[0]) {
			return false, fmt.Errorf("%w; the submounts are shared with %s, and a mount stacked on an ancestor prevents unmounting them separately",
				cause, strings.Join(peers.binds, ", "))
		}
		isolated = false
	}
	roots := append([]Entry{top}, peers.copies...)
	for _, root := range roots {
		if isolated {
			err = errors.Join(err, s.backend.Propagate(root.Target, sys.Slave|sys.Recursive))
		}
	}
	if err != nil {
		return false, err
	}
	isolated = isolated || parsePeerGroup(top) == ""
	for _, root := range roots {
		nested, err := s.unmountDescendants(ctx, root.ID, root.Target)
		if isolated = isolated || nested; err != nil {
			return isolated, err
		}
	}
	return isolated, nil
}

// unmountDescendants unmounts the mounts below a mount that lie within dir, children first, and reports whether it
// stopped the propagation of any. It rereads the table, since each unmount can uncover other mounts.
func (s *System) unmountDescendants(ctx context.Context, id int, dir string) (isolated bool, err error) {
	for {
		table, err := s.backend.MountTable()
		if err != nil {
			return isolated, err
		}
		remaining := slices.DeleteFunc(sys.Descendants(table, id), func(entry Entry) bool {
			return entry.Target == dir || !sys.IsWithin(entry.Target, dir)
		})
		if len(remaining) == 0 {
			return isolated, nil
		}
		if ctx.Err() != nil {
			return isolated, errdefs.ContextErrorf(ctx, ErrInProgress, "%d mounts remain below %s", len(remaining), dir)
		}
		isParent := map[int]bool{}
		for _, entry := range remaining {
			isParent[entry.Parent] = true
		}
		reachable := slices.DeleteFunc(slices.Clone(remaining), func(entry Entry) bool { return !isTopMount(table, entry) })
		unmountCount := 0
		for _, entry := range reachable {
			// A writer of the volume can replace a parent directory with a symlink.
			if resolved, err := s.backend.Resolve(entry.Target); err == nil && resolved != entry.Target {
				continue
			}
			if isParent[entry.ID] {
				// It may be a recursive bind of a host directory such as /dev, whose own submounts must stay.
				isolated, err = true, s.backend.Propagate(entry.Target, sys.Slave|sys.Recursive)
			} else {
				unmountCount++
				err = s.unmountLeaf(ctx, entry.Target)
			}
			if err != nil {
				return isolated, err
			}
		}
		if unmountCount == 0 {
			return isolated, s.addMountHolders(dir, syscall.EBUSY)
		}
	}
}

func (s *System) unmountLeaf(ctx context.Context, target string) error {
	stat, err := s.statMount(target)
	if err != nil {
		return err
	}
	return s.unmountTop(ctx, target, stat, 0)
}

func isTopMount(table []Entry, entry Entry) bool {
	top, _ := mounttable.FindTopMount(table, entry.Target)
	return top.ID == entry.ID
}

// peerSet holds the other mounts that are affected by an unmount below one mount.
type peerSet struct {
	// copies are propagated copies of the mount itself, on the same directory under another path.
	copies []Entry
	// hasCoveredCopy indicates that no path reaches one such copy.
	hasCoveredCopy bool
	// binds holds one path for each other directory whose mount receives its propagation.
	binds []string
}

func classifyPeers(table []Entry, top Entry) (peers peerSet) {
	byID := mounttable.NewIndex(table)
	seen := map[mounttable.MountPoint]bool{}
	for _, entry := range table {
		if entry.ID == top.ID || entry.Filesystem != top.Filesystem {
			continue
		}
		switch directory := byID.MountPoint(entry); {
		case directory == byID.MountPoint(top) && receivesFrom(byID[entry.Parent], byID[top.Parent]):
			if isTopMount(table, entry) {
				peers.copies = append(peers.copies, entry)
			} else {
				peers.hasCoveredCopy = true
			}
		case receivesFrom(entry, top) && !seen[directory]:
			seen[directory], peers.binds = true, append(peers.binds, entry.Target)
		}
	}
	return peers
}

// parsePeerGroup returns the ID of a shared mount's peer group, or "".
func parsePeerGroup(entry Entry) string {
	for field := range strings.FieldsSeq(entry.Propagation) {
		if group, found := strings.CutPrefix(field, "shared:"); found {
			return group
		}
	}
	return ""
}

func receivesFrom(receiver, sender Entry) bool {
	group := parsePeerGroup(sender)
	return group != "" && (parsePeerGroup(receiver) == group || slices.Contains(strings.Fields(receiver.Propagation), "master:"+group))
}

// detachCopies recreates an unmounted, empty directory. A propagated unmount skips a copy that has submounts, but
// removing the mount point detaches the copies in every other mount namespace.
func (s *System) detachCopies(target string) error {
	parent, _, err := s.findContainingMount(target)
	if err != nil || parsePeerGroup(parent) == "" {
		return err
	}
	dir, err := s.backend.Lstat(target)
	if err != nil || !dir.Mode.IsDir() {
		return err
	}
	if err := s.backend.Remove(target); errors.Is(err, syscall.ENOTEMPTY) || errors.Is(err, syscall.EBUSY) {
		return nil // A remaining copy shows as a holder of the device.
	} else if err != nil {
		return err
	}
	return s.backend.Mkdir(target, dir.Mode.Perm())
}
