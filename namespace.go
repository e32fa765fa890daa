package blockdock

import "context"

// Namespace runs a function in other Linux namespaces, as the result of nsenter.Open does. Nil means the caller's own.
//
// A Namespace may be wrapped in a decorator, for example to add tracing. The decorator keeps what it wraps: a fake host
// stays fake, and an nsenter.Namespace keeps its tool settings. Every operation that needs the namespaces passes through
// the decorator's Do, so a decorated nsenter.Namespace is entered more often than a plain one.
//
// To find what is wrapped, each consumer (a Node, a Watcher, ...) calls Do once more on first use, with a context value
// and an fn that may return a sentinel error. A decorator must therefore always call the Do of the same Namespace, and
// pass it either a context derived from ctx or a function that returns fn's error. Otherwise every operation fails with
// [ErrInvalid]. A Do that calls no other Namespace's Do operates on the real host.
//
// A decorator should embed this interface. One that embeds a concrete type, such as *blockdocktest.Host, also keeps
// its backend, but inherits methods through which operations bypass its Do.
type Namespace interface {
	// Do calls fn on a thread inside the namespaces and returns fn's error, which it may wrap with %w. Goroutines that
	// fn starts are outside the namespaces.
	Do(ctx context.Context, fn func() error) error
}
