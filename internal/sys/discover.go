package sys

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"runtime"
	"sync/atomic"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/internal/errdefs"
)

// discoveryQuery asks which of this module's Namespaces is behind a decorator. It travels both in Do's context and as
// fn's error, so a decorator may drop either one.
type discoveryQuery struct {
	answer atomic.Pointer[blockdock.Namespace]
}

func (*discoveryQuery) Error() string {
	return "blockdock backend discovery (not a failure; Namespace.Do must return this error)"
}

type discoveryKey struct{}

// Discover returns the Namespace that ns decorates, if that one calls AnswerDiscovery. It returns nil if there is none,
// which means that ns enters real namespaces by itself. It calls ns.Do once, so it can block.
func Discover(ns blockdock.Namespace) (blockdock.Namespace, error) {
	var (
		query          discoveryQuery
		ran, decorated atomic.Bool
	)
	err := ns.Do(context.WithValue(context.Background(), discoveryKey{}, &query), func() error {
		if query.answer.Load() != nil {
			return nil
		}
		decorated.Store(isInsideAnsweringDo())
		ran.Store(true)
		return &query
	})
	switch answer := query.answer.Load(); {
	case answer != nil:
		return *answer, nil
	case errors.Is(err, &query) && !decorated.Load():
		return nil, nil
	case err != nil && !ran.Load():
		return nil, fmt.Errorf("enter Namespace %T: %w", ns, err)
	}
	return nil, errdefs.Errorf(blockdock.ErrInvalid,
		"cannot identify the host behind Namespace %T: Do must call fn and return fn's error, and a decorator must pass on ctx or an fn that returns that error", ns)
}

// AnswerDiscovery lets Discover find ns behind decorators. The Do method of a Provider or ToolLocator calls it first,
// and runs the returned function instead of fn.
func AnswerDiscovery(ctx context.Context, ns blockdock.Namespace, fn func() error) func() error {
	if query, ok := ctx.Value(discoveryKey{}).(*discoveryQuery); ok {
		query.setAnswer(ns)
	}
	return func() error { return callAndAnswer(ns, fn) }
}

func (q *discoveryQuery) setAnswer(ns blockdock.Namespace) { q.answer.CompareAndSwap(nil, &ns) }

func callAndAnswer(ns blockdock.Namespace, fn func() error) error {
	err := fn()
	if query, ok := errors.AsType[*discoveryQuery](err); ok {
		query.setAnswer(ns)
		return nil
	}
	return err
}

// isInsideAnsweringDo reports whether callAndAnswer is on the stack, between the caller and Discover. A decorator that
// drops the context and also returns fn's error around the inner Do delivers no query. Without this check it would be
// taken for a real namespace, and calls meant for a fake host would reach the real one.
func isInsideAnsweringDo() bool {
	funcName := func(fn any) string { return runtime.FuncForPC(reflect.ValueOf(fn).Pointer()).Name() }
	callers := make([]uintptr, 256)
	frames := runtime.CallersFrames(callers[:runtime.Callers(0, callers)])
	for {
		frame, more := frames.Next()
		if frame.Function == funcName(callAndAnswer) {
			return true
		}
		if frame.Function == funcName(Discover) || !more {
			return false
		}
	}
}
