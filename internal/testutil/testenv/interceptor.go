package testenv

import (
	"context"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/internal/sys"
	"github.com/blockdock/blockdock/internal/sys/linux"
)

type provider struct{ backend sys.Backend }

func (p provider) Machine() sys.Backend { return p.backend }

func (p provider) Do(ctx context.Context, fn func() error) error {
	return sys.AnswerDiscovery(ctx, p, fn)()
}

// WithInterceptor returns a namespace that wraps each backend method of ns with interceptor.
func WithInterceptor(ns blockdock.Namespace, interceptor sys.Interceptor) blockdock.Namespace {
	return provider{sys.Intercept(linux.BackendFor(ns), interceptor)}
}
