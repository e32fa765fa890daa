package nvmeof_test

import (
	"context"
	"net/netip"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/blockdock/blockdock/attach"
	"github.com/blockdock/blockdock/attach/attachtest"
	"github.com/blockdock/blockdock/attach/nvmeof"
	"github.com/blockdock/blockdock/attach/nvmeof/nvmeoftest"
	"github.com/blockdock/blockdock/internal/fake"
	"github.com/blockdock/blockdock/internal/sys"
)

const firstController = "/sys/class/nvme/nvme0"

// runWithOnePortal runs a test on a fake clock, with a namespace that has a single portal.
func runWithOnePortal(t *testing.T, test func(*testing.T, fixture, nvmeof.Volume)) {
	synctest.Test(t, func(t *testing.T) {
		f := newFakeFixture(t)
		source := f.target.Create(volumeSize)
		source.Portals = source.Portals[:1]
		test(t, f, source)
	})
}

func (f fixture) disconnectAll(t *testing.T) {
	f.forEachController(t, func(dir string) { require.NoError(t, f.Backend.WriteAttribute(dir+"/delete_controller", "1")) })
}

func TestSubsystemIsolation(t *testing.T) {
	runWithOnePortal(t, func(t *testing.T, f fixture, source nvmeof.Volume) {
		other := nvmeoftest.Serve(f.FakeHost, "nqn.2027-01.test:other", "127.0.0.1").Create(2 * volumeSize)
		other.ID, other.NSID = "", 1
		f.Stage(newBlockVolume("first", source))
		f.Stage(newBlockVolume("second", other))
		require.Equal(t, 2*volumeSize, f.Find(newBlockVolume("second", other)).Size)
		f.Unstage(newBlockVolume("second", other), newBlockVolume("first", source))
	})
}

func TestIsConnectedUsesANAState(t *testing.T) {
	runWithOnePortal(t, func(t *testing.T, f fixture, source nvmeof.Volume) {
		f.Stage(newBlockVolume("v", source))
		for state, expected := range map[string]bool{"optimized": true, "non-optimized": true, "inaccessible": false} {
			f.FakeHost.SetAttribute(firstController+"/nvme100c0n1/ana_state", attachtest.Attribute{Value: state})
			connected, err := source.IsConnected(t.Context(), f.NewNode().Host(), attach.Request{})
			require.NoError(t, err)
			require.Equal(t, expected, connected, state)
		}
		f.Unstage(newBlockVolume("v", source))
	})
}

func TestDetachKeepsConnectionInUse(t *testing.T) {
	runWithOnePortal(t, func(t *testing.T, f fixture, source nvmeof.Volume) {
		f.target.Create(volumeSize)
		f.Stage(newBlockVolume("v", source))
		release := f.HoldOpen(f.FakeHost.Plug(attachtest.DiskSpec{Over: f.FakeHost.Disk("/dev/nvme100n2"), Partition: 1}).Node())
		ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
		defer cancel()
		require.ErrorIs(t, source.Detach(ctx, f.NewNode().Host(), attach.Request{ID: "v"}), context.DeadlineExceeded)
		f.Unstage(newBlockVolume("v", source))
		require.Len(t, f.target.Connections(), 1)
		release()
		f.disconnectAll(t)
		require.NoError(t, source.Detach(t.Context(), f.NewNode().Host(), attach.Request{ID: "v"}))
	})
}

func TestDetachVerifiesDisconnect(t *testing.T) {
	runWithOnePortal(t, func(t *testing.T, f fixture, source nvmeof.Volume) {
		volume := newBlockVolume("v", source)
		f.Stage(volume)
		require.ErrorIs(t, f.NewInterceptedNode(func(call sys.Call, next func() error) error {
			if call.Op == "WriteAttribute" && strings.HasSuffix(call.Args[0], "/delete_controller") {
				return nil
			}
			return next()
		}).Unstage(t.Context(), "v", f.Staging(volume)), attach.ErrInProgress)
		f.Unstage(volume)
	})
}

func TestDetachKeepsReusedControllerName(t *testing.T) {
	runWithOnePortal(t, func(t *testing.T, f fixture, source nvmeof.Volume) {
		volume := newBlockVolume("v", source)
		f.Stage(volume)
		require.NoError(t, f.NewInterceptedNode(func(call sys.Call, next func() error) error {
			if call.Op == "ReadDir" && call.Args[0] == firstController && strings.Contains(f.ReadFile(firstController+"/state"), "live") {
				defer f.FakeHost.SetAttribute(firstController+"/state", attachtest.Attribute{Value: "new"})
			} else if call.Op == "ReadDir" && call.Args[0] == firstController { // The idle check, after the flush.
				f.FakeHost.SetAttribute(firstController+"/subsysnqn", attachtest.Attribute{Value: "nqn.2027-01.test:other"})
			}
			return next()
		}).Unstage(t.Context(), "v", f.Staging(volume)))
		require.Len(t, f.target.Connections(), 1)
		f.disconnectAll(t)
	})
}

func TestAttachIgnoresOtherHostNQN(t *testing.T) {
	runWithOnePortal(t, func(t *testing.T, f fixture, source nvmeof.Volume) {
		f.connectExternally(t, source)
		source.HostNQN = "nqn.2027-01.test:node"
		f.Stage(newBlockVolume("v", source))
		require.Len(t, f.target.Connections(), 2)
		f.Unstage(newBlockVolume("v", source))
		f.disconnectAll(t)
	})
}

func TestDetachKeepsConcurrentExternalConnection(t *testing.T) {
	runWithOnePortal(t, func(t *testing.T, f fixture, source nvmeof.Volume) {
		f.FakeHost.Fail(attachtest.Fault{Op: "WriteAttribute", Arg: "nvme-fabrics", After: true, Err: syscall.EALREADY})
		f.Stage(newBlockVolume("v", source))
		f.Unstage(newBlockVolume("v", source))
		require.Len(t, f.target.Connections(), 1)
		f.disconnectAll(t)
	})
}

func TestAttachRejectsOtherProtocol(t *testing.T) {
	runWithOnePortal(t, func(t *testing.T, f fixture, source nvmeof.Volume) {
		fake.ModelOf(f.FakeHost).Listen(netip.MustParseAddrPort("127.0.0.1:80"), func(context.Context, []byte) ([]byte, error) {
			return []byte(strings.Repeat("HTTP", 32)), nil
		})
		source.Portals = []string{"127.0.0.1:80"}
		require.ErrorContains(t, f.TryStage(newBlockVolume("v", source), time.Minute), "not an NVMe/TCP target")
	})
}

func TestUnprivilegedAttach(t *testing.T) {
	runWithOnePortal(t, func(_ *testing.T, f fixture, source nvmeof.Volume) {
		f.CheckUnprivileged(newBlockVolume("v", source), attachtest.Fault{Op: "WriteAttribute", Arg: "nvme-fabrics", Err: syscall.EACCES})
	})
}
