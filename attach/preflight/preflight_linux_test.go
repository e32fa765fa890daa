package preflight_test

import (
	"cmp"
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/blockdock/blockdock/attach"
	"github.com/blockdock/blockdock/attach/preflight"
	"github.com/blockdock/blockdock/internal/testutil/testenv"
	"github.com/blockdock/blockdock/nsenter"
)

func TestMain(m *testing.M) { testenv.Main(m) }

const (
	kubelet  = "/var/lib/kubelet"
	microK8s = "/var/snap/microk8s/common/var/lib/kubelet"
)

// newNode returns a host with a live /dev and a kubelet that runs one pod.
func newNode(t *testing.T, kubeletDir string) *testenv.Sandbox {
	node := testenv.NewHost(t, testenv.Layout{Volumes: []testenv.Volume{{From: "/dev", To: "/dev"}}})
	node.Mkdir(t, attach.DefaultStateDir, kubeletDir+"/plugins/kubernetes.io", kubeletDir+"/pods/uid/containers/driver",
		kubeletDir+"/pods/uid/volumes/kubernetes.io~empty-dir/disk", kubeletDir+"/pods/uid/volumes/kubernetes.io~empty-dir/memory")
	require.NoError(t, os.WriteFile(node.Proc+"/root"+kubeletDir+"/pods/uid/etc-hosts", nil, 0o600))
	return node
}

func newPod(t *testing.T, node *testenv.Sandbox, kubeletDir string, volumes ...testenv.Volume) *testenv.Sandbox {
	return node.NewPod(t, testenv.Layout{Volumes: append(volumes, testenv.Volume{From: kubeletDir + "/pods/uid/etc-hosts", To: "/etc/hosts"})})
}

func newSamePathVolume(dir string) testenv.Volume { return testenv.Volume{From: dir, To: dir} }

func newBidirectionalVolume(from, to string) testenv.Volume {
	return testenv.Volume{From: from, To: to, Bidirectional: true}
}

func mountTmpfs(t *testing.T, s *testenv.Sandbox, target string) {
	s.Mkdir(t, target)
	s.Do(t, func() error { return unix.Mount("tmpfs", target, "tmpfs", 0, "") })
}

func runInSandbox(t *testing.T, s *testenv.Sandbox, config preflight.Config) preflight.Report {
	t.Helper()
	ns, err := nsenter.Open(s.Proc)
	require.NoError(t, err)
	defer ns.Close()
	config.Namespace, config.Timeout = ns, cmp.Or(config.Timeout, time.Minute)
	return preflight.Run(t.Context(), config)
}

func TestValidPodAndHostPass(t *testing.T) {
	node := newNode(t, kubelet)
	pod := newPod(t, node, kubelet, newSamePathVolume("/dev"), newSamePathVolume(attach.DefaultStateDir), newBidirectionalVolume(kubelet, kubelet))
	for _, s := range []*testenv.Sandbox{node, pod} {
		report := runInSandbox(t, s, preflight.Config{FSTypes: []string{"EXT4, xfs"}})
		require.NoError(t, report.Err())
		require.Equal(t, kubelet, report.KubeletDir)
		for _, name := range []string{"devices", "propagation", "records", "inotify", "filesystem xfs", "tool mkfs.xfs", "tool e2fsck"} {
			requireCheck(t, report, name, preflight.Pass)
		}
	}
}

func TestPodMisconfigurations(t *testing.T) {
	const emptyDir = kubelet + "/pods/uid/volumes/kubernetes.io~empty-dir/"
	dev, state, shared := newSamePathVolume("/dev"), newSamePathVolume(attach.DefaultStateDir), newBidirectionalVolume(kubelet, kubelet)
	for name, c := range map[string]struct {
		volumes             []testenv.Volume
		check, seen, remedy string
	}{
		"static dev":           {[]testenv.Volume{state, shared}, "devices", "static copy", "hostPath"},
		"no kubelet directory": {[]testenv.Volume{dev, state}, "kubelet directory", microK8s, "--root-dir"},
		"another path":         {[]testenv.Volume{dev, state, newBidirectionalVolume(kubelet, "/kubelet")}, "kubelet directory", "/kubelet is the host's " + kubelet, "same path"},
		"no propagation":       {[]testenv.Volume{dev, state, newSamePathVolume(kubelet)}, "propagation", "not shared", "mountPropagation: Bidirectional"},
		"private plugins": {
			[]testenv.Volume{dev, state, newBidirectionalVolume(kubelet+"/pods", kubelet+"/pods"), newSamePathVolume(kubelet + "/plugins")},
			"propagation", "/plugins is not shared", "Bidirectional",
		},
		"no record volume":   {[]testenv.Volume{dev, shared}, "records", "container's own", "hostPath"},
		"emptyDir":           {[]testenv.Volume{dev, shared, {From: emptyDir + "disk", To: state.To}}, "records", "deleted with the pod", "hostPath"},
		"emptyDir in memory": {[]testenv.Volume{dev, shared, {From: emptyDir + "memory", To: state.To}}, "records", "deleted with the pod", "hostPath"},
		"read-only records":  {[]testenv.Volume{dev, shared, {From: state.From, To: state.To, ReadOnly: true}}, "records", "read-only", "writable"},
	} {
		t.Run(name, func(t *testing.T) {
			node := newNode(t, kubelet)
			mountTmpfs(t, node, emptyDir+"memory")
			report := runInSandbox(t, newPod(t, node, kubelet, c.volumes...), preflight.Config{})
			requireCheck(t, report, c.check, preflight.Fail, c.seen, c.remedy)
			require.ErrorIs(t, report.Err(), preflight.ErrFailed)
			require.Equal(t, "FailedPrecondition", attach.Code(report.Err()).String())
			require.NotContains(t, report.Err().Error(), "\n", "one misconfiguration must give one failure")
		})
	}
}

func TestFindKubeletDir(t *testing.T) {
	for _, dir := range []string{kubelet, microK8s, "/var/lib/k0s/kubelet", "/var/lib/rancher/k3s/agent/kubelet"} {
		require.Equal(t, dir, runInSandbox(t, newNode(t, dir), preflight.Config{}).KubeletDir)
	}
	t.Run("behind a symlink", func(t *testing.T) {
		for _, dir := range []string{microK8s, "/data/kubelet"} {
			node := newNode(t, dir)
			node.Symlink(t, dir, kubelet)
			require.Equal(t, dir, runInSandbox(t, node, preflight.Config{}).KubeletDir)
			require.Equal(t, dir, runInSandbox(t, node, preflight.Config{KubeletDir: " " + kubelet + "/\n"}).KubeletDir)
		}
	})
	t.Run("by mounted volumes", func(t *testing.T) {
		node := newNode(t, kubelet)
		node.Mkdir(t, microK8s+"/pods")
		requireCheck(t, runInSandbox(t, node, preflight.Config{}), "kubelet directory", preflight.Fail, "several", microK8s)
		mountTmpfs(t, node, "/srv/node/pods/uid/volumes/kubernetes.io~projected/token")
		require.Equal(t, "/srv/node", runInSandbox(t, node, preflight.Config{}).KubeletDir)
	})
	t.Run("symlink target outside the pod", func(t *testing.T) {
		pod := newPod(t, newNode(t, microK8s), microK8s)
		pod.Symlink(t, microK8s, kubelet)
		requireCheck(t, runInSandbox(t, pod, preflight.Config{}), "kubelet directory", preflight.Fail, "is a symlink to "+microK8s, "mount "+microK8s)
	})
	t.Run("MicroK8s at the usual path", func(t *testing.T) {
		report := runInSandbox(t, newPod(t, newNode(t, microK8s), microK8s, newBidirectionalVolume(microK8s, kubelet)), preflight.Config{})
		requireCheck(t, report, "kubelet directory", preflight.Fail, "mount "+microK8s+" at that same path")
		require.Empty(t, report.KubeletDir)
	})
}

func TestPropagationOnHost(t *testing.T) {
	node := newNode(t, kubelet)
	pod := newPod(t, node, kubelet, newBidirectionalVolume(kubelet, kubelet))
	for _, step := range []struct {
		flag     uintptr
		expected preflight.Status
	}{{unix.MS_SLAVE, preflight.Fail}, {unix.MS_SHARED, preflight.Warn}} {
		pod.Do(t, func() error { return unix.Mount("", kubelet, "", step.flag, "") })
		requireCheck(t, runInSandbox(t, pod, preflight.Config{}), "propagation", step.expected)
	}
	node.Do(t, func() error { return unix.Mount("", "/", "", unix.MS_PRIVATE, "") })
	requireCheck(t, runInSandbox(t, node, preflight.Config{}), "propagation", preflight.Fail, "mount --make-rshared /`")
}

func TestMissingToolNamesPackage(t *testing.T) {
	report := runInSandbox(t, testenv.NewHost(t, testenv.Layout{Bare: true}), preflight.Config{FSTypes: []string{"xfs"}, Tools: []string{"lvm", "bin/lvm"}})
	requireCheck(t, report, "tool mkfs.xfs", preflight.Fail, "/run/current-system/sw/bin", "xfsprogs")
	requireCheck(t, report, "tool lvm", preflight.Fail, "lvm2", "FallbackTools")
	requireCheck(t, report, "tool bin/lvm", preflight.Fail, "plain name")
}

func TestMissingCapabilities(t *testing.T) {
	for capability, expected := range map[uintptr]preflight.Status{unix.CAP_SYS_ADMIN: preflight.Fail, unix.CAP_SYS_RESOURCE: preflight.Warn} {
		t.Run(string(expected), func(t *testing.T) {
			if testenv.IsInSandbox() {
				requireCheck(t, preflight.Run(t.Context(), preflight.Config{}), "privileges", expected, "lacks CAP_SYS_", "privileged: true")
				return
			}
			testenv.NewHost(t, testenv.Layout{}).Rerun(t, capability)()
		})
	}
}

func TestHungCheckFailsAlone(t *testing.T) {
	node := newNode(t, kubelet)
	server, err := os.OpenFile("/dev/fuse", os.O_RDWR, 0)
	require.NoError(t, err)
	defer server.Close()
	node.Do(t, func() error {
		return unix.Mount("unresponsive", attach.DefaultStateDir, "fuse", 0, fmt.Sprintf("fd=%d,rootmode=40000,user_id=0,group_id=0", server.Fd()))
	})
	report := runInSandbox(t, node, preflight.Config{Timeout: 2 * time.Second})
	requireCheck(t, report, "records", preflight.Fail, "timed out")
	requireCheck(t, report, "propagation", preflight.Pass)
}
