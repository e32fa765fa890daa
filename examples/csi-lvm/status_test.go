package main

import (
	"bytes"
	"syscall"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	"github.com/blockdock/blockdock/lvm/lvmtest"
)

func TestFilesystemOnlyRefusesRawBlock(t *testing.T) {
	ctx, f := t.Context(), newFixture(t, "")
	id := f.createVolume(t, newCreateRequest("data", 16*mib, mountCapability("")))
	snapshot, raw := f.createSnapshot(t, "snap", id), []*csi.VolumeCapability{blockCapability()}

	assertStatus(t, errorOf(f.CreateVolume(ctx, newCreateRequest("data", 16*mib, blockCapability()))), codes.AlreadyExists, "FilesystemOnly")
	for _, req := range []*csi.CreateVolumeRequest{newCloneRequest("copy", id), newRestoreRequest("copy", snapshot)} {
		req.VolumeCapabilities = raw
		assertStatus(t, errorOf(f.CreateVolume(ctx, req)), codes.InvalidArgument, "created for a filesystem")
	}
	req := newRestoreRequest("copy", snapshot)
	f.createVolume(t, req)
	require.NoError(t, errorOf(f.DeleteSnapshot(ctx, &csi.DeleteSnapshotRequest{SnapshotId: snapshot})))
	req.VolumeCapabilities = raw
	assertStatus(t, errorOf(f.CreateVolume(ctx, req)), codes.AlreadyExists, "created for a filesystem")

	validated, err := f.ValidateVolumeCapabilities(ctx, &csi.ValidateVolumeCapabilitiesRequest{VolumeId: id, VolumeCapabilities: raw})
	require.NoError(t, err)
	assert.Nil(t, validated.GetConfirmed())
	_, err = f.NodeStageVolume(ctx, &csi.NodeStageVolumeRequest{VolumeId: id, StagingTargetPath: f.host.Mkdir("/raw"), VolumeCapability: blockCapability()})
	assertStatus(t, err, codes.FailedPrecondition, "raw block")
}

func TestExpandZeroesRawVolume(t *testing.T) {
	ctx, f := t.Context(), newFixture(t, "")
	id := f.createVolume(t, newCreateRequest("raw", 8*mib, blockCapability()))
	device, _ := f.stageAndPublish(t, id, f.host.Mkdir("/raw"), blockCapability())
	f.fillFreeExtents(t, 8*mib)

	req := &csi.NodeExpandVolumeRequest{VolumeId: id, VolumePath: device, CapacityRange: &csi.CapacityRange{RequiredBytes: 16 * mib}}
	require.NoError(t, errorOf(f.NodeExpandVolume(ctx, req)))
	assert.Equal(t, 16*mib, bytes.Count(f.host.Disk(device).Bytes(0, 16*mib), []byte{0}))
}

func TestNodeStatusCodes(t *testing.T) {
	for layout, pool := range poolByLayout {
		t.Run(layout, func(t *testing.T) {
			ctx, f := t.Context(), newFixture(t, pool)
			id, target := f.publishNewVolume(t)
			multiNode := mountCapability("")
			multiNode.AccessMode.Mode = csi.VolumeCapability_AccessMode_MULTI_NODE_READER_ONLY

			stage := &csi.NodeStageVolumeRequest{VolumeId: id, StagingTargetPath: "/data", VolumeCapability: multiNode}
			assertStatus(t, errorOf(f.NodeStageVolume(ctx, stage)), codes.FailedPrecondition, "ReadWriteOnce")
			stage = &csi.NodeStageVolumeRequest{VolumeId: "absent", StagingTargetPath: f.host.Mkdir("/absent"), VolumeCapability: mountCapability("")}
			assertStatus(t, errorOf(f.NodeStageVolume(ctx, stage)), codes.NotFound, "absent")

			publish := &csi.NodePublishVolumeRequest{VolumeId: id, StagingTargetPath: "/data", TargetPath: "/other", VolumeCapability: multiNode}
			assertStatus(t, errorOf(f.NodePublishVolume(ctx, publish)), codes.FailedPrecondition, "ReadWriteOnce")
			publish = &csi.NodePublishVolumeRequest{VolumeId: id, TargetPath: "/other", VolumeCapability: mountCapability("")}
			assertStatus(t, errorOf(f.NodePublishVolume(ctx, publish)), codes.FailedPrecondition, "staging")

			expand := &csi.NodeExpandVolumeRequest{VolumeId: id, VolumePath: target, CapacityRange: &csi.CapacityRange{RequiredBytes: 4096 * mib}}
			assertStatus(t, errorOf(f.NodeExpandVolume(ctx, expand)), codes.OutOfRange, "insufficient space")
			expand.VolumeCapability = multiNode
			assertStatus(t, errorOf(f.NodeExpandVolume(ctx, expand)), codes.InvalidArgument, "ReadWriteOnce")
		})
	}
}

func TestMountHealthOnLVMFailure(t *testing.T) {
	f := newFixture(t, "")
	id, target := f.publishNewVolume(t)
	f.host.Break(target, syscall.EIO)
	f.host.Fail(lvmtest.Fault{Op: "lvm", Arg: "lvs"})
	response, err := f.NodeGetVolumeHealth(t.Context(), &csi.NodeGetVolumeHealthRequest{VolumeId: id, VolumePublishPath: target})
	require.NoError(t, err)
	entries := response.GetVolumeHealth().GetHealthStatuses()
	require.Len(t, entries, 2)
	assert.Equal(t, csi.VolumeHealthErrorType_INACCESSIBLE, entries[1].GetStatus())
}
