package mount_test

import (
	"context"
	"math/rand/v2"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/blockdock/blockdock/internal/sys"
	"github.com/blockdock/blockdock/internal/testutil/testenv"
	"github.com/blockdock/blockdock/mount"
)

// These tests need a real kernel and real tools. mounttest's contract suites cover the behavior that the fake shares.

const mib = 1 << 20

func TestMain(m *testing.M) { testenv.Main(m) }

func newSystem(t testing.TB) *mount.System {
	testenv.NeedRoot(t)
	return mount.New(mount.Config{Namespace: testenv.Namespace(t)})
}

// newSystemWithStubTool returns a System on which a shell script replaces a tool.
func newSystemWithStubTool(t *testing.T, tool, script string) *mount.System {
	return mount.New(mount.Config{Namespace: testenv.WithStubTool(t, testenv.Namespace(t), tool, script)})
}

func contextWithTimeout(t *testing.T, timeout time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), timeout)
	t.Cleanup(cancel)
	return ctx
}

func generateNoise(size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{1}).Read(data)
	return data
}

// disk is a loop device, its image and a directory to mount it on.
type disk struct{ image, device, target string }

func newDisk(t testing.TB, size int64) disk { return attachImage(t, testenv.NewImage(t, size)) }

func attachImage(t testing.TB, image string) disk {
	return disk{image, testenv.AttachLoop(t, image), testenv.Mkdir(t, testenv.NewTmpfsDir(t), "target")}
}

func (d disk) buildFilesystem(fsType string, options ...string) mount.Filesystem {
	return mount.Filesystem{Device: d.device, Target: d.target, FSType: fsType, Options: options}
}

func (d disk) mount(t testing.TB, m *mount.System, fsType string, options ...string) mount.Mounted {
	t.Helper()
	mounted, err := m.MountDevice(t.Context(), d.buildFilesystem(fsType, options...))
	require.NoError(t, err)
	return mounted
}

func (d disk) writeFile(t testing.TB, content string) {
	t.Helper()
	require.NoError(t, os.WriteFile(d.target+"/file", []byte(content), 0o600))
}

func (d disk) readFile(t testing.TB) string {
	t.Helper()
	content, err := os.ReadFile(d.target + "/file")
	require.NoError(t, err)
	return string(content)
}

func (d disk) unmount(t testing.TB, m *mount.System) {
	t.Helper()
	require.NoError(t, m.Unmount(t.Context(), d.target))
}

func inspectState(t *testing.T, m *mount.System, path string) mount.State {
	t.Helper()
	info, err := m.Inspect(t.Context(), path)
	require.NoError(t, err)
	return info.State
}

// newInterceptedSystem returns a System that calls interceptor for each primitive named op.
func newInterceptedSystem(op string, interceptor func(do func() error) error) *mount.System {
	return mount.New(mount.Config{Namespace: testenv.WithInterceptor(nil, func(call sys.Call, do func() error) error {
		if call.Op == op {
			return interceptor(do)
		}
		return do()
	})})
}

// newSystemWithHook returns a System in the test's own namespace that calls action once, after the count-th primitive named op.
func newSystemWithHook(op string, count int, action func()) *mount.System {
	return newInterceptedSystem(op, func(do func() error) error {
		err := do()
		if count--; count == 0 {
			action()
		}
		return err
	})
}

func newSystemWithoutMapper(t *testing.T) *mount.System {
	testenv.NeedRoot(t)
	return mount.New(mount.Config{Namespace: testenv.WithoutMapper(testenv.Namespace(t))})
}

func (d disk) tryMount(t *testing.T, m *mount.System, fsType string, options ...string) error {
	_, err := m.MountDevice(t.Context(), d.buildFilesystem(fsType, options...))
	return err
}

func (d disk) tryMountMultiNode(t *testing.T, m *mount.System, options ...string) error {
	f := d.buildFilesystem("", append(options, "ro")...)
	f.MultiNode = true
	_, err := m.MountDevice(t.Context(), f)
	return err
}

func (d disk) withNewTarget(t *testing.T) disk {
	d.target = testenv.Mkdir(t, testenv.NewTmpfsDir(t), "target")
	return d
}

func (d disk) writeProtected(t *testing.T) disk {
	d.device = testenv.AttachReadOnlyLoop(t, d.image)
	return d
}

const gib = 1024 * mib

func resizeDisk(t *testing.T, d disk, size int64) {
	require.NoError(t, os.Truncate(d.image, size))
	testenv.RunTool(t, "losetup", "-c", d.device)
}

func requireOccupied(t *testing.T, device string) {
	t.Helper()
	require.ErrorIs(t, newSystem(t).Format(t.Context(), device, "ext4", mount.FormatOptions{}), mount.ErrOccupied)
}
