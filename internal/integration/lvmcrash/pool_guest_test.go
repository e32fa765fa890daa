//go:build guest

package lvmcrash

import (
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/blockdock/blockdock/internal/testutil/lvmfixture"
	"github.com/blockdock/blockdock/lvm"
)

// TestGuestFullThinPool writes more than a pool holds: first with writes that wait for space, then with writes that
// fail.
func TestGuestFullThinPool(t *testing.T) {
	k, ctx := newKillFixture(t), t.Context()
	k.Config.Overcommit = 4
	k.Group = k.Reopen(nil)
	filler, err := k.Create(ctx, lvm.Spec{Name: subject, Size: 8 * volumeSize, Layout: thin})
	require.NoError(t, err)
	requirePoolFull := func() {
		t.Helper()
		require.Eventually(t, func() bool {
			status, err := k.Status(ctx, "thin")
			return err == nil && status.Problem == "the pool is out of data space"
		}, 45*time.Second, 200*time.Millisecond)
		_, err := k.Create(ctx, lvm.Spec{Name: "more", Size: 1, Layout: thin})
		require.ErrorIs(t, err, lvm.ErrNoSpace)
		_, err = k.Snapshot(ctx, lvm.SnapshotSpec{Name: "more", Source: "thin"})
		require.ErrorIs(t, err, lvm.ErrNoSpace)
		require.Equal(t, k.checksums["thin"], k.computeChecksum("thin"), "the data of another volume")
	}

	written := make(chan error, 1)
	go func() { written <- k.TryFill(filler.Path, 'A', 0, 4*volumeSize) }()
	requirePoolFull()
	_, err = k.ExtendPool(ctx, lvm.PoolSpec{Name: "pool", Size: 4*volumeSize + lvmfixture.Extent})
	require.NoError(t, err)
	k.free -= lvmfixture.Extent
	require.NoError(t, <-written)

	k.RunLVM("lvchange", "--errorwhenfull", "y", k.GroupName+"/pool")
	require.ErrorIs(t, k.TryFill(filler.Path, 'B', 4*volumeSize, volumeSize), syscall.ENOSPC)
	requirePoolFull()
	k.RequireFilled(filler.Path, 'A', 0, 4*volumeSize)
	require.NoError(t, removeSubject(ctx, k.Group))

	// The next volume reuses the freed blocks, and must not see their old data.
	next, err := k.Create(ctx, lvm.Spec{Name: subject, Size: volumeSize, Layout: thin})
	require.NoError(t, err)
	k.WriteBlock(next.Path, volumeSize-1, "x")
	k.RequireFilled(next.Path, 0, 0, volumeSize-1)
	require.NoError(t, removeSubject(ctx, k.Group))
	k.requireUnchanged(t, scenario{})
	assert.Equal(t, k.devices, k.listMaps(t))
}
