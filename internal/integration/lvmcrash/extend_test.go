package lvmcrash

import (
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/blockdock/blockdock/blockdocktest"
	"github.com/blockdock/blockdock/internal/testutil/contract"
	"github.com/blockdock/blockdock/internal/testutil/lvmfixture"
	"github.com/blockdock/blockdock/lvm"
)

// extendWithCrash reports whether the call reached step, and so crashed.
func extendWithCrash(t *testing.T, step int, retry bool) (crashed bool) {
	ctx, rig := t.Context(), contract.NewFakeRig(t)
	disk := &contract.Disk{Path: rig.Namespace.(*blockdocktest.Host).Plug(blockdocktest.DiskSpec{Size: lvmfixture.DiskSize(4)}).Node()}
	f := &crashFixture{Fixture: lvmfixture.NewOnDisks(t, contract.New(t, rig), "vg", disk)}
	group := f.CreateGroup(1)
	f.FillExtents(4) // The extension takes all that is free.
	require.NoError(t, newCreateScenario("", lvm.Layout{}).call(ctx, group))
	f.Fill(f.devicePath(subject), 'A', 0, volumeSize)
	extend := scenarios["extend-thick"]

	crashed = crashAfter(t, f, extend, step)
	f.requireNoStaleData()
	group = f.Reopen(nil)
	if retry {
		require.NoError(t, extend.call(ctx, group))
		require.Equal(t, 2*volumeSize, f.requireNoStaleData())
	} else {
		require.NoError(t, group.FinishRemovals(ctx))
	}
	volumes, err := group.List(ctx)
	require.NoError(t, err)
	require.Len(t, volumes, 1)
	return crashed
}

func TestExtendCrashAtEachStep(t *testing.T) {
	step := 0
	for crashed := true; crashed && !t.Failed(); {
		step++
		for _, retry := range []bool{true, false} {
			synctest.Test(t, func(t *testing.T) { crashed = extendWithCrash(t, step, retry) })
		}
	}
	require.Greater(t, step, 5, "the call has too few steps")
}
