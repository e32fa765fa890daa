package loop_test

import (
	"context"
	"errors"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/attach"
	"github.com/blockdock/blockdock/attach/attachtest"
	"github.com/blockdock/blockdock/attach/loop"
	"github.com/blockdock/blockdock/blockdocktest"
	"github.com/blockdock/blockdock/internal/sys"
	"github.com/blockdock/blockdock/internal/testutil/contract"
	"github.com/blockdock/blockdock/internal/testutil/nodefixture"
)

const imageSize = 8 * contract.MiB

// fixture is a fake host with one image.
type fixture struct {
	*nodefixture.Fixture
	t       *testing.T
	host    attach.Host
	image   loop.Image
	request attach.Request
}

func newFixture(t *testing.T) *fixture {
	base := nodefixture.NewWithConfig(t, attachtest.FakeRig(t), attach.Config{})
	f := &fixture{base, t, base.NewNode().Host(), loop.Image{Path: base.NewImage(imageSize)}, attach.Request{ID: "volume"}}
	t.Cleanup(func() { require.NoError(t, f.image.Detach(context.Background(), f.host, f.request)) })
	return f
}

func (f *fixture) attachImage() attach.Attachment {
	f.t.Helper()
	attachment, err := f.image.Attach(f.t.Context(), f.host, f.request)
	require.NoError(f.t, err)
	f.request.Device = attachment.Device
	return attachment
}

func TestAttachRejectsBadImages(t *testing.T) {
	f := newFixture(t)
	for path, message := range map[string]string{f.Mkdir("directory"): "not a regular file", f.NewImage(511): "511 bytes"} {
		_, err := loop.Image{Path: path}.Attach(t.Context(), f.host, f.request)
		require.ErrorIs(t, err, attach.ErrInvalid)
		require.ErrorContains(t, err, message)
	}
}

func TestReadOnlyAttach(t *testing.T) {
	f := newFixture(t)
	f.request.ReadOnly = true
	require.True(t, f.attachImage().Device.ReadOnly)
}

func TestForeignDeviceIsBorrowed(t *testing.T) {
	f := newFixture(t)
	foreign := f.Attach(f.image.Path, false)
	attachment := f.attachImage()
	require.True(t, attachment.Borrowed)
	require.Equal(t, foreign.Number, attachment.Device.Number)
	require.NoError(t, f.image.Detach(f.ShortContext(), f.host, f.request))
	require.Equal(t, []string{foreign.Path}, f.FindLoops(f.image.Path))
}

func TestDetachIgnoresReusedNumber(t *testing.T) {
	f := newFixture(t)
	stale := f.attachImage().Device
	require.NoError(t, f.image.Detach(t.Context(), f.host, f.request))
	other := loop.Image{Path: f.NewImage(imageSize)}
	attachment, err := other.Attach(t.Context(), f.host, attach.Request{ID: "other"})
	require.NoError(t, err)
	require.Equal(t, stale.Number, attachment.Device.Number)

	require.NoError(t, f.host.DetachLoop(t.Context(), stale))
	require.Equal(t, other.Path, f.ReadBackingFile(stale.Path))
	require.Equal(t, f.image.Path, f.ReadBackingFile(f.attachImage().Device.Path))
	require.NoError(t, other.Detach(t.Context(), f.host, attach.Request{ID: "other"}))
}

// backendNamespace is a Namespace whose backend a test has replaced.
type backendNamespace struct{ backend sys.Backend }

func (n backendNamespace) Machine() sys.Backend                      { return n.backend }
func (backendNamespace) Do(_ context.Context, fn func() error) error { return fn() }

func (f *fixture) newHostWithBackend(backend sys.Backend) attach.Host {
	f.Config.Namespace = backendNamespace{backend}
	return f.NewNode().Host()
}

// statusOverrideBackend simulates loop devices that the fake cannot create.
type statusOverrideBackend struct {
	sys.Backend
	change func(*blockdock.LoopStatus)
}

func (m statusOverrideBackend) LoopStatus(path string) (blockdock.LoopStatus, error) {
	status, err := m.Backend.LoopStatus(path)
	m.change(&status)
	return status, err
}

func TestFindRequiresWholeBackingFile(t *testing.T) {
	f := newFixture(t)
	f.Attach(f.image.Path, false)
	for name, change := range map[string]func(*blockdock.LoopStatus){
		"offset":     func(s *blockdock.LoopStatus) { s.Offset = 4096 },
		"size limit": func(s *blockdock.LoopStatus) { s.SizeLimit = 4096 },
		"filesystem": func(s *blockdock.LoopStatus) { s.Filesystem.Minor++ },
		"inode":      func(s *blockdock.LoopStatus) { s.Inode++ },
	} {
		_, err := f.image.Find(t.Context(), f.newHostWithBackend(statusOverrideBackend{f.Backend, change}), f.request)
		require.ErrorIs(t, err, attach.ErrNotFound, name)
	}
}

func TestAttachFailsOnStatusError(t *testing.T) {
	for _, errno := range []error{syscall.EIO, syscall.ENOENT} { // ENOENT: the node is missing from /dev.
		f := newFixture(t)
		f.Attach(f.image.Path, false)
		stop := f.FakeHost.Fail(blockdocktest.Fault{Op: "LoopStatus", Err: errno})
		_, err := f.image.Attach(t.Context(), f.host, f.request)
		stop()
		require.ErrorIs(t, err, errno)
		require.Len(t, f.FindLoops(f.image.Path), 1)
	}
}

func TestFindAfterTransientStatusError(t *testing.T) {
	f := newFixture(t)
	f.NewDisk(imageSize)
	expected, failures := f.Attach(f.image.Path, false), 1
	flaky := sys.Intercept(f.Backend, func(call sys.Call, do func() error) error {
		if call.Op == "LoopStatus" && failures > 0 {
			failures--
			return syscall.EINTR
		}
		return do()
	})
	device, err := f.image.Find(t.Context(), f.newHostWithBackend(flaky), f.request)
	require.NoError(t, err)
	require.Equal(t, expected.Number, device.Number)
}

func TestDeferredDetachIsBusy(t *testing.T) {
	f := newFixture(t)
	opener, err := f.Backend.OpenDisk(f.attachImage().Device.Path, 0)
	require.NoError(t, err)
	defer opener.Close()
	require.ErrorIs(t, f.image.Detach(f.ShortContext(), f.host, f.request), attach.ErrBusy)
	_, err = f.image.Attach(f.ContextWithTimeout(200*time.Millisecond), f.host, f.request)
	require.True(t, errors.Is(err, attach.ErrBusy) || errors.Is(err, attach.ErrInProgress), "%v", err)
}

func TestExpandRefusesShrinkAndReplacedFile(t *testing.T) {
	f := newFixture(t)
	f.attachImage()
	requireSize := func() {
		t.Helper()
		file, err := f.Backend.Stat(f.image.Path)
		require.NoError(t, err)
		require.Equal(t, imageSize, file.Size)
	}
	require.NoError(t, f.image.Expand(t.Context(), f.host, f.request, imageSize/2))
	requireSize()
	require.NoError(t, f.Backend.Rename(f.NewImage(imageSize), f.image.Path))
	require.ErrorIs(t, f.image.Expand(t.Context(), f.host, f.request, 2*imageSize), attach.ErrConflict)
	requireSize()
}
