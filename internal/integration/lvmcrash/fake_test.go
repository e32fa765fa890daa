package lvmcrash

import (
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/blockdock/blockdock/blockdocktest"
	"github.com/blockdock/blockdock/internal/sys"
	"github.com/blockdock/blockdock/internal/testutil/contract"
	"github.com/blockdock/blockdock/internal/testutil/lvmfixture"
)

// crashAfter runs a call on the fake host, and crashes the host after that many mutating calls. It reports whether the
// crash happened.
func crashAfter(t *testing.T, f *crashFixture, c scenario, changes int) (crashed bool) {
	host := f.FakeHost
	err := runIntercepted(t.Context(), c, f.GroupName, f.Config, host.Machine(), func(call sys.Call, do func() error) error {
		err := do()
		if call.Mutating && call.Op != "Mkdir" {
			changes--
			if changes == 0 {
				host.Crash()
				crashed = true
			}
		}
		return err
	})
	if !crashed {
		require.NoError(t, err)
	}
	return crashed
}

// TestCrashAtEachStep also crashes the first retry of each call, at a varying step.
func TestCrashAtEachStep(t *testing.T) {
	total := 0
	for _, name := range listScenarioNames() {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				rig := contract.NewFakeRig(t)
				host := rig.Namespace.(*blockdocktest.Host)
				// A loop device would be detached by the first crash.
				disk := &contract.Disk{Path: host.Plug(blockdocktest.DiskSpec{Size: lvmfixture.DiskSize(groupExtents)}).Node()}
				c, s := scenarios[name], newCrashFixture(t, lvmfixture.NewOnDisks(t, contract.New(t, rig), "vg", disk))
				stored := host.CheckLeaks().Error()
				// A second of zero means no second crash.
				runCrashes := func(first, second int, retry bool) (crashes int) {
					defer func() {
						if t.Failed() {
							t.Logf("after crashes at steps %d and %d, with retry=%t", first, second, retry)
						}
					}()
					s.prepare(t, c)
					for _, step := range []int{first, second} {
						if step > 0 && crashAfter(t, s, c, step) {
							crashes++
						}
					}
					s.recoverFromCrash(t, c, retry)
					s.requireUnchanged(t, c)
					require.EqualError(t, host.CheckLeaks(), stored)
					total += crashes
					return crashes
				}
				first := 1
				for ; runCrashes(first, 0, true) == 1 && runCrashes(first, 0, false) == 1; first++ {
					runCrashes(first, 1+first*7%5, first%2 == 0)
				}
				require.Greater(t, first, 3, "the call has too few steps")
			})
		})
	}
	t.Logf("%d crashes", total)
}
