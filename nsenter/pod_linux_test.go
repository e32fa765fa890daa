package nsenter_test

import (
	"context"
	"log/slog"
	"os"
	"path"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/blockdock/blockdock/attach"
	"github.com/blockdock/blockdock/devwatch"
	"github.com/blockdock/blockdock/internal/testutil/testenv"
	"github.com/blockdock/blockdock/mount"
	"github.com/blockdock/blockdock/nsenter"
)

// These tests run twice: outside as the host, and again in a pod on it. /proc/1 there is the test's host.

const (
	signalDir = "/run/signals"
	staging   = "/var/lib/kubelet/plugins/staging"
	target    = "/var/lib/kubelet/pods/uid/mount"
)

// newDriverPod returns a pod with hostPID, a root and a static /dev of its own, and no program.
func newDriverPod(t *testing.T, host *testenv.Sandbox, volumes ...testenv.Volume) *testenv.Sandbox {
	host.Mkdir(t, signalDir)
	return host.NewPod(t, testenv.Layout{Bare: true, SharedPIDs: true, Volumes: append(volumes, testenv.Volume{From: signalDir, To: signalDir})})
}

func requestDisk(t *testing.T) { require.NoError(t, os.WriteFile(signalDir+"/waiting", nil, 0o600)) }

func waitForDiskRequest(t *testing.T, pod *testenv.Sandbox, waitForPod func()) {
	isRequested := func() bool {
		_, err := os.Stat(pod.Proc + "/root" + signalDir + "/waiting")
		return err == nil
	}
	if !assert.Eventually(t, isRequested, time.Minute, 10*time.Millisecond) {
		waitForPod()
	}
}

func newShortContext(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), time.Second)
	t.Cleanup(cancel)
	return ctx
}

// A provisioner sees the host's discovery directory, whose symlinks point into a /dev that it does not have.
func TestSymlinkIntoHostDev(t *testing.T) {
	const symlink = "/mnt/disks/ssd"
	if !testenv.IsInSandbox() {
		host := testenv.NewHost(t, testenv.Layout{})
		host.Plug(t, testenv.NewLoop(t, 8<<20), "/dev/disk/by-id/ssd")
		host.Symlink(t, "/dev/disk/by-id/ssd", symlink)
		newDriverPod(t, host, testenv.Volume{From: "/mnt/disks", To: "/mnt/disks"}, testenv.Volume{From: "/dev", To: "/host/dev"}).Rerun(t)()
		return
	}
	find := func(config devwatch.Config) (devwatch.Device, error) {
		w, err := devwatch.New(config)
		require.NoError(t, err)
		defer w.Close()
		return w.Find(t.Context(), devwatch.Path(symlink))
	}
	_, err := find(devwatch.Config{})
	require.ErrorIs(t, err, devwatch.ErrNotFound)
	t.Log(err)
	for _, substring := range []string{symlink, "/dev/disk/by-id/ssd", "host's /dev"} {
		require.ErrorContains(t, err, substring)
	}
	for _, config := range []devwatch.Config{{Root: "/host/dev"}, {Namespace: openNamespace(t, "/proc/1", nsenter.Config{})}} {
		device, err := find(config)
		require.NoError(t, err)
		require.EqualValues(t, 8<<20, device.Size)
	}
}

func TestStageHostOnlyDiskFromPod(t *testing.T) {
	const symlink = "/dev/disk/by-id/virtio-cinder"
	if testenv.IsInSandbox() {
		stageFromPod(t, symlink)
		return
	}
	device, host := testenv.NewLoop(t, 16<<20), testenv.NewHost(t, testenv.Layout{})
	runHostForDriverPod(t, host, func() string {
		host.Plug(t, device, symlink)
		return device
	})
}

// runHostForDriverPod is the host side of stageFromPod. Its kubelet directory is behind an absolute symlink.
func runHostForDriverPod(t *testing.T, host *testenv.Sandbox, plug func() (device string)) {
	host.Mkdir(t, "/data/kubelet/plugins/staging", "/data/kubelet/pods/uid")
	host.Symlink(t, "/data/kubelet", "/var/lib/kubelet")
	pod := newDriverPod(t, host)
	waitForPod := pod.Rerun(t)
	waitForDiskRequest(t, pod, waitForPod)
	device := plug()
	waitForPod()

	mounts := host.Mounts(t, "/data/kubelet")
	require.Len(t, mounts, 2)
	for _, m := range mounts {
		require.Equal(t, device, m.Source)
	}
	require.FileExists(t, host.Proc+"/root/data/kubelet/pods/uid/mount/written")
	require.Empty(t, pod.Mounts(t, "/data"))
	require.NoDirExists(t, pod.Proc+"/root/data")

	// A restarted driver finds the records on the host.
	node := newNode(t, openNamespace(t, host.Proc, nsenter.Config{}))
	volumes, err := node.List(t.Context())
	require.NoError(t, err)
	require.Len(t, volumes, 1)
	require.NoError(t, node.Unpublish(t.Context(), "cinder", target))
	require.NoError(t, node.Unstage(t.Context(), "cinder", staging))
	require.Empty(t, host.Mounts(t, "/data/kubelet"))
}

func stageFromPod(t *testing.T, symlink string) {
	volume := attach.Volume{ID: "cinder", Source: attach.Path(symlink), FSType: "ext4"}
	require.NoError(t, os.MkdirAll(staging, 0o755))
	err := newNode(t, nil).Stage(newShortContext(t), volume, staging)
	t.Log(err)
	require.ErrorContains(t, err, symlink)
	require.ErrorContains(t, err, "static copy")

	ns := openNamespace(t, "/proc/1", nsenter.Config{})
	node := newNode(t, ns)
	time.AfterFunc(50*time.Millisecond, func() { requestDisk(t) })
	require.NoError(t, node.Stage(t.Context(), volume, staging))
	require.NoFileExists(t, symlink)

	_, err = nsenter.NewMounter(ns).IsLikelyNotMountPoint(target)
	require.True(t, os.IsNotExist(err), "%v", err)
	require.NoError(t, node.Publish(t.Context(), attach.Publication{ID: volume.ID, Staging: staging, Target: target}))
	require.NoError(t, ns.Do(t.Context(), func() error { return os.WriteFile(staging+"/written", nil, 0o600) }))
	stats, err := node.Stats(t.Context(), volume.ID, target)
	require.NoError(t, err)
	require.Positive(t, stats.TotalInodes)
}

// recordingSource is a Source, a log writer and a hook that records the namespace that each runs in.
type recordingSource struct{ Device string }

var ranOnHost sync.Map

func recordNamespace(role string) {
	_, err := os.Stat("/only-on-the-host")
	if _, seen := ranOnHost.Load(role); !seen || err == nil {
		ranOnHost.Store(role, err == nil)
	}
}

func (recordingSource) Kind() string { recordNamespace("source"); return "witness" }

func (w recordingSource) Attach(ctx context.Context, host attach.Host, r attach.Request) (attach.Attachment, error) {
	recordNamespace("source")
	return attach.Path(w.Device).Attach(ctx, host, r)
}

func (recordingSource) Detach(context.Context, attach.Host, attach.Request) error {
	recordNamespace("source")
	return nil
}

func (recordingSource) Write(line []byte) (int, error) {
	recordNamespace("logger")
	return len(line), nil
}

func TestCallbacksRunOutsideNamespace(t *testing.T) {
	device := testenv.NewLoop(t, 16<<20)
	host, ns := newHost(t, testenv.Layout{})
	host.Plug(t, device)
	host.Mkdir(t, "/only-on-the-host", staging, path.Dir(target))
	var steps []string
	node, err := attach.New(attach.Config{
		Namespace: ns, Kinds: []attach.Source{recordingSource{}}, Logger: slog.New(slog.NewTextHandler(recordingSource{}, nil)),
		Observe:  func(step attach.Step) { recordNamespace("observer"); steps = append(steps, step.Name) },
		Progress: func(attach.Progress) { recordNamespace("progress") },
	})
	require.NoError(t, err)
	defer node.Close()
	require.NoError(t, node.Stage(t.Context(), attach.Volume{ID: "id", Source: recordingSource{device}}, staging))
	for _, group := range []*mount.Group{{ID: 7}, nil} {
		steps = nil
		require.NoError(t, node.Publish(t.Context(), attach.Publication{ID: "id", Staging: staging, Target: target, FSGroup: group}))
		require.NoError(t, node.Unpublish(t.Context(), "id", target))
	}
	require.Equal(t, []string{"bind", "publish", "unmount", "unpublish"}, steps)
	require.NoError(t, node.Unstage(t.Context(), "id", staging))
	for _, role := range []string{"source", "logger", "observer", "progress"} {
		onHost, _ := ranOnHost.Load(role)
		require.Equal(t, false, onHost, role)
	}
}

func newNode(t testing.TB, ns attach.Namespace) *attach.Node {
	node, err := attach.New(attach.Config{Namespace: ns})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, node.Close()) })
	return node
}
