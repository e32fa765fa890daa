//go:build guest && full

package lvmcrash

import (
	"strings"
	"testing"

	"github.com/blockdock/blockdock/internal/testutil/guest"
)

// TestGuestKillsAtEachStep kills before each step and, where the step runs lvm, twice during it: once only the caller,
// and once lvm too. It alternates between retrying and undoing.
func TestGuestKillsAtEachStep(t *testing.T) {
	guest.StopUdev(t) // lvm then creates the nodes, so kills cover that too. The random kills run with udev.
	for _, name := range listScenarioNames() {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			k, retry := newKillFixture(t), false
			for i, s := range recordSteps(t, k.crashFixture, name) {
				plans := []killPlan{{parentOnly: true}}
				if !strings.HasPrefix(s.Name, "Disk") { // The step runs lvm.
					plans = append(plans, killPlan{delay: s.Duration / 2, parentOnly: true}, killPlan{delay: s.Duration * 2 / 3})
				}
				for _, plan := range plans {
					retry = !retry
					plan.scenario, plan.step, plan.retry = name, i+1, retry
					k.runKill(t, plan)
				}
			}
		})
	}
}
