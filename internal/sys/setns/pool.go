package setns

import (
	"context"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/blockdock/blockdock/internal/osthread"
)

// defaultIdleTimeout is the minimum time that an idle thread is kept.
const defaultIdleTimeout = 5 * time.Second

// pool keeps threads that have entered the namespaces. It starts another whenever all are busy.
type pool struct {
	enter       func() error
	idleTimeout time.Duration
	spin        spinPolicy

	mu             sync.Mutex
	enteredThreads map[int]bool // By thread ID.
	idle           []*worker    // The longest idle comes first.
	// minIdleCount is the minimum length of idle since the last sweep.
	minIdleCount   int
	sweepScheduled bool
	closed         bool
}

// worker is one entered thread. Closing calls stops it.
type worker struct{ calls chan *call }

func newPool(enter func() error) *pool {
	return &pool{enter: enter, idleTimeout: defaultIdleTimeout, enteredThreads: map[int]bool{}}
}

func (p *pool) do(ctx context.Context, fn func() error) error {
	// Without the lock, this goroutine could migrate while its former thread becomes a worker.
	runtime.LockOSThread()
	w, isEntered, err := p.acquireWorker(threadID())
	runtime.UnlockOSThread()
	switch {
	case err != nil:
		return err
	case isEntered:
		return fn()
	case w == nil:
		if w, err = p.startWorker(); err != nil {
			return err
		}
	}
	c := newCall(fn)
	c.spinning.Store(p.spin.begin())
	defer p.spin.end()
	w.calls <- c
	c.spinUntilDone()
	return c.wait(ctx)
}

// acquireWorker returns an idle worker, or nil if there is none or thread has already entered.
func (p *pool) acquireWorker(thread int) (w *worker, isEntered bool, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case p.enteredThreads[thread]:
		return nil, true, nil
	case p.closed:
		return nil, false, ErrClosed
	case len(p.idle) == 0:
		return nil, false, nil
	}
	last := len(p.idle) - 1
	w, p.idle, p.minIdleCount = p.idle[last], p.idle[:last], min(p.minIdleCount, last)
	return w, false, nil
}

func (p *pool) startWorker() (*worker, error) {
	w, entered := &worker{calls: make(chan *call, 1)}, make(chan error, 1)
	osthread.Go(func() {
		err := p.enter()
		entered <- err
		if err == nil {
			p.serve(w)
		}
	})
	return w, <-entered
}

func (p *pool) serve(w *worker) {
	thread := threadID()
	p.mu.Lock()
	p.enteredThreads[thread] = true
	p.mu.Unlock()
	defer func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		delete(p.enteredThreads, thread)
	}()
	for c := range w.calls {
		// Release the worker before its caller wakes, so that sequential calls reuse it.
		var callerSpinning bool
		c.run(func() {
			callerSpinning = c.spinning.Load()
			p.releaseWorker(w)
		})
		if callerSpinning {
			p.spin.spinWait(w)
		}
	}
}

func (p *pool) releaseWorker(w *worker) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.idle = append(p.idle, w)
	if p.closed {
		p.stopIdleWorkers(len(p.idle))
	} else if !p.sweepScheduled {
		p.sweepScheduled = true
		time.AfterFunc(p.idleTimeout, p.sweepIdleWorkers)
	}
}

// sweepIdleWorkers stops the threads that no call has needed since the last sweep.
func (p *pool) sweepIdleWorkers() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.stopIdleWorkers(p.minIdleCount)
	p.sweepScheduled = len(p.idle) > 0
	if p.sweepScheduled {
		time.AfterFunc(p.idleTimeout, p.sweepIdleWorkers)
	}
}

func (p *pool) stopIdleWorkers(count int) {
	for _, w := range p.idle[:count] {
		close(w.calls)
	}
	p.idle = slices.Delete(p.idle, 0, count)
	p.minIdleCount = len(p.idle)
}

func (p *pool) close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.closed = true
	p.stopIdleWorkers(len(p.idle))
}
