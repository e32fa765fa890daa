package nvmeof

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/attach"
	"github.com/blockdock/blockdock/devwatch"
	"github.com/blockdock/blockdock/internal/errdefs"
	"github.com/blockdock/blockdock/internal/san"
)

func (n *namespace) findDisk(ctx context.Context) (attach.Device, error) {
	return n.host.Devices().Find(ctx, devwatch.Func(n.String(), func(context.Context) ([]string, error) {
		controllers, err := n.listControllers()
		if err != nil {
			return nil, err
		}
		paths, err := n.listNamespacePaths(controllers)
		return collectDeviceNodes(paths), err
	}))
}

// waitForDisk returns the disk once it has a usable path and at least size bytes. A target should announce changes, but
// is not required to, so the wait also rescans periodically.
func (n *namespace) waitForDisk(ctx context.Context, size int64) (attach.Device, error) {
	rescanInterval := 50 * time.Millisecond
	nextRescan := time.Now().Add(rescanInterval)
	if size > 0 {
		nextRescan = time.Time{}
	}
	device, err := n.host.Devices().WaitSize(ctx, devwatch.Func(n.String(), func(context.Context) ([]string, error) {
		controllers, err := n.listControllers()
		if err != nil {
			return nil, err
		}
		paths, err := n.listNamespacePaths(controllers)
		paths = slices.DeleteFunc(paths, func(p path) bool { return !n.isPathUsable(p) })
		if err == nil && (len(paths) == 0 || size > 0) && time.Now().After(nextRescan) {
			rescanInterval = min(2*rescanInterval, time.Second)
			nextRescan, err = time.Now().Add(rescanInterval), n.rescanControllers(controllers)
		}
		return collectDeviceNodes(paths), err
	}), size)
	if ctx.Err() != nil && errors.Is(err, attach.ErrNotFound) {
		err = n.diagnoseMissingDisk(ctx, err)
	}
	return device, err
}

func (n *namespace) rescanControllers(controllers []controller) error {
	for _, c := range controllers {
		if err := san.IgnoreGone(n.host.WriteAttribute(c.dir+"/rescan_controller", "1")); err != nil {
			return err
		}
	}
	return nil
}

func (n *namespace) diagnoseMissingDisk(ctx context.Context, cause error) error {
	controllers, listErr := n.listControllers()
	allPaths, pathsErr := n.listAllPaths(controllers)
	namespacePaths, namespacePathsErr := n.listNamespacePaths(controllers)
	switch {
	case cmp.Or(listErr, pathsErr, namespacePathsErr) != nil || slices.ContainsFunc(namespacePaths, n.isPathUsable):
		return cause
	case len(namespacePaths) > 0 || !slices.ContainsFunc(controllers, controller.isLive):
		return errdefs.ContextErrorf(ctx, attach.ErrUnreachable, "%s", n.formatNoPathMessage())
	}
	const maxListed = 8
	var listed []string
	reader := san.AttributeReader{Host: n.host}
	for _, p := range allPaths {
		if entry := reader.Read(p.dir+"/nsid") + " (" + reader.Read(p.dir+"/wwid") + ")"; len(listed) < maxListed && !slices.Contains(listed, entry) {
			listed = append(listed, entry)
		}
	}
	return errdefs.ContextErrorf(ctx, attach.ErrNotFound, "connected, but the target does not export %s; found %d namespaces [%s]; "+
		"check the ID, and that the namespace is enabled for this host", n, len(collectDeviceNodes(allPaths)), strings.Join(listed, ", "))
}

func (n *namespace) formatNoPathMessage() string {
	return fmt.Sprintf("every path to %s is down or inaccessible; %s", n, san.NetworkAdvice)
}

// queryTargetSize sends Identify Namespace, since the kernel does not report when a rescan ends. Zero means unknown.
func (n *namespace) queryTargetSize(device attach.Device) (int64, error) {
	if reachable, err := n.isReachable(); err != nil {
		return 0, err
	} else if !reachable {
		return 0, errdefs.Errorf(attach.ErrUnreachable, "%s", n.formatNoPathMessage())
	}
	disk, err := n.host.OpenDisk(device, 0)
	if err != nil {
		return 0, err
	}
	defer disk.Close()
	data, err := n.host.IdentifyNVMeNamespace(disk)
	if errors.Is(err, syscall.ENOTTY) {
		return 0, nil
	} else if err != nil {
		return 0, errdefs.WithCode(blockdock.CodeUnavailable, err)
	}
	return int64(binary.LittleEndian.Uint64(data)) * int64(disk.Info().SectorSize), nil
}
