//go:build guest

package nvmeof_test

import (
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/blockdock/blockdock/attach"
	"github.com/blockdock/blockdock/attach/attachtest"
	"github.com/blockdock/blockdock/attach/nvmeof"
	"github.com/blockdock/blockdock/blockdocktest"
	"github.com/blockdock/blockdock/internal/testutil/contract"
	"github.com/blockdock/blockdock/internal/testutil/rigs"
	"github.com/blockdock/blockdock/internal/testutil/testenv"
)

const (
	timeout      = time.Minute
	pollInterval = 20 * time.Millisecond
)

func TestMain(m *testing.M) { testenv.Main(m) }

func newGuestFixture(t *testing.T) fixture { return newFixture(t, rigs.Kernel(t), newKernelTarget(t)) }

func TestGuestContractInNamespace(t *testing.T) {
	attachtest.TestSource(t, func(t *testing.T) attachtest.SourceRig {
		return newSourceRig(blockdocktest.Rig{Dir: testenv.NewTmpfsDir(t), Namespace: testenv.OpenOwnNamespace(t)}, newKernelTarget(t))
	})
}

func TestGuestScenarios(t *testing.T) { contract.Run(t, newGuestFixture, scenarios) }

func TestGuestSelectByNGUID(t *testing.T) {
	f := newGuestFixture(t)
	f.target.Create(volumeSize)
	source := f.target.Create(2 * volumeSize)
	source.ID = "eui." + deriveNGUID(source.ID)
	f.Stage(newBlockVolume("v", source))
	require.Equal(t, 2*volumeSize, f.Find(newBlockVolume("v", source)).Size)
	f.Unstage(newBlockVolume("v", source))
}

// The kernel would wait for an unresponsive portal while holding the lock that every connect request needs.
func TestGuestUnresponsivePortalIsolation(t *testing.T) {
	f := newGuestFixture(t)
	unresponsive, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer unresponsive.Close()
	stuck := newBlockVolume("stuck", nvmeof.Volume{Subsystem: "nqn.2027-01.test:unresponsive", Portals: []string{unresponsive.Addr().String()}, NSID: 1})
	failed := make(chan error, 1)
	go func() { failed <- f.TryStage(stuck, timeout) }()
	connection, err := unresponsive.Accept()
	require.NoError(t, err)
	defer connection.Close()
	names, _ := f.Backend.ReadDir("/sys/class/nvme")
	require.Empty(t, names, "the kernel is connecting")

	source := f.target.Create(volumeSize)
	source.Portals[1] = unresponsive.Addr().String()
	f.Stage(newBlockVolume("v", source))
	require.Equal(t, source.Portals[:1], f.target.Connections())
	f.Unstage(newBlockVolume("v", source))
	err = <-failed
	require.ErrorIs(t, err, attach.ErrUnreachable)
	require.ErrorContains(t, err, "timed out")
}
