// Package task applies deadlines to operations that can block in the kernel forever.
//
// Every public call wraps its body in Run or Call. The outermost one runs the body in a new goroutine and returns when
// the context ends; the body continues, holding its locks, until its system call or tool returns. Nested calls run
// inline, so nothing that they start outlives those locks.
package task

import (
	"context"
	"fmt"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/internal/errdefs"
)

const (
	// DefaultTimeout bounds a call whose context has no deadline. It is kubelet's own limit for a CSI call.
	DefaultTimeout = 2 * time.Minute
	// gracePeriod lets the body return its own error, which is more specific than "deadline exceeded".
	gracePeriod = 100 * time.Millisecond
)

// job is the state of a running body, from which a caller that times out builds its error.
type job struct {
	failure atomic.Pointer[error]
	// settled is set by whichever comes first: a panic in the body, or the caller's timeout.
	settled atomic.Bool

	mu   sync.Mutex
	step string
}

// swapStep sets the name of the current step and returns the previous one.
func (j *job) swapStep(step string) (previous string) {
	j.mu.Lock()
	defer j.mu.Unlock()
	previous, j.step = j.step, step
	return previous
}

func (j *job) describeState() string {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.step == "" {
		return "running"
	}
	return `in step "` + j.step + `"`
}

type result[T any] struct {
	value T
	err   error
	// panicMessage is the body's panic, with its stack.
	panicMessage string
}

func (r result[T]) unpack() (T, error) {
	if r.panicMessage != "" {
		panic(r.panicMessage)
	}
	return r.value, r.err
}

type jobKey struct{}

func getJob(ctx context.Context) *job {
	j, _ := ctx.Value(jobKey{}).(*job)
	return j
}

// Call runs body and returns its result, or an error that matches blockdock.ErrInProgress if ctx ends first. timeout
// applies when ctx has no deadline, and zero means DefaultTimeout. operation names the call in errors, as in "mount /a".
// A panic in body propagates to a caller that is still waiting.
func Call[T any](ctx context.Context, timeout time.Duration, operation string, body func(context.Context) (T, error)) (T, error) {
	var zero T
	if ctx.Err() != nil {
		return zero, errdefs.ContextErrorf(ctx, nil, "%s: not started", operation)
	}
	if getJob(ctx) != nil {
		return body(ctx)
	}
	ctx, cancel := WithDefaultTimeout(ctx, timeout)
	defer cancel()

	running, done := new(job), make(chan result[T], 1)
	go func() {
		growStack()
		defer func() {
			if cause := recover(); cause != nil {
				panicMessage := fmt.Sprintf("%v\n\n%s", cause, debug.Stack())
				if running.settled.Swap(true) {
					panic(panicMessage)
				}
				done <- result[T]{panicMessage: panicMessage}
			}
		}()
		value, err := body(context.WithValue(ctx, jobKey{}, running))
		done <- result[T]{value: value, err: err}
	}()
	select {
	case r := <-done:
		return r.unpack()
	case <-ctx.Done():
	}
	select {
	case r := <-done:
		return r.unpack()
	case <-time.After(gracePeriod):
	}
	if running.settled.Swap(true) {
		return (<-done).unpack()
	}
	if failure := running.failure.Load(); failure != nil {
		return zero, errdefs.ContextErrorf(ctx, blockdock.ErrInProgress, "%w; cleanup continues in the background", *failure)
	}
	return zero, errdefs.ContextErrorf(ctx, blockdock.ErrInProgress, "%s: still %s; the operation continues in the background; retry later", operation, running.describeState())
}

// WithDefaultTimeout gives ctx a deadline unless it has one. A timeout of zero means DefaultTimeout.
func WithDefaultTimeout(ctx context.Context, timeout time.Duration) (context.Context, context.CancelFunc) {
	if _, bounded := ctx.Deadline(); bounded {
		return ctx, func() {}
	}
	if timeout <= 0 {
		timeout = DefaultTimeout
	}
	return context.WithTimeout(ctx, timeout)
}

// Run is Call for a body without a result.
func Run(ctx context.Context, timeout time.Duration, operation string, body func(context.Context) error) error {
	_, err := Call(ctx, timeout, operation, func(ctx context.Context) (struct{}, error) { return struct{}{}, body(ctx) })
	return err
}

// WithoutJob returns a context in which Run starts a new goroutine again. Use it only for read-only operations, since an
// abandoned body outlives the caller's locks.
func WithoutJob(ctx context.Context) context.Context {
	return context.WithValue(ctx, jobKey{}, (*job)(nil))
}

// WithUndoTimeout returns a context for cleanup after a failure. It stays valid after ctx has ended.
func WithUndoTimeout(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.WithoutCancel(ctx), 30*time.Second)
}

// RecordFailure records the error that triggers a cleanup, so that a caller that times out during the cleanup still gets
// the cause.
func RecordFailure(ctx context.Context, cause error) {
	if running := getJob(ctx); running != nil {
		running.failure.Store(&cause)
	}
}
