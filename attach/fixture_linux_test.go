package attach_test

import (
	"context"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/blockdock/blockdock/attach"
	"github.com/blockdock/blockdock/attach/loop"
	"github.com/blockdock/blockdock/blockdocktest"
	"github.com/blockdock/blockdock/internal/testutil/crash"
	"github.com/blockdock/blockdock/internal/testutil/nodefixture"
	"github.com/blockdock/blockdock/internal/testutil/testenv"
)

// The Linux tests cover what needs a real kernel and real processes. Ordinary behavior is in attachtest's suites.

const mib = 1 << 20

func TestMain(m *testing.M) {
	crash.RunIfChild(runChild)
	testenv.Main(m)
}

// kernelFixture is a volume in an image file, on the real kernel.
type kernelFixture struct {
	*nodefixture.SingleVolume
	t     *testing.T
	image string
}

// newBlankFixture returns a fixture whose image is blank.
func newBlankFixture(t *testing.T, size int64, options ...func(*attach.Config)) *kernelFixture {
	return newImageFixture(t, testenv.NewImage(t, size), options...)
}

func newImageFixture(t *testing.T, image string, options ...func(*attach.Config)) *kernelFixture {
	rig := blockdocktest.Rig{Dir: testenv.NewTmpfsDir(t), Namespace: testenv.Namespace(t)}
	driver := nodefixture.NewWithConfig(t, rig, attach.Config{Kinds: []attach.Source{loop.Image{}}})
	for _, option := range options {
		option(&driver.Config)
	}
	f := &kernelFixture{driver.WithVolume(attach.Volume{ID: "volume of " + rig.Dir, Source: loop.Image{Path: image}}), t, image}
	t.Cleanup(func() { // A failed test must not leave its loop device on the machine.
		_, _ = f.Unpublish(context.Background(), f.Volume.ID, f.Target), f.Unmount(context.Background(), f.Target)
		_ = f.Unstage(context.Background(), f.Volume.ID, f.Staging)
	})
	return f
}

// TearDown also checks that the image has no loop device.
func (f *kernelFixture) TearDown() {
	f.t.Helper()
	f.SingleVolume.TearDown()
	require.Empty(f.t, findLoops(f.t, f.image))
}

// RequireClean also checks that the image has no loop device.
func (f *kernelFixture) RequireClean() {
	f.t.Helper()
	f.SingleVolume.RequireClean()
	require.Empty(f.t, findLoops(f.t, f.image))
}

func (f *kernelFixture) writeData(data string) {
	f.t.Helper()
	require.NoError(f.t, os.WriteFile(f.Target+"/file", []byte(data), 0o600))
}

func (f *kernelFixture) readData() string {
	f.t.Helper()
	data, err := os.ReadFile(f.Target + "/file")
	require.NoError(f.t, err)
	return string(data)
}

// findLoops returns the loop devices whose backing file is file, deleted or not.
func findLoops(t *testing.T, file string) []string {
	return testenv.FindLoops(t, func(backing string) bool { return file != "" && backing == file })
}

func contextWithTimeout(t *testing.T, timeout time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), timeout)
	t.Cleanup(cancel)
	return ctx
}

func requireCode(t *testing.T, err, kind error, code string) {
	t.Helper()
	require.ErrorIs(t, err, kind)
	require.Equal(t, code, attach.Code(err).String(), err)
}
