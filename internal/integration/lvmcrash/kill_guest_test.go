//go:build guest

package lvmcrash

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/blockdock/blockdock/internal/blockdev"
	"github.com/blockdock/blockdock/internal/sys"
	"github.com/blockdock/blockdock/internal/sys/linux"
	"github.com/blockdock/blockdock/internal/testutil/contract"
	"github.com/blockdock/blockdock/internal/testutil/crash"
	"github.com/blockdock/blockdock/internal/testutil/guest"
	"github.com/blockdock/blockdock/internal/testutil/lvmfixture"
	"github.com/blockdock/blockdock/internal/testutil/rigs"
	"github.com/blockdock/blockdock/internal/testutil/testenv"
	"github.com/blockdock/blockdock/lvm"
)

var (
	kills = flag.Int("kills", 3, "how many kills to make at random moments")
	seed  = flag.Uint64("seed", 1, "the seed of those moments")
)

// childRequest tells a child process which call to make.
type childRequest struct {
	Scenario, Group, SystemDir, RunDir, Owner string
	// PauseAt is the step before which the child waits to be killed. Steps count from 1.
	PauseAt int
}

func TestMain(m *testing.M) {
	crash.RunIfChild(func(r childRequest) error {
		config := lvm.Config{SystemDir: r.SystemDir, RunDir: r.RunDir, Owner: r.Owner, Timeout: time.Hour}
		return runIntercepted(context.Background(), scenarios[r.Scenario], r.Group, config, linux.BackendFor(nil), crash.ReportSteps(formatStepName, r.PauseAt))
	})
	testenv.Main(m)
}

// formatStepName is empty for a call that changes no volume.
func formatStepName(call sys.Call) string {
	switch {
	case call.Op == "Run" && !slices.Contains([]string{"fullreport", "lvs", "pvs", "lvmconfig"}, call.Args[1]):
		return call.Args[1]
	case call.Mutating && call.UsesDescriptor:
		return call.Op
	}
	return ""
}

// startChild runs the named scenario in a process with a cgroup of its own, as in a container.
func startChild(t *testing.T, s *crashFixture, name string, pauseAt int) *crash.Process {
	request := childRequest{name, s.GroupName, s.Config.SystemDir, s.Config.RunDir, s.Config.Owner, pauseAt}
	return crash.Start(t, request, crash.Options{Env: os.Environ(), Cgroup: true})
}

// recordSteps runs the named scenario without a kill, and returns its steps.
func recordSteps(t *testing.T, s *crashFixture, name string) []crash.Step {
	s.prepare(t, scenarios[name])
	child := startChild(t, s, name, 0)
	steps := child.RecordSteps()
	child.WaitForTools()
	require.NoError(t, removeSubject(t.Context(), s.Group))
	require.NotEmpty(t, steps)
	return steps
}

// killPlan describes one kill of a child process, and the recovery from it.
type killPlan struct {
	scenario string
	// step counts from 1. The kill is sent delay after the step starts or, if delay is zero, before it starts.
	step  int
	delay time.Duration
	// parentOnly leaves the process's lvm children running.
	parentOnly, retry bool
}

// killFixture counts the kills that hit a running process.
type killFixture struct {
	*crashFixture
	devices   []string
	killCount int
}

func newKillFixture(t *testing.T) *killFixture {
	guest.Run(t, "modprobe", "-a", "dm_snapshot", "dm_thin_pool")
	k := &killFixture{crashFixture: newCrashFixture(t, lvmfixture.New(t, contract.New(t, rigs.Kernel(t)), groupExtents))}
	k.devices = k.listMaps(t)
	t.Cleanup(func() { t.Logf("%d kills", k.killCount) })
	return k
}

// listMaps lists the group's device-mapper maps, and whether each is suspended.
func (k *killFixture) listMaps(t *testing.T) (devices []string) {
	entries, err := blockdev.Sysfs{Backend: k.Backend}.ListMaps()
	require.NoError(t, err)
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name, strings.ReplaceAll(k.GroupName, "-", "--")) {
			devices = append(devices, entry.Name+" suspended="+strings.TrimSpace(k.ReadFile(entry.Dir+"/dm/suspended")))
		}
	}
	slices.Sort(devices)
	return devices
}

// runKill stops the test after a failure, since the fixture's state is then unknown.
func (k *killFixture) runKill(t *testing.T, plan killPlan) {
	name := fmt.Sprintf("%s,step=%d,delay=%v,parentOnly=%t,retry=%t", plan.scenario, plan.step, plan.delay.Round(time.Millisecond), plan.parentOnly, plan.retry)
	t.Log(name)
	defer func() {
		if t.Failed() {
			t.Logf("after %s the kernel has %q", name, k.listMaps(t))
		}
	}()
	c, pauseAt := scenarios[plan.scenario], 0
	k.prepare(t, c)
	if plan.delay == 0 {
		pauseAt = plan.step
	}
	child := startChild(t, k.crashFixture, plan.scenario, pauseAt)
	child.WaitForStep(plan.step)
	time.Sleep(plan.delay)
	child.Kill(!plan.parentOnly)
	if child.Wait() {
		k.killCount++
	}
	// A device that stays suspended would hang the checks.
	watchdog := time.AfterFunc(2*time.Minute, func() {
		t.Errorf("recovery timed out; maps: %q", k.listMaps(t))
		_, _ = k.TryLVM("vgchange", "--refresh", k.GroupName)
	})
	defer watchdog.Stop()
	k.recoverFromCrash(t, c, plan.retry) // This races with the surviving lvm processes.
	child.WaitForTools()
	require.Equal(t, k.devices, k.listMaps(t), "the kernel's devices")
	k.requireUnchanged(t, c)
}

func TestGuestKillsAtRandom(t *testing.T) {
	k, rng := newKillFixture(t), rand.New(rand.NewPCG(*seed, 0))
	names, stepsByScenario := listScenarioNames(), map[string][]crash.Step{}
	for range *kills {
		name := names[rng.IntN(len(names))]
		if stepsByScenario[name] == nil {
			stepsByScenario[name] = recordSteps(t, k.crashFixture, name)
		}
		var total time.Duration
		for _, s := range stepsByScenario[name] {
			total += s.Duration
		}
		// The delay is relative to the start of its step, which limits the effect of varying load.
		plan := killPlan{scenario: name, step: 1, delay: 1 + time.Duration(rng.Float64()*float64(total-1)), parentOnly: rng.IntN(3) == 0, retry: rng.IntN(2) == 0}
		for ; plan.delay > stepsByScenario[name][plan.step-1].Duration; plan.step++ {
			plan.delay -= stepsByScenario[name][plan.step-1].Duration
		}
		k.runKill(t, plan)
	}
}
