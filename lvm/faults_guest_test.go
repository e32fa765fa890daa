//go:build guest

package lvm_test

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/blockdock/blockdock/internal/ondisk/blank"
	"github.com/blockdock/blockdock/internal/sys"
	"github.com/blockdock/blockdock/internal/testutil/guest"
	"github.com/blockdock/blockdock/internal/testutil/lvmfixture"
	"github.com/blockdock/blockdock/internal/testutil/testenv"
	"github.com/blockdock/blockdock/lvm"
)

// crashAt runs call, and fails every backend call from the first whose operation or arguments include word.
func (f *fixture) crashAt(word string, call func() error) {
	f.T.Helper()
	f.spy.FailFrom(word)
	require.ErrorIs(f.T, call(), os.ErrProcessDone)
	f.spy.Intercept(nil)
}

func TestGuestRetryAfterCrash(t *testing.T) {
	t.Parallel()
	f, ctx := newGuestFixture(t, 8), t.Context()
	f.FillExtents(8)

	spec := lvm.Spec{Name: "v", Size: 2 * extent, FilesystemOnly: true}
	f.crashAt("DiskZero", func() error { return discardResult(f.Create(ctx, spec)) })
	assert.Equal(t, lvm.Pending, f.FindVolume("v").State)
	f.RequireBlank(f.CreateVolume(spec))

	f.crashAt("DiskZero", func() error { return discardResult(f.Extend(ctx, "v", 3*extent, 0)) })
	v, err := f.Extend(ctx, "v", 3*extent, 0)
	require.NoError(t, err)
	f.RequireBlank(v)

	// Once the volume holds data, the retry must not write to the new space.
	f.crashAt("DiskZero", func() error { return discardResult(f.Extend(ctx, "v", 4*extent, 0)) })
	f.Fill(v.Path, 'A', 0, 4*extent)
	require.NoError(t, discardResult(f.Extend(ctx, "v", 4*extent, 0)))
	f.RequireFilled(v.Path, 'A', 0, 4*extent)

	f.crashAt("DiskZero", func() error { return f.Remove(ctx, "v") })
	assert.Equal(t, lvm.Erasing, f.FindVolume("v").State)
	assert.Equal(t, []string{"v"}, f.ListNames())
	assert.Equal(t, 4*extent, f.LargestSize(lvm.Layout{}))
	require.ErrorIs(t, discardResult(f.Activate(ctx, "v")), lvm.ErrNotReady)

	// The erase resumes from its last checkpoint.
	f.RunLVM("lvchange", "--deltag", "blockdock:erasing=0", "--addtag", fmt.Sprint("blockdock:erasing=", extent), f.QualifiedName("v"))
	require.NoError(t, f.FinishRemovals(ctx))
	assert.Empty(t, f.ListNames())
	f.RequireFilled(f.DevicePaths[0], 'A', mib, extent)
	f.RequireFilled(f.DevicePaths[0], 0, mib+extent, 3*extent)
}

func TestGuestEraseContinuesAfterCancel(t *testing.T) {
	f := newGuestFixture(t, 2)
	f.Fill(f.CreateVolume(lvm.Spec{Name: "v", Size: extent}).Path, 'A', 0, extent)
	ctx, cancel := context.WithCancel(t.Context())
	resume := make(chan struct{})
	f.spy.Intercept(func(call sys.Call, do func() error) error {
		if call.Op == "DiskZero" {
			cancel()
			<-resume
		}
		return do()
	})
	f.RequireError(f.Remove(ctx, "v"), lvm.ErrInProgress, "Aborted")
	require.ErrorIs(t, f.Remove(newShortContext(t), "v"), lvm.ErrInProgress)
	close(resume)
	assert.Eventually(t, func() bool { return len(f.ListNames()) == 0 }, time.Minute, 100*time.Millisecond)
	require.NoError(t, f.Remove(t.Context(), "v"))
	f.RequireErased('A')
}

func TestGuestCreateOverOldFilesystem(t *testing.T) {
	t.Parallel()
	f := newGuestFixture(t, 4)
	f.RunLVM("lvcreate", "-n", "old", "-l", "4", f.Name())
	testenv.RunTool(t, "mkfs.ext4", "-q", "/dev/"+f.QualifiedName("old"))
	f.RunLVM("lvchange", "--permission", "r", f.QualifiedName("old"))
	f.Fill(f.DevicePaths[0], 'A', 3*mib, mib)
	f.RunLVM("lvremove", "-y", f.QualifiedName("old"))

	v := f.CreateVolume(lvm.Spec{Name: "new", Size: 4 * extent})
	assert.True(t, blank.IsZero(f.ReadDevice(v.Path)))

	f.Fill(v.Path, 'B', 0, v.Size)
	f.RunLVM("lvchange", "--permission", "r", f.QualifiedName("new"))
	require.NoError(t, f.Remove(t.Context(), "new"))
	f.RequireErased('B')
}

func TestGuestRAID(t *testing.T) {
	t.Parallel()
	guest.Run(t, "modprobe", "dm_raid")
	f, ctx := newGuestFixture(t, 6, 4, 5), t.Context()
	assert.Equal(t, 5*extent, f.LargestSize(lvm.Layout{Type: lvm.RAID1}))
	assert.Equal(t, 6*extent, f.LargestSize(lvm.Layout{Type: lvm.RAID5}))

	spec := lvm.Spec{Name: "v", Size: 3 * extent, Layout: lvm.Layout{Type: lvm.RAID5}}
	v := f.CreateVolume(spec)
	assert.Equal(t, lvm.Layout{Type: lvm.RAID5, Stripes: 2, StripeSize: 64 << 10}, v.Layout)
	assert.Equal(t, v, f.CreateVolume(spec))
	f.RequireBlank(v)
	f.Fill(v.Path, 'A', 0, v.Size)
	guest.Settle(t) // udev opens the device after a write.
	status, err := f.Status(ctx, "v")
	require.NoError(t, err)
	assert.Equal(t, lvm.Status{Active: true, DataPercent: -1, MetadataPercent: -1}, status)
	require.NoError(t, f.Remove(ctx, "v"))
	f.RequireErased('A')
}

func TestGuestHungDiskOutsideGroup(t *testing.T) {
	f := newGuestFixture(t, 4)
	testenv.RunTool(t, "dmsetup", "create", "stuck", "--table", "0 65536 linear "+testenv.NewLoop(t, 32*mib)+" 0")
	t.Cleanup(func() { testenv.RunTool(t, "dmsetup", "remove", "--retry", "stuck") })
	// lvm skips a suspended map, but cannot see one below a loop device.
	f.DevicePaths = append(f.DevicePaths, testenv.AttachLoop(t, "/dev/mapper/stuck"))
	f.Configure(lvmfixture.NoMonitoring)
	f.Group = f.Reopen(nil)
	guest.Settle(t)
	testenv.RunTool(t, "blockdev", "--flushbufs", "/dev/mapper/stuck")
	testenv.RunTool(t, "dmsetup", "suspend", "stuck")
	t.Cleanup(func() { testenv.RunTool(t, "dmsetup", "resume", "stuck") })

	f.CreateVolume(lvm.Spec{Name: "v", Size: 1})
	require.NoError(t, f.Remove(t.Context(), "v"))

	// A process without a saved scope also finds the group, although the scan of all disks hangs.
	require.NoError(t, os.RemoveAll(f.Config.RunDir))
	f.spy.TakeCommands()
	f.Group = f.Reopen(nil)
	assert.Equal(t, []string{"lvmdiskscan", "lvmconfig", "lvmdiskscan", "pvs", "fullreport"}, f.spy.TakeCommands())
	assert.Equal(t, 4*extent, f.LargestSize(lvm.Layout{}))
}

// TestGuestOtherIPCNamespace reruns itself in a new IPC namespace, which udev's notification cannot reach.
func TestGuestOtherIPCNamespace(t *testing.T) {
	if group := os.Getenv("LVM_TEST_GROUP"); group != "" {
		g, err := lvm.Open(t.Context(), group, lvm.Config{Timeout: time.Minute})
		require.NoError(t, err)
		require.NoError(t, discardResult(g.Create(t.Context(), lvm.Spec{Name: "v", Size: 1})))
		return
	}
	f := newGuestFixture(t, 2)
	child := exec.CommandContext(t.Context(), "/proc/self/exe", "-test.run=^"+t.Name()+"$")
	child.Env = append(os.Environ(), "LVM_TEST_GROUP="+f.Name(), "LVM_SYSTEM_DIR="+f.Config.SystemDir)
	child.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWIPC}
	out, err := child.CombinedOutput()
	require.NoError(t, err, "%s", out)
	guest.Settle(t)
	assert.True(t, f.FindVolume("v").Active)
}

func TestGuestCancelThinCreate(t *testing.T) {
	f := newGuestFixture(t, 6)
	require.NoError(t, discardResult(f.CreatePool(t.Context(), lvm.PoolSpec{Name: "pool"})))
	ctx, cancel := context.WithCancel(t.Context())
	var failed atomic.Bool
	f.spy.Intercept(func(call sys.Call, do func() error) error {
		if !slices.Contains(call.Args, "lvcreate") {
			return do()
		}
		time.AfterFunc(50*time.Millisecond, cancel)
		err := do()
		failed.Store(err != nil)
		return err
	})
	spec := lvm.Spec{Name: "v", Size: extent, Layout: lvm.Layout{Pool: "pool"}}
	require.ErrorIs(t, discardResult(f.Create(ctx, spec)), context.Canceled)
	f.Fill(f.CreateVolume(spec).Path, 'A', 0, extent)
	assert.False(t, failed.Load(), "lvcreate must not be killed")
}

func TestGuestRefusePoolWithForeignDevices(t *testing.T) {
	t.Parallel()
	f, ctx := newGuestFixture(t, 6), t.Context()
	require.NoError(t, discardResult(f.CreatePool(ctx, lvm.PoolSpec{Name: "pool"})))
	// This is how containerd uses a pool.
	pool := "/dev/mapper/" + strings.ReplaceAll(f.Name(), "-", "--") + "-pool"
	testenv.RunTool(t, "dmsetup", "message", pool, "0", "create_thin 1")
	testenv.RunTool(t, "dmsetup", "create", "foreign", "--table", "0 8192 thin "+pool+" 1")
	thin := lvm.Spec{Name: "thin", Size: 1, Layout: lvm.Layout{Pool: "pool"}}
	require.ErrorIs(t, f.Remove(ctx, "pool"), lvm.ErrBusy)
	require.ErrorIs(t, discardResult(f.Create(ctx, thin)), lvm.ErrUnsafe)
	f.Fill("/dev/mapper/foreign", 'A', 0, extent)
	require.ErrorIs(t, f.Remove(ctx, "pool"), lvm.ErrHasDependants)
	f.RequireFilled("/dev/mapper/foreign", 'A', 0, extent)
	testenv.RunTool(t, "dmsetup", "remove", "--retry", "foreign")
	require.ErrorIs(t, f.Remove(ctx, "pool"), lvm.ErrHasDependants)
	require.ErrorIs(t, discardResult(f.Create(ctx, thin)), lvm.ErrUnsafe, "lvm would reuse device 1 with its data")

	testenv.RunTool(t, "dmsetup", "message", pool, "0", "delete 1")
	require.NoError(t, f.Remove(ctx, "pool"))
	f.RequireErased('A')
}

func TestGuestRefuseForeignThinID(t *testing.T) {
	t.Parallel()
	f, ctx := newGuestFixture(t, 6), t.Context()
	require.NoError(t, discardResult(f.CreatePool(ctx, lvm.PoolSpec{Name: "pool"})))
	f.CreateVolume(lvm.Spec{Name: "first", Size: 1, Layout: lvm.Layout{Pool: "pool"}})
	pool, name := "/dev/mapper/"+strings.ReplaceAll(f.Name(), "-", "--")+"-pool-tpool", f.Name()+"_foreign"
	withDevice := func(use func(path string)) {
		testenv.RunTool(t, "dmsetup", "create", name, "--table", "0 8192 thin "+pool+" 3")
		use("/dev/mapper/" + name)
		testenv.RunTool(t, "dmsetup", "remove", "--retry", name)
	}
	testenv.RunTool(t, "dmsetup", "message", pool, "0", "create_thin 3")
	withDevice(func(path string) { f.Fill(path, 'A', 0, extent) })

	f.CreateVolume(lvm.Spec{Name: "second", Size: 1, Layout: lvm.Layout{Pool: "pool"}})
	require.ErrorIs(t, discardResult(f.Create(ctx, lvm.Spec{Name: "third", Size: 1, Layout: lvm.Layout{Pool: "pool"}})), lvm.ErrUnsafe)
	withDevice(func(path string) { f.RequireFilled(path, 'A', 0, extent) })
}

// A kill at a random time rarely produces these states.
func TestGuestRecoverSuspendedVolume(t *testing.T) {
	t.Parallel()
	f, ctx := newGuestFixture(t, 8), t.Context()
	require.NoError(t, discardResult(f.CreatePool(ctx, lvm.PoolSpec{Name: "pool", Size: 2 * extent})))
	f.CreateVolume(lvm.Spec{Name: "thin", Size: 1, Layout: lvm.Layout{Pool: "pool"}})
	f.CreateVolume(lvm.Spec{Name: "thick", Size: 1})
	prefix := strings.ReplaceAll(f.Name(), "-", "--") + "-"
	listMaps := func() []string {
		all := strings.Fields(testenv.RunTool(t, "dmsetup", "info", "--columns", "--noheadings", "--sort", "name", "-o", "name,suspended"))
		return slices.DeleteFunc(all, func(line string) bool { return !strings.HasPrefix(line, prefix) })
	}
	suspend := func(names ...string) {
		for _, name := range names {
			testenv.RunTool(t, "dmsetup", "suspend", "--nolockfs", prefix+name)
		}
	}
	valid := listMaps()

	suspend("thin", "pool-tpool")
	testenv.RunTool(t, "dmsetup", "create", prefix+"thick-real", "--table", testenv.RunTool(t, "dmsetup", "table", prefix+"thick"),
		"--uuid", strings.TrimSpace(testenv.RunTool(t, "dmsetup", "info", "--columns", "--noheadings", "-o", "uuid", prefix+"thick"))+"-real")
	require.NoError(t, f.Remove(ctx, "never-made"))
	require.Equal(t, valid, listMaps())

	suspend("thick")
	require.NoError(t, f.FinishRemovals(ctx))
	require.Equal(t, valid, listMaps())

	suspend("thin", "pool-tpool")
	require.NoError(t, discardResult(f.Snapshot(ctx, lvm.SnapshotSpec{Name: "s", Source: "thin"})))
	require.Equal(t, valid, listMaps())
}
