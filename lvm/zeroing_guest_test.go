//go:build guest

package lvm_test

import (
	"bytes"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/blockdock/blockdock/internal/sys"
	"github.com/blockdock/blockdock/internal/testutil/guest"
)

// requireOnlineExtendShowsZeros extends a volume that plain lvcreate made, and reads it after each run of lvm.
func requireOnlineExtendShowsZeros(t *testing.T, deviceCount int, dataExtents int64, options ...string) {
	t.Parallel()
	guest.Run(t, "modprobe", "-a", "dm_raid", "dm_mirror")
	extents := []int64{3, 3, 3, 3, 3}[:deviceCount]
	f, size := newGuestFixture(t, extents...), dataExtents*extent
	f.FillExtents(extents...)
	f.RunLVM(append([]string{"lvcreate", "-y", "-n", "v", "-l", fmt.Sprint(dataExtents), f.Name()}, options...)...)
	path := f.FindVolume("v").Path
	f.Fill(path, 'A', 0, size)
	f.HoldOpen(path)
	f.spy.Intercept(func(call sys.Call, do func() error) error {
		err := do()
		if call.Op == "Run" && call.Args[1] == "lvextend" {
			assert.True(t, bytes.Equal(make([]byte, size), f.ReadDevice(path)[size:]), "the new extents, as lvextend exits with %v", err)
		}
		return err
	})
	v, err := f.Extend(t.Context(), "v", 2*size, 0)
	require.NoError(t, err)
	f.RequireFilled(v.Path, 'A', 0, size)
	f.RequireFilled(v.Path, 0, size, size)
	assert.Equal(t, []string{"v"}, f.ListNames())
}

func TestGuestOnlineExtendLinear(t *testing.T) { requireOnlineExtendShowsZeros(t, 2, 2) }
