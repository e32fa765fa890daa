//go:build linux

package main

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
)

// A result may follow output that lacked a newline. That of a subtest is indented.
var resultLine = regexp.MustCompile(`( ?)--- (PASS|FAIL|SKIP): ((?:Test|Benchmark)\S*)`)

// notGuest matches each name but TestGuest* and BenchmarkGuest*. Go's regexps have no negation.
const notGuest = `^(Example|Fuzz|(Test|Benchmark)($|[^G]|G($|[^u]|u($|[^e]|e($|[^s]|s($|[^t]))))))`

// results holds the outcomes parsed from the tests' output, over all boots.
type results struct {
	finished, failed []string // top-level tests
	skipped          []string
}

func (r *results) recordLine(line string) {
	match := resultLine.FindStringSubmatch(line)
	if match == nil {
		return
	}
	indent, outcome, name := match[1], match[2], match[3]
	if outcome == "SKIP" {
		r.skipped = append(r.skipped, name)
	}
	if indent != "" || strings.Contains(name, "/") {
		return
	}
	r.finished = append(r.finished, name)
	if outcome == "FAIL" {
		r.failed = append(r.failed, name)
	}
}

// skipPattern returns the value of -test.skip for the next boot.
func (r *results) skipPattern() string {
	pattern := notGuest
	if len(r.finished) > 0 {
		pattern += "|^(" + strings.Join(r.finished, "|") + ")$"
	}
	return pattern
}

func (r *results) checkOutcome(status string) error {
	var problems []error
	if status != "0" {
		problems = append(problems, fmt.Errorf("the tests ended with status %s", status))
	}
	if len(r.failed) > 0 {
		problems = append(problems, fmt.Errorf("failed: %s", strings.Join(r.failed, " ")))
	}
	if len(r.skipped) > 0 {
		problems = append(problems, fmt.Errorf("a skip in the guest is a failure: %s", strings.Join(r.skipped, " ")))
	}
	return errors.Join(problems...)
}
