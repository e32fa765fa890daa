//go:build guest

package lvm_test

import (
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/blockdock/blockdock/internal/sys/linux"
	"github.com/blockdock/blockdock/internal/testutil/guest"
	"github.com/blockdock/blockdock/internal/testutil/lvmfixture"
	"github.com/blockdock/blockdock/internal/testutil/testenv"
	"github.com/blockdock/blockdock/lvm"
)

func newGuestFixture(t testing.TB, extents ...int64) *fixture {
	t.Helper()
	guest.Run(t, "modprobe", "-a", "dm_snapshot", "dm_thin_pool")
	f := newFixture(t, lvmfixture.NoMonitoring, extents...)
	t.Cleanup(func() { f.RunLVM("vgchange", "--activate", "n", f.Name()) })
	return f
}

func TestGuestActivateRestoresNode(t *testing.T) {
	f := newGuestFixture(t, 4)
	v := f.CreateVolume(lvm.Spec{Name: "v", Size: extent})
	f.Fill(v.Path, 'A', 0, v.Size)
	restore := func(g lvmfixture.Group) {
		t.Helper()
		v, err := g.Activate(t.Context(), "v")
		require.NoError(t, err)
		assert.True(t, v.Active)
		f.RequireFilled(v.Path, 'A', 0, v.Size)
	}

	guest.Settle(t)
	require.NoError(t, os.Remove(v.Path))
	require.NoError(t, os.Symlink(f.DevicePaths[0], v.Path))
	assert.False(t, f.FindVolume("v").Active, "the symlink resolves to another device")
	restore(f.Group)

	guest.Settle(t)
	testenv.RunTool(t, "dmsetup", "suspend", v.Path)
	restore(f.Group)

	guest.StopUdev(t)
	require.NoError(t, os.Remove(v.Path))
	restore(f.Group)
	f.RequireBlank(f.CreateVolume(lvm.Spec{Name: "without-udev", Size: extent}))
	require.NoError(t, f.Remove(t.Context(), "without-udev"))
}

// isOpen falls back to lvm if MapOpeners fails, so no other test would detect that.
func TestGuestMapOpeners(t *testing.T) {
	f := newGuestFixture(t, 2)
	v := f.CreateVolume(lvm.Spec{Name: "v", Size: extent})
	guest.Settle(t)
	for expected := range 3 {
		openers, err := linux.BackendFor(nil).MapOpeners(strings.ReplaceAll(f.Name(), "-", "--") + "-v")
		require.NoError(t, err)
		require.Equal(t, expected, openers)
		f.HoldOpen(v.Path)
	}
	require.ErrorIs(t, discardResult(linux.BackendFor(nil).MapOpeners("absent")), syscall.ENXIO)
}
