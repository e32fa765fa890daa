//go:build linux

package main

import (
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func parseResults(output string) *results {
	var r results
	for line := range strings.Lines(output) {
		r.recordLine(line)
	}
	return &r
}

func TestCheckOutcome(t *testing.T) {
	for name, c := range map[string]struct{ output, status, expected string }{
		"pass":                         {"--- PASS: TestGuestA (0.1s)\n", "0", ""},
		"crash":                        {"", "2", "the tests ended with status 2"},
		"failure before a power cut":   {"--- FAIL: TestGuestA (0.1s)\n--- PASS: TestGuestB (0.1s)\n", "0", "failed: TestGuestA"},
		"failure after a partial line": {"text--- FAIL: TestGuestA (0.1s)\n", "0", "failed: TestGuestA"},
		"failure quoted in a log":      {"        --- FAIL: TestChild (0.1s)\n", "0", ""},
		"skipped subtest":              {"    --- SKIP: TestGuestA/x (0.1s)\n", "0", "a skip in the guest is a failure: TestGuestA/x"},
		"skipped benchmark":            {"--- SKIP: BenchmarkGuestA\n", "0", "a skip in the guest is a failure: BenchmarkGuestA"},
	} {
		t.Run(name, func(t *testing.T) {
			err := parseResults(c.output).checkOutcome(c.status)
			if c.expected == "" {
				assert.NoError(t, err)
			} else {
				assert.EqualError(t, err, c.expected)
			}
		})
	}
}

func TestSkipPattern(t *testing.T) {
	skip := regexp.MustCompile(parseResults("--- PASS: TestGuestDone (0.1s)\n").skipPattern())
	for _, name := range []string{"Test", "TestGet", "TestGues", "TestGuess", "TestMount", "BenchmarkGo", "Example", "FuzzGuest", "TestGuestDone"} {
		assert.Regexp(t, skip, name)
	}
	for _, name := range []string{"TestGuest", "TestGuestDoneAgain", "BenchmarkGuestWait"} {
		assert.NotRegexp(t, skip, name)
	}
}
