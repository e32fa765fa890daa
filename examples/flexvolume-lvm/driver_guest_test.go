//go:build guest

package main

import (
	"fmt"
	"os"
	"os/exec"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/blockdock/blockdock/internal/testutil/guest"
)

func TestGuestInstalledDriver(t *testing.T) {
	guest.Run(t, "vgcreate", "kube_vg", guest.Plug(t, guest.Virtio{Serial: "flex"}, 2048*mib).Path())
	defer guest.Run(t, "vgremove", "--force", "kube_vg")
	guest.Run(t, guest.Build(t, "."), "install")
	call := func(args ...string) reply {
		output, err := exec.Command(defaultPluginDir+"/kubernetes.io~lvm/lvm", args...).CombinedOutput()
		r := decodeReply(t, output)
		assert.Equal(t, r.Status == statusSuccess, err == nil, "%s: %v", output, err)
		return r
	}
	mustSucceed := func(args ...string) {
		t.Helper()
		require.Equal(t, reply{Status: statusSuccess}, call(args...))
	}
	getSize := func() string {
		return guest.Run(t, "lvs", "--noheadings", "--units=m", "-o", "lv_size", "kube_vg/vol1")
	}
	first, second, reader := t.TempDir(), t.TempDir(), t.TempDir()

	// Two processes race to create and format the volume.
	var pods sync.WaitGroup
	for _, dir := range []string{first, second} {
		pods.Go(func() {
			assert.Equal(t, reply{Status: statusSuccess}, call("mount", dir, podOptions(`"kubernetes.io/mounterArgs.FsGroup": "2000"`)))
		})
	}
	pods.Wait()
	require.Equal(t, "1000.00m", getSize())
	require.NoError(t, os.WriteFile(first+"/note", []byte("hello"), 0o600))
	assert.Equal(t, "5 2000", guest.Run(t, "stat", "--format=%s %g", second+"/note"))
	mustSucceed("mount", reader, podOptions(readOnly))
	require.ErrorIs(t, os.WriteFile(reader+"/note", nil, 0o600), syscall.EROFS)

	mustSucceed("expandfs", podOptions(), "", first, fmt.Sprint(1500*mib), fmt.Sprint(1000*mib))
	assert.Equal(t, "1500.00m", getSize())
	var usage syscall.Statfs_t
	require.NoError(t, syscall.Statfs(second, &usage))
	assert.Greater(t, int64(usage.Blocks)*usage.Bsize, int64(1400*mib))
	assert.Contains(t, call("mount", t.TempDir(), podOptions(`"volumeID": "vol2"`)).Message, "544 MiB")

	for _, dir := range []string{first, second, reader} {
		mustSucceed("unmount", dir)
	}
	assert.NotContains(t, guest.Run(t, "cat", "/proc/mounts"), "kube_vg")
	assert.Empty(t, guest.Run(t, "find", stateDir, "-not", "-type", "d", "-not", "-path", "*/locks/?"))

	// Simulate a reboot without autoactivation.
	guest.Run(t, "lvchange", "--activate=n", "kube_vg/vol1")
	later := t.TempDir()
	mustSucceed("mount", later, podOptions())
	assert.Equal(t, "hello", guest.Run(t, "cat", later+"/note"))
	mustSucceed("unmount", later)
	assert.Contains(t, guest.Run(t, "cat", logFile), "volume=kube_vg/vol1")
}
