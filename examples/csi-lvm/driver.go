package main

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"strings"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/blockdock/blockdock/attach"
	"github.com/blockdock/blockdock/attach/lv"
	"github.com/blockdock/blockdock/lvm"
	"github.com/blockdock/blockdock/mount"
)

const (
	// driverName is also the LVM tag of every volume that the driver creates. It never modifies a volume without the
	// tag.
	driverName  = "lvm.blockdock.example"
	topologyKey = driverName + "/node"
)

// driver implements the three CSI services. The ID of a volume or snapshot is its LVM name.
type driver struct {
	csi.UnimplementedIdentityServer
	csi.UnimplementedControllerServer
	csi.UnimplementedNodeServer

	nodeID string
	group  *lvm.Group
	layout lvm.Layout
	// source returns a volume's Source. node.go has no other dependency on LVM.
	source func(id string) attach.Source
	node   *attach.Node
	log    *slog.Logger
}

func newDriver(ctx context.Context, opts options, config attach.Config) (*driver, error) {
	group, err := lvm.Open(ctx, opts.volumeGroup, lvm.Config{
		Namespace: config.Namespace, Owner: driverName, Overcommit: opts.overcommit, Logger: config.Logger, Observe: config.Observe,
	})
	if err != nil {
		return nil, err
	}
	if opts.thinPool != "" {
		if _, err := group.Pool(ctx, opts.thinPool); err != nil {
			return nil, err
		}
	}
	source := func(id string) attach.Source { return lv.In(group, id) }
	config.Kinds = []attach.Source{source("")}
	node, err := attach.New(config)
	if err != nil {
		return nil, err
	}
	return &driver{
		nodeID: opts.nodeID, group: group, layout: lvm.Layout{Pool: opts.thinPool}, source: source, node: node, log: config.Logger,
	}, nil
}

type objectKind string

const (
	volumeKind   objectKind = "volume"
	snapshotKind objectKind = "snapshot"
)

// findOwned returns NotFound unless id has the driver's tag and is of kind k, so that a request cannot operate on any
// other logical volume.
func (d *driver) findOwned(ctx context.Context, k objectKind, id string) (lvm.Volume, error) {
	if id == "" {
		return lvm.Volume{}, status.Errorf(codes.InvalidArgument, "%s ID is empty", k)
	}
	found, err := d.group.Volume(ctx, id)
	switch {
	case err == nil && slices.Contains(found.Tags, driverName) && found.IsSnapshot == (k == snapshotKind):
		return found, nil
	case err == nil, errors.Is(err, lvm.ErrNotFound), errors.Is(err, lvm.ErrInvalid):
		return lvm.Volume{}, status.Errorf(codes.NotFound, "group %s on node %s has no %s %.200q of this driver", d.group.Name(), d.nodeID, k, id)
	}
	return lvm.Volume{}, err
}

func (d *driver) removeOwned(ctx context.Context, k objectKind, id string) error {
	found, err := d.findOwned(ctx, k, id)
	switch {
	case status.Code(err) == codes.NotFound:
		return nil
	case err != nil:
		return err
	}
	return d.group.Remove(ctx, found.Name)
}

// checkSource verifies that source exists, unless newName was already created from it: a retry must succeed after the
// source is deleted.
func (d *driver) checkSource(ctx context.Context, k objectKind, source, newName string) error {
	_, err := d.findOwned(ctx, k, source)
	if status.Code(err) == codes.NotFound {
		if existing, err := d.group.Volume(ctx, lvm.NameFor(d.group.Name(), newName)); err == nil && existing.State == lvm.Ready {
			return nil
		}
	}
	return err
}

func (d *driver) topology() *csi.Topology {
	return &csi.Topology{Segments: map[string]string{topologyKey: d.nodeID}}
}

func (d *driver) isInTopology(topology *csi.Topology) bool {
	node, hasKey := topology.GetSegments()[topologyKey]
	return !hasKey || node == d.nodeID
}

func (d *driver) checkTopology(requirement *csi.TopologyRequirement) error {
	if len(requirement.GetRequisite()) > 0 && !slices.ContainsFunc(requirement.GetRequisite(), d.isInTopology) {
		return status.Errorf(codes.ResourceExhausted, "this instance serves node %s, which is not in the requisite topology", d.nodeID)
	}
	return nil
}

func isMultiNode(capability *csi.VolumeCapability) bool {
	access := attach.Access(capability.GetAccessMode().GetMode())
	return access == attach.MultiNodeReaderOnly || access == attach.MultiNodeSingleWriter || access == attach.MultiNodeMultiWriter
}

func isBlock(capability *csi.VolumeCapability) bool { return capability.GetBlock() != nil }

func checkCapabilities(capabilities ...*csi.VolumeCapability) error {
	if len(capabilities) == 0 {
		return status.Error(codes.InvalidArgument, "volume_capabilities is empty")
	}
	for _, capability := range capabilities {
		switch mode := capability.GetAccessMode().GetMode(); {
		case capability.GetAccessType() == nil || mode == csi.VolumeCapability_AccessMode_UNKNOWN:
			return status.Error(codes.InvalidArgument, "volume capability requires access_type and access_mode")
		case isMultiNode(capability):
			return status.Errorf(codes.InvalidArgument, "access mode %s is not supported for a node-local volume; use ReadWriteOnce or ReadWriteOncePod", mode)
		}
		filesystem := mount.Filesystem{FSType: capability.GetMount().GetFsType(), Options: capability.GetMount().GetMountFlags()}
		if err := filesystem.Validate(); err != nil {
			return err
		}
	}
	return nil
}

// checkNodeCapability is checkCapabilities for staging and publishing, where CSI specifies FailedPrecondition for an
// unsupported access mode.
func checkNodeCapability(capability *csi.VolumeCapability) error {
	err := checkCapabilities(capability)
	if err != nil && isMultiNode(capability) {
		return withCode(codes.FailedPrecondition, err)
	}
	return err
}

func checkAccessType(volume lvm.Volume, capabilities []*csi.VolumeCapability) error {
	if volume.FilesystemOnly && slices.ContainsFunc(capabilities, isBlock) {
		return status.Errorf(codes.InvalidArgument, "volume %s was created for a filesystem, and is not available as raw block", volume.Name)
	}
	return nil
}

func withCode(code codes.Code, err error) error {
	return status.Error(code, status.Convert(err).Message())
}

// checkParameters rejects parameters that the driver would ignore, except for the keys that the sidecars add.
func checkParameters(parameters map[string]string) error {
	for key := range parameters {
		if !strings.HasPrefix(key, "csi.storage.k8s.io/") {
			return status.Errorf(codes.InvalidArgument, "unknown parameter %.200q; the driver has none, and csi.storage.k8s.io/fstype sets the filesystem", key)
		}
	}
	return nil
}

// paginate returns one page of the Ready volumes. The token contains a name, not an index, so it stays valid when
// volumes are created or deleted.
func paginate(sorted []lvm.Volume, token string, limit int32) (volumes []lvm.Volume, next string, err error) {
	const prefix = "from:"
	first, valid := strings.CutPrefix(token, prefix)
	switch {
	case token != "" && !valid:
		return nil, "", status.Errorf(codes.Aborted, "invalid starting_token %.200q; restart the listing without a token", token)
	case limit < 0:
		return nil, "", status.Errorf(codes.InvalidArgument, "max_entries %d is negative", limit)
	}
	volumes = slices.DeleteFunc(sorted, func(v lvm.Volume) bool { return v.State != lvm.Ready || v.Name < first })
	if limit > 0 && len(volumes) > int(limit) {
		return volumes[:limit], prefix + volumes[limit].Name, nil
	}
	return volumes, "", nil
}
