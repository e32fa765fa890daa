package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"path"
	"strconv"
	"time"

	"github.com/blockdock/blockdock/attach"
	"github.com/blockdock/blockdock/attach/lv"
	"github.com/blockdock/blockdock/lvm"
)

// driver implements the FlexVolume calls. Each call is a new process, and attach.Node's records and locks coordinate
// them.
type driver struct {
	// namespace is nil in production, and a fake host in tests.
	namespace attach.Namespace
	stateDir  string
	timeout   time.Duration
	log       *slog.Logger
}

func (d driver) withNode(fn func(*attach.Node) error) error {
	node, err := attach.New(attach.Config{Namespace: d.namespace, StateDir: d.stateDir, Kinds: []attach.Source{lv.Volume{}}, Logger: d.log})
	if err != nil {
		return err
	}
	defer node.Close()
	return fn(node)
}

func (d driver) mount(ctx context.Context, dir, optionsJSON string) error {
	opts, err := parseOptions(optionsJSON)
	if err != nil {
		return err
	}
	// The driver never deletes a volume, so validate dir before creating one.
	if !path.IsAbs(dir) {
		return fmt.Errorf("mount directory %.200q is not an absolute path", dir)
	}
	d.log.Info("mount", "volume", opts.id(), "dir", dir)
	group, err := lvm.Open(ctx, opts.group, lvm.Config{Namespace: d.namespace, Logger: d.log})
	if err != nil {
		return err
	}
	if err := createIfAbsent(ctx, group, opts); err != nil {
		return err
	}
	volume := attach.Volume{ID: opts.id(), Source: lv.In(group, opts.name), FSType: opts.fsType, FSGroup: opts.fsGroup}
	if opts.readOnly {
		volume.Options = []string{"ro"}
	}
	return d.withNode(func(node *attach.Node) error { return node.Mount(ctx, volume, dir) })
}

// createIfAbsent creates the volume if necessary. An existing volume is used unchanged, regardless of its size and
// creator.
func createIfAbsent(ctx context.Context, group *lvm.Group, opts options) error {
	switch found, err := group.Volume(ctx, opts.name); {
	case err == nil && found.State == lvm.Pending: // Create completes an interrupted creation.
	case !errors.Is(err, lvm.ErrNotFound):
		return err
	}
	switch {
	case opts.readOnly:
		return fmt.Errorf("volume %s does not exist, and a read-only mount cannot create it", opts.id())
	case opts.size == 0:
		return fmt.Errorf("volume %s does not exist; set the option size, such as 1g, to create it", opts.id())
	}
	_, err := group.Create(ctx, lvm.Spec{Name: opts.name, Size: opts.size, FilesystemOnly: true})
	return err
}

func (d driver) unmount(ctx context.Context, dir string) error {
	d.log.Info("unmount", "dir", dir)
	return d.withNode(func(node *attach.Node) error { return node.Unmount(ctx, dir) })
}

// expand also extends the logical volume, because Kubernetes never calls expandvolume.
func (d driver) expand(ctx context.Context, optionsJSON, dir, newBytes string) error {
	opts, err := parseOptions(optionsJSON)
	if err != nil {
		return err
	}
	size, err := strconv.ParseInt(newBytes, 10, 64)
	if err != nil {
		return fmt.Errorf("new size %.40q is not a number of bytes", newBytes)
	}
	d.log.Info("expand", "volume", opts.id(), "dir", dir, "bytes", size)
	return d.withNode(func(node *attach.Node) error {
		_, err := node.Expand(ctx, attach.Expansion{ID: opts.id(), Path: dir, Size: size})
		return err
	})
}
