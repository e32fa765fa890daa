package bench

import (
	"fmt"
	"os/exec"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// Step is one call of a script. A step without a Name is not timed, and a step without Do is skipped.
type Step struct {
	Name string
	Do   func() error
}

// RunScript runs steps repeatedly as the sub-benchmark name, so they must restore their initial state. It reports each
// step's median time as <step>-ns, and their sum as ns/op.
func RunScript(b *testing.B, name string, steps []Step) {
	steps = slices.DeleteFunc(slices.Clone(steps), func(step Step) bool { return step.Do == nil })
	b.Run(name, func(b *testing.B) {
		times := make([][]time.Duration, len(steps))
		for b.Loop() {
			for i, step := range steps {
				start := time.Now()
				err := step.Do()
				times[i] = append(times[i], time.Since(start))
				require.NoError(b, err, step.Name)
			}
		}
		var sum time.Duration
		for i, step := range steps {
			if step.Name != "" {
				slices.Sort(times[i])
				median := times[i][len(times[i])/2]
				b.ReportMetric(float64(median), step.Name+"-ns")
				sum += median
			}
		}
		b.ReportMetric(float64(sum), "ns/op")
	})
}

// Repeat times work as the sub-benchmark name, and reports the mean.
func Repeat(b *testing.B, name string, work func() error) {
	b.Run(name, func(b *testing.B) {
		for b.Loop() {
			if err := work(); err != nil {
				b.Fatal(err)
			}
		}
	})
}

// Timed returns a step that does work in order, up to the first failure.
func Timed(name string, work ...func() error) Step {
	return Step{name, func() error { return RunInOrder(work...) }}
}

// Untimed is Timed for setup and cleanup work, whose time is not reported.
func Untimed(work ...func() error) Step { return Timed("", work...) }

// RunInOrder runs work in order, up to the first failure.
func RunInOrder(work ...func() error) error {
	for _, step := range work {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}

// ProgramFunc returns a function that runs a program.
func ProgramFunc(name string, args ...string) func() error {
	return func() error {
		if output, err := exec.Command(name, args...).CombinedOutput(); err != nil {
			return fmt.Errorf("%s %q: %w: %s", name, args, err, output)
		}
		return nil
	}
}

// ErrorOf drops a call's result.
func ErrorOf[T any](_ T, err error) error { return err }
