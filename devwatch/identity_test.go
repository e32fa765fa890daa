package devwatch_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/blockdock/blockdock/blockdocktest"
	"github.com/blockdock/blockdock/devwatch"
)

func TestFindRejectsMismatchedNode(t *testing.T) {
	runOnFake(t, func(t *testing.T, host *blockdocktest.Host, w *devwatch.Watcher) {
		disk, other := host.Plug(spec{Serial: "a"}), host.Plug(spec{Serial: "b"})
		require.NoError(t, host.Remove(disk.Node()))
		host.Symlink(other.Node(), disk.Node())
		_, err := w.Find(t.Context(), devwatch.Serial("a"))
		requireErrorContains(t, err, devwatch.ErrNotFound, "is not its device node")
	})
}

func TestFindRejectsUnreadableHolders(t *testing.T) {
	runOnFake(t, func(t *testing.T, host *blockdocktest.Host, w *devwatch.Watcher) {
		disk := host.Plug(spec{})
		host.Fail(blockdocktest.Fault{Op: "ReadDir", Arg: "/holders"})
		_, err := w.Find(t.Context(), devwatch.Path(disk.Node()))
		require.ErrorIs(t, err, devwatch.ErrUnreadable)
	})
}

func TestFindRejectsDiskReplacedDuringScan(t *testing.T) {
	runOnFake(t, func(t *testing.T, host *blockdocktest.Host, w *devwatch.Watcher) {
		disk := host.Plug(spec{Serial: "a"})
		_, err := w.Find(t.Context(), devwatch.Match("disk a", func(id devwatch.Identity) bool {
			if disk.Plugged() {
				disk.Unplug()
				host.Plug(spec{Serial: "b"})
			}
			return id.Serial == "a"
		}))
		require.ErrorIs(t, err, devwatch.ErrNotFound)
	})
}

func TestFullSerialTakesPrecedence(t *testing.T) {
	runOnFake(t, func(t *testing.T, host *blockdocktest.Host, w *devwatch.Watcher) {
		prefix := strings.Repeat("a", 20)
		host.Plug(newSCSISpec("QEMU", prefix+"-1", prefix, ""))
		_, err := w.Find(t.Context(), devwatch.Serial(prefix+"-2"))
		require.ErrorIs(t, err, devwatch.ErrNotFound)
	})
}
