package lvm

import (
	"context"
	"encoding/json"
	"errors"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/internal/errdefs"
	"github.com/blockdock/blockdock/internal/ondisk/pvheader"
	"github.com/blockdock/blockdock/internal/sys"
	"github.com/blockdock/blockdock/internal/task"
)

const (
	// scanTimeout is how long the scan of all disks runs before the fallback scan starts. labelTimeout is how long a
	// disk's label read may take before the fallback scan excludes that disk.
	scanTimeout  = 3 * time.Second
	labelTimeout = time.Second
)

// scope is the set of devices on which lvm found a group under the host's filters. Commands are restricted to it, so
// that no other disk can stall the group. It is saved in RunDir, so that the next process can skip the scan.
type scope struct {
	Fingerprint string   `json:"config"`
	UUID        string   `json:"uuid"`
	Devices     []string `json:"devices"`
}

func (h *Host) scopePath(group string) string {
	return path.Join(h.config.RunDir, "group-"+group+".json")
}

// loadScope returns the saved scope, or the zero value if there is none. Each use of a scope validates it.
func (h *Host) loadScope(group string) (saved scope) {
	data, err := h.tool.dir().files.ReadFile(h.scopePath(group))
	if err != nil || json.Unmarshal(data, &saved) != nil {
		return scope{}
	}
	return saved
}

func (h *Host) saveScope(ctx context.Context, group string, found scope) {
	data, err := json.Marshal(found)
	if err == nil {
		err = sys.MkdirAll(h.tool.dir().files, h.config.RunDir, 0o700)
	}
	if err == nil {
		err = writeAtomically(h.tool.dir().files, h.scopePath(group), data)
	}
	if err != nil {
		h.config.Logger.DebugContext(ctx, "cannot save the device list of the group; the next process will rescan", "group", group, "error", err)
	}
}

// scanResult is lvm's list of physical volumes.
type scanResult struct {
	devices []device
	// deviceFilter, unless empty, lists the devices that a command must be restricted to in order to see the same
	// result.
	deviceFilter []string
	stderr       string
	err          error
}

// listMembers returns the devices of a group.
func (s scanResult) listMembers(group string) []device {
	return slices.DeleteFunc(slices.Clone(s.devices), func(d device) bool { return d.Group != group })
}

// discoverGroup finds a group's devices. Among several groups with that name, it chooses the one with knownUUID.
func (h *Host) discoverGroup(ctx context.Context, group, knownUUID string) (scope, error) {
	found := scope{Fingerprint: h.tool.dir().computeFingerprint()}
	all := h.scanForGroup(ctx, group)
	if all.err != nil {
		return scope{}, all.err
	}
	members := all.listMembers(group)
	isKnown := func(d device) bool { return d.groupUUID == knownUUID }
	if knownUUID != "" && slices.ContainsFunc(members, isKnown) {
		members = slices.DeleteFunc(members, func(d device) bool { return !isKnown(d) })
	}
	if err := checkNotShared(group, members); err != nil {
		return scope{}, err
	}
	for _, d := range members {
		if found.UUID != "" && found.UUID != d.groupUUID {
			return scope{}, errdefs.WithCode(blockdock.CodeFailedPrecondition, errdefs.Errorf(ErrConflict,
				"two groups are named %s (%s and %s); rename one with vgrename, or filter it out in lvm.conf", group, found.UUID, d.groupUUID))
		}
		found.UUID = d.groupUUID
		if !d.Missing {
			found.Devices = append(found.Devices, d.Path)
		}
	}
	if len(found.Devices) == 0 {
		return scope{}, all.newGroupNotFoundError(group)
	}
	h.saveScope(ctx, group, found)
	return found, nil
}

// checkNotShared refuses a group that other hosts can change, since this package's locks are local to one host.
func checkNotShared(group string, members []device) error {
	for _, d := range members {
		if d.lockType != "" && d.lockType != "none" {
			return errdefs.Errorf(ErrSharedGroup, "group %s is shared between hosts through lvmlockd (lock type %s), which is not supported; use a local group",
				group, d.lockType)
		}
	}
	return nil
}

// newGroupNotFoundError returns the error for a scan that lacks group: ErrUnreadable if a disk failed, or else
// ErrNotFound.
func (s scanResult) newGroupNotFoundError(group string) error {
	// lvm succeeds even if it could not read a disk.
	if lower := strings.ToLower(s.stderr); strings.Contains(lower, "error") || strings.Contains(lower, "failed to read") {
		return errdefs.Errorf(ErrUnreadable, "lvm found no group %s, but could not read every disk: %.1000s", group, s.stderr)
	}
	var others []string
	for _, d := range s.devices {
		if d.Group != "" && !slices.Contains(others, d.Group) {
			others = append(others, d.Group)
		}
	}
	return errdefs.Errorf(ErrNotFound, "group %s not found: lvm reports the groups %v; check the name, lvm's filters and devices file, and that /dev is the host's",
		group, others)
}

// scanForGroup scans every disk. If that stalls, a scan of the responsive disks may find the complete group first.
func (h *Host) scanForGroup(ctx context.Context, group string) scanResult {
	ctx, cancel := context.WithCancel(task.WithoutJob(ctx))
	defer cancel()
	result := make(chan scanResult, 2)
	go func() { result <- h.scanDevices(ctx) }()
	fallbackTimer := time.AfterFunc(scanTimeout, func() {
		fallback := h.scanResponsiveDevices(ctx)
		if members := fallback.listMembers(group); fallback.err == nil && len(members) > 0 &&
			!slices.ContainsFunc(members, func(d device) bool { return d.Missing }) {
			result <- fallback
		}
	})
	defer fallbackTimer.Stop()
	return <-result
}

// scanResponsiveDevices scans the physical volumes whose label can be read within labelTimeout. A device must pass both
// of lvm's filters, so the list goes into one that the host has not set, and the host's rules still apply.
func (h *Host) scanResponsiveDevices(ctx context.Context) scanResult {
	for _, filter := range []string{"filter", "global_filter"} {
		if rules, err := h.tool.readSetting(ctx, "devices", filter); err == nil && rules == `["a|.*|"]` {
			return h.scanDevices(ctx, formatDeviceFilter(filter, h.listResponsiveDevices()))
		}
	}
	return scanResult{err: errors.New("lvm.conf sets both devices/filter and devices/global_filter")}
}

func (h *Host) listResponsiveDevices() (devices []string) {
	names, _ := h.backend.ReadDir("/sys/class/block") // On error, the scan of all disks decides.
	results := make(chan string, len(names))
	for _, name := range names {
		go func() {
			node := "/dev/" + strings.ReplaceAll(name, "!", "/")
			if _, err := pvheader.Read(h.backend, node); err != nil {
				node = ""
			}
			results <- node
		}()
	}
	timeout := time.After(labelTimeout)
	for range names {
		select {
		case node := <-results:
			if node != "" {
				devices = append(devices, node)
			}
		case <-timeout:
			return devices
		}
	}
	return devices
}
