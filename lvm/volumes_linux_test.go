package lvm_test

import (
	"errors"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/blockdock/blockdock/lvm"
)

func TestExtraArguments(t *testing.T) {
	f := newFixture(t, activationDisabled, 10, 4)
	f.CreateVolume(lvm.Spec{Name: "v", Size: 1, ExtraArgs: []string{"--readahead=none", "--alloc", "contiguous", f.DevicePaths[1]}})
	assert.Equal(t, "0 ,contiguous,"+f.DevicePaths[1]+"(0)",
		f.RunLVM("lvs", "--noheadings", "--separator", ",", "-o", "lv_read_ahead,lv_allocation_policy,devices", f.QualifiedName("v")))

	_, err := f.Create(t.Context(), lvm.Spec{Name: "w", Size: 4 * extent, ExtraArgs: f.DevicePaths[1:]})
	require.ErrorIs(t, err, lvm.ErrNoSpace)
	_, err = f.Create(t.Context(), lvm.Spec{Name: "w", Size: 1, ExtraArgs: []string{"--no-such-option"}})
	var cause *lvm.ToolError
	require.ErrorAs(t, err, &cause)
	assert.Contains(t, cause.Message, "unrecognized option")

	f.spy.TakeCommands()
	for _, arg := range []string{"--test", "--tes", "--nolocking", "--no-locking", "--config=x", "--name=x", "--siz=1g", "-L1g", "--", "--readahead none"} {
		_, err := f.Create(t.Context(), lvm.Spec{Name: "w", Size: 1, ExtraArgs: []string{arg}})
		assert.ErrorIs(t, err, lvm.ErrInvalid, arg)
	}
	assert.Empty(t, f.spy.TakeCommands())
}

func TestInterruptedCreateIsPending(t *testing.T) {
	f, ctx := newFixture(t, activationDisabled, 10), t.Context()
	spec := lvm.Spec{Name: "v", Size: 10 * extent}
	f.spy.FailFrom("--deltag")
	_, err := f.Create(ctx, spec)
	assert.Equal(t, "Unavailable", lvm.Code(err).String(), "an incomplete volume requires a retryable code: %v", err)
	f.spy.Intercept(nil)

	assert.Equal(t, lvm.Pending, f.FindVolume("v").State)
	assert.Zero(t, f.LargestSize(lvm.Layout{}))
	_, err = f.Activate(ctx, "v")
	f.RequireError(err, lvm.ErrNotReady, "Aborted")
	assert.Equal(t, lvm.Ready, f.CreateVolume(spec).State)
}

func TestEraseFailsWithoutActivation(t *testing.T) {
	f, ctx := newFixture(t, activationDisabled, 10), t.Context()
	f.RunLVM("lvcreate", "-n", "used", "-l", "1", f.Name())
	f.RequireError(f.Remove(ctx, "used"), errors.ErrUnsupported, "FailedPrecondition")
	assert.Equal(t, lvm.Ready, f.FindVolume("used").State)
	require.NoError(t, f.Reopen(func(c *lvm.Config) { c.NoErase = true }).Remove(ctx, "used"))
	assert.Empty(t, f.ListNames())
}

func TestObserveSteps(t *testing.T) {
	var mu sync.Mutex
	var steps []lvm.Step
	g := newFixture(t, activationDisabled, 10).Reopen(func(c *lvm.Config) {
		c.Observe = func(step lvm.Step) {
			mu.Lock()
			defer mu.Unlock()
			assert.Positive(t, step.Duration)
			steps = append(steps, lvm.Step{Name: step.Name, Volume: step.Volume, Code: step.Code})
		}
	})
	_, err := g.Create(t.Context(), lvm.Spec{Name: "v", Size: 1})
	require.NoError(t, err)
	_, err = g.Volume(t.Context(), "w")
	assert.Subset(t, steps, []lvm.Step{{Name: "lvcreate", Volume: "v"}, {Name: "create", Volume: "v"}, {Name: "lookup", Volume: "w", Code: lvm.Code(err)}})
}
