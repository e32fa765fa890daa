package setns

import (
	"runtime"
	"sync/atomic"
	"time"
)

// Waking a sleeping thread takes many times as long as most system calls, which come in sequences of dozens. So both
// sides of a call spin for about as long as a wakeup would take.
const (
	callerSpinTimeout = 100 * time.Microsecond
	workerSpinTimeout = 50 * time.Microsecond

	// After missLimit unsuccessful spins, the next backoffCallCount calls do not spin: the machine has no idle core.
	missLimit        = 4
	backoffCallCount = 64
)

// spinPolicy decides when to spin. Its counters are hints, so races between them are harmless.
type spinPolicy struct{ callCount, missCount, skipCount atomic.Int32 }

// begin counts a call, and reports whether to spin for it. Concurrent calls keep the cores busy anyway.
func (p *spinPolicy) begin() bool {
	if p.callCount.Add(1) > 1 {
		return false
	}
	if p.skipCount.Load() > 0 {
		p.skipCount.Add(-1)
		return false
	}
	return runtime.GOMAXPROCS(0) > 1
}

func (p *spinPolicy) end() { p.callCount.Add(-1) }

// spinWait spins until the worker has its next call. It cannot yield, which would put a locked thread to sleep.
func (p *spinPolicy) spinWait(w *worker) {
	for start := time.Now(); time.Since(start) < workerSpinTimeout; {
		if len(w.calls) > 0 {
			p.missCount.Store(0)
			return
		}
	}
	if p.missCount.Add(1) >= missLimit {
		p.missCount.Store(0)
		p.skipCount.Store(backoffCallCount)
	}
}

// spinUntilDone spins until the call is done, and yields to other goroutines meanwhile.
func (c *call) spinUntilDone() {
	for start := time.Now(); c.spinning.Load(); runtime.Gosched() {
		select {
		case <-c.done:
			return
		default:
		}
		if time.Since(start) >= callerSpinTimeout {
			c.spinning.Store(false)
		}
	}
}
