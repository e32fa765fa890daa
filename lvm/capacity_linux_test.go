package lvm_test

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/blockdock/blockdock/lvm"
)

// fragmentFreeSpace allocates random extents on each device.
func (f *fixture) fragmentFreeSpace(rng *rand.Rand, extents []int64) {
	args := []string{"lvcreate", "-an", "-Zn", "-n", "filler", "-l", "100%PVS", f.Name()}
	for i, device := range f.DevicePaths {
		for index := rng.Int64N(extents[i]); index < extents[i]; index += 2 + rng.Int64N(extents[i]) {
			device += fmt.Sprint(":", index)
		}
		args = append(args, device)
	}
	f.RunLVM(args...)
}

// checkCapacity verifies that the largest volume can be created, and that neither the library nor lvcreate can create
// one that is an extent larger.
func (f *fixture) checkCapacity(layout lvm.Layout, lvcreateArgs ...string) {
	t, ctx := f.T, f.T.Context()
	largest := f.LargestSize(layout)
	description := layout.String() + "\n" + f.RunLVM("pvs", "--segments", "-o", "pv_name,pvseg_size", "--select", "segtype=free")

	_, err := f.Create(ctx, lvm.Spec{Name: "v", Size: largest + extent, Layout: layout})
	require.ErrorIs(t, err, lvm.ErrNoSpace, description)
	_, err = f.TryLVM(append(lvcreateArgs, "-y", "-n", "v", "-l", fmt.Sprint(largest/extent+1), f.Name())...)
	require.Error(t, err, "lvcreate finds more than %d extents: %s", largest/extent, description)
	if largest > 0 {
		v, err := f.Create(ctx, lvm.Spec{Name: "v", Size: largest, Layout: layout})
		require.NoError(t, err, description)
		require.Equal(t, largest, v.Size, description)
		f.RunLVM("lvremove", "-y", f.QualifiedName("v"))
	}
}

func newFragmentedFixture(t *testing.T, seed uint64, minDeviceCount int, create func(testing.TB, ...int64) *fixture) *fixture {
	rng := rand.New(rand.NewPCG(seed, 0))
	extents := make([]int64, minDeviceCount+rng.IntN(4))
	for i := range extents {
		extents[i] = 2 + rng.Int64N(20)
	}
	f := create(t, extents...)
	f.fragmentFreeSpace(rng, extents)
	return f
}

func TestCapacityIsExact(t *testing.T) {
	// The later seeds are those on which simpler models of the allocator went wrong.
	for _, seed := range []uint64{0, 1, 2, 3, 4, 5, 12, 13, 21, 40, 59, 62} {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			f := newFragmentedFixture(t, seed, 2, func(t testing.TB, extents ...int64) *fixture {
				return newFixture(t, activationDisabled+noAIO, extents...)
			})
			for stripes := 1; stripes <= 3; stripes++ {
				f.checkCapacity(lvm.Layout{Stripes: stripes}, "lvcreate", "-i", fmt.Sprint(stripes))
			}
		})
	}
}

// noAIO speeds up the test's own lvm commands.
const noAIO = "global { use_aio = 0 }\n"
