// Package lv attaches an LVM logical volume or snapshot.
//
//	node, err := attach.New(attach.Config{Kinds: []attach.Source{lv.Volume{}}})
//	err = node.Stage(ctx, attach.Volume{ID: "pvc-1", Source: lv.Volume{Group: "vg0", Name: "data"}}, staging)
//
// A driver that already has the group open passes [In] to both calls instead, to share the group's settings and cache.
package lv

import (
	"context"

	"github.com/blockdock/blockdock/attach"
	"github.com/blockdock/blockdock/devwatch"
	"github.com/blockdock/blockdock/internal/errdefs"
	"github.com/blockdock/blockdock/internal/validate"
	"github.com/blockdock/blockdock/lvm"
)

// Volume is an attach.Source for an existing logical volume. It never creates or removes one.
type Volume struct {
	Group string `json:"group"`
	Name  string `json:"name"`

	sharedGroup *lvm.Group
}

// In returns the Source for a volume of an open group, which must be in the Node's namespace. In attach.Config.Kinds,
// name is ignored.
func In(group *lvm.Group, name string) Volume {
	return Volume{Group: group.Name(), Name: name, sharedGroup: group}
}

// Kind returns "lv".
func (Volume) Kind() string { return "lv" }

// Validate checks Group and Name.
func (v Volume) Validate() error { return lvm.ValidateExisting(v.Group, v.Name) }

// Attach activates the volume, even if its activation skip flag is set, and recreates a missing device node. A volume
// that was created with lvm.Spec.FilesystemOnly is not available as raw block.
func (v Volume) Attach(ctx context.Context, host attach.Host, _ attach.Request) (attach.Attachment, error) {
	group, err := v.openGroup(ctx, host)
	if err != nil {
		return attach.Attachment{}, err
	}
	volume, err := group.Activate(ctx, v.Name)
	if err != nil {
		return attach.Attachment{}, err
	}
	device, err := findDevice(ctx, host, volume)
	return attach.Attachment{Device: device, FilesystemOnly: volume.FilesystemOnly}, err
}

// Detach leaves the volume active, as it was when created. Its thick snapshots, and any copy in progress, depend on
// that.
func (Volume) Detach(context.Context, attach.Host, attach.Request) error { return nil }

// Find returns the volume's device if it is active.
func (v Volume) Find(ctx context.Context, host attach.Host, _ attach.Request) (attach.Device, error) {
	group, err := v.openGroup(ctx, host)
	if err != nil {
		return attach.Device{}, err
	}
	volume, err := group.Volume(ctx, v.Name)
	if err != nil {
		return attach.Device{}, err
	}
	return findDevice(ctx, host, volume)
}

// Expand extends the volume to at least size bytes. If size is zero, it keeps the current size.
func (v Volume) Expand(ctx context.Context, host attach.Host, request attach.Request, size int64) error {
	group, err := v.openGroup(ctx, host)
	if err != nil {
		return err
	}
	_, err = group.Extend(ctx, v.Name, size, request.Limit)
	return err
}

func (v Volume) openGroup(ctx context.Context, host attach.Host) (*lvm.Group, error) {
	if v.sharedGroup != nil && v.sharedGroup.Name() == validate.Trim(v.Group) {
		return v.sharedGroup, nil
	}
	return lvm.Open(ctx, v.Group, lvm.Config{Namespace: host.Namespace()})
}

func findDevice(ctx context.Context, host attach.Host, volume lvm.Volume) (attach.Device, error) {
	switch {
	case volume.Layout.Type == lvm.ThinPool:
		return attach.Device{}, errdefs.Errorf(attach.ErrInvalid, "%s is a thin pool; specify one of its thin volumes", volume.Name)
	case !volume.Active:
		return attach.Device{}, errdefs.Errorf(attach.ErrNotFound, "logical volume %s is not active", volume.Path)
	}
	return host.Devices().Find(ctx, devwatch.Path(volume.Path))
}
