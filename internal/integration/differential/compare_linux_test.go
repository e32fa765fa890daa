package differential

import (
	"errors"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"

	"github.com/google/go-cmp/cmp"
	"github.com/stretchr/testify/require"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/internal/testutil/contract"
	"github.com/blockdock/blockdock/internal/testutil/rigs"
	"github.com/blockdock/blockdock/internal/testutil/testenv"
)

var (
	steps     = flag.Int("steps", 1000, "the number of operations in each test")
	firstSeed = flag.Uint64("seed", 1, "the seed of the first round; each later round takes the next")
)

// roundSteps is the number of steps after which the fixtures are replaced. A failed round can be repeated alone.
const roundSteps = 200

func TestMain(m *testing.M) { testenv.Main(m) }

// recordingRNG generates and records a step's arguments. The fake and the kernel get the same sequence.
type recordingRNG struct {
	*rand.Rand
	drawn []string
}

func pick[T any](rng *recordingRNG, choices ...T) T {
	choice := choices[rng.IntN(len(choices))]
	rng.drawn = append(rng.drawn, fmt.Sprintf("%+v", choice))
	return choice
}

// operation is one kind of step. do returns a result that must be equal on the fake and on the kernel.
type operation[F any] struct {
	weight int
	do     func(f F, rng *recordingRNG) (string, error)
}

// comparableFixture is one of the two sides of a comparison: the fake or the kernel.
type comparableFixture interface {
	// describeState describes everything that the operations can change.
	describeState() []string
	// tearDown cleans up with the code under test, and describes what remains.
	tearDown() []string
	// normalize replaces what legitimately differs between the sides: directories, device nodes and device numbers.
	normalize(output string) string
}

// runConfig holds the number of steps in total and per round, the number of concurrent rounds, and the function that runs a
// round.
type runConfig struct {
	steps, roundSteps, concurrency int
	run                            func(*testing.T, func(*testing.T))
}

func compare[F comparableFixture](t *testing.T, newFixture func(*testing.T, *contract.Fixture) F, operations map[string]operation[F]) {
	// In a synctest bubble, the waits for a busy mount or an absent device take no time.
	compareWithConfig(t, runConfig{*steps, roundSteps, 1, synctest.Test}, newFixture, operations)
}

func compareWithConfig[F comparableFixture](t *testing.T, config runConfig, newFixture func(*testing.T, *contract.Fixture) F, operations map[string]operation[F]) {
	testenv.NeedRoot(t)
	var weightedNames []string
	for _, name := range slices.Sorted(maps.Keys(operations)) {
		weightedNames = append(weightedNames, slices.Repeat([]string{name}, operations[name].weight)...)
	}
	outcomes, succeeded, failures := map[string]bool{}, map[string]bool{}, 0
	var mu sync.Mutex
	var failedRounds atomic.Int32
	var rounds sync.WaitGroup
	semaphore := make(chan struct{}, config.concurrency)
	for done := 0; done < config.steps && failedRounds.Load() < 5; done += config.roundSteps {
		seed := *firstSeed + uint64(done/config.roundSteps)
		round := func(t *testing.T) {
			fixtures := [2]F{newFixture(t, contract.New(t, contract.NewFakeRig(t))), newFixture(t, contract.New(t, rigs.Kernel(t)))}
			var history []string
			for step := range min(config.roundSteps, config.steps-done) {
				var results [2]string
				var errs [2]error
				var rng *recordingRNG
				for i, f := range fixtures {
					rng = &recordingRNG{Rand: rand.New(rand.NewPCG(seed, uint64(step)))}
					results[i], errs[i] = operations[pick(rng, weightedNames...)].do(f, rng)
					results[i] = f.normalize(results[i])
					if errs[i] != nil {
						results[i] = classifyError(errs[i])
					}
				}
				history = append(history, fmt.Sprintf("%s => %s", strings.Join(rng.drawn, " "), results[1]))
				if diff := cmp.Diff(results[0], results[1]) + stateDiff(fixtures[0], fixtures[1]); diff != "" {
					t.Fatalf("-seed %d -steps %d:\n%s\nfake: %s: %v\nkernel: %s: %v\nstate: %q\n(-fake +kernel):\n%s",
						seed, step+1, strings.Join(history, "\n"), results[0], errs[0], results[1], errs[1], fixtures[1].describeState(), diff)
				}
				mu.Lock()
				outcomes[rng.drawn[0]+classifyError(errs[1])] = true
				if errs[1] == nil {
					succeeded[rng.drawn[0]] = true
				} else {
					failures++
				}
				mu.Unlock()
			}
			for _, f := range fixtures {
				require.Empty(t, f.tearDown(), "resources leaked after these steps:\n%s", strings.Join(history, "\n"))
			}
		}
		semaphore <- struct{}{}
		rounds.Go(func() {
			defer func() { <-semaphore }()
			if !t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) { config.run(t, round) }) {
				failedRounds.Add(1)
			}
		})
	}
	rounds.Wait()
	t.Logf("%d steps, %d of them failed, with %d distinct pairs of operation and error", config.steps, failures, len(outcomes))
	if config.steps >= 1000 && !t.Failed() {
		require.ElementsMatch(t, slices.Collect(maps.Keys(operations)), slices.Collect(maps.Keys(succeeded)), "each operation must succeed at least once")
	}
}

// stateDiff compares the states. It retries briefly, because the kernel keeps a loop device attached while any process
// has it open.
func stateDiff(fake, kernel comparableFixture) (diff string) {
	for range 100 {
		if diff = cmp.Diff(fake.describeState(), kernel.describeState()); diff == "" {
			break
		}
		pause := syscall.NsecToTimespec(5e6)
		_ = syscall.Nanosleep(&pause, nil) // time.Sleep would advance only synctest's fake clock.
	}
	return diff
}

// classifyError returns every property of err that a caller can test: status code, sentinel errors, errno and exit
// status.
func classifyError(err error) string {
	if err == nil {
		return "ok"
	}
	names := []string{blockdock.Code(err).String()}
	for _, sentinel := range sentinelErrors {
		if errors.Is(err, sentinel) {
			names = append(names, sentinel.Error())
		}
	}
	if errno, found := errors.AsType[syscall.Errno](err); found {
		names = append(names, errno.Error())
	}
	if tool, found := errors.AsType[*blockdock.ToolError](err); found {
		names = append(names, fmt.Sprint("status ", tool.Status))
	}
	return strings.Join(names, ", ")
}
