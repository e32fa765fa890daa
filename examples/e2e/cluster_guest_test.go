//go:build guest && full

package e2e

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/blockdock/blockdock/internal/testutil/guest"
)

const (
	// kubeletDir is MicroK8s's kubelet directory.
	kubeletDir = "/var/snap/microk8s/common/var/lib/kubelet"
	configDir  = "/etc/kubernetes"
	kubeconfig = configDir + "/kubeconfig"
	serverCert = configDir + "/apiserver.crt"
	server     = "https://127.0.0.1:6443"
	adminToken = "e2e"
)

// cluster is etcd, the control plane, containerd and kubelet, all on loopback.
type cluster struct {
	apiClient
	binDir, logDir string
}

func startCluster(t *testing.T, binDir string) *cluster {
	c := &cluster{binDir: binDir, logDir: guest.PersistentDir(t)}
	c.writeConfig(t)
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(guest.Shell(t, `cd "$1"; find . -name '*.log' -exec tail -v -n 25 {} + | cut -c-400`, c.logDir))
		}
	})

	c.startDaemon(t, "/usr/bin/containerd", "--config="+configDir+"/containerd.toml")
	c.startDaemon(t, binDir+"/etcd", "--data-dir=/run/etcd", "--heartbeat-interval=1000", "--election-timeout=10000",
		"--listen-client-urls=http://127.0.0.1:2379", "--advertise-client-urls=http://127.0.0.1:2379")
	waitUntil(t, "containerd and etcd", func(c *assert.CollectT) {
		assert.FileExists(c, "/run/containerd/containerd.sock")
		assert.DirExists(c, "/run/etcd/member/wal")
	})
	c.startDaemon(t, binDir+"/kube-apiserver", "--etcd-servers=http://127.0.0.1:2379", "--cert-dir="+configDir,
		"--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none",
		"--token-auth-file="+configDir+"/tokens", "--authorization-mode=RBAC", "--allow-privileged", "--enable-priority-and-fairness=false",
		"--service-account-issuer=e2e", "--service-account-key-file="+configDir+"/sa.key", "--service-account-signing-key-file="+configDir+"/sa.key",
		// These need a newer etcd than conda-forge has.
		"--watch-cache=false", "--feature-gates=SizeBasedListCostEstimate=false,WatchList=false",
		// The controller that would remove the taint is not running.
		"--disable-admission-plugins=TaintNodesByCondition")
	waitUntil(t, "the API server", func(collect *assert.CollectT) {
		var err error
		c.apiClient, err = newAPIClient()
		require.NoError(collect, err)
		c.mustSend(collect, "GET", "/readyz", "")
	})

	controlPlane := []string{"--kubeconfig=" + kubeconfig, "--leader-elect=false", "--secure-port=0"}
	c.startDaemon(t, binDir+"/kube-scheduler", controlPlane...)
	// As in a real cluster, the controller manager does not see the node's FlexVolume drivers.
	c.startDaemon(t, binDir+"/kube-controller-manager", append(controlPlane, "--root-ca-file="+serverCert, "--flex-volume-plugin-dir="+t.TempDir(),
		"--controllers=attachdetach,daemonset,persistentvolume-binder,persistentvolume-expander,pv-protection,pvc-protection,root-ca-cert-publisher,serviceaccount")...)
	busybox.load(t)
	c.startDaemon(t, binDir+"/kubelet", "--config="+configDir+"/kubelet.yaml", "--kubeconfig="+kubeconfig, "--root-dir="+kubeletDir, "--node-ip=127.0.0.1",
		"--housekeeping-interval=10m")
	waitUntil(t, "the node", func(collect *assert.CollectT) {
		c.mustSend(collect, "GET", "/api/v1/nodes/node", "")
		c.mustSend(collect, "GET", defaultNamespacePath+"/serviceaccounts/default", "")
	})
	t.Cleanup(func() {
		if t.Failed() {
			for _, event := range c.get(t, "/api/v1/events").Items {
				t.Log(event.Metadata.Name, event.Reason, event.Message)
			}
		}
	})
	return c
}

// startDaemon runs program until the test ends, and restarts it if it exits, as systemd would: on a busy host, control
// plane components exit after internal timeouts.
func (c *cluster) startDaemon(t *testing.T, program string, args ...string) {
	require.FileExists(t, program)
	log, err := os.Create(filepath.Join(c.logDir, filepath.Base(program)+".log"))
	require.NoError(t, err)
	ctx, stop := context.WithCancel(context.Background())
	var supervisor sync.WaitGroup
	supervisor.Go(func() {
		defer log.Close()
		for ctx.Err() == nil {
			cmd := exec.CommandContext(ctx, program, args...)
			cmd.Stdout, cmd.Stderr = log, log
			// Under emulation, garbage collection dominates startup, and thread wakeups dominate an idle cluster's CPU
			// time.
			cmd.Env = append(os.Environ(), "GOGC=400", "GOMAXPROCS=1")
			if err := cmd.Run(); ctx.Err() == nil {
				t.Logf("restarting %s: %v", filepath.Base(program), err)
				time.Sleep(5 * time.Second)
			}
		}
	})
	t.Cleanup(func() {
		stop()
		supervisor.Wait()
	})
}

func (c *cluster) writeConfig(t *testing.T) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	require.NoError(t, err)
	der, err := x509.MarshalECPrivateKey(key)
	require.NoError(t, err)
	require.NoError(t, os.MkdirAll(configDir, 0o700))
	for name, content := range map[string]string{
		"sa.key": string(pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: der})),
		"tokens": adminToken + ",admin,admin,system:masters\n",
		"containerd.toml": `
version = 2
[timeouts]
"io.containerd.timeout.shim.cleanup" = "2m"
"io.containerd.timeout.shim.load" = "2m"
"io.containerd.timeout.shim.shutdown" = "2m"
"io.containerd.timeout.task.state" = "2m"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "` + busybox.name + `"
disable_apparmor = true
cni.conf_dir = "` + configDir + `"
`,
		// This makes the node Ready. No plugin is ever run, since all pods use the host's network.
		"cni.conflist": `{"cniVersion": "0.3.1", "name": "none", "plugins": [{"type": "loopback"}]}`,
		"kubeconfig": `
apiVersion: v1
kind: Config
current-context: e2e
contexts: [{name: e2e, context: {cluster: e2e, user: admin}}]
clusters: [{name: e2e, cluster: {server: "` + server + `", certificate-authority: ` + serverCert + `}}]
users: [{name: admin, user: {token: ` + adminToken + `}}]
`,
		"kubelet.yaml": `
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
address: 127.0.0.1
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
runtimeRequestTimeout: 10m
podLogsDir: ` + c.logDir + `/pods
syncFrequency: 30s
nodeStatusUpdateFrequency: 1m
nodeLeaseDurationSeconds: 240
cgroupsPerQOS: false
enforceNodeAllocatable: []
localStorageCapacityIsolation: false
makeIPTablesUtilChains: false
crashLoopBackOff: {maxContainerRestartPeriod: 10s}
featureGates: {KubeletCrashLoopBackOffMax: true}
`,
	} {
		require.NoError(t, os.WriteFile(filepath.Join(configDir, name), []byte(content), 0o600))
	}
}
