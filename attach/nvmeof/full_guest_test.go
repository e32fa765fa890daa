//go:build guest && full

package nvmeof_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/blockdock/blockdock/attach"
	"github.com/blockdock/blockdock/attach/attachtest"
	"github.com/blockdock/blockdock/attach/luks"
	"github.com/blockdock/blockdock/attach/nvmeof"
	"github.com/blockdock/blockdock/internal/testutil/contract"
	"github.com/blockdock/blockdock/internal/testutil/nodefixture"
	"github.com/blockdock/blockdock/internal/testutil/rigs"
)

func TestGuestContract(t *testing.T) {
	attachtest.TestSource(t, func(t *testing.T) attachtest.SourceRig { return newSourceRig(rigs.Kernel(t), newKernelTarget(t)) })
}

func TestGuestKillAtEachStep(t *testing.T) { testKillAtEachStep(t, newGuestFixture(t)) }

func TestGuestExpandXFSOnLUKS(t *testing.T) {
	target, d := newKernelTarget(t), nodefixture.New(t, rigs.Kernel(t), nvmeof.Volume{}, luks.Encrypted{})
	source := target.Create(400 * contract.MiB)
	volume := attach.Volume{ID: "v", FSType: "xfs", Source: luks.Encrypted{Source: source, RandomKey: true}, Secrets: attach.Secrets{"passphrase": "key"}}
	file := d.WriteFile(d.Stage(volume)+"/file", "text")
	require.Len(t, target.Connections(), 2)
	target.Resize(source, 800*contract.MiB)
	require.Equal(t, 800*contract.MiB, d.Expand(volume, 800*contract.MiB))
	require.Greater(t, d.Capacity(volume), 700*contract.MiB)
	d.Unstage(volume)
	d.Stage(volume)
	require.Equal(t, "text", d.ReadFile(file))
	d.Unstage(volume)
	require.Empty(t, target.Connections())
}

func TestGuestStageAfterControllerLoss(t *testing.T) {
	target := newKernelTarget(t)
	f, source := newFixture(t, rigs.Kernel(t), target), target.Create(volumeSize)
	source.ReconnectFor, source.Portals = time.Second, source.Portals[:1]
	volume := attach.Volume{ID: "v", Source: source}
	file := f.WriteFile(f.Stage(volume)+"/file", "text")
	require.NoError(t, f.Backend.SyncFilesystem(f.Staging(volume)))
	target.SetDown(source.Portals[0], true)
	target.waitUntil("removal of the controller", func() bool { return len(target.Connections()) == 0 })
	target.SetDown(source.Portals[0], false)
	f.Stage(volume)
	require.Equal(t, "text", f.ReadFile(file))
	f.Unstage(volume)
}
