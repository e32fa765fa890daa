package main

import (
	"io"
	"net/http"
	"os"
	"path/filepath"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/kubernetes-csi/csi-test/v5/pkg/sanity"
	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/ginkgo/v2/types"
	"github.com/onsi/gomega"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
)

const mib = 1 << 20

// client calls a driver through its socket.
type client struct {
	csi.IdentityClient
	csi.ControllerClient
	csi.NodeClient
	endpoint string
}

// newEndpoint avoids TempDir, whose names can be too long for a socket.
func newEndpoint(tb testing.TB) string {
	dir, err := os.MkdirTemp("", "csi")
	require.NoError(tb, err)
	tb.Cleanup(func() { require.NoError(tb, os.RemoveAll(dir)) })
	return "unix://" + filepath.Join(dir, "csi.sock")
}

func dial(tb testing.TB, endpoint string) client {
	conn, err := grpc.NewClient(endpoint, grpc.WithTransportCredentials(insecure.NewCredentials()))
	require.NoError(tb, err)
	tb.Cleanup(func() { require.NoError(tb, conn.Close()) })
	return client{csi.NewIdentityClient(conn), csi.NewControllerClient(conn), csi.NewNodeClient(conn), endpoint}
}

func mountCapability(fsType string) *csi.VolumeCapability {
	return &csi.VolumeCapability{
		AccessType: &csi.VolumeCapability_Mount{Mount: &csi.VolumeCapability_MountVolume{FsType: fsType}},
		AccessMode: &csi.VolumeCapability_AccessMode{Mode: csi.VolumeCapability_AccessMode_SINGLE_NODE_WRITER},
	}
}

func blockCapability() *csi.VolumeCapability {
	capability := mountCapability("")
	capability.AccessType = &csi.VolumeCapability_Block{Block: &csi.VolumeCapability_BlockVolume{}}
	return capability
}

func newCreateRequest(name string, size int64, capability *csi.VolumeCapability) *csi.CreateVolumeRequest {
	return &csi.CreateVolumeRequest{
		Name: name, CapacityRange: &csi.CapacityRange{RequiredBytes: size}, VolumeCapabilities: []*csi.VolumeCapability{capability},
	}
}

func newRestoreRequest(name, snapshot string) *csi.CreateVolumeRequest {
	req := newCreateRequest(name, 0, mountCapability(""))
	req.VolumeContentSource = &csi.VolumeContentSource{
		Type: &csi.VolumeContentSource_Snapshot{Snapshot: &csi.VolumeContentSource_SnapshotSource{SnapshotId: snapshot}},
	}
	return req
}

func newCloneRequest(name, volume string) *csi.CreateVolumeRequest {
	req := newCreateRequest(name, 0, mountCapability(""))
	req.VolumeContentSource = &csi.VolumeContentSource{
		Type: &csi.VolumeContentSource_Volume{Volume: &csi.VolumeContentSource_VolumeSource{VolumeId: volume}},
	}
	return req
}

func (c client) createVolume(tb testing.TB, req *csi.CreateVolumeRequest) string {
	tb.Helper()
	created, err := c.CreateVolume(tb.Context(), req)
	require.NoError(tb, err)
	return created.GetVolume().GetVolumeId()
}

func (c client) createSnapshot(tb testing.TB, name, volume string) string {
	tb.Helper()
	created, err := c.CreateSnapshot(tb.Context(), &csi.CreateSnapshotRequest{Name: name, SourceVolumeId: volume})
	require.NoError(tb, err)
	return created.GetSnapshot().GetSnapshotId()
}

// stageAndPublish stages a volume at dir and publishes it at dir+".target". tearDown reverses both.
func (c client) stageAndPublish(tb testing.TB, id, dir string, capability *csi.VolumeCapability) (target string, tearDown func()) {
	tb.Helper()
	ctx, target := tb.Context(), dir+".target"
	_, err := c.NodeStageVolume(ctx, &csi.NodeStageVolumeRequest{VolumeId: id, StagingTargetPath: dir, VolumeCapability: capability})
	require.NoError(tb, err)
	_, err = c.NodePublishVolume(ctx, &csi.NodePublishVolumeRequest{VolumeId: id, StagingTargetPath: dir, TargetPath: target, VolumeCapability: capability})
	require.NoError(tb, err)
	return target, func() {
		_, err := c.NodeUnpublishVolume(ctx, &csi.NodeUnpublishVolumeRequest{VolumeId: id, TargetPath: target})
		require.NoError(tb, err)
		_, err = c.NodeUnstageVolume(ctx, &csi.NodeUnstageVolumeRequest{VolumeId: id, StagingTargetPath: dir})
		require.NoError(tb, err)
	}
}

// scrapeMetrics returns the metrics as Prometheus would fetch them.
func scrapeMetrics(t *testing.T, address string) string {
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, "http://"+address+"/metrics", nil)
	require.NoError(t, err)
	request.Header.Set("Accept", "application/openmetrics-text")
	response, err := http.DefaultClient.Do(request)
	require.NoError(t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	return string(body)
}

func newSanityConfig(endpoint, accessType string) *sanity.TestConfig {
	config := sanity.NewTestConfig()
	config.Address, config.TestVolumeAccessType = endpoint, accessType
	config.TestVolumeSize, config.TestVolumeExpandSize = 16*mib, 32*mib
	return &config
}

// runSanity runs csi-sanity once for each configuration: every spec, or those that match focusPatterns. Ginkgo allows
// one such call per process.
func runSanity(t *testing.T, configs map[string]*sanity.TestConfig, focusPatterns ...string) {
	for name, config := range configs {
		ginkgo.Describe(name, func() { t.Cleanup(sanity.GinkgoTest(config).Finalize) })
	}
	// Any other skip means that the driver no longer advertises a capability.
	const expectedSkips = `(?i)Controller ?(Publish|Unpublish|Expand|Modify|GetNodeInfo)|Modify volume|controller_get_node_info|GroupController|Group Controller`
	ginkgo.ReportAfterSuite("skips", func(report ginkgo.Report) {
		for _, spec := range report.SpecReports {
			if spec.State == types.SpecStateSkipped && spec.Failure.Message != "" {
				gomega.Expect(spec.Failure.Message).To(gomega.MatchRegexp(expectedSkips), spec.FullText())
			}
		}
	})
	gomega.RegisterFailHandler(ginkgo.Fail)
	suite, reporter := ginkgo.GinkgoConfiguration()
	suite.FocusStrings, suite.FailOnEmpty = focusPatterns, true
	reporter.NoColor, reporter.SilenceSkips = true, true
	ginkgo.RunSpecs(t, "csi-sanity", suite, reporter)
}
