package main

import (
	"bytes"
	"context"
	"log/slog"
	"strings"
	"syscall"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/kubernetes-csi/csi-test/v5/pkg/sanity"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/blockdock/blockdock/attach"
	"github.com/blockdock/blockdock/lvm"
	"github.com/blockdock/blockdock/lvm/lvmtest"
)

// startServer runs a driver on a real socket until stop is called or the test ends.
func startServer(tb testing.TB, d *driver) (c client, stop func()) {
	endpoint := newEndpoint(tb)
	listener, err := listenUnix(endpoint)
	require.NoError(tb, err)
	ctx, stop := context.WithCancel(context.Background())
	serveErr := make(chan error, 1)
	go func() { serveErr <- d.serve(ctx, listener) }()
	tb.Cleanup(func() {
		stop()
		assert.NoError(tb, <-serveErr)
		d.node.Close()
	})
	return dial(tb, endpoint), stop
}

// fixture is a driver on a fake host with a volume group of 2 GiB.
type fixture struct {
	client
	host *lvmtest.Host
	// admin is the group opened without an Owner, like an administrator's commands.
	admin   *lvm.Group
	opts    options
	observe func(attach.Step)
	stop    func()
}

// newFixture starts a driver. If thinPool is set, a pool of that name fills the group.
func newFixture(t *testing.T, thinPool string) *fixture {
	f := &fixture{host: lvmtest.NewHost(), opts: options{nodeID: "node-1", volumeGroup: "kube_vg", thinPool: thinPool}}
	lvmtest.AddGroup(f.host, "kube_vg", 2048*mib)
	var err error
	f.admin, err = lvm.Open(t.Context(), "kube_vg", lvm.Config{Namespace: f.host})
	require.NoError(t, err)
	if thinPool != "" {
		_, err = f.admin.CreatePool(t.Context(), lvm.PoolSpec{Name: thinPool})
		require.NoError(t, err)
	}
	f.startDriver(t)
	return f
}

func (f *fixture) startDriver(t *testing.T) {
	d, err := newDriver(t.Context(), f.opts, attach.Config{Namespace: f.host, Logger: slog.New(slog.DiscardHandler), Observe: f.observe})
	require.NoError(t, err)
	f.client, f.stop = startServer(t, d)
}

func (f *fixture) readFile(t *testing.T, path string) string {
	data, err := f.host.ReadFile(path)
	require.NoError(t, err)
	return string(data)
}

func (f *fixture) getCapacity(t *testing.T, req *csi.GetCapacityRequest) int64 {
	response, err := f.GetCapacity(t.Context(), req)
	require.NoError(t, err)
	return response.GetAvailableCapacity()
}

// fillFreeExtents leaves nonzero data in the first size bytes of the group's free space.
func (f *fixture) fillFreeExtents(t *testing.T, size int) {
	group, err := lvm.Open(t.Context(), "kube_vg", lvm.Config{Namespace: f.host, NoErase: true})
	require.NoError(t, err)
	old, err := group.Create(t.Context(), lvm.Spec{Name: "old", Size: int64(size)})
	require.NoError(t, err)
	f.host.Disk(old.Path).Put(0, bytes.Repeat([]byte{'x'}, size))
	require.NoError(t, group.Remove(t.Context(), "old"))
}

// publishNewVolume creates a filesystem volume of 64 MiB, stages it at /data and publishes it.
func (f *fixture) publishNewVolume(t *testing.T) (id, target string) {
	id = f.createVolume(t, newCreateRequest("data", 64*mib, mountCapability("")))
	target, _ = f.stageAndPublish(t, id, f.host.Mkdir("/data"), mountCapability(""))
	return id, target
}

func errorOf[T any](_ T, err error) error { return err }

func assertStatus(t *testing.T, err error, code codes.Code, message string) {
	t.Helper()
	assert.Equal(t, code, status.Code(err), "%v", err)
	assert.ErrorContains(t, err, message)
}

func nodeTopology(name string) *csi.Topology {
	return &csi.Topology{Segments: map[string]string{topologyKey: name}}
}

var poolByLayout = map[string]string{"thick": "", "thin": "pool"}

func TestSanityOnFakeHost(t *testing.T) {
	configs := map[string]*sanity.TestConfig{}
	for layout, pool := range poolByLayout {
		for _, accessType := range []string{"mount", "block"} {
			f := newFixture(t, pool)
			config := newSanityConfig(f.endpoint, accessType)
			config.CreateTargetDir = func(path string) (string, error) { return f.host.Mkdir(path), nil }
			config.CreateStagingDir, config.RemoveTargetPath, config.RemoveStagingPath = config.CreateTargetDir, f.host.Remove, f.host.Remove
			config.CheckPath = func(path string) (sanity.PathKind, error) {
				if f.host.Exists(path) {
					return sanity.PathIsOther, nil
				}
				return sanity.PathIsNotFound, nil
			}
			configs[layout+" "+accessType] = config
		}
	}
	runSanity(t, configs)
}

func TestVolumeSurvivesCrashAndReboot(t *testing.T) {
	f := newFixture(t, "")
	id := f.createVolume(t, newCreateRequest("data", 64*mib, mountCapability("ext4")))
	f.stageAndPublish(t, id, f.host.Mkdir("/first"), mountCapability("ext4"))
	require.NoError(t, f.host.WriteFile("/first.target/note", []byte("hello")))

	f.host.Crash()
	f.startDriver(t)
	_, tearDown := f.stageAndPublish(t, id, "/first", mountCapability("ext4"))
	assertStatus(t, errorOf(f.DeleteVolume(t.Context(), &csi.DeleteVolumeRequest{VolumeId: id})), codes.FailedPrecondition, "is open")
	tearDown()

	f.host.Reboot()
	f.startDriver(t)
	target, tearDown := f.stageAndPublish(t, id, f.host.Mkdir("/second"), mountCapability("ext4"))
	assert.Equal(t, "hello", f.readFile(t, target+"/note"))
	tearDown()
	require.NoError(t, errorOf(f.DeleteVolume(t.Context(), &csi.DeleteVolumeRequest{VolumeId: id})))
	assert.NoError(t, f.host.CheckLeaks())
}

func TestRestoreAndCloneCopyData(t *testing.T) {
	for layout, pool := range poolByLayout {
		t.Run(layout, func(t *testing.T) {
			f := newFixture(t, pool)
			id, target := f.publishNewVolume(t)
			require.NoError(t, f.host.WriteFile(target+"/note", []byte("before")))
			snapshot := f.createSnapshot(t, "snapshot-1", id)
			require.NoError(t, f.host.WriteFile(target+"/note", []byte("after")))

			for expected, req := range map[string]*csi.CreateVolumeRequest{"before": newRestoreRequest("restored", snapshot), "after": newCloneRequest("cloned", id)} {
				copied, _ := f.stageAndPublish(t, f.createVolume(t, req), f.host.Mkdir("/"+expected), mountCapability(""))
				assert.Equal(t, expected, f.readFile(t, copied+"/note"))
			}
			require.NoError(t, errorOf(f.DeleteSnapshot(t.Context(), &csi.DeleteSnapshotRequest{SnapshotId: snapshot})))
			assert.Equal(t, "restored", f.createVolume(t, newRestoreRequest("restored", snapshot)), "a retry must succeed after the source is deleted")
			assertStatus(t, errorOf(f.CreateVolume(t.Context(), newRestoreRequest("other", snapshot))), codes.NotFound, "no snapshot")
		})
	}
}

func TestCreateZeroesRawVolume(t *testing.T) {
	f := newFixture(t, "")
	f.fillFreeExtents(t, 32*mib)

	device, _ := f.stageAndPublish(t, f.createVolume(t, newCreateRequest("raw", 32*mib, blockCapability())), f.host.Mkdir("/raw"), blockCapability())
	assert.Equal(t, 32*mib, bytes.Count(f.host.Disk(device).Bytes(0, 32*mib), []byte{0}))
}

func TestCapacityMatchesCreate(t *testing.T) {
	for layout, pool := range poolByLayout {
		t.Run(layout, func(t *testing.T) {
			f := newFixture(t, pool)
			available := f.getCapacity(t, &csi.GetCapacityRequest{AccessibleTopology: nodeTopology("node-1")})
			assert.InDelta(t, 2048*mib, available, 16*mib)
			assert.Zero(t, f.getCapacity(t, &csi.GetCapacityRequest{AccessibleTopology: nodeTopology("node-2")}))
			f.createVolume(t, newCreateRequest("most", available-100*mib, mountCapability("")))
			assert.EqualValues(t, 100*mib, f.getCapacity(t, &csi.GetCapacityRequest{}))

			_, err := f.CreateVolume(t.Context(), newCreateRequest("rest", 104*mib, mountCapability("")))
			assertStatus(t, err, codes.ResourceExhausted, "104 MiB")
			assert.ErrorContains(t, err, "100 MiB")
			f.createVolume(t, newCreateRequest("rest", 100*mib, mountCapability("")))
		})
	}
}

func TestDefaultSize(t *testing.T) {
	for limit, expected := range map[int64]int64{0: 1024 * mib, 2000 * mib: 1024 * mib, 30 * mib: 28 * mib} {
		req := newCreateRequest("data", 0, mountCapability(""))
		req.CapacityRange.LimitBytes = limit
		created, err := newFixture(t, "").CreateVolume(t.Context(), req)
		require.NoError(t, err)
		assert.Equal(t, expected, created.GetVolume().GetCapacityBytes())
	}
}

func TestCreateRejectsInvalidRequest(t *testing.T) {
	f := newFixture(t, "")
	for _, tc := range []struct {
		mutate  func(*csi.CreateVolumeRequest)
		code    codes.Code
		message string
	}{
		{func(c *csi.CreateVolumeRequest) { c.Parameters = map[string]string{"fsType": "xfs"} }, codes.InvalidArgument, "csi.storage.k8s.io/fstype"},
		{func(c *csi.CreateVolumeRequest) { c.VolumeCapabilities[0] = mountCapability("ntfs") }, codes.InvalidArgument, "ntfs"},
		{func(c *csi.CreateVolumeRequest) { c.CapacityRange.RequiredBytes = -1 }, codes.InvalidArgument, "negative"},
		{func(c *csi.CreateVolumeRequest) { c.CapacityRange = &csi.CapacityRange{LimitBytes: mib} }, codes.OutOfRange, "4 MiB"},
		{func(c *csi.CreateVolumeRequest) { c.Name = strings.Repeat("n", mib) }, codes.InvalidArgument, "512"},
		{func(c *csi.CreateVolumeRequest) {
			c.VolumeCapabilities[0].AccessMode.Mode = csi.VolumeCapability_AccessMode_MULTI_NODE_MULTI_WRITER
		}, codes.InvalidArgument, "ReadWriteOnce"},
		{func(c *csi.CreateVolumeRequest) {
			c.AccessibilityRequirements = &csi.TopologyRequirement{Requisite: []*csi.Topology{nodeTopology("node-2")}}
		}, codes.ResourceExhausted, "node-1"},
	} {
		req := newCreateRequest("data", 64*mib, mountCapability(""))
		tc.mutate(req)
		assertStatus(t, errorOf(f.CreateVolume(t.Context(), req)), tc.code, tc.message)
	}
	assert.NoError(t, f.host.CheckLeaks())
}

func TestForeignVolumeIsNotModified(t *testing.T) {
	ctx, f := t.Context(), newFixture(t, "pool")
	require.NoError(t, errorOf(f.admin.Create(ctx, lvm.Spec{Name: "home", Size: 64 * mib, Layout: lvm.Layout{Pool: "pool"}})))
	volume := f.createVolume(t, newCreateRequest("data", 64*mib, mountCapability("")))
	snapshot := f.createSnapshot(t, "snap", volume)
	lvmtest.Calls(f.host)

	for _, id := range []string{"home", "pool", "../home", "--all", snapshot} {
		assert.NoError(t, errorOf(f.DeleteVolume(ctx, &csi.DeleteVolumeRequest{VolumeId: id})))
		assertStatus(t, errorOf(f.CreateVolume(ctx, newCloneRequest("copy", id))), codes.NotFound, "no volume")
		assertStatus(t, errorOf(f.CreateSnapshot(ctx, &csi.CreateSnapshotRequest{Name: "copy", SourceVolumeId: id})), codes.NotFound, "no volume")
	}
	assert.NoError(t, errorOf(f.DeleteSnapshot(ctx, &csi.DeleteSnapshotRequest{SnapshotId: volume})))
	assertStatus(t, errorOf(f.CreateVolume(ctx, newCreateRequest("home", 64*mib, mountCapability("")))), codes.FailedPrecondition, driverName)
	_, err := f.NodeStageVolume(ctx, &csi.NodeStageVolumeRequest{VolumeId: "home", StagingTargetPath: f.host.Mkdir("/home"), VolumeCapability: mountCapability("")})
	assertStatus(t, err, codes.FailedPrecondition, driverName)
	assert.Empty(t, lvmtest.Calls(f.host))
}

func TestPaginationAfterDelete(t *testing.T) {
	f := newFixture(t, "")
	for _, name := range []string{"c", "a", "d", "b"} {
		f.createVolume(t, newCreateRequest(name, 4*mib, mountCapability("")))
	}
	var listed []string
	for req := (&csi.ListVolumesRequest{MaxEntries: 1}); len(listed) == 0 || req.GetStartingToken() != ""; {
		response, err := f.ListVolumes(t.Context(), req)
		require.NoError(t, err)
		require.Len(t, response.GetEntries(), 1)
		listed, req.StartingToken = append(listed, response.GetEntries()[0].GetVolume().GetVolumeId()), response.GetNextToken()
		require.NoError(t, errorOf(f.DeleteVolume(t.Context(), &csi.DeleteVolumeRequest{VolumeId: "b"})))
	}
	assert.Equal(t, []string{"a", "c", "d"}, listed)
}

func TestExpandRespectsLimit(t *testing.T) {
	ctx, f := t.Context(), newFixture(t, "")
	for name, capability := range map[string]*csi.VolumeCapability{"files": mountCapability(""), "raw": blockCapability()} {
		id := f.createVolume(t, newCreateRequest(name, 64*mib, capability))
		target, _ := f.stageAndPublish(t, id, f.host.Mkdir("/"+name), capability)
		req := &csi.NodeExpandVolumeRequest{VolumeId: id, VolumePath: target, CapacityRange: &csi.CapacityRange{RequiredBytes: 125 * mib}}
		for _, req.CapacityRange.LimitBytes = range []int64{100 * mib, 126 * mib} {
			assertStatus(t, errorOf(f.NodeExpandVolume(ctx, req)), codes.OutOfRange, "above the limit")
		}
		req.CapacityRange.LimitBytes = 128 * mib
		expanded, err := f.NodeExpandVolume(ctx, req)
		require.NoError(t, err)
		assert.EqualValues(t, 128*mib, expanded.GetCapacityBytes())
		stats, err := f.NodeGetVolumeStats(ctx, &csi.NodeGetVolumeStatsRequest{VolumeId: id, VolumePath: target})
		require.NoError(t, err)
		assert.InDelta(t, 128*mib, stats.GetUsage()[0].GetTotal(), 16*mib)
	}
}

func TestHealth(t *testing.T) {
	ctx, f := t.Context(), newFixture(t, "pool")
	id, target := f.publishNewVolume(t)
	listProblems := func() (found []string) {
		volume, err := f.NodeGetVolumeHealth(ctx, &csi.NodeGetVolumeHealthRequest{VolumeId: id, VolumePublishPath: target})
		require.NoError(t, err)
		for _, entry := range volume.GetVolumeHealth().GetHealthStatuses() {
			found = append(found, entry.GetStatus().String()+" "+entry.GetReason())
		}
		storage, err := f.NodeGetStorageHealth(ctx, &csi.NodeGetStorageHealthRequest{})
		require.NoError(t, err)
		for _, entry := range storage.GetBackendHealth() {
			found = append(found, entry.GetReason())
		}
		listed, err := f.ControllerListVolumeHealth(ctx, &csi.ControllerListVolumeHealthRequest{})
		require.NoError(t, err)
		for _, entry := range listed.GetEntries() {
			found = append(found, entry.GetVolumeId())
		}
		return found
	}
	assert.Empty(t, listProblems())
	f.host.Break(target, syscall.EIO)
	assert.Equal(t, []string{"INACCESSIBLE MountProblem"}, listProblems())
	lvmtest.SetPoolUse(f.host, "kube_vg", "pool", 100, 0)
	assert.Equal(t, []string{"DEGRADED LogicalVolumeProblem", "INACCESSIBLE MountProblem", "ThinPoolProblem", "data"}, listProblems())
}

func TestListHealthRunsLVMOnce(t *testing.T) {
	f := newFixture(t, "pool")
	for _, name := range []string{"a", "b", "c"} {
		f.createVolume(t, newCreateRequest(name, 64*mib, mountCapability("")))
	}
	lvmtest.SetPoolUse(f.host, "kube_vg", "pool", 100, 0)
	f.host.Calls()
	listed, err := f.ControllerListVolumeHealth(t.Context(), &csi.ControllerListVolumeHealthRequest{})
	require.NoError(t, err)
	assert.Len(t, listed.GetEntries(), 3)
	assert.Len(t, f.host.Calls(), 1)
}
