package nsenter_test

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
	mountutils "k8s.io/mount-utils"

	"github.com/blockdock/blockdock/internal/testutil/testenv"
	"github.com/blockdock/blockdock/mount"
	"github.com/blockdock/blockdock/nsenter"
)

// mounterFixture is a mounter with a kubelet directory, and functions that modify the mounter's namespace.
type mounterFixture struct {
	*mount.KubeMounter
	// kubelet is an absolute symlink to resolved.
	kubelet, resolved string
	do                func(func() error)
	newDisk           func(size int64) string
}

// runWithEachMounter runs a test with the plain mounter, and with one on a host that has no shell, no mount program and a
// /proc that does not show this process.
func runWithEachMounter(t *testing.T, config mount.Config, test func(*testing.T, mounterFixture)) {
	run := func(t *testing.T, s mounterFixture, root string) {
		s.kubelet, s.resolved = root+"/var-lib-kubelet", root+"/data/kubelet"
		s.do(func() error {
			return errors.Join(os.MkdirAll(s.resolved+"/a", 0o755), os.Mkdir(s.resolved+"/b", 0o755), os.Symlink(s.resolved, s.kubelet))
		})
		test(t, s)
	}
	t.Run("plain", func(t *testing.T) {
		run(t, mounterFixture{
			KubeMounter: mount.Kube(mount.New(config)),
			do:          func(fn func() error) { require.NoError(t, fn()) },
			newDisk:     func(size int64) string { return testenv.NewLoop(t, size) },
		}, testenv.NewTmpfsDir(t))
	})
	t.Run("host", func(t *testing.T) {
		host := testenv.NewHost(t, testenv.Layout{Bare: true})
		config := config
		config.Namespace = openNamespace(t, host.Proc, nsenter.Config{FallbackTools: []string{"mkfs.*", "e2fsck"}})
		run(t, mounterFixture{
			KubeMounter: mount.Kube(mount.New(config)),
			do:          func(fn func() error) { host.Do(t, fn) },
			newDisk: func(size int64) string {
				device := testenv.NewLoop(t, size)
				host.Plug(t, device)
				return device
			},
		}, "/only-on-the-host")
	})
}

func (s mounterFixture) requireMounted(t *testing.T, expected bool, path string) {
	t.Helper()
	mounted, err := s.IsMountPoint(path)
	require.NoError(t, err)
	require.Equal(t, expected, mounted)
	notMounted, err := s.IsLikelyNotMountPoint(path)
	require.NoError(t, err)
	require.Equal(t, !expected, notMounted)
}

func (s mounterFixture) requireExists(t *testing.T, expected bool, path string) {
	t.Helper()
	exists, err := s.PathExists(path)
	require.NoError(t, err)
	require.Equal(t, expected, exists)
}

func TestLifeCycleBehindAbsoluteSymlink(t *testing.T) {
	runWithEachMounter(t, mount.Config{}, func(t *testing.T, s mounterFixture) {
		device, staging, target := s.newDisk(16<<20), s.kubelet+"/a", s.kubelet+"/b"
		s.requireMounted(t, false, staging)
		for range 2 {
			require.NoError(t, s.FormatAndMountSensitiveWithFormatOptions(device, staging, "", []string{"noatime"}, nil, []string{"-L", "data"}))
			require.NoError(t, s.MountSensitive(staging, target, "", nil, []string{"bind", "ro"}))
		}
		require.Equal(t, "data", testenv.RunTool(t, "e2label", device))
		format, err := s.GetDiskFormat(device)
		require.NoError(t, err)
		require.Equal(t, "ext4", format)
		s.requireMounted(t, true, target)
		s.do(func() error {
			require.ErrorIs(t, os.WriteFile(target+"/file", nil, 0o600), unix.EROFS)
			return os.WriteFile(staging+"/file", nil, 0o600)
		})
		refs, err := s.GetMountRefs(staging)
		require.NoError(t, err)
		require.Equal(t, []string{s.resolved + "/b"}, refs)
		name, count, err := s.GetDeviceNameFromMount(target)
		require.NoError(t, err)
		require.Equal(t, device, name)
		require.Equal(t, 2, count)

		for range 2 {
			require.NoError(t, s.CleanupMountPoint(target))
			require.NoError(t, s.CleanupMountWithForce(staging, time.Minute))
		}
		s.requireExists(t, false, target)
		s.requireExists(t, false, staging)
		s.requireExists(t, true, s.kubelet)
	})
}

// Kubelet creates a directory only after os.IsNotExist has returned true.
func TestMissingDirectoryIsNotExist(t *testing.T) {
	runWithEachMounter(t, mount.Config{}, func(t *testing.T, s mounterFixture) {
		absent := s.kubelet + "/absent/mount"
		notMounted, likelyErr := s.IsLikelyNotMountPoint(absent)
		mounted, exactErr := s.IsMountPoint(absent)
		require.True(t, notMounted)
		require.False(t, mounted)
		for _, err := range []error{
			likelyErr, exactErr,
			s.Mount("tmpfs", absent, "tmpfs", nil),
			s.Mount(absent, s.kubelet+"/a", "", []string{"bind"}),
			s.FormatAndMount(absent, s.kubelet+"/a", "ext4", nil),
			s.FormatAndMount(s.newDisk(16<<20), absent, "ext4", nil),
		} {
			require.True(t, os.IsNotExist(err), "%v", err)
			require.False(t, mountutils.IsCorruptedMnt(err))
			require.ErrorContains(t, err, absent)
		}
		refs, err := s.GetMountRefs(absent)
		require.NoError(t, err)
		require.Empty(t, refs)
		name, count, err := s.GetDeviceNameFromMount(absent)
		require.NoError(t, err)
		require.Empty(t, name)
		require.Zero(t, count)
	})
}

// mountFUSE mounts a filesystem whose server never responds. Closing the returned file aborts the connection.
func (s mounterFixture) mountFUSE(t *testing.T, target string) *os.File {
	server, err := os.OpenFile("/dev/fuse", os.O_RDWR, 0)
	require.NoError(t, err)
	t.Cleanup(func() { _ = server.Close() })
	s.do(func() error {
		return unix.Mount("server", target, "fuse", 0, fmt.Sprintf("fd=%d,rootmode=40000,user_id=0,group_id=0", server.Fd()))
	})
	return server
}

func TestCleanUpCorruptedMount(t *testing.T) {
	runWithEachMounter(t, mount.Config{}, func(t *testing.T, s mounterFixture) {
		target := s.kubelet + "/a"
		require.NoError(t, s.mountFUSE(t, target).Close())
		require.Eventually(t, func() bool {
			_, err := s.IsMountPoint(target)
			return mountutils.IsCorruptedMnt(err)
		}, time.Minute, time.Millisecond)
		notMounted, err := s.IsLikelyNotMountPoint(target)
		require.True(t, mountutils.IsCorruptedMnt(err), "%v", err)
		require.False(t, notMounted)
		for _, path := range []string{target, target + "/file"} {
			exists, err := s.PathExists(path)
			require.True(t, mountutils.IsCorruptedMnt(err), "%v", err)
			require.True(t, exists)
		}
		name, _, err := s.GetDeviceNameFromMount(target)
		require.NoError(t, err)
		require.Equal(t, "server", name)
		require.NoError(t, s.CleanupMountPoint(target))
		s.requireExists(t, false, target)
	})
}

func TestHungMountIsNotCorrupted(t *testing.T) {
	runWithEachMounter(t, mount.Config{AnswerTimeout: 10 * time.Millisecond}, func(t *testing.T, s mounterFixture) {
		s.mountFUSE(t, s.kubelet+"/a")
		s.requireMounted(t, true, s.kubelet+"/a")
		require.NoError(t, s.Mount("tmpfs", s.kubelet+"/b", "tmpfs", nil))
		require.NoError(t, s.UnmountWithForce(s.kubelet+"/a", 0))
		s.requireMounted(t, false, s.kubelet+"/a")
	})
}

func TestCleanupDeletesNoData(t *testing.T) {
	runWithEachMounter(t, mount.Config{}, func(t *testing.T, s mounterFixture) {
		file := s.kubelet + "/a/file"
		s.do(func() error { return os.WriteFile(file, []byte("data"), 0o600) })
		require.ErrorIs(t, s.CleanupMountPoint(s.kubelet+"/a"), mount.ErrOccupied)
		require.ErrorIs(t, s.CleanupMountPoint(file), mount.ErrOccupied)
		s.requireExists(t, true, file)
	})
}

func TestFormatAndMountRefusesUnsafeFormat(t *testing.T) {
	overwrite := func(t *testing.T, device string, data []byte) {
		file, err := os.OpenFile(device, os.O_WRONLY|os.O_SYNC, 0)
		require.NoError(t, err)
		_, err = file.Write(data)
		require.NoError(t, errors.Join(err, file.Close()))
	}
	runWithEachMounter(t, mount.Config{}, func(t *testing.T, s mounterFixture) {
		unknown, damaged, blank := s.newDisk(16<<20), s.newDisk(16<<20), s.newDisk(16<<20)
		overwrite(t, unknown, bytes.Repeat([]byte("database"), 512))
		testenv.RunTool(t, "mkfs.ext4", "-q", damaged)
		overwrite(t, damaged, make([]byte, 4096))
		for _, c := range []struct {
			device, fsType string
			options, mkfs  []string
			expected       mountutils.MountErrorType
		}{
			{device: unknown, expected: mountutils.FilesystemMismatch},
			{device: damaged, expected: mountutils.FilesystemMismatch},
			{device: blank, options: []string{"ro,noatime"}, expected: mountutils.UnformattedReadOnly},
			{device: blank, fsType: "xfs", expected: mountutils.FormatFailed},
			{device: blank, mkfs: []string{"-O", "nonsense"}, expected: mountutils.FormatFailed},
		} {
			before := testenv.RunTool(t, "cksum", c.device)
			err := s.FormatAndMountSensitiveWithFormatOptions(c.device, s.kubelet+"/a", c.fsType, c.options, nil, c.mkfs)
			var failure mountutils.MountError
			require.ErrorAs(t, err, &failure)
			require.IsType(t, failure, err)
			require.Equal(t, c.expected, failure.Type, "%v", err)
			require.Equal(t, before, testenv.RunTool(t, "cksum", c.device))
			format, err := s.GetDiskFormat(c.device)
			require.NoError(t, err)
			require.Equal(t, c.device == blank, format == "", format)
		}
	})
}

func TestSensitiveOptionsAreRedacted(t *testing.T) {
	runWithEachMounter(t, mount.Config{}, func(t *testing.T, s mounterFixture) {
		for _, secret := range []string{"hunter2", "phrase=hunter2", " phrase = hunter2"} {
			for _, err := range []error{
				s.MountSensitive("tmpfs", s.kubelet+"/a", "tmpfs", nil, []string{secret}),
				s.FormatAndMountSensitive(s.newDisk(16<<20), s.kubelet+"/a", "ext4", nil, []string{secret}),
			} {
				require.Error(t, err)
				require.NotContains(t, err.Error(), "hunter2")
			}
		}
	})
}

// Given a source, mount(8) would drop nodev here.
func TestRemountPreservesOtherFlags(t *testing.T) {
	host, ns := newHost(t, testenv.Layout{Bare: true})
	host.Mkdir(t, "/a")
	m := nsenter.NewMounter(ns)
	require.NoError(t, m.Mount("tmpfs", "/a", "tmpfs", []string{"nodev"}))
	require.NoError(t, m.Mount("tmpfs", "/a", "", []string{"remount", "ro"}))
	require.Equal(t, "ro,nodev,relatime", host.Mounts(t, "/a")[0].Options)
}

func TestMountFlags(t *testing.T) {
	host, ns := newHost(t, testenv.Layout{})
	host.Mkdir(t, "/source", "/subpath", "/flagged")
	m := nsenter.NewMounter(ns)
	// Kubelet binds a subPath through a symlink in /proc, which only the kernel can follow.
	require.NoError(t, m.MountSensitiveWithoutSystemdWithMountFlags("/proc/1/root/source", "/subpath", "", []string{"bind"}, nil, []string{"--no-canonicalize"}))
	require.Equal(t, "/source", host.Mounts(t, "/subpath")[0].Root)
	require.NoError(t, m.MountSensitiveWithoutSystemdWithMountFlags("tmpfs", "/flagged", "tmpfs", nil, nil, []string{"--read-only"}))
	require.Equal(t, "ro,relatime", host.Mounts(t, "/flagged")[0].Options)
}
