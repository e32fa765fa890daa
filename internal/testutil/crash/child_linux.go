package crash

import (
	"encoding/json"
	"fmt"
	"os"
	"sync/atomic"
	"time"

	"github.com/blockdock/blockdock/internal/sys"
)

// This file runs in the child process.

// requestVariable is the environment variable that holds the child's request, as JSON.
const requestVariable = "BLOCKDOCK_TEST_CRASH_REQUEST"

// RunIfChild must be called first in TestMain. In a process that Start created, it passes the request to run and exits.
func RunIfChild[Request any](run func(Request) error) {
	encoded := os.Getenv(requestVariable)
	if encoded == "" {
		return
	}
	var request Request
	err := json.Unmarshal([]byte(encoded), &request)
	if err == nil {
		err = run(request)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	os.Exit(0)
}

// SignalReady makes the parent's Process.WaitReady return.
func SignalReady() { fmt.Println("ready") }

// KillAtChange returns an interceptor that kills this process before its nth mutating call, counted from 1. If that
// call runs a tool, the kill comes while the tool runs, and withTools kills the tool too. Zero never kills.
func KillAtChange(n int, withTools bool) sys.Interceptor {
	killSelf := func(withTools bool) {
		killProcess(os.Getpid(), withTools)
		select {}
	}
	var changeCount atomic.Int64
	return func(call sys.Call, next func() error) error {
		if !call.Mutating || changeCount.Add(1) != int64(n) {
			return next()
		}
		if call.Op == "Run" {
			go func() {
				for len(listChildren(os.Getpid())) == 0 {
					time.Sleep(100 * time.Microsecond)
				}
				time.Sleep(time.Millisecond)
				killSelf(withTools)
			}()
			_ = next()
		}
		killSelf(false)
		return nil
	}
}

// ReportSteps returns an interceptor that reports the start and end of each step, for Process.WaitForStep and
// Process.RecordSteps. A step is a call for which stepName is not empty. Before step pauseAt, counted from 1, the
// process sleeps until it is killed. Zero never pauses.
func ReportSteps(stepName func(sys.Call) string, pauseAt int) sys.Interceptor {
	stepCount := 0
	return func(call sys.Call, next func() error) error {
		if name := stepName(call); name != "" {
			fmt.Println(name)
			defer fmt.Println()
			if stepCount++; stepCount == pauseAt {
				time.Sleep(time.Hour)
			}
		}
		return next()
	}
}
