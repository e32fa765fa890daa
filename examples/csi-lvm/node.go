package main

import (
	"context"

	"github.com/container-storage-interface/spec/lib/go/csi"

	"github.com/blockdock/blockdock/attach"
)

func (d *driver) NodeStageVolume(ctx context.Context, req *csi.NodeStageVolumeRequest) (*csi.NodeStageVolumeResponse, error) {
	capability := req.GetVolumeCapability()
	if err := checkNodeCapability(capability); err != nil {
		return nil, err
	}
	return &csi.NodeStageVolumeResponse{}, d.node.Stage(ctx, attach.Volume{
		ID: req.GetVolumeId(), Source: d.source(req.GetVolumeId()),
		Block: capability.GetBlock() != nil, Access: attach.Access(capability.GetAccessMode().GetMode()),
		FSType: capability.GetMount().GetFsType(), Options: capability.GetMount().GetMountFlags(),
	}, req.GetStagingTargetPath())
}

func (d *driver) NodeUnstageVolume(ctx context.Context, req *csi.NodeUnstageVolumeRequest) (*csi.NodeUnstageVolumeResponse, error) {
	return &csi.NodeUnstageVolumeResponse{}, d.node.Unstage(ctx, req.GetVolumeId(), req.GetStagingTargetPath())
}

func (d *driver) NodePublishVolume(ctx context.Context, req *csi.NodePublishVolumeRequest) (*csi.NodePublishVolumeResponse, error) {
	capability := req.GetVolumeCapability()
	if err := checkNodeCapability(capability); err != nil {
		return nil, err
	}
	return &csi.NodePublishVolumeResponse{}, d.node.Publish(ctx, attach.Publication{
		ID: req.GetVolumeId(), Staging: req.GetStagingTargetPath(), Target: req.GetTargetPath(),
		Block: capability.GetBlock() != nil, ReadOnly: req.GetReadonly(), Options: capability.GetMount().GetMountFlags(),
	})
}

func (d *driver) NodeUnpublishVolume(ctx context.Context, req *csi.NodeUnpublishVolumeRequest) (*csi.NodeUnpublishVolumeResponse, error) {
	return &csi.NodeUnpublishVolumeResponse{}, d.node.Unpublish(ctx, req.GetVolumeId(), req.GetTargetPath())
}

// NodeExpandVolume extends the logical volume, and then grows its filesystem.
func (d *driver) NodeExpandVolume(ctx context.Context, req *csi.NodeExpandVolumeRequest) (*csi.NodeExpandVolumeResponse, error) {
	if capability := req.GetVolumeCapability(); isMultiNode(capability) { // The field is optional.
		return nil, checkCapabilities(capability)
	}
	size, err := d.node.Expand(ctx, attach.Expansion{
		ID: req.GetVolumeId(), Path: req.GetVolumePath(),
		Size: req.GetCapacityRange().GetRequiredBytes(), Limit: req.GetCapacityRange().GetLimitBytes(),
	})
	return &csi.NodeExpandVolumeResponse{CapacityBytes: size}, err
}

func (d *driver) NodeGetVolumeStats(ctx context.Context, req *csi.NodeGetVolumeStatsRequest) (*csi.NodeGetVolumeStatsResponse, error) {
	stats, err := d.node.Stats(ctx, req.GetVolumeId(), req.GetVolumePath())
	usage := []*csi.VolumeUsage{{Unit: csi.VolumeUsage_BYTES, Total: stats.TotalBytes, Used: stats.UsedBytes, Available: stats.AvailableBytes}}
	if !stats.Block {
		usage = append(usage, &csi.VolumeUsage{Unit: csi.VolumeUsage_INODES, Total: stats.TotalInodes, Used: stats.UsedInodes, Available: stats.AvailableInodes})
	}
	return &csi.NodeGetVolumeStatsResponse{Usage: usage}, err
}

func (d *driver) NodeGetInfo(context.Context, *csi.NodeGetInfoRequest) (*csi.NodeGetInfoResponse, error) {
	return &csi.NodeGetInfoResponse{NodeId: d.nodeID, AccessibleTopology: d.topology()}, nil
}

func (*driver) NodeGetCapabilities(context.Context, *csi.NodeGetCapabilitiesRequest) (*csi.NodeGetCapabilitiesResponse, error) {
	response := &csi.NodeGetCapabilitiesResponse{}
	for _, rpc := range []csi.NodeServiceCapability_RPC_Type{
		csi.NodeServiceCapability_RPC_STAGE_UNSTAGE_VOLUME,
		csi.NodeServiceCapability_RPC_EXPAND_VOLUME,
		csi.NodeServiceCapability_RPC_GET_VOLUME_STATS,
		csi.NodeServiceCapability_RPC_GET_VOLUME_HEALTH,
		csi.NodeServiceCapability_RPC_GET_STORAGE_HEALTH,
		csi.NodeServiceCapability_RPC_SINGLE_NODE_MULTI_WRITER,
	} {
		response.Capabilities = append(response.Capabilities, &csi.NodeServiceCapability{
			Type: &csi.NodeServiceCapability_Rpc{Rpc: &csi.NodeServiceCapability_RPC{Type: rpc}},
		})
	}
	return response, nil
}
