// Package linux implements internal/sys with Linux system calls.
package linux

import (
	"context"
	"sync/atomic"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/internal/errdefs"
	"github.com/blockdock/blockdock/internal/sys"
)

// BackendFor returns the host as seen from ns, or from the caller's own namespaces if ns is nil. It never blocks: the
// backend behind a decorator is discovered on first use. On other systems than Linux, every primitive of a real host
// fails with errors.ErrUnsupported.
func BackendFor(ns blockdock.Namespace) sys.Backend {
	if provider, ok := ns.(sys.Provider); ok {
		return provider.Machine()
	}
	if ns == nil {
		return newBackend(nil, nil)
	}
	OpenProc()
	locator, isLocator := ns.(sys.ToolLocator)
	if _, isReentrant := ns.(sys.Reentrant); isLocator && isReentrant { // An undecorated *nsenter.Namespace.
		return newBackend(ns, locator)
	}
	return sys.Lazy(func() (sys.Backend, error) { return discoverBackend(ns) })
}

// discoverBackend returns the backend of the Namespace that ns decorates, with each primitive passing through ns.Do.
func discoverBackend(ns blockdock.Namespace) (sys.Backend, error) {
	inner, err := sys.Discover(ns)
	if err != nil {
		return nil, err
	}
	if provider, ok := inner.(sys.Provider); ok {
		return sys.Intercept(provider.Machine(), newEnterInterceptor(ns)), nil
	}
	if locator, ok := ns.(sys.ToolLocator); ok {
		return newBackend(ns, locator), nil
	}
	if locator, ok := inner.(sys.ToolLocator); ok {
		return newBackend(ns, decoratedLocator{decorator: ns, inner: locator}), nil
	}
	return newBackend(ns, nil), nil
}

// newEnterInterceptor returns an Interceptor that runs each primitive in ns.
func newEnterInterceptor(ns blockdock.Namespace) sys.Interceptor {
	return func(call sys.Call, do func() error) error {
		if call.UsesDescriptor {
			return do()
		}
		return runInNamespace(ns, do)
	}
}

// runInNamespace calls fn in ns, which may be nil. It never abandons fn: internal/task ends the caller's wait, and
// keeps the locks until fn returns. It succeeds only if fn did, even if a decorator skips fn or discards its error.
func runInNamespace(ns blockdock.Namespace, fn func() error) error {
	if ns == nil {
		return fn()
	}
	var result atomic.Pointer[error]
	if err := ns.Do(context.Background(), func() error {
		err := fn()
		result.Store(&err)
		return err
	}); err != nil {
		return err
	}
	if err := result.Load(); err != nil {
		return *err
	}
	return errdefs.Errorf(blockdock.ErrInvalid, "the Do method of Namespace %T returned nil before fn had run", ns)
}
