package nvmeof

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/blockdock/blockdock/attach"
	"github.com/blockdock/blockdock/internal/errdefs"
	"github.com/blockdock/blockdock/internal/san"
	"github.com/blockdock/blockdock/internal/task"
)

// disconnectIfIdle deletes the controllers that this Node created, unless one of their disks is in use on the host.
// released is the disk that the Node has already verified to be unused.
func (n *namespace) disconnectIfIdle(ctx context.Context, released attach.Device) error {
	controllers, err := n.listControllers()
	if err != nil {
		return err
	}
	var (
		owned          []controller
		connectionKeys []string
	)
	for _, c := range controllers {
		for _, name := range []string{n.formatConnectionKey(c.portal, c.hostNQN), n.formatConnectionKey(c.portal, "")} {
			if isOwned, _, err := n.host.Users(name, nodeUserID); err != nil {
				return err
			} else if isOwned {
				owned, connectionKeys = append(owned, c), append(connectionKeys, name)
				break
			}
		}
	}
	if idle, err := n.waitUntilIdle(ctx, owned, released); !idle {
		return err
	}
	var group errgroup.Group
	for _, c := range owned {
		group.Go(func() error { return n.disconnect(ctx, c) })
	}
	if err := group.Wait(); err != nil {
		return err
	}
	return n.removeConnectionKeys(connectionKeys)
}

// removeConnectionKeys deletes the ownership records for connectionKeys, and those of this volume's connections that
// were never established or that the kernel has removed.
func (n *namespace) removeConnectionKeys(connectionKeys []string) error {
	configured, _ := readHostNQN(n.host) // No connection was created with an invalid NQN.
	for _, portal := range n.portals {
		connectionKeys = append(connectionKeys, n.formatConnectionKey(portal, n.hostNQN), n.formatConnectionKey(portal, configured))
	}
	slices.Sort(connectionKeys)
	for _, name := range slices.Compact(connectionKeys) {
		if err := n.host.RemoveUser(name, nodeUserID); err != nil {
			return err
		}
	}
	return nil
}

// waitUntilIdle reports whether all disks of the controllers are unused. It retries, since udev rules claim a new disk
// briefly.
func (n *namespace) waitUntilIdle(ctx context.Context, controllers []controller, released attach.Device) (bool, error) {
	idle, err := task.Poll(ctx, 250*time.Millisecond, func() (bool, error) {
		paths, err := n.listAllPaths(controllers)
		if err != nil {
			return false, err
		}
		used, err := n.isAnyDiskInUse(slices.DeleteFunc(collectDeviceNodes(paths), func(node string) bool { return node == released.Path }))
		return !used && err == nil, err
	})
	if !idle && err == nil && ctx.Err() != nil {
		err = errdefs.ContextErrorf(ctx, nil, "timed out while another namespace of %s was in use", n.subsystem)
	}
	return idle, err
}

func (n *namespace) isAnyDiskInUse(nodes []string) (bool, error) {
	if len(nodes) == 0 {
		return false, nil
	}
	reader := san.AttributeReader{Host: n.host}
	withPartitions := slices.Clone(nodes)
	for _, node := range nodes {
		name := strings.TrimPrefix(node, "/dev/")
		device, err := n.host.DescribeAt("/sys/block/" + name)
		if reader.RecordError(err); err != nil {
			continue
		}
		if claimed, err := n.host.IsClaimed(device); claimed || err != nil {
			return claimed, err
		}
		for _, entry := range reader.List("/sys/block/" + name) {
			if strings.HasPrefix(entry, name+"p") {
				withPartitions = append(withPartitions, "/dev/"+entry)
			}
		}
	}
	if reader.Err != nil {
		return false, reader.Err
	}
	return n.host.IsOpen(withPartitions)
}

func (n *namespace) disconnect(ctx context.Context, c controller) error {
	// The kernel reuses the name of a removed controller, even for another subsystem.
	controllerExists := func() (bool, error) {
		subsystem, err := n.host.ReadAttribute(c.dir + "/subsysnqn")
		return subsystem == n.subsystem, san.IgnoreGone(err)
	}
	if exists, err := controllerExists(); !exists {
		return err
	}
	if err := san.IgnoreGone(n.host.WriteAttribute(c.dir+"/delete_controller", "1")); err != nil {
		return fmt.Errorf("disconnect from %s: %w", c.portal, err)
	}
	gone, err := task.Poll(ctx, 10*time.Second, func() (bool, error) {
		exists, err := controllerExists()
		return !exists && err == nil, err
	})
	if gone || err != nil {
		return err
	}
	return errdefs.Errorf(attach.ErrInProgress, "the kernel is still closing the connection to %s; retry", c.portal)
}
