package devwatch

import (
	"context"
	"time"
)

// intervalRange bounds the interval between timer-driven evaluations, which grows with the time since the last event.
type intervalRange struct{ minInterval, maxInterval time.Duration }

func (p intervalRange) clamp(interval time.Duration) time.Duration {
	return min(max(interval, p.minInterval), p.maxInterval)
}

// pollIntervals applies to state that changes without an event, and when inotify is unavailable.
var pollIntervals = intervalRange{250 * time.Microsecond, time.Second}

// hintLeadTime is how long before the deadline evaluations start to collect hints, so that the error is ready on time.
const hintLeadTime = time.Second

func (w *Watcher) evaluateOnce(ctx context.Context, selector Selector, mode evaluationMode, collectHints bool) (*evaluation, error) {
	if err := selector.Err(); err != nil {
		return nil, err
	}
	if isClosed(w.notifier.closed) {
		return nil, ErrClosed
	}
	e := &evaluation{ctx: ctx, watcher: w, requestedAt: w.notifier.clock.Add(1), mode: mode, collectHints: collectHints}
	return e, e.run(selector)
}

// evaluateUntil calls done with a new evaluation whenever the selector's result may have changed, until done returns
// true or fails. ctxDone is true if ctx was done first.
func (w *Watcher) evaluateUntil(ctx context.Context, selector Selector, mode evaluationMode, done func(*evaluation) (bool, error)) (ctxDone bool, err error) {
	stream := mode == modeStream
	e, err := w.evaluateOnce(ctx, selector, mode, stream)
	if err != nil {
		return false, err
	}
	if finished, err := done(e); finished || err != nil {
		return false, err
	}

	deadline, hasDeadline := ctx.Deadline()
	collectHintsFrom := deadline.Add(-min(hintLeadTime, time.Until(deadline)/2))
	s := w.notifier.subscribe()
	defer s.removeUnusedFilters()
	timer := time.NewTimer(w.fallbackIntervals.maxInterval)
	defer timer.Stop()
	for requestedAt, lastEvent := e.requestedAt, time.Now(); ; {
		start := time.Now()
		nearDeadline := hasDeadline && !start.Before(collectHintsFrom)
		e = &evaluation{ctx: ctx, watcher: w, subscription: s, requestedAt: requestedAt, mode: mode, collectHints: stream || nearDeadline}
		err := e.run(selector)
		cost := time.Since(start)
		if s.removeUnusedFilters(); err != nil {
			return false, err
		}
		if finished, err := done(e); finished || err != nil {
			return false, err
		}
		idleTime := time.Since(lastEvent)
		interval := w.fallbackIntervals.clamp(2 * idleTime)
		if e.needsPolling {
			interval = pollIntervals.clamp(idleTime / 4)
		}
		if stream {
			// A stream runs indefinitely, so its polling is limited to 2% of one CPU.
			interval = min(max(min(interval, pollIntervals.maxInterval), 50*cost), w.fallbackIntervals.maxInterval)
		}
		if hasDeadline && !nearDeadline {
			interval = min(interval, time.Until(collectHintsFrom))
		}
		timer.Reset(interval)
		select {
		case <-s.wake:
			lastEvent = time.Now()
		case <-timer.C:
			requestedAt = w.notifier.clock.Add(1)
		case <-ctx.Done():
			return true, nil
		case <-w.notifier.closed:
			return false, ErrClosed
		}
	}
}
