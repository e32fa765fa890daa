package main

import (
	"cmp"
	"context"
	"slices"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/blockdock/blockdock/lvm"
)

func (d *driver) CreateSnapshot(ctx context.Context, req *csi.CreateSnapshotRequest) (*csi.CreateSnapshotResponse, error) {
	if req.GetName() == "" {
		return nil, status.Error(codes.InvalidArgument, "snapshot name is empty")
	}
	if err := cmp.Or(
		checkParameters(req.GetParameters()), d.checkTopology(req.GetAccessibilityRequirements()),
		d.checkSource(ctx, volumeKind, req.GetSourceVolumeId(), req.GetName()),
	); err != nil {
		return nil, err
	}
	snapshot, err := d.group.Snapshot(ctx, lvm.SnapshotSpec{Label: req.GetName(), Source: req.GetSourceVolumeId()})
	return &csi.CreateSnapshotResponse{Snapshot: d.toCSISnapshot(snapshot)}, err
}

func (d *driver) DeleteSnapshot(ctx context.Context, req *csi.DeleteSnapshotRequest) (*csi.DeleteSnapshotResponse, error) {
	return &csi.DeleteSnapshotResponse{}, d.removeOwned(ctx, snapshotKind, req.GetSnapshotId())
}

func (d *driver) GetSnapshot(ctx context.Context, req *csi.GetSnapshotRequest) (*csi.GetSnapshotResponse, error) {
	snapshot, err := d.findOwned(ctx, snapshotKind, req.GetSnapshotId())
	return &csi.GetSnapshotResponse{Snapshot: d.toCSISnapshot(snapshot)}, err
}

func (d *driver) ListSnapshots(ctx context.Context, req *csi.ListSnapshotsRequest) (*csi.ListSnapshotsResponse, error) {
	snapshots, err := d.group.Snapshots(ctx, driverName)
	if err != nil {
		return nil, err
	}
	id, source := req.GetSnapshotId(), req.GetSourceVolumeId()
	snapshots = slices.DeleteFunc(snapshots, func(s lvm.Volume) bool { return id != "" && s.Name != id || source != "" && s.Source != source })
	snapshots, next, err := paginate(snapshots, req.GetStartingToken(), req.GetMaxEntries())
	response := &csi.ListSnapshotsResponse{NextToken: next}
	for _, s := range snapshots {
		response.Entries = append(response.Entries, &csi.ListSnapshotsResponse_Entry{Snapshot: d.toCSISnapshot(s)})
	}
	return response, err
}

func (d *driver) toCSISnapshot(s lvm.Volume) *csi.Snapshot {
	return &csi.Snapshot{
		SnapshotId: s.Name, SourceVolumeId: s.Source, SizeBytes: s.Size, CreationTime: timestamppb.New(s.Created),
		ReadyToUse: s.State == lvm.Ready, AccessibleTopology: []*csi.Topology{d.topology()},
	}
}
