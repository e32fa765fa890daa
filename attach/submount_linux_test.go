package attach_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/blockdock/blockdock/attach"
	"github.com/blockdock/blockdock/internal/testutil/testenv"
)

// newSharedFixture returns a fixture whose directory propagates mounts, as kubelet's does.
func newSharedFixture(t *testing.T) *kernelFixture {
	f := newBlankFixture(t, 16*mib)
	testenv.RunTool(t, "mount", "--make-rshared", f.Dir)
	return f
}

// mountTmpfsWithFile mounts a tmpfs on a new directory, and creates the file "marker" in it.
func mountTmpfsWithFile(t *testing.T, dir string) {
	testenv.RunTool(t, "mount", "-t", "tmpfs", "submount", testenv.Mkdir(t, dir))
	require.NoError(t, os.WriteFile(dir+"/marker", nil, 0o600))
}

// startPeerNamespace starts a process in a copy of the mount namespace that keeps its propagation, as the host's is
// to a driver's container. It returns the path of its mount table.
func startPeerNamespace(t *testing.T, dir string) string {
	process := exec.Command("sleep", "600")
	process.SysProcAttr = &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWNS}
	require.NoError(t, process.Start())
	t.Cleanup(func() { _, _ = process.Process.Kill(), process.Wait() })
	table := "/proc/" + strconv.Itoa(process.Process.Pid) + "/mountinfo"
	require.Contains(t, testenv.RunTool(t, "findmnt", "-F", table, "-no", "OPT-FIELDS", dir), "shared")
	return table
}

func TestSubmountsBlockNeitherUnpublishNorUnstage(t *testing.T) {
	f := newSharedFixture(t)
	peerTable := startPeerNamespace(t, f.Dir)
	f.StageAndPublish()
	other := f.Publication()
	other.Target = f.Dir + "/other"
	require.NoError(t, f.Publish(t.Context(), other))
	mountTmpfsWithFile(t, f.Target+"/sub/covered")
	mountTmpfsWithFile(t, f.Target+"/sub")
	mountTmpfsWithFile(t, f.Target+"/sub/nested")
	testenv.MountHungFUSE(t, testenv.Mkdir(t, f.Target, "hung"))

	require.NoError(t, f.TryUnpublish())
	require.NoDirExists(t, f.Target)
	require.FileExists(t, other.Target+"/sub/nested/marker")
	require.NoError(t, f.Unpublish(t.Context(), f.Volume.ID, other.Target))
	f.TearDown()
	require.NotContains(t, testenv.RunTool(t, "cat", peerTable), f.Dir+"/")
}

func TestUnpublishKeepsSubmountsOfRecursivelyBoundDirectory(t *testing.T) {
	f, hostDir := newSharedFixture(t), testenv.NewTmpfsDir(t)
	testenv.RunTool(t, "mount", "--make-rshared", hostDir)
	mountTmpfsWithFile(t, hostDir+"/pts")
	f.StageAndPublish()
	testenv.RunTool(t, "mount", "--rbind", hostDir, testenv.Mkdir(t, f.Target, "dev"))
	f.TearDown()
	require.FileExists(t, hostDir+"/pts/marker")
}

func TestUnpublishKeepsSubmountsOfTargetInUse(t *testing.T) {
	f := newSharedFixture(t)
	f.StageAndPublish()
	mountTmpfsWithFile(t, f.Target+"/sub")
	file, err := os.Open(f.Target)
	require.NoError(t, err)
	requireCode(t, f.TryUnpublish(), attach.ErrBusy, "Unavailable")
	require.FileExists(t, f.Target+"/sub/marker")
	require.NoError(t, file.Close())
	f.TearDown()
}

func TestUnpublishRemovesSubmountsUnderEveryPathOfTarget(t *testing.T) {
	for name, covered := range map[string]bool{"second path": false, "self-bind": true} {
		t.Run(name, func(t *testing.T) {
			f := newSharedFixture(t)
			pods := testenv.Mkdir(t, f.Dir, "pods")
			alias := pods
			if !covered {
				alias = testenv.Mkdir(t, f.Dir, "alias")
			}
			testenv.RunTool(t, "mount", "--bind", pods, alias)
			f.Target = pods + "/target"
			f.StageAndPublish()
			mountTmpfsWithFile(t, f.Target+"/sub")
			other := f.Publication()
			other.Target = f.Dir + "/other"
			require.NoError(t, f.Publish(t.Context(), other))
			mountTmpfsWithFile(t, other.Target+"/in-use")
			if covered {
				require.ErrorIs(t, f.TryUnpublish(), attach.ErrBusy)
			} else {
				require.NoError(t, f.TryUnpublish())
			}
			require.FileExists(t, other.Target+"/in-use/marker")
			require.NoError(t, f.Unpublish(t.Context(), f.Volume.ID, other.Target))
			require.NoError(t, f.TryUnpublish())
			testenv.RunTool(t, "umount", alias)
			f.TearDown()
		})
	}
}

func TestSubmountDoesNotBlockUnmount(t *testing.T) {
	f := newSharedFixture(t)
	startPeerNamespace(t, f.Dir)
	other := f.Dir + "/other"
	require.NoError(t, f.Mount(t.Context(), f.Volume, f.Target))
	require.NoError(t, f.Mount(t.Context(), f.Volume, other))
	mountTmpfsWithFile(t, f.Target+"/sub")
	require.NoError(t, f.Unmount(t.Context(), f.Target))
	require.FileExists(t, other+"/sub/marker")
	require.NoError(t, f.Unmount(t.Context(), other))
	f.RequireClean()
}

func TestUnpublishMovesFilesOutOfKubeletTarget(t *testing.T) {
	for name, recovered := range map[string]string{"one mount": "/blockdock-recovered", "pods is a mount": "/pods/uid/volumes/blockdock-recovered"} {
		t.Run(name, func(t *testing.T) {
			f := newBlankFixture(t, 16*mib)
			if name == "pods is a mount" {
				mountTmpfsWithFile(t, f.Dir+"/pods")
			}
			for _, index := range []string{"1", "2"} {
				f.Target = testenv.Mkdir(t, f.Dir, "pods/uid/volumes/kubernetes.io~csi/pv/mount")
				f.writeData("data " + index)
				mountTmpfsWithFile(t, f.Target+"/covered")
				f.StageAndPublish()
				require.NoError(t, f.TryUnpublish())
				require.NoError(t, os.Remove(filepath.Dir(f.Target)), "kubelet removes this next")
				require.Equal(t, "data "+index, testenv.RunTool(t, "cat", f.Dir+recovered+"/uid-pv-"+index+"/file"))
			}
			require.NoError(t, f.TryUnstage())
		})
	}
}

func TestUnpublishLeavesFilesInOtherTargets(t *testing.T) {
	f := newBlankFixture(t, 16*mib)
	testenv.Mkdir(t, f.Target)
	f.writeData("data")
	f.StageAndPublish()
	for range 2 {
		require.NoError(t, f.TryUnpublish())
	}
	require.NoError(t, f.TryUnstage())
	require.Equal(t, "data", f.readData())
}
