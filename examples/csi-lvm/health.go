package main

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/blockdock/blockdock/attach"
	"github.com/blockdock/blockdock/lvm"
)

// getVolumeHealth returns the problems that LVM reports, such as a missing disk or a full pool.
func (d *driver) getVolumeHealth(ctx context.Context, id string) (*csi.VolumeHealth, error) {
	if _, err := d.findOwned(ctx, volumeKind, id); err != nil {
		return nil, err
	}
	state, err := d.group.Status(ctx, id)
	return toCSIHealth(id, state), err
}

func toCSIHealth(id string, state lvm.Status) *csi.VolumeHealth {
	health := &csi.VolumeHealth{VolumeId: id}
	if state.Problem != "" {
		health.HealthStatuses = []*csi.VolumeHealth_VolumeHealthEntry{
			{Status: csi.VolumeHealthErrorType_DEGRADED, Reason: "LogicalVolumeProblem", Message: state.Problem},
		}
	}
	return health
}

func (d *driver) ControllerGetVolumeHealth(ctx context.Context, req *csi.ControllerGetVolumeHealthRequest) (*csi.ControllerGetVolumeHealthResponse, error) {
	health, err := d.getVolumeHealth(ctx, req.GetVolumeId())
	return &csi.ControllerGetVolumeHealthResponse{VolumeHealth: health}, err
}

func (d *driver) ControllerListVolumeHealth(ctx context.Context, req *csi.ControllerListVolumeHealthRequest) (*csi.ControllerListVolumeHealthResponse, error) {
	volumes, next, err := d.listVolumes(ctx, req.GetStartingToken(), req.GetMaxEntries())
	if err != nil {
		return nil, err
	}
	states, err := d.group.Statuses(ctx)
	response := &csi.ControllerListVolumeHealthResponse{NextToken: next}
	for _, v := range volumes {
		if state := states[v.Name]; state.Problem != "" {
			response.Entries = append(response.Entries, toCSIHealth(v.Name, state))
		}
	}
	return response, err
}

// lvmHealthTimeout bounds the LVM query for a volume that is already known to be abnormal, because its disk may hang.
const lvmHealthTimeout = 5 * time.Second

// NodeGetVolumeHealth combines LVM's status with the health of the mount, if the volume is staged.
func (d *driver) NodeGetVolumeHealth(ctx context.Context, req *csi.NodeGetVolumeHealthRequest) (*csi.NodeGetVolumeHealthResponse, error) {
	id, path := req.GetVolumeId(), cmp.Or(req.GetVolumePublishPath(), req.GetStagingTargetPath())
	var staged attach.Health
	if path != "" {
		var err error
		if staged, err = d.node.Health(ctx, id, path); err != nil && !errors.Is(err, attach.ErrNotFound) {
			return nil, err
		}
	}
	if !staged.Abnormal {
		health, err := d.getVolumeHealth(ctx, id)
		return &csi.NodeGetVolumeHealthResponse{VolumeHealth: health}, err
	}
	ctx, cancel := context.WithTimeout(ctx, lvmHealthTimeout)
	defer cancel()
	health, err := d.getVolumeHealth(ctx, id)
	if status.Code(err) == codes.NotFound {
		return nil, err
	} else if err != nil {
		health = toCSIHealth(id, lvm.Status{Problem: err.Error()})
	}
	entry := &csi.VolumeHealth_VolumeHealthEntry{Status: csi.VolumeHealthErrorType_INACCESSIBLE, Reason: "MountProblem", Message: staged.Message}
	if staged.Usable {
		entry.Status = csi.VolumeHealthErrorType_DEGRADED
	}
	health.HealthStatuses = append(health.HealthStatuses, entry)
	return &csi.NodeGetVolumeHealthResponse{VolumeHealth: health}, nil
}

func (d *driver) NodeGetStorageHealth(ctx context.Context, _ *csi.NodeGetStorageHealthRequest) (*csi.NodeGetStorageHealthResponse, error) {
	response := &csi.NodeGetStorageHealthResponse{}
	switch capacity, err := d.group.Capacity(ctx, d.layout); {
	case err != nil:
		response.BackendHealth = []*csi.NodeGetStorageHealthResponse_StorageBackendHealth{
			{Status: csi.StorageHealthErrorType_STORAGE_UNREACHABLE, Reason: "VolumeGroupProblem", Message: err.Error()},
		}
	case capacity.Pool.Problem != "":
		response.BackendHealth = []*csi.NodeGetStorageHealthResponse_StorageBackendHealth{
			{Status: csi.StorageHealthErrorType_STORAGE_DEGRADED, Reason: "ThinPoolProblem", Message: capacity.Pool.Problem},
		}
	}
	return response, nil
}
