//go:build guest

package main

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/blockdock/blockdock/internal/testutil/guest"
)

// createGroup creates a volume group with the LVM commands, and returns the driver's flags for it. If thin is set, a
// pool named "pool" fills the group.
func createGroup(t *testing.T, name string, thin bool) (flags []string) {
	guest.Run(t, "vgcreate", name, guest.Plug(t, guest.Virtio{Serial: name}, 1200*mib).Path())
	t.Cleanup(func() {
		assert.Empty(t, guest.Run(t, "lvs", "--noheadings", "--select", "lv_name!=pool", name), "volumes were leaked")
		guest.Run(t, "vgremove", "--force", name)
	})
	if !thin {
		return []string{"--volume-group", name}
	}
	guest.Run(t, "lvcreate", "--extents", "100%FREE", "--thinpool", name+"/pool")
	return []string{"--volume-group", name, "--thin-pool", "pool"}
}

// startDriver runs program until the test ends, and then checks that it exits cleanly on SIGTERM.
func startDriver(t *testing.T, program string, flags ...string) client {
	endpoint, kubelet := newEndpoint(t), t.TempDir()
	require.NoError(t, os.Mkdir(kubelet+"/pods", 0o750))
	var log bytes.Buffer
	cmd := exec.Command(program, append(flags, "--endpoint", endpoint, "--node-id", "node", "--kubelet-dir", kubelet, "--state-dir", t.TempDir())...)
	cmd.Stderr = &log
	require.NoError(t, cmd.Start())
	socket := strings.TrimPrefix(endpoint, "unix://")
	t.Cleanup(func() {
		assert.NoError(t, cmd.Process.Signal(syscall.SIGTERM))
		assert.NoError(t, cmd.Wait())
		assert.NoFileExists(t, socket)
		if t.Failed() {
			t.Log(log.String())
		}
	})
	require.EventuallyWithT(t, func(c *assert.CollectT) { assert.FileExists(c, socket) }, time.Minute, 100*time.Millisecond)
	return dial(t, endpoint)
}

// csi-sanity does not check a volume's contents.
func TestGuestThickVolumeContents(t *testing.T) {
	ctx, flags := t.Context(), createGroup(t, "bytes", false)
	guest.Shell(t, `lvcreate -q -n old -L 32m bytes; yes secret | head -c 32M >/dev/bytes/old || true; sync; udevadm settle; lvremove -qy bytes/old`)
	c := startDriver(t, guest.Build(t, "."), append(flags, "--metrics-address", "127.0.0.1:9808")...)

	raw := c.createVolume(t, newCreateRequest("raw", 32*mib, blockCapability()))
	device, unpublishRaw := c.stageAndPublish(t, raw, t.TempDir(), blockCapability())
	contents, err := os.ReadFile(device)
	require.NoError(t, err)
	assert.Equal(t, 32*mib, bytes.Count(contents, []byte{0}), "a new raw volume exposes old data")
	unpublishRaw()

	files := c.createVolume(t, newCreateRequest("files", 16*mib, mountCapability("ext4")))
	target, unpublish := c.stageAndPublish(t, files, t.TempDir(), mountCapability("ext4"))
	require.NoError(t, os.WriteFile(filepath.Join(target, "note"), []byte("before"), 0o600))
	_, err = c.NodeExpandVolume(ctx, &csi.NodeExpandVolumeRequest{VolumeId: files, VolumePath: target, CapacityRange: &csi.CapacityRange{RequiredBytes: 48 * mib}})
	require.NoError(t, err)
	stats, err := c.NodeGetVolumeStats(ctx, &csi.NodeGetVolumeStatsRequest{VolumeId: files, VolumePath: target})
	require.NoError(t, err)
	assert.Greater(t, stats.GetUsage()[0].GetTotal(), int64(40*mib))

	snapshot := c.createSnapshot(t, "snapshot-1", files)
	require.NoError(t, os.WriteFile(filepath.Join(target, "note"), []byte("after"), 0o600))
	copied := c.createVolume(t, newRestoreRequest("restored", snapshot))
	copyTarget, unpublishCopy := c.stageAndPublish(t, copied, t.TempDir(), mountCapability(""))
	assert.Equal(t, "before", guest.Run(t, "cat", filepath.Join(copyTarget, "note")))
	unpublishCopy()
	unpublish()

	_, err = c.DeleteSnapshot(ctx, &csi.DeleteSnapshotRequest{SnapshotId: snapshot})
	require.NoError(t, err)
	for _, id := range []string{raw, files, copied} {
		_, err = c.DeleteVolume(ctx, &csi.DeleteVolumeRequest{VolumeId: id})
		require.NoError(t, err)
	}

	assert.Contains(t, scrapeMetrics(t, "127.0.0.1:9808"), `blockdock_step_duration_seconds_count{code="OK",step="stage"} 3`)
}

func TestGuestPreflightFailsStartup(t *testing.T) {
	kubelet := t.TempDir()
	guest.Shell(t, `mount -t tmpfs --make-private none "$1"; mkdir "$1/pods"`, kubelet)
	defer guest.Run(t, "umount", kubelet)
	output, err := exec.Command(guest.Build(t, "."), "--endpoint", newEndpoint(t), "--node-id", "node", "--volume-group", "none", "--kubelet-dir", kubelet).CombinedOutput()
	require.Error(t, err)
	assert.Contains(t, string(output), "mount --make-rshared")
}
