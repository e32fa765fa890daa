package main

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/blockdock/blockdock/lvm"
)

const defaultSize = 1 << 30

// ControllerGetCapabilities omits EXPAND_VOLUME. A cluster has one resizer, which can call only the driver on its own
// node, so NodeExpandVolume performs the whole expansion.
func (*driver) ControllerGetCapabilities(context.Context, *csi.ControllerGetCapabilitiesRequest) (*csi.ControllerGetCapabilitiesResponse, error) {
	response := &csi.ControllerGetCapabilitiesResponse{}
	for _, rpc := range []csi.ControllerServiceCapability_RPC_Type{
		csi.ControllerServiceCapability_RPC_CREATE_DELETE_VOLUME,
		csi.ControllerServiceCapability_RPC_CLONE_VOLUME,
		csi.ControllerServiceCapability_RPC_LIST_VOLUMES,
		csi.ControllerServiceCapability_RPC_GET_CAPACITY,
		csi.ControllerServiceCapability_RPC_CREATE_DELETE_SNAPSHOT,
		csi.ControllerServiceCapability_RPC_GET_SNAPSHOT,
		csi.ControllerServiceCapability_RPC_LIST_SNAPSHOTS,
		csi.ControllerServiceCapability_RPC_GET_VOLUME_HEALTH,
		csi.ControllerServiceCapability_RPC_LIST_VOLUME_HEALTH,
		csi.ControllerServiceCapability_RPC_SINGLE_NODE_MULTI_WRITER,
	} {
		response.Capabilities = append(response.Capabilities, &csi.ControllerServiceCapability{
			Type: &csi.ControllerServiceCapability_Rpc{Rpc: &csi.ControllerServiceCapability_RPC{Type: rpc}},
		})
	}
	return response, nil
}

func (d *driver) CreateVolume(ctx context.Context, req *csi.CreateVolumeRequest) (*csi.CreateVolumeResponse, error) {
	if err := cmp.Or(
		checkCapabilities(req.GetVolumeCapabilities()...), checkParameters(req.GetParameters()),
		checkParameters(req.GetMutableParameters()), d.checkTopology(req.GetAccessibilityRequirements()),
	); err != nil {
		return nil, err
	}
	spec := lvm.Spec{
		Label:  req.GetName(),
		Size:   req.GetCapacityRange().GetRequiredBytes(),
		Limit:  req.GetCapacityRange().GetLimitBytes(),
		Layout: d.layout,
		// Only a raw block volume exposes unwritten extents to a pod, so only it must be zeroed in full.
		FilesystemOnly: !slices.ContainsFunc(req.GetVolumeCapabilities(), isBlock),
	}
	var err error
	switch source := req.GetVolumeContentSource(); {
	case source.GetSnapshot() != nil:
		spec.Source = source.GetSnapshot().GetSnapshotId()
		err = d.checkSource(ctx, snapshotKind, spec.Source, spec.Label)
	case source != nil:
		spec.Source = source.GetVolume().GetVolumeId()
		err = d.checkSource(ctx, volumeKind, spec.Source, spec.Label)
	case spec.Size == 0:
		spec.Size, err = d.chooseDefaultSize(ctx, spec.Limit)
	}
	if err == nil && spec.Source != "" && !spec.FilesystemOnly {
		err = d.checkRawSource(ctx, spec.Source)
	}
	if err != nil {
		return nil, err
	}
	created, err := d.group.Create(ctx, spec)
	if err != nil {
		return nil, err
	}
	if err := checkAccessType(created, req.GetVolumeCapabilities()); err != nil { // Reached by a retry whose source was deleted.
		return nil, withCode(codes.AlreadyExists, err)
	}
	volume := d.toCSIVolume(created)
	volume.ContentSource = req.GetVolumeContentSource()
	return &csi.CreateVolumeResponse{Volume: volume}, nil
}

// checkRawSource rejects a FilesystemOnly source for a raw block volume, because its extents were never zeroed.
func (d *driver) checkRawSource(ctx context.Context, id string) error {
	switch source, err := d.group.Volume(ctx, id); {
	case err != nil && !errors.Is(err, lvm.ErrNotFound):
		return err
	case source.FilesystemOnly:
		return status.Errorf(codes.InvalidArgument, "source %s was created for a filesystem, so its copy cannot be a raw block volume", id)
	}
	return nil
}

// chooseDefaultSize returns the size for a request without required_bytes: defaultSize, capped at limit.
func (d *driver) chooseDefaultSize(ctx context.Context, limit int64) (int64, error) {
	info, err := d.group.Info(ctx)
	if err != nil || limit <= 0 {
		return defaultSize, err
	}
	return min(defaultSize, max(1, limit-limit%info.ExtentSize)), nil
}

func (d *driver) toCSIVolume(v lvm.Volume) *csi.Volume {
	return &csi.Volume{VolumeId: v.Name, CapacityBytes: v.Size, AccessibleTopology: []*csi.Topology{d.topology()}}
}

func (d *driver) DeleteVolume(ctx context.Context, req *csi.DeleteVolumeRequest) (*csi.DeleteVolumeResponse, error) {
	return &csi.DeleteVolumeResponse{}, d.removeOwned(ctx, volumeKind, req.GetVolumeId())
}

func (d *driver) ValidateVolumeCapabilities(ctx context.Context, req *csi.ValidateVolumeCapabilitiesRequest) (*csi.ValidateVolumeCapabilitiesResponse, error) {
	if len(req.GetVolumeCapabilities()) == 0 {
		return nil, status.Error(codes.InvalidArgument, "volume_capabilities is empty")
	}
	found, err := d.findOwned(ctx, volumeKind, req.GetVolumeId())
	if err != nil {
		return nil, err
	}
	if err := cmp.Or(
		checkCapabilities(req.GetVolumeCapabilities()...), checkAccessType(found, req.GetVolumeCapabilities()),
		checkParameters(req.GetParameters()), checkParameters(req.GetMutableParameters()),
	); err != nil {
		return &csi.ValidateVolumeCapabilitiesResponse{Message: status.Convert(err).Message()}, nil
	}
	return &csi.ValidateVolumeCapabilitiesResponse{Confirmed: &csi.ValidateVolumeCapabilitiesResponse_Confirmed{
		VolumeCapabilities: req.GetVolumeCapabilities(), Parameters: req.GetParameters(),
	}}, nil
}

func (d *driver) listVolumes(ctx context.Context, token string, limit int32) (volumes []lvm.Volume, next string, err error) {
	if volumes, err = d.group.List(ctx, driverName); err != nil {
		return nil, "", err
	}
	return paginate(volumes, token, limit)
}

func (d *driver) ListVolumes(ctx context.Context, req *csi.ListVolumesRequest) (*csi.ListVolumesResponse, error) {
	volumes, next, err := d.listVolumes(ctx, req.GetStartingToken(), req.GetMaxEntries())
	response := &csi.ListVolumesResponse{NextToken: next}
	for _, v := range volumes {
		response.Entries = append(response.Entries, &csi.ListVolumesResponse_Entry{Volume: d.toCSIVolume(v)})
	}
	return response, err
}

// GetCapacity returns the largest volume that CreateVolume can create now. With a thin pool, that is the pool's free
// capacity, not the group's.
func (d *driver) GetCapacity(ctx context.Context, req *csi.GetCapacityRequest) (*csi.GetCapacityResponse, error) {
	if !d.isInTopology(req.GetAccessibleTopology()) || slices.ContainsFunc(req.GetVolumeCapabilities(), isMultiNode) {
		return &csi.GetCapacityResponse{}, nil
	}
	capacity, err := d.group.Capacity(ctx, d.layout)
	return &csi.GetCapacityResponse{
		AvailableCapacity: capacity.Largest,
		MaximumVolumeSize: wrapperspb.Int64(capacity.Largest),
		MinimumVolumeSize: wrapperspb.Int64(capacity.Unit),
	}, err
}
