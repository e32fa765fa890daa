package linux

import (
	"context"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/internal/sys"
)

// decoratedLocator applies the tool settings of inner, and starts each tool through the Do of inner's decorator.
type decoratedLocator struct {
	decorator blockdock.Namespace
	inner     sys.ToolLocator
}

func (l decoratedLocator) PlaceTool(name string) (blockdock.Namespace, []string) {
	ns, dirs := l.inner.PlaceTool(name)
	return decoratedNamespace{decorator: l.decorator, inner: ns}, dirs
}

// decoratedNamespace enters inner, which may be nil, from inside decorator.
type decoratedNamespace struct{ decorator, inner blockdock.Namespace }

func (n decoratedNamespace) Do(_ context.Context, fn func() error) error {
	return runInNamespace(n.decorator, func() error { return runInNamespace(n.inner, fn) })
}

// unwrapNamespace returns the namespace that ns finally enters, which is nil for the caller's own.
func unwrapNamespace(ns blockdock.Namespace) blockdock.Namespace {
	if decorated, ok := ns.(decoratedNamespace); ok {
		return decorated.inner
	}
	return ns
}
