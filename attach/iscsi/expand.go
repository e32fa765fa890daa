package iscsi

import (
	"context"
	"fmt"
	"strings"

	"github.com/blockdock/blockdock/attach"
	"github.com/blockdock/blockdock/devwatch"
	"github.com/blockdock/blockdock/internal/errdefs"
	"github.com/blockdock/blockdock/internal/san"
)

// tryExpand rescans the paths once, and resizes the device if they report a new size. pendingErr is the reason to
// retry.
func (l *lun) tryExpand(ctx context.Context, device attach.Device, size int64) (pendingErr, err error) {
	paths, err := l.listPaths()
	if err != nil {
		return nil, err
	}
	if paths, err = l.rescanPaths(ctx, paths, device); err != nil {
		return nil, err
	}
	paths = filterPaths(paths, func(p path) bool { return p.isPartOf(device) })
	if len(paths) == 0 {
		return nil, errdefs.Errorf(attach.ErrUnreachable, "%s has no remaining path to %s; %s", device.Path, l, san.NetworkAdvice)
	}
	var sizes []string
	smallest, largest := paths[0].disk.Size, int64(0)
	for _, p := range paths {
		if !p.isUp() && (size == 0 || size > p.topDevice().Size) {
			return nil, errdefs.Errorf(attach.ErrUnreachable, "path %s is down, so its size cannot be rescanned; %s", p, san.NetworkAdvice)
		}
		sizes = append(sizes, fmt.Sprintf("%d bytes via %s", p.disk.Size, p.session.portal))
		smallest, largest = min(smallest, p.disk.Size), max(largest, p.disk.Size)
	}
	topDevice := paths[0].topDevice()
	switch {
	case size > 0 && size <= topDevice.Size && smallest != largest, smallest == largest && size <= smallest && smallest <= topDevice.Size:
		return nil, nil
	case smallest < size || smallest != largest:
		return errdefs.Errorf(devwatch.ErrTooSmall, "%s has %s, expected %d bytes; check that the LUN was resized on the target", l, strings.Join(sizes, " and "), max(size, largest)), nil
	}
	// multipathd rejects the resize while udev is processing the map.
	if err = l.host.Rescan(ctx, topDevice); exitStatus(err) != 0 {
		return errdefs.Errorf(attach.ErrNotSetUp, "%w; check that multipathd is running", err), nil
	}
	return nil, err
}
