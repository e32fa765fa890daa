package mount_test

import (
	"context"
	"os"
	"os/exec"
	"runtime"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/blockdock/blockdock/internal/sys"
	"github.com/blockdock/blockdock/internal/sys/linux"
	"github.com/blockdock/blockdock/internal/testutil/testenv"
	"github.com/blockdock/blockdock/mount"
)

// newSystemWithNewMountAPI returns a System for guarantees that hold only from Linux 5.12, even in old-kernel mode.
func newSystemWithNewMountAPI(t *testing.T, config mount.Config) *mount.System {
	testenv.NeedRoot(t)
	if _, old := testenv.Namespace(t).(testenv.OldKernel); !old {
		config.Namespace = testenv.Namespace(t)
	}
	return mount.New(config)
}

func TestReadOnlyBindIsAtomic(t *testing.T) {
	m := newSystemWithNewMountAPI(t, mount.Config{})
	source, sharedDir, mountUtils := testenv.NewTmpfsDir(t), testenv.NewTmpfsDir(t), testenv.NewTmpfsDir(t)
	require.NoError(t, m.Propagate(t.Context(), sharedDir, mount.Shared))
	require.NoError(t, unix.Mount(sharedDir, mountUtils, "", unix.MS_BIND, ""))
	t.Cleanup(func() { assert.NoError(t, unix.Unmount(mountUtils, unix.MNT_DETACH)) })
	target := testenv.Mkdir(t, sharedDir, "target")
	require.NoError(t, os.WriteFile(source+"/file", nil, 0o600))

	var stop, wrote atomic.Bool
	var writers sync.WaitGroup
	writers.Go(func() {
		for !stop.Load() {
			if unix.Access(target+"/file", unix.W_OK) == nil || unix.Access(mountUtils+"/target/file", unix.W_OK) == nil {
				wrote.Store(true)
			}
		}
	})
	defer writers.Wait()
	defer stop.Store(true)
	for range 200 {
		require.NoError(t, m.Bind(t.Context(), source, target, "ro"))
		require.ErrorIs(t, unix.Access(mountUtils+"/target/file", unix.W_OK), unix.EROFS)
		require.NoError(t, unix.Unmount(target, unix.MNT_DETACH))
	}
	require.False(t, wrote.Load())
}

func TestHungServerDoesNotBlock(t *testing.T) {
	m := newSystemWithNewMountAPI(t, mount.Config{AnswerTimeout: 100 * time.Millisecond})
	target := testenv.Mkdir(t, testenv.NewTmpfsDir(t), "dead")
	testenv.MountHungFUSE(t, target)

	require.Equal(t, mount.Broken, inspectState(t, m, target))
	before := runtime.NumGoroutine()
	for range 200 {
		info, err := m.Inspect(t.Context(), target)
		require.NoError(t, err)
		require.ErrorIs(t, info.Cause, mount.ErrBroken)
	}
	require.Less(t, runtime.NumGoroutine(), before+20)
	_, err := m.Usage(t.Context(), target)
	require.ErrorIs(t, err, mount.ErrBroken)
	require.ErrorIs(t, m.Bind(t.Context(), testenv.NewTmpfsDir(t), target), mount.ErrBroken)
	require.NoError(t, m.Remove(t.Context(), target))
	require.Equal(t, mount.Absent, inspectState(t, m, target))
}

func TestHungServerDeadlineAndForceUnmount(t *testing.T) {
	m := newSystem(t)
	target := testenv.Mkdir(t, testenv.NewTmpfsDir(t), "dead")
	testenv.MountHungFUSE(t, target)
	info, err := m.Inspect(contextWithTimeout(t, 1500*time.Millisecond), target)
	require.NoError(t, err)
	require.Equal(t, mount.Broken, info.State)

	// A name below the mount point can only be looked up by the server.
	_, err = m.Inspect(contextWithTimeout(t, 50*time.Millisecond), target+"/below")
	require.ErrorIs(t, err, context.DeadlineExceeded)
	require.NoError(t, m.ForceUnmount(t.Context(), target))
	require.Equal(t, mount.NotMounted, inspectState(t, m, target))
}

func TestExitedFUSEServerIsBroken(t *testing.T) {
	m := newSystem(t)
	target := testenv.Mkdir(t, testenv.NewTmpfsDir(t), "gone")
	testenv.MountHungFUSE(t, target)()
	info, err := m.Inspect(t.Context(), target)
	require.NoError(t, err)
	require.ErrorIs(t, info.Cause, syscall.ENOTCONN)
	require.NoError(t, m.Remove(t.Context(), target))
}

func TestInspectDuringUnmount(t *testing.T) {
	for _, expected := range []mount.State{mount.NotMounted, mount.Absent} {
		target := testenv.Mkdir(t, testenv.NewTmpfsDir(t), "target")
		require.NoError(t, unix.Mount("tmpfs", target, "tmpfs", 0, ""))
		ns := testenv.Namespace(t)
		backend := linux.BackendFor(ns)
		m := mount.New(mount.Config{Namespace: testenv.WithInterceptor(ns, func(call sys.Call, do func() error) error {
			if call.Op == "StatFS" {
				assert.NoError(t, backend.Unmount(target, 0))
			}
			if call.Op == "StatFS" && expected == mount.Absent {
				assert.NoError(t, backend.Remove(target))
			}
			return do()
		})})
		require.Equal(t, expected, inspectState(t, m, target))
	}
}

func TestMountErrorIncludesKernelMessage(t *testing.T) {
	m, d := newSystemWithNewMountAPI(t, mount.Config{}), newDisk(t, 32*mib)
	testenv.RunTool(t, "mkfs.ext4", "-q", d.device)
	err := m.Mount(t.Context(), mount.Spec{Source: d.device, Target: d.target, Options: []string{"nonsense,password=hunter2"}, Secrets: []string{"pin=12345"}})
	require.ErrorIs(t, err, syscall.EINVAL)
	require.ErrorContains(t, err, "Unknown parameter 'nonsense'")
	require.NotRegexp(t, "hunter2|12345", err.Error())

	truncated := testenv.CopyImage(t, d.image)
	require.NoError(t, os.Truncate(truncated, 16*mib))
	_, err = m.MountDevice(t.Context(), attachImage(t, truncated).buildFilesystem("ext4"))
	require.ErrorContains(t, err, "exceeds size of device")
}

func TestSELinuxContextMatchesMount8(t *testing.T) {
	m, dir := newSystem(t), testenv.NewTmpfsDir(t)
	const label = `context="system_u:object_r:container_file_t:s0:c1,c2"`
	ownTarget, mount8Target := testenv.Mkdir(t, dir, "ours"), testenv.Mkdir(t, dir, "theirs")
	require.NoError(t, m.Mount(t.Context(), mount.Spec{Source: "x", Target: ownTarget, FSType: "tmpfs", Options: []string{label + ",size=1m"}}))
	testenv.RunTool(t, "mount", "-t", "tmpfs", "-o", label+",size=1m", "x", mount8Target)
	options := func(target string) string { return testenv.RunTool(t, "findmnt", "-no", "OPTIONS", target) }
	require.Equal(t, options(mount8Target), options(ownTarget))
}

func TestHelperArgumentsAreLiteral(t *testing.T) {
	target := testenv.Mkdir(t, testenv.NewTmpfsDir(t), "a b; c")
	m := newSystemWithStubTool(t, "mount", `printf '[%s]' "$@" >&2; exit 32`)
	err := m.Mount(t.Context(), mount.Spec{
		Source: "127.0.0.1:/$(id)", Target: target, FSType: "NFS", Options: []string{"RO, vers=4.1", "password=hunter2"}, Secrets: []string{"pin=12345"},
	})
	var failure *mount.ToolError
	require.ErrorAs(t, err, &failure)
	require.Equal(t, "[-t][nfs][-o][ro,vers=4.1,password=<redacted>,<redacted>][127.0.0.1:/$(id)]["+target+"]", failure.Message)
	require.NotRegexp(t, "hunter2|12345", err.Error())

	err = newSystemWithStubTool(t, "mount", "echo waiting >&2; sleep 600").Mount(contextWithTimeout(t, time.Second), mount.Spec{Source: "127.0.0.1:/", Target: target, FSType: "nfs"})
	require.ErrorIs(t, err, context.DeadlineExceeded)
}

// Between fork and exec a child holds our descriptors, which makes devices and mounts look busy.
func TestConcurrentForksCauseNoEBUSY(t *testing.T) {
	m := newSystem(t)
	var stop atomic.Bool
	var spawners sync.WaitGroup
	defer spawners.Wait()
	defer stop.Store(true)
	for range 2 {
		spawners.Go(func() {
			for !stop.Load() {
				assert.NoError(t, exec.Command("true").Run())
			}
		})
	}
	for range 25 {
		d := newDisk(t, 4*mib)
		d.mount(t, m, "ext4")
		require.NoError(t, m.SetGroup(t.Context(), d.target, mount.Group{ID: 7}))
		d.unmount(t, m)
		require.NoError(t, m.Check(t.Context(), d.device, mount.CheckAlways))
	}
}
