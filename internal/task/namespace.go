package task

import (
	"context"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/internal/sys"
)

// RunInNamespace runs fn with one entry into ns, instead of one per primitive, if ns is sys.Reentrant. On a busy machine
// an entry costs many times as much as a system call.
//
// fn must not call user code (a Source, logger or hook), which expects its own namespace. Steps are reported to the
// observer after fn returns.
func RunInNamespace(ctx context.Context, ns blockdock.Namespace, fn func(context.Context) error) error {
	if _, isReentrant := ns.(sys.Reentrant); !isReentrant {
		return fn(ctx)
	}
	if o, observed := ctx.Value(observerKey{}).(observer); observed {
		var steps []blockdock.Step
		ctx = WithObserver(ctx, o.volume, func(step blockdock.Step) { steps = append(steps, step) })
		defer func() {
			for _, step := range steps {
				o.report(step)
			}
		}()
	}
	// Like a primitive, fn is never abandoned: Call ends the caller's wait.
	return ns.Do(context.Background(), func() error { return fn(ctx) })
}

// CallInNamespace is RunInNamespace for a function with a result.
func CallInNamespace[T any](ctx context.Context, ns blockdock.Namespace, fn func(context.Context) (T, error)) (T, error) {
	if _, isReentrant := ns.(sys.Reentrant); !isReentrant {
		return fn(ctx) // This avoids allocating the closure below.
	}
	var result T
	err := RunInNamespace(ctx, ns, func(ctx context.Context) (err error) {
		result, err = fn(ctx)
		return err
	})
	return result, err
}
