package mount_test

import (
	"context"
	"os"
	"sync"
	"sync/atomic"
	"testing"
	"time"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/blockdock/blockdock/internal/osthread"
	"github.com/blockdock/blockdock/internal/sys"
	"github.com/blockdock/blockdock/internal/testutil/testenv"
	"github.com/blockdock/blockdock/mount"
)

func TestReadOnlyWithArgumentNeverFormats(t *testing.T) {
	m, d := newSystem(t), newDisk(t, 8*mib)
	before := testenv.ComputeChecksum(t, d.image)
	for _, option := range []string{"ro=fs", "ro=vfs", "ro=recursive"} {
		_, err := m.MountDevice(t.Context(), d.buildFilesystem("ext4", option))
		require.ErrorIs(t, err, mount.ErrNoFilesystem, option)
	}
	require.Equal(t, before, testenv.ComputeChecksum(t, d.image))
}

func TestMountDeviceComparesFlagsWithExistingMount(t *testing.T) {
	m, d := newSystem(t), newDisk(t, 8*mib)
	testenv.RunTool(t, "mkfs.ext4", "-q", d.device)
	testenv.RunTool(t, "mount", "-o", "nodev", d.device, d.target)
	d.mount(t, m, "ext4", "nodev,noatime")
	for _, options := range []string{"", "nodev,noexec"} {
		_, err := m.MountDevice(t.Context(), d.buildFilesystem("ext4", options))
		require.ErrorIs(t, err, mount.ErrConflict, options)
	}
}

// The Systems share no memory, and each pauses between its check and its mount.
func TestSeparateSystemsNeverStack(t *testing.T) {
	source, dir := testenv.NewTmpfsDir(t), testenv.NewTmpfsDir(t)
	target := testenv.Mkdir(t, dir, "target")
	require.NoError(t, os.Symlink(target, dir+"/symlink"))
	var bindCount atomic.Int32
	var calls sync.WaitGroup
	for _, path := range []string{target, dir + "/symlink", target + "/"} {
		m := mount.New(mount.Config{Namespace: testenv.WithInterceptor(testenv.Namespace(t), func(call sys.Call, do func() error) error {
			if call.Op == "Bind" {
				bindCount.Add(1)
				time.Sleep(30 * time.Millisecond)
			}
			return do()
		})})
		calls.Go(func() { assert.NoError(t, m.Bind(t.Context(), source, path)) })
	}
	calls.Wait()
	require.EqualValues(t, 1, bindCount.Load())
}

func TestXMountOptionNeedsSupportingMount8(t *testing.T) {
	spec := mount.Spec{Source: "tmpfs", Target: testenv.Mkdir(t, testenv.NewTmpfsDir(t), "target"), FSType: "tmpfs", Options: []string{"X-mount.idmap=b:0:1000:1"}}
	withVersion := func(version string) *mount.System {
		return newSystemWithStubTool(t, "mount", `[ "$1" = --version ] && echo "mount from util-linux `+version+` (libmount)" || exit 32`)
	}
	err := withVersion("2.38.1").Mount(t.Context(), spec)
	require.ErrorIs(t, err, mount.ErrInvalid)
	require.ErrorContains(t, err, "util-linux 2.39")
	var failure *mount.ToolError
	require.ErrorAs(t, withVersion("2.39.0").Mount(t.Context(), spec), &failure)
	spec.Options = []string{"x-mount.idmap=b:0:1000:1"}
	require.ErrorIs(t, withVersion("2.39.0").Mount(t.Context(), spec), mount.ErrInvalid)
}

func TestRestrictionsIgnoredByHelperAreApplied(t *testing.T) {
	target := testenv.Mkdir(t, testenv.NewTmpfsDir(t), "target")
	m := newInterceptedSystem("MountWithHelper", func(func() error) error { return unix.Mount("share", target, "tmpfs", 0, "") })
	require.NoError(t, m.Mount(t.Context(), mount.Spec{Source: "share", Target: target, FSType: "fuse.example", Options: []string{"ro,noexec"}}))
	require.Equal(t, "ro,noexec,relatime", testenv.RunTool(t, "findmnt", "-no", "VFS-OPTIONS", target))
}

// mount(2) ignores nosymfollow before Linux 5.10.
func TestIgnoredFlagRollsBackMount(t *testing.T) {
	target := testenv.Mkdir(t, testenv.NewTmpfsDir(t), "target")
	m := mount.New(mount.Config{Namespace: testenv.WithInterceptor(nil, func(call sys.Call, do func() error) error {
		switch call.Op {
		case "Mount":
			return unix.Mount("tmpfs", target, "tmpfs", 0, "")
		case "Remount":
			return nil
		}
		return do()
	})})
	require.ErrorIs(t, m.Mount(t.Context(), mount.Spec{Source: "tmpfs", Target: target, FSType: "tmpfs", Options: []string{"nosymfollow"}}), mount.ErrInvalid)
	require.Equal(t, mount.NotMounted, inspectState(t, m, target))
}

// withoutMountSetattr is the caller's namespace on Linux 5.2 to 5.11, which have open_tree and lack mount_setattr.
type withoutMountSetattr struct{}

func (withoutMountSetattr) Do(_ context.Context, fn func() error) error {
	done := make(chan error, 1)
	osthread.Go(func() {
		filter := []unix.SockFilter{
			{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS},
			{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: unix.SYS_MOUNT_SETATTR, Jf: 1},
			{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ERRNO | uint32(unix.ENOSYS)},
			{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ALLOW},
		}
		program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
		if _, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, 0, uintptr(unsafe.Pointer(&program))); errno != 0 {
			done <- errno
			return
		}
		done <- fn()
	})
	return <-done
}

func TestPropagatedCopyOfBindIsReadOnlyWithoutMountSetattr(t *testing.T) {
	source, dir := testenv.NewTmpfsDir(t), testenv.NewTmpfsDir(t)
	shared, mountUtils := testenv.Mkdir(t, dir, "shared"), testenv.Mkdir(t, dir, "peer")
	testenv.RunTool(t, "mount", "-t", "tmpfs", "--make-shared", "shared", shared)
	testenv.RunTool(t, "mount", "--bind", shared, mountUtils)
	m := mount.New(mount.Config{Namespace: withoutMountSetattr{}})
	require.NoError(t, m.Bind(t.Context(), source, testenv.Mkdir(t, shared, "target"), "ro"))
	require.Equal(t, "ro,relatime", testenv.RunTool(t, "findmnt", "-no", "VFS-OPTIONS", mountUtils+"/target"))
}

func TestUndoOfRecursiveBindKeepsSubmountsOfSource(t *testing.T) {
	source, target := testenv.NewTmpfsDir(t), testenv.Mkdir(t, testenv.NewTmpfsDir(t), "target")
	testenv.RunTool(t, "mount", "--make-shared", source)
	testenv.RunTool(t, "mount", "-t", "tmpfs", "submount", testenv.Mkdir(t, source, "sub"))
	var propagateCount int
	m := mount.New(mount.Config{Namespace: testenv.WithInterceptor(testenv.Namespace(t), func(call sys.Call, do func() error) error {
		if call.Op == "Propagate" {
			if propagateCount++; propagateCount == 1 {
				return unix.ENOMEM
			}
		}
		return do()
	})})
	require.ErrorIs(t, m.Bind(t.Context(), source, target, "rbind,rshared"), unix.ENOMEM)
	require.Equal(t, mount.NotMounted, inspectState(t, m, target))
	require.Equal(t, mount.Healthy, inspectState(t, m, source+"/sub"))
}

func TestKubeMergesOptionLists(t *testing.T) {
	source, dir := testenv.NewTmpfsDir(t), testenv.NewTmpfsDir(t)
	kube, target, flagged := mount.Kube(newSystem(t)), testenv.Mkdir(t, dir, "target"), testenv.Mkdir(t, dir, "flagged")
	getOptions := func(path string) string { return testenv.RunTool(t, "findmnt", "-no", "VFS-OPTIONS", path) }
	require.NoError(t, kube.MountSensitive(source, target, "", []string{"bind", "nfsvers=4"}, []string{"ro=recursive", "noexec,password=hunter2"}))
	require.Equal(t, "ro,noexec,relatime", getOptions(target))

	mountWithFlags := func(options string) error {
		return kube.MountSensitiveWithoutSystemdWithMountFlags(source, flagged, "", []string{options}, nil, []string{"--verbose"})
	}
	require.ErrorIs(t, mountWithFlags("rbind,ro=recursive"), mount.ErrInvalid)
	for range 2 {
		require.NoError(t, mountWithFlags("bind,nodev"))
	}
	require.ErrorIs(t, mountWithFlags("bind,noexec"), mount.ErrConflict)
	require.Equal(t, "rw,nodev,relatime", getOptions(flagged))
}

func TestBindCannotClearFilesystemFlag(t *testing.T) {
	source, target := testenv.Mkdir(t, testenv.NewTmpfsDir(t), "source"), testenv.Mkdir(t, testenv.NewTmpfsDir(t), "target")
	testenv.RunTool(t, "mount", "-t", "tmpfs", "-o", "lazytime", "tmpfs", source)
	require.ErrorIs(t, newSystem(t).Bind(t.Context(), source, target, "nolazytime"), mount.ErrInvalid)
	require.NoError(t, newSystem(t).Bind(t.Context(), source, target, "lazytime,async"))
}
