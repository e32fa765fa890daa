package lvm

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/blockdock/blockdock/internal/ondisk/pvheader"
)

// scanDevices lists the physical volumes that the host's configuration allows. It excludes those whose label is stored
// inside a volume and conflicts with the host's own.
//
// A conflicting label can make lvm fail, or silently omit the host's device. So each stacking depth is scanned
// separately, from the plain disks up, and a device is kept only if it conflicts with none accepted before it.
func (h *Host) scanDevices(ctx context.Context, settings ...string) scanResult {
	allowed, err := h.listAllowedDevices(ctx, settings)
	if err != nil {
		return scanResult{err: err}
	}
	stackings := h.readStackings(allowed)
	levels := map[int][]string{}
	for _, path := range allowed {
		if depth := stackings[path].depth; depth == 0 || h.mayHaveLabel(path) {
			levels[depth] = append(levels[depth], path)
		}
	}
	var accepted []device
	var excluded []string
	var errs string
	for _, depth := range slices.Sorted(maps.Keys(levels)) {
		if depth == 0 && len(levels) == 1 {
			break
		}
		level := h.runScan(ctx, levels[depth], nil)
		if level.err != nil && (depth == 0 || ctx.Err() != nil) {
			return level
		} else if level.err != nil {
			errs += " error: " + level.err.Error() // A missing group may be on these devices.
		}
		kept := slices.DeleteFunc(level.devices, func(d device) bool { return depth > 0 && isConflicting(d, stackings[d.Path], accepted) })
		for _, path := range levels[depth] {
			if depth > 0 && h.findDevice(kept, path) == nil {
				excluded = append(excluded, path)
			}
		}
		accepted = append(accepted, kept...)
	}
	if len(excluded) == 0 {
		return h.runScan(ctx, nil, settings)
	}
	// --devices overrides the host's filters, which these devices have passed.
	var result scanResult
	if deviceFilter := slices.DeleteFunc(allowed, func(path string) bool { return slices.Contains(excluded, path) }); len(deviceFilter) > 0 {
		result = h.runScan(ctx, deviceFilter, nil)
	}
	result.stderr += errs
	return result
}

// isConflicting reports whether d claims the group that it is inside of, or the identity of an accepted device or group.
func isConflicting(d device, stack stacking, accepted []device) bool {
	if d.Group != "" && stack.isInsideGroup(d.Group) {
		return true
	}
	sameGroup := func(other device) bool {
		return d.Group != "" && other.Group == d.Group || d.groupUUID != "" && other.groupUUID == d.groupUUID
	}
	if slices.ContainsFunc(accepted, func(other device) bool { return !other.Missing && other.UUID == d.UUID }) {
		return true
	}
	// A group may span plain and stacked devices.
	if i := slices.IndexFunc(accepted, func(other device) bool { return other.Missing && other.UUID == d.UUID }); i >= 0 {
		member := accepted[i]
		return stack.isInsideGroup(member.Group) || d.groupUUID != "" && (d.groupUUID != member.groupUUID || d.Group != member.Group)
	}
	return slices.ContainsFunc(accepted, sameGroup)
}

func (h *Host) mayHaveLabel(path string) bool {
	_, err := pvheader.Read(h.backend, path)
	return !errors.Is(err, pvheader.ErrNoLabel)
}

func (h *Host) runScan(ctx context.Context, deviceFilter, settings []string) scanResult {
	c := reportDevices()
	c.settings = slices.Concat(c.settings, settings)
	out, err := h.tool.run(ctx, deviceFilter, c)
	if err != nil {
		return scanResult{err: err}
	}
	devices, err := parseRows(out.Stdout, row.parseDevice)
	return scanResult{devices: devices, deviceFilter: deviceFilter, stderr: strings.TrimSpace(string(out.Stderr)), err: err}
}

// listAllowedDevices returns the devices that pass the host's filters and devices file, whatever their content.
func (h *Host) listAllowedDevices(ctx context.Context, settings []string) (paths []string, _ error) {
	c := reportAllowedDevices()
	c.settings = slices.Concat(c.settings, settings)
	out, err := h.tool.run(ctx, nil, c)
	for line := range strings.Lines(string(out.Stdout)) { // A row reads "/dev/sda [ 40.00 MiB] LVM physical volume".
		if path, _, found := strings.Cut(strings.TrimSpace(line), " ["); found && strings.HasPrefix(path, "/") {
			paths = append(paths, strings.TrimSpace(path))
		}
	}
	return paths, err
}
