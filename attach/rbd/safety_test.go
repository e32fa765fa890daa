package rbd_test

import (
	"io/fs"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/blockdock/blockdock/attach"
	"github.com/blockdock/blockdock/attach/attachtest"
	"github.com/blockdock/blockdock/attach/rbd"
	"github.com/blockdock/blockdock/devwatch"
	"github.com/blockdock/blockdock/internal/sys"
)

func TestProbeMappingIsReadOnly(t *testing.T) {
	f := newFakeFixture(t)
	image := f.createImage(imageSize)
	f.mapExternally(t, image, "")
	volume := f.newBlockVolume("v", image)
	var requests []string
	require.NoError(t, f.NewInterceptedNode(func(call sys.Call, next func() error) error {
		err := next()
		if call.Op == "WriteAttribute" && strings.Contains(call.Args[0], "rbd/add") {
			requests = append(requests, f.ReadFile("/sys/bus/rbd/devices/1/config_info"))
		}
		return err
	}).Stage(t.Context(), volume, f.Staging(volume)))
	require.Len(t, requests, 1)
	require.Contains(t, requests[0], ",ro")
	f.Unstage(volume)
}

func TestDetachKeepsReusedDeviceNumber(t *testing.T) {
	f := newFakeFixture(t)
	gone := f.newBlockVolume("gone", f.createImage(imageSize))
	f.Stage(gone)
	device := f.Find(gone)
	f.Unstage(gone)
	node := f.mapExternally(t, f.createImage(imageSize), "")
	require.Equal(t, device.Path, node)
	device.Number = f.FakeHost.Disk(node).Number()
	require.NoError(t, gone.Source.Detach(t.Context(), f.NewNode().Host(), attach.Request{ID: "gone", Device: device}))
	require.Equal(t, []string{node}, f.Mappings())
	f.unmapExternally(t, node)
}

func TestDetachKeepsConcurrentlyReusedNumber(t *testing.T) {
	f := newFakeFixture(t)
	volume := f.newBlockVolume("v", f.createImage(imageSize))
	f.Stage(volume)
	node, replaced := f.Find(volume).Path, false
	require.NoError(t, f.NewInterceptedNode(func(call sys.Call, next func() error) error {
		if call.Op == "Stat" && strings.Contains(call.Args[0], "rbd/remove") && !replaced {
			replaced = true
			f.unmapExternally(t, node)
			f.mapExternally(t, f.createImage(imageSize), "")
		}
		return next()
	}).Unstage(t.Context(), "v", f.Staging(volume)))
	require.Equal(t, []string{node}, f.Mappings())
	f.unmapExternally(t, node)
}

func TestFindMatchesSpecAndTag(t *testing.T) {
	f := newFakeFixture(t)
	volume := f.newBlockVolume("v", f.createImage(imageSize))
	f.Stage(volume)
	_, err := f.createImage(imageSize).Find(t.Context(), f.NewNode().Host(), attach.Request{ID: "v"})
	require.ErrorIs(t, err, attach.ErrNotFound)
	f.Unstage(volume)
}

func TestUnstageFailedDevice(t *testing.T) {
	f := newFakeFixture(t)
	volume := f.newBlockVolume("v", f.createImage(imageSize))
	f.CheckLostDevice(volume, func() { f.FakeHost.Disk(f.Find(volume).Path).FailIO(syscall.EIO) })
}

func TestExpandBeforeResize(t *testing.T) {
	f := newFakeFixture(t)
	volume := f.newBlockVolume("v", f.createImage(imageSize))
	f.Stage(volume)
	err := volume.Source.(rbd.Image).Expand(f.ShortContext(), f.NewNode().Host(), attach.Request{Device: f.Find(volume)}, 2*imageSize)
	require.ErrorIs(t, err, devwatch.ErrTooSmall)
	f.Unstage(volume)
}

func TestOversizedMapRequest(t *testing.T) {
	f := newFakeFixture(t)
	image := f.createImage(imageSize)
	image.Options = slices.Repeat([]string{"crush_location=rack:" + strings.Repeat("a", 190)}, 20)
	require.ErrorContains(t, f.TryStage(f.newBlockVolume("v", image), time.Minute), "the kernel limit is 4095")
}

func TestUnprivilegedAttach(t *testing.T) {
	f := newFakeFixture(t)
	fault := attachtest.Fault{Op: "WriteAttribute", Err: &fs.PathError{Op: "open", Err: syscall.EACCES}}
	f.CheckUnprivileged(f.newBlockVolume("v", f.createImage(imageSize)), fault)
}
