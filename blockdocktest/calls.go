package blockdocktest

import (
	"regexp"
	"slices"
	"strings"

	"github.com/blockdock/blockdock/internal/sys"
)

// isLogged reports whether Calls lists call. It omits reads, and changes to blockdock's own records, directories and
// markers.
func isLogged(call sys.Call) bool {
	switch call.Op {
	case "Run", "Mount", "MountWithHelper", "Bind", "Remount", "Propagate", "Unmount", "GrowFilesystem", "SetGroup",
		"AttachLoop", "DetachLoop", "ResizeLoop":
		return true
	}
	return false
}

// Calls returns the calls made since the previous call of Calls, including failed ones, as lines such as "mount
// /dev/sda /staging ext4". It lists the programs that ran, and the changes to mounts, filesystems and loop devices.
//
// The result is deterministic, so it suits cmp.Diff: it omits reads, retries of a busy call and blockdock's own
// records, and shows each UUID as "<uuid>".
func (h *Host) Calls() []string {
	h.mu.Lock()
	calls := h.calls
	h.calls = nil
	h.mu.Unlock()
	var lines []string
	for _, call := range calls {
		words := call.Args
		if call.Op != "Run" {
			words = slices.Concat([]string{strings.ToLower(call.Op)}, words)
		}
		lines = append(lines, uuidPattern.ReplaceAllString(strings.Join(words, " "), "<uuid>"))
	}
	return lines
}

var uuidPattern = regexp.MustCompile(`[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}`)
