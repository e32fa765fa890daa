package lvm_test

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/internal/sys"
	"github.com/blockdock/blockdock/lvm"
)

// readExtents reads a volume's extents from the physical volumes, in the order of lvm's report.
func (f *fixture) readExtents(name string) (data []byte) {
	for word := range strings.FieldsSeq(f.RunLVM("lvs", "--noheadings", "-o", "seg_pe_ranges", f.QualifiedName(name))) {
		var first, last int64
		device, extents, _ := strings.Cut(word, ":")
		_, err := fmt.Sscanf(extents, "%d-%d", &first, &last)
		require.NoError(f.T, err)
		data = append(data, f.ReadDevice(device, blockdock.Range{Offset: mib + first*extent, Length: (last - first + 1) * extent})...)
	}
	return data
}

func TestZeroExtentsWithoutActivation(t *testing.T) {
	f, ctx := newFixture(t, activationDisabled, 6, 6, 6), t.Context()
	f.FillExtents(6, 6, 6)
	f.RunLVM("lvcreate", "-n", "neighbor", "-l", "1", f.Name())
	for name, layout := range map[string]lvm.Layout{"linear": {}, "striped": {Stripes: 2}} {
		f.CreateVolume(lvm.Spec{Name: name, Size: 2 * extent, Layout: layout})
		require.NoError(t, discardResult(f.Extend(ctx, name, 6*extent, 0)))
		assert.Equal(t, int(6*extent), bytes.Count(f.readExtents(name), []byte{0}), name)
	}
	assert.Equal(t, int(extent), bytes.Count(f.readExtents("neighbor"), []byte{'o'}))
	assert.Equal(t, []string{"linear", "neighbor", "striped"}, f.ListNames())
}

func TestExtendContiguousVolume(t *testing.T) {
	f := newFixture(t, activationDisabled, 2, 8, 20)
	f.FillExtents(2, 8)
	f.RunLVM("lvcreate", "-n", "v", "-l", "1", "--alloc", "contiguous", f.Name(), f.DevicePaths[1]+":3-3")
	require.NoError(t, discardResult(f.Extend(t.Context(), "v", 3*extent, 0)))
	assert.Equal(t, slices.Concat(bytes.Repeat([]byte{'o'}, int(extent)), make([]byte, 2*extent)), f.readExtents("v"))
}

func TestExtendAbortsOnExtentRace(t *testing.T) {
	f := newFixture(t, activationDisabled, 4)
	f.FillExtents(4)
	f.CreateVolume(lvm.Spec{Name: "v", Size: extent})
	f.spy.Intercept(func(call sys.Call, do func() error) error {
		if slices.Contains(call.Args, "lvextend") {
			f.spy.Intercept(nil)
			f.RunLVM("lvcreate", "-n", "other", "-l", "1", f.Name(), f.DevicePaths[0]+":1-1")
		}
		return do()
	})
	assert.Equal(t, "Aborted", lvm.Code(discardResult(f.Extend(t.Context(), "v", 2*extent, 0))).String())
	require.NoError(t, discardResult(f.Extend(t.Context(), "v", 2*extent, 0)))
	assert.Equal(t, int(2*extent), bytes.Count(f.readExtents("v"), []byte{0}))
}

func TestCreateWaitsForAllocationLock(t *testing.T) {
	f := newFixture(t, activationDisabled, 4)
	f.CreateVolume(lvm.Spec{Name: "v", Size: extent})
	other := f.Reopen(nil)
	f.spy.Intercept(func(call sys.Call, do func() error) error {
		if slices.Contains(call.Args, "lvextend") {
			assert.ErrorIs(t, discardResult(other.Create(newShortContext(t), lvm.Spec{Name: "other", Size: 1})), lvm.ErrInProgress)
		}
		return do()
	})
	require.NoError(t, discardResult(f.Extend(t.Context(), "v", 2*extent, 0)))
}

func TestZeroExtentsValidatesReport(t *testing.T) {
	f := newFixture(t, activationDisabled, 2, 2)
	f.FillExtents(2, 2)
	for name, edit := range map[string]func([]byte) []byte{
		"no rows": func([]byte) []byte { return nil },
		"another device": func(out []byte) []byte {
			return bytes.ReplaceAll(out, []byte(f.DevicePaths[0]+"\n"), []byte(f.DevicePaths[1]+"\n"))
		},
	} {
		f.spy.EditOutput = func(cmd blockdock.Command, out *blockdock.Output) {
			if slices.Contains(cmd.Args, "--segments") {
				out.Stdout = edit(out.Stdout)
			}
		}
		require.ErrorIs(t, discardResult(f.Create(t.Context(), lvm.Spec{Name: "v", Size: 1, ExtraArgs: f.DevicePaths[:1]})), lvm.ErrUnreadable, name)
		assert.Empty(t, f.ListNames())
		f.RequireFilled(f.DevicePaths[1], 'o', mib, 2*extent)
	}
}
