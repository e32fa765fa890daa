//go:build guest && full

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/blockdock/blockdock/internal/testutil/guest"
)

const mib = 1 << 20

// All scenarios share one cluster, because starting it takes minutes.
func TestGuestKubernetes(t *testing.T) {
	binDir := guest.Conda(t, "kubernetes-node=1.34", "kubernetes-server=1.34", "kubernetes-client=1.34", "etcd")
	manifests := guest.FromHost(t, `"$1/kubectl" kustomize testdata >"$OUT/csi.yaml"`, binDir) + "/csi.yaml"
	flex := guest.Build(t, "../flexvolume-lvm")
	guest.Run(t, "vgcreate", "kube_vg", guest.Plug(t, guest.Virtio{Serial: "flex"}, 2048*mib).Path())
	guest.Run(t, "vgcreate", "thin_vg", guest.Plug(t, guest.Virtio{Serial: "csi"}, 1000*mib).Path())
	guest.Run(t, "lvcreate", "--extents", "100%FREE", "--thinpool", "thin_vg/pool")
	c := startCluster(t, binDir)

	t.Run("FlexVolume", func(t *testing.T) {
		t.Parallel()
		guest.Run(t, flex, "install")
		t.Run("persistence", c.testFlexPersistence)
		t.Run("expansion", c.testFlexExpansion)
	})
	t.Run("CSI", func(t *testing.T) {
		t.Parallel()
		for _, image := range buildImages(t, manifests) {
			image.load(t)
		}
		guest.Run(t, binDir+"/kubectl", "--kubeconfig="+kubeconfig, "create", "--validate=false", "--filename="+manifests)
		require.True(t, t.Run("pool capacity", c.testPoolCapacity))
		t.Run("life cycle with driver restart", c.testCSILifeCycle)
		t.Run("insufficient capacity", c.testInsufficientCapacity)
	})
}

func flexVolume(readOnly bool) string {
	return fmt.Sprintf("flexVolume: {driver: kubernetes.io/lvm, fsType: ext4, readOnly: %t, options: {volumeID: vol1, size: 1000m, volumegroup: kube_vg}}", readOnly)
}

func (c *cluster) testFlexPersistence(t *testing.T) {
	c.startWriter(t, "flex-writer", "hello", flexVolume(false))
	assert.EqualValues(t, 1000*mib, getVolumeSize(t, "kube_vg/vol1"))
	readerOutput := c.runPod(t, "flex-beside", "cat /data/note; touch /data/new || true", flexVolume(true))
	assert.Equal(t, "hello\ntouch: /data/new: Read-only file system", readerOutput)
	c.deleteAndWait(t, pods+"flex-writer")
	waitUnmounted(t, "kube_vg-vol1")

	assert.Equal(t, "hello\n2000", c.runPod(t, "flex-reader", "cat /data/note; stat -c %g /data/note", flexVolume(false)))
	waitUnmounted(t, "kube_vg-vol1")
}

func (c *cluster) testFlexExpansion(t *testing.T) {
	c.mustSend(t, "POST", "/apis/storage.k8s.io/v1/storageclasses", "metadata: {name: flex}\nprovisioner: kubernetes.io/no-provisioner\nallowVolumeExpansion: true")
	c.mustSend(t, "POST", volumes, `
metadata: {name: flex}
spec:
  storageClassName: flex
  capacity: {storage: 64Mi}
  accessModes: [ReadWriteOnce]
  flexVolume: {driver: kubernetes.io/lvm, options: {volumeID: vol2, size: 64Mi, volumegroup: kube_vg}}`)
	dir := c.startWriter(t, "flex-grower", "hello", c.createClaim(t, "flex", "flex", "64Mi"))
	c.growClaim(t, "flex", "128Mi")
	assert.Greater(t, getFilesystemSize(t, dir), int64(100*mib))
	c.deleteAndWait(t, pods+"flex-grower", claims+"flex", volumes+"flex")
	assert.EqualValues(t, 128*mib, getVolumeSize(t, "kube_vg/vol2"), "the driver never deletes a volume")
}

func (c *cluster) testPoolCapacity(t *testing.T) {
	require.Equal(t, "0", guest.Run(t, "vgs", "--noheadings", "-o", "vg_free_count", "thin_vg"))
	c.waitCapacity(t, getVolumeSize(t, "thin_vg/pool"))
}

func (c *cluster) testCSILifeCycle(t *testing.T) {
	pool := getVolumeSize(t, "thin_vg/pool")
	claim := c.createClaim(t, "data", "lvm", "64Mi")
	dir := c.startWriter(t, "csi-writer", "hello", claim)
	volume := c.get(t, claims+"data").Spec.VolumeName
	assert.EqualValues(t, 64*mib, getVolumeSize(t, "thin_vg/"+volume))
	c.waitCapacity(t, pool-64*mib)
	c.growClaim(t, "data", "128Mi")
	assert.Greater(t, getFilesystemSize(t, dir), int64(100*mib))

	killed := c.getDriverContainerID(t)
	guest.Run(t, "ctr", "--namespace=k8s.io", "tasks", "kill", "--signal=SIGKILL", strings.TrimPrefix(killed, "containerd://"))
	waitUntil(t, "a new driver", func(collect *assert.CollectT) { assert.NotEqual(collect, killed, c.getDriverContainerID(collect)) })
	c.deleteAndWait(t, pods+"csi-writer")
	waitUnmounted(t, "thin_vg-pvc")
	assert.Equal(t, "hello\n2000", c.runPod(t, "csi-reader", "cat /data/note; stat -c %g /data/note", claim))

	c.deleteAndWait(t, claims+"data")
	c.waitGone(t, volumes+volume)
	waitUnmounted(t, "thin_vg-pvc")
	assert.Equal(t, "pool", guest.Run(t, "lvs", "--noheadings", "-o", "lv_name", "thin_vg"))
	assert.NotContains(t, guest.Run(t, "dmsetup", "ls"), "thin_vg-pvc")
	leftovers := guest.Run(t, "find", "/var/lib/csi-lvm", kubeletDir+"/plugins/kubernetes.io/csi", "-not", "-type", "d", "-not", "-path", "*/locks/?")
	assert.Empty(t, leftovers, "only the shared lock files may remain")
	c.waitCapacity(t, pool)
}

func (c *cluster) testInsufficientCapacity(t *testing.T) {
	pool := getVolumeSize(t, "thin_vg/pool")
	c.startPod(t, "huge", "true", c.createClaim(t, "huge", "lvm", "10Gi"))
	c.waitEvent(t, "huge", "FailedScheduling", "did not have enough free storage")

	// The scheduler checks each claim separately, so both reach the driver and the second no longer fits.
	c.startPod(t, "pair", "true", c.createClaim(t, "pair-1", "lvm", "600Mi"), c.createClaim(t, "pair-2", "lvm", "600Mi"))
	message := c.waitEvent(t, "pair-", "ProvisioningFailed", "ResourceExhausted")
	assert.Contains(t, message, "600 MiB")
	assert.Contains(t, message, fmt.Sprintf("%d MiB", pool/mib-600))
}

func (c *cluster) waitCapacity(t *testing.T, size int64) {
	t.Helper()
	expected := fmt.Sprintf("%dMi", size/mib)
	waitUntil(t, "a capacity of "+expected, func(collect *assert.CollectT) {
		published := c.get(collect, "/apis/storage.k8s.io/v1/csistoragecapacities").Items
		require.Len(collect, published, 1)
		assert.Equal(collect, expected, published[0].Capacity)
		assert.Equal(collect, expected, published[0].MaximumVolumeSize)
	})
}

// getDriverContainerID returns the ID of the running driver.
func (c *cluster) getDriverContainerID(t require.TestingT) string {
	instances := c.get(t, "/api/v1/namespaces/csi-lvm/pods").Items
	require.Len(t, instances, 1)
	containers := instances[0].Status.ContainerStatuses
	i := slices.IndexFunc(containers, func(c container) bool { return c.Name == "driver" && c.State.Running != nil })
	require.NotEqual(t, -1, i, "the driver is not running")
	return containers[i].ContainerID
}

func findVolumeDir(t require.TestingT, podUID string) string {
	dirs := kubeletDir + "/pods/" + podUID + "/volumes/*/*"
	flex, _ := filepath.Glob(dirs + "/note")
	csi, _ := filepath.Glob(dirs + "/mount/note")
	notes := slices.Concat(flex, csi)
	require.Len(t, notes, 1)
	return filepath.Dir(notes[0])
}

func waitUnmounted(t *testing.T, mapperName string) {
	t.Helper()
	waitUntil(t, "the unmount of "+mapperName, func(c *assert.CollectT) {
		table, err := os.ReadFile("/proc/mounts")
		require.NoError(c, err)
		assert.NotContains(c, string(table), mapperName)
	})
}

func getVolumeSize(t *testing.T, name string) int64 {
	size, err := strconv.ParseInt(guest.Run(t, "lvs", "--noheadings", "--nosuffix", "--units=b", "-o", "lv_size", name), 10, 64)
	require.NoError(t, err)
	return size
}

func getFilesystemSize(t *testing.T, dir string) int64 {
	var stat syscall.Statfs_t
	require.NoError(t, syscall.Statfs(dir, &stat))
	return int64(stat.Blocks) * stat.Bsize
}
