package attach_test

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/blockdock/blockdock/attach"
	"github.com/blockdock/blockdock/attach/loop"
	"github.com/blockdock/blockdock/internal/sys"
	"github.com/blockdock/blockdock/internal/testutil/testenv"
	"github.com/blockdock/blockdock/internal/validate"
	"github.com/blockdock/blockdock/mount"
)

// startMountNamespaceCopy starts a process whose private mount namespace has a copy of every mount, and returns its PID.
func startMountNamespaceCopy(t *testing.T) (pid int, stop func()) {
	holder := exec.Command("sleep", "600")
	holder.SysProcAttr = &syscall.SysProcAttr{Unshareflags: unix.CLONE_NEWNS}
	require.NoError(t, holder.Start())
	stop = sync.OnceFunc(func() { _, _ = holder.Process.Kill(), holder.Wait() })
	t.Cleanup(stop)
	return holder.Process.Pid, stop
}

func withShortReleaseTimeout(config *attach.Config) { config.ReleaseTimeout = 50 * time.Millisecond }

func TestUnstageReportsMountInOtherNamespace(t *testing.T) {
	for _, fsType := range []string{"ext4", "btrfs"} {
		t.Run(fsType, func(t *testing.T) {
			f := newBlankFixture(t, 120*mib, withShortReleaseTimeout)
			f.Volume.FSType = fsType
			require.NoError(t, f.TryStage())
			pid, stop := startMountNamespaceCopy(t)
			for range 2 {
				err := f.TryUnstage()
				requireCode(t, err, attach.ErrBusy, "Unavailable")
				require.ErrorContains(t, err, fmt.Sprintf("%s in the mount namespace of process %d (sleep)", f.Staging, pid))
			}
			stop()
			f.Config.ReleaseTimeout = 0
			f.Restart()
			f.TearDown()
		})
	}
}

func TestReleaseWhenBusySyncs(t *testing.T) {
	f := newBlankFixture(t, 16*mib, withShortReleaseTimeout, func(config *attach.Config) { config.ReleaseWhenBusy = true })
	f.Volume.Source = attach.Path(testenv.AttachLoop(t, f.image))
	f.StageAndPublish()
	f.writeData("not yet flushed")
	require.NoError(t, f.TryUnpublish())
	startMountNamespaceCopy(t)
	require.NoError(t, f.TryUnstage())

	copyFixture := newImageFixture(t, testenv.CopyImage(t, f.image))
	copyFixture.StageAndPublish()
	require.Equal(t, "not yet flushed", copyFixture.readData())
}

func TestInterruptedFormatKeepsDataOfOtherNode(t *testing.T) {
	for _, block := range []bool{false, true} {
		t.Run(fmt.Sprint("raw=", block), func(t *testing.T) {
			image := testenv.NewImage(t, 256*mib)
			a := newImageFixture(t, image)
			a.Volume.Source = attach.Path(testenv.AttachLoop(t, image))
			// Node A crashes during mkfs, and keeps its record.
			bin := testenv.NewTmpfsDir(t)
			testenv.RunTool(t, "sh", "-c", `printf '%s\n' "$1" >"$2" && chmod +x "$2"`, "sh", `#!/bin/sh
				PATH=/usr/sbin:/usr/bin:/sbin:/bin strace -o /dev/null -e inject=pwrite64:signal=KILL:when=20 mkfs.ext4 "$@"; kill -9 $PPID`, bin+"/mkfs.ext4")
			child := a.startChild(childRequest{Call: "stage"}, "PATH="+bin)
			require.True(t, child.Wait())
			contents, err := mount.New(mount.Config{Namespace: a.Config.Namespace}).Probe(t.Context(), string(a.Volume.Source.(attach.Path)))
			require.NoError(t, err)
			require.True(t, contents.Unfinished)

			b := newImageFixture(t, image)
			b.Volume.Source, b.Volume.Block = a.Volume.Source, block
			b.StageAndPublish()
			if block {
				testenv.WriteAt(t, b.Target, 5*mib+100, []byte("B's"))
			} else {
				b.writeData("B's")
			}
			require.NoError(t, b.TryUnpublish())
			require.NoError(t, b.TryUnstage())

			if block {
				before := testenv.ComputeChecksum(t, image)
				requireCode(t, a.TryStage(), attach.ErrOccupied, "FailedPrecondition")
				require.Equal(t, before, testenv.ComputeChecksum(t, image))
				return
			}
			a.StageAndPublish()
			require.Equal(t, "B's", a.readData())
		})
	}
}

func TestOrphanedToolKeepsVolumeLock(t *testing.T) {
	f, bin := newBlankFixture(t, 16*mib), testenv.NewTmpfsDir(t)
	testenv.RunTool(t, "sh", "-c", `printf '%s\n' "$1" >"$2" && chmod +x "$2"`, "sh", fmt.Sprintf(`#!/bin/sh
		export PATH=/usr/sbin:/usr/bin:/sbin:/bin; kill -9 $PPID
		until [ -e %[1]s/go ] || [ ! -e %[1]s/mkfs.ext4 ]; do sleep 0.02; done; echo still printing; exec mkfs.ext4 -L orphan "$@"`, bin), bin+"/mkfs.ext4")
	require.True(t, f.startChild(childRequest{Call: "stage"}, "PATH="+bin).Wait())

	requireCode(t, f.Stage(contextWithTimeout(t, 100*time.Millisecond), f.Volume, f.Staging), attach.ErrInProgress, "DeadlineExceeded")
	requireCode(t, f.Unstage(contextWithTimeout(t, 100*time.Millisecond), f.Volume.ID, f.Staging), attach.ErrInProgress, "DeadlineExceeded")
	other := newBlankFixture(t, 16*mib, func(config *attach.Config) { config.StateDir = f.Config.StateDir })
	other.StageAndPublish()
	require.NoError(t, other.TryUnpublish())
	require.NoError(t, other.TryUnstage())

	require.NoError(t, os.WriteFile(bin+"/go", nil, 0o600))
	f.StageAndPublish()
	f.TearDown()
	require.Equal(t, "orphan", testenv.RunTool(t, "e2label", f.image))
}

func TestReadOnlyRawTarget(t *testing.T) {
	f := newBlankFixture(t, 16*mib)
	f.Volume.Block = true
	f.StageAndPublish()
	reader := f.Publication()
	reader.Target, reader.ReadOnly, reader.DirectIO = f.Dir+"/reader", true, true
	require.NoError(t, f.Publish(t.Context(), reader))

	held, err := os.OpenFile(reader.Target, os.O_RDONLY|unix.O_DIRECT, 0)
	require.NoError(t, err)
	page, err := unix.Mmap(-1, 0, 4096, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_ANON|unix.MAP_PRIVATE)
	require.NoError(t, err)
	for _, data := range []string{"earlier", "written"} {
		testenv.WriteAt(t, f.Target, 0, []byte(data))
		_, err = held.ReadAt(page, 0)
		require.NoError(t, err)
		require.Equal(t, data, string(page[:len(data)]))
	}
	require.NoError(t, errors.Join(held.Close(), unix.Munmap(page)))
	require.Error(t, exec.Command("dd", "if=/dev/zero", "of="+reader.Target, "count=1", "conv=fsync").Run())
	require.Error(t, exec.Command("sh", "-c", `blockdev --setrw "$1"; dd if=/dev/zero of="$1" count=1 conv=fsync`, "sh", reader.Target).Run())
	require.Equal(t, "written", testenv.RunTool(t, "head", "-c", "7", reader.Target))

	size, err := f.Expand(t.Context(), attach.Expansion{ID: f.Volume.ID, Path: reader.Target, Size: 32 * mib})
	require.NoError(t, err)
	require.EqualValues(t, 32*mib, size)
	require.Equal(t, fmt.Sprint(32*mib), testenv.RunTool(t, "blockdev", "--getsize64", reader.Target))
	require.NoError(t, f.Unpublish(t.Context(), f.Volume.ID, reader.Target))
	f.TearDown()
}

func TestLoopDeviceMatchesByInode(t *testing.T) {
	f := newBlankFixture(t, 16*mib)
	f.StageAndPublish()
	symlink := f.Dir + "/link"
	require.NoError(t, os.Link(f.image, f.image+"-2"))
	require.NoError(t, os.Symlink(f.image+"-2", symlink))
	f.Volume.Source = loop.Image{Path: symlink}
	require.NoError(t, f.TryStage())
	require.Len(t, findLoops(t, f.image), 1)

	second := attach.Volume{ID: "second", Source: f.Volume.Source, Block: true}
	requireCode(t, f.Stage(t.Context(), second, testenv.Mkdir(t, f.Dir, "second")), attach.ErrConflict, "AlreadyExists")
	f.writeData("still attached")

	require.NoError(t, os.Remove(f.image))
	require.NoError(t, os.Remove(f.image+"-2"))
	f.Restart()
	f.TearDown()
}

func TestForeignLoopDeviceIsNotDetached(t *testing.T) {
	f := newBlankFixture(t, 16*mib)
	device := testenv.AttachLoop(t, f.image)
	f.StageAndPublish()
	volumes, err := f.List(t.Context())
	require.NoError(t, err)
	require.Equal(t, device, volumes[0].Device.Path)
	require.NoError(t, f.TryUnpublish())
	require.NoError(t, f.TryUnstage())
	require.Len(t, findLoops(t, f.image), 1)
}

func TestConcurrentLifeCycles(t *testing.T) {
	var cycles errgroup.Group
	var fixtures []*kernelFixture
	for range 24 {
		f := newBlankFixture(t, 2*mib)
		fixtures = append(fixtures, f)
		cycles.Go(func() error {
			for i := range 5 {
				for _, call := range []func() error{f.TryStage, f.TryPublish, func() error {
					if data, _ := os.ReadFile(f.Target + "/file"); i > 0 && string(data) != f.Dir {
						return fmt.Errorf("%s holds %q", f.Target, data)
					}
					return os.WriteFile(f.Target+"/file", []byte(f.Dir), 0o600)
				}, f.TryUnpublish, f.TryUnstage} {
					if err := call(); err != nil {
						return err
					}
				}
			}
			return nil
		})
	}
	require.NoError(t, cycles.Wait())
	for _, f := range fixtures {
		f.RequireClean()
	}
}

func TestExpandRescansLoopDeviceOfPathSource(t *testing.T) {
	f := newBlankFixture(t, 320*mib)
	f.Volume.Source, f.Volume.FSType = attach.Path(testenv.AttachLoop(t, f.image)), "xfs"
	f.StageAndPublish()
	_, err := f.Expand(contextWithTimeout(t, 200*time.Millisecond), attach.Expansion{ID: f.Volume.ID, Path: f.Target, Size: 640 * mib})
	require.Equal(t, "DeadlineExceeded", attach.Code(err).String())

	require.NoError(t, os.Truncate(f.image, 700*mib))
	size, err := f.Expand(t.Context(), attach.Expansion{ID: f.Volume.ID, Path: f.Target, Size: 640 * mib})
	require.NoError(t, err)
	require.EqualValues(t, 700*mib, size)
	stats, err := f.Stats(t.Context(), f.Volume.ID, f.Target)
	require.NoError(t, err)
	require.Greater(t, stats.TotalBytes, int64(600*mib))
}

func TestHealthReportsFailedGrow(t *testing.T) {
	f := newBlankFixture(t, 320*mib)
	testenv.RunTool(t, "mkfs.xfs", "-q", f.image)
	require.NoError(t, os.Truncate(f.image, 640*mib))
	originalNamespace := f.Config.Namespace
	f.Config.Namespace = testenv.WithInterceptor(originalNamespace, func(call sys.Call, next func() error) error {
		if call.Op == "GrowFilesystem" {
			return syscall.ENOMEM
		}
		return next()
	})
	f.Restart()
	f.StageAndPublish()
	require.True(t, f.GetHealth(f.Target).Abnormal)
	require.Contains(t, f.GetHealth(f.Staging).Message, "cannot allocate memory")

	f.Config.Namespace = originalNamespace
	f.Restart()
	require.NoError(t, f.TryStage())
	require.False(t, f.GetHealth(f.Target).Abnormal)
	stats, err := f.Stats(t.Context(), f.Volume.ID, f.Target)
	require.NoError(t, err)
	require.Greater(t, stats.TotalBytes, int64(500*mib))
	f.TearDown()
}

func TestPublishReplacesFilesystemRemountedReadOnly(t *testing.T) {
	f := newBlankFixture(t, 16*mib)
	f.Volume.Options = []string{"errors=remount-ro"}
	f.StageAndPublish()
	f.writeData("text")
	testenv.RunTool(t, "sync", "-f", f.Target)
	require.NoError(t, os.WriteFile("/sys/fs/ext4/"+findLoops(t, f.image)[0]+"/trigger_fs_error", []byte("test"), 0))
	require.True(t, f.GetHealth(f.Target).Abnormal)
	requireCode(t, f.TryStage(), mount.ErrBroken, "Unavailable")

	require.NoError(t, f.TryUnpublish())
	require.NoError(t, f.TryPublish())
	require.False(t, f.GetHealth(f.Target).Abnormal)
	require.Equal(t, "text", f.readData())
	f.writeData("writable again")
	f.TearDown()
}

func TestTeardownOnFullDisk(t *testing.T) {
	f := newBlankFixture(t, 16*mib)
	f.StageAndPublish()
	require.NoError(t, unix.Mount("", f.Dir, "", unix.MS_REMOUNT, "size=16k"))
	require.ErrorIs(t, os.WriteFile(f.Dir+"/filler", make([]byte, mib), 0o600), unix.ENOSPC)
	f.TearDown()

	require.ErrorIs(t, os.WriteFile(f.Dir+"/more", make([]byte, mib), 0o600), unix.ENOSPC)
	require.ErrorIs(t, f.TryStage(), unix.ENOSPC)
	f.RequireClean()
}

func TestPropagatedStagingMountIsNotPublication(t *testing.T) {
	f, mirror := newBlankFixture(t, 16*mib), testenv.NewTmpfsDir(t)
	require.NoError(t, unix.Mount("", f.Dir, "", unix.MS_SHARED, ""))
	require.NoError(t, unix.Mount(f.Dir, mirror, "", unix.MS_BIND, ""))
	t.Cleanup(func() { require.NoError(t, unix.Unmount(mirror, unix.MNT_DETACH)) })
	device := testenv.AttachLoop(t, f.image)
	testenv.RunTool(t, "mkfs.ext4", "-q", device)
	require.NoError(t, unix.Mount(device, f.Staging, "ext4", 0, ""))
	require.NoError(t, unix.Mount(f.Staging, testenv.Mkdir(t, f.Target), "", unix.MS_BIND, ""))

	requireCode(t, f.TryUnstage(), attach.ErrPublished, "FailedPrecondition")
	require.NoError(t, f.TryUnpublish())
	require.NoError(t, f.TryUnstage())
	require.NoDirExists(t, mirror+"/staging/lost+found")
}

func TestSpecialCharactersAndSymlinks(t *testing.T) {
	f := newBlankFixture(t, 16*mib)
	kubelet := testenv.Mkdir(t, f.Dir, "a b\t\n\\040 (deleted)")
	require.NoError(t, os.Symlink(kubelet, f.Dir+"/link"))
	f.Volume.ID, f.Volume.FSType, f.Volume.Options = "../../é $(id)\n", " EXT4\n", []string{"\uFEFFNoAtime , nodev"}
	f.Staging, f.Target = testenv.Mkdir(t, f.Dir, "link", "staging"), f.Dir+"/link/target"
	f.StageAndPublish()
	require.Regexp(t, "nodev,noatime", testenv.RunTool(t, "findmnt", "-no", "VFS-OPTIONS", f.Target))

	f.Staging, f.Target = kubelet+"//staging/", kubelet+"/./target"
	f.StageAndPublish()
	volumes, err := f.List(t.Context())
	require.NoError(t, err)
	require.Equal(t, []string{kubelet + "/target"}, volumes[0].Targets)
	f.TearDown()
}

func TestEmptyRecordFileIsRemoved(t *testing.T) {
	f := newBlankFixture(t, 16*mib)
	file := testenv.Mkdir(t, f.Config.StateDir, "volumes") + "/" + validate.Digest(f.Volume.ID)
	require.NoError(t, os.WriteFile(file, nil, 0o600))
	require.NoError(t, f.TryUnstage())
	f.RequireClean()

	require.NoError(t, os.WriteFile(file, nil, 0o600))
	require.NoError(t, os.Symlink(f.Volume.ID, testenv.Mkdir(t, f.Config.StateDir, "targets")+"/"+validate.Digest(f.Target)))
	require.NoError(t, f.Unmount(t.Context(), f.Target))
	f.RequireClean()
}

func TestRecordCompaction(t *testing.T) {
	f := newBlankFixture(t, 16*mib)
	require.NoError(t, f.TryStage())
	for i := range 200 {
		f.Target = fmt.Sprint(f.Dir, "/pod-", i)
		require.NoError(t, f.TryPublish())
		require.NoError(t, f.TryUnpublish())
	}
	stored := testenv.RunTool(t, "sh", "-c", `cat "$1"/volumes/*`, "sh", f.Config.StateDir)
	require.Less(t, len(stored), 20<<10)
	require.NotContains(t, stored, `/pod-1"`)
	f.TearDown()
}

func TestLifeCycleDoesNotReadMountTable(t *testing.T) {
	for _, kind := range []string{"ext4", "xfs", "btrfs", "raw"} {
		t.Run(kind, func(t *testing.T) {
			var mu sync.Mutex
			var calls, steps []string
			f := newBlankFixture(t, 320*mib, func(config *attach.Config) {
				config.Namespace = testenv.WithInterceptor(config.Namespace, func(call sys.Call, next func() error) error {
					mu.Lock()
					calls = append(calls, call.Op)
					mu.Unlock()
					return next()
				})
				config.Observe = func(step attach.Step) { steps = append(steps, step.Name) }
			})
			f.Volume.FSType, f.Volume.Block = kind, kind == "raw"
			f.StageAndPublish()
			f.TearDown()
			require.Equal(t, !f.Volume.Block, slices.Contains(steps, "format"))
			calls = nil
			f.StageAndPublish()
			f.StageAndPublish()
			f.GetHealth(f.Target)
			f.TearDown()
			require.NotContains(t, calls, "MountTable")
			require.NotContains(t, calls, "Run")
			require.Subset(t, steps, []string{"attach", "stage", "bind", "publish", "unmount", "unpublish", "release", "detach", "unstage"})
		})
	}
}
