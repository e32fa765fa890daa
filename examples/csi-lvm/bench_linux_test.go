// In the guest, the driver needs the shared mounts that TestMain would make private.
//go:build !guest

package main

import (
	"fmt"
	"log/slog"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stretchr/testify/require"

	"github.com/blockdock/blockdock/attach"
	"github.com/blockdock/blockdock/internal/integration/bench"
	"github.com/blockdock/blockdock/internal/testutil/testenv"
	"github.com/blockdock/blockdock/lvm"
	"github.com/blockdock/blockdock/lvm/lvmtest"
)

func TestMain(m *testing.M) { testenv.Main(m) }

// BenchmarkGRPC times the node calls through the driver's socket. A loop device replaces the logical volume, so the
// kernel needs no device-mapper.
func BenchmarkGRPC(b *testing.B) {
	bench.RunNodeCalls(b, func(b *testing.B, v bench.Volume) []bench.Driver {
		ctx, node, capability := b.Context(), bench.NewNode(b, nil, b.TempDir()), mountCapability(v.FSType)
		c, _ := startServer(b, &driver{node: node, source: func(string) attach.Source { return v.Spec().Source }, log: slog.New(slog.DiscardHandler)})
		return []bench.Driver{bench.Driver{
			Name: "grpc",
			Stage: func(v bench.Volume) error {
				return errorOf(c.NodeStageVolume(ctx, &csi.NodeStageVolumeRequest{VolumeId: v.ID, StagingTargetPath: v.Staging, VolumeCapability: capability}))
			},
			Publish: func(v bench.Volume) error {
				return errorOf(c.NodePublishVolume(ctx, &csi.NodePublishVolumeRequest{
					VolumeId: v.ID, StagingTargetPath: v.Staging, TargetPath: v.Target, VolumeCapability: capability,
				}))
			},
			Stats: func(v bench.Volume) error {
				return errorOf(c.NodeGetVolumeStats(ctx, &csi.NodeGetVolumeStatsRequest{VolumeId: v.ID, VolumePath: v.Target}))
			},
			Expand: func(v bench.Volume) error {
				return errorOf(c.NodeExpandVolume(ctx, &csi.NodeExpandVolumeRequest{
					VolumeId: v.ID, VolumePath: v.Target, CapacityRange: &csi.CapacityRange{RequiredBytes: v.Size},
				}))
			},
			Unpublish: func(v bench.Volume) error {
				return errorOf(c.NodeUnpublishVolume(ctx, &csi.NodeUnpublishVolumeRequest{VolumeId: v.ID, TargetPath: v.Target}))
			},
			Unstage: func(v bench.Volume) error {
				return errorOf(c.NodeUnstageVolume(ctx, &csi.NodeUnstageVolumeRequest{VolumeId: v.ID, StagingTargetPath: v.Staging}))
			},
		}.Idempotent(), bench.Library("blockdock", node), bench.Peer(), bench.Floor()}
	})
}

// BenchmarkController times the controller calls with and without gRPC. LVM is faked, so only the difference is
// meaningful: package lvm has benchmarks of the real one.
func BenchmarkController(b *testing.B) {
	for _, count := range []int{100, 1000} {
		ctx, host := b.Context(), lvmtest.NewHost()
		lvmtest.AddGroup(host, "vg", 64*bench.GiB)
		d, err := newDriver(ctx, options{nodeID: "node", volumeGroup: "vg"}, attach.Config{Namespace: host, Logger: slog.New(slog.DiscardHandler)})
		require.NoError(b, err)
		c, _ := startServer(b, d)
		for i := range count {
			c.createVolume(b, newCreateRequest(fmt.Sprint("v", i), mib, mountCapability("")))
		}
		clearCallLog := bench.Untimed(func() error {
			host.Calls()
			return nil
		})
		capabilities := []*csi.VolumeCapability{mountCapability("")}
		bench.RunScript(b, fmt.Sprint(count, "/grpc"), []bench.Step{
			bench.Timed("create", func() error { return errorOf(c.CreateVolume(ctx, newCreateRequest("new", mib, mountCapability("")))) }),
			bench.Timed("snapshot", func() error {
				return errorOf(c.CreateSnapshot(ctx, &csi.CreateSnapshotRequest{Name: "snap", SourceVolumeId: "new"}))
			}),
			bench.Timed("validate", func() error {
				return errorOf(c.ValidateVolumeCapabilities(ctx, &csi.ValidateVolumeCapabilitiesRequest{VolumeId: "new", VolumeCapabilities: capabilities}))
			}),
			bench.Timed("get-snapshot", func() error { return errorOf(c.GetSnapshot(ctx, &csi.GetSnapshotRequest{SnapshotId: "snap"})) }),
			bench.Timed("list", func() error { return errorOf(c.ListVolumes(ctx, &csi.ListVolumesRequest{})) }),
			bench.Timed("list-snapshots", func() error { return errorOf(c.ListSnapshots(ctx, &csi.ListSnapshotsRequest{})) }),
			bench.Timed("capacity", func() error { return errorOf(c.GetCapacity(ctx, &csi.GetCapacityRequest{})) }),
			bench.Timed("health", func() error {
				return errorOf(c.ControllerGetVolumeHealth(ctx, &csi.ControllerGetVolumeHealthRequest{VolumeId: "new"}))
			}),
			bench.Timed("node-health", func() error {
				return errorOf(c.NodeGetVolumeHealth(ctx, &csi.NodeGetVolumeHealthRequest{VolumeId: "new"}))
			}),
			bench.Timed("storage-health", func() error { return errorOf(c.NodeGetStorageHealth(ctx, &csi.NodeGetStorageHealthRequest{})) }),
			bench.Timed("list-health", func() error {
				return errorOf(c.ControllerListVolumeHealth(ctx, &csi.ControllerListVolumeHealthRequest{}))
			}),
			bench.Timed("probe", func() error { return errorOf(c.Probe(ctx, &csi.ProbeRequest{})) }),
			bench.Timed("delete-snapshot", func() error { return errorOf(c.DeleteSnapshot(ctx, &csi.DeleteSnapshotRequest{SnapshotId: "snap"})) }),
			bench.Timed("delete", func() error { return errorOf(c.DeleteVolume(ctx, &csi.DeleteVolumeRequest{VolumeId: "new"})) }),
			clearCallLog,
		})
		g := d.group
		bench.RunScript(b, fmt.Sprint(count, "/blockdock"), []bench.Step{
			bench.Timed("create", func() error { return errorOf(g.Create(ctx, lvm.Spec{Name: "new", Size: mib})) }),
			bench.Timed("snapshot", func() error { return errorOf(g.Snapshot(ctx, lvm.SnapshotSpec{Name: "snap", Source: "new"})) }),
			bench.Timed("get-snapshot", func() error { return errorOf(g.Volume(ctx, "snap")) }),
			bench.Timed("list", func() error { return errorOf(g.List(ctx, driverName)) }),
			bench.Timed("list-snapshots", func() error { return errorOf(g.Snapshots(ctx, driverName)) }),
			bench.Timed("capacity", func() error { return errorOf(g.Capacity(ctx, d.layout)) }),
			bench.Timed("health", func() error { return errorOf(g.Status(ctx, "new")) }),
			bench.Timed("list-health", func() error { return errorOf(g.Statuses(ctx)) }),
			bench.Timed("delete-snapshot", func() error { return g.Remove(ctx, "snap") }),
			bench.Timed("delete", func() error { return g.Remove(ctx, "new") }),
			clearCallLog,
		})
	}
}
