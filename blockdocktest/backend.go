package blockdocktest

import (
	"context"
	"errors"
	"slices"
	"syscall"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/internal/sys"
)

// errCrashed is the result of every call that a process makes after a crash.
var errCrashed = errors.New("the fake host has crashed or rebooted since this Node, System or Watcher was created; create a new one")

// Model implements fake.ModelOf.
func (p *processBackend) Model() sys.Backend { return p.host.model }

// ChangeCount implements fake.CountChanges.
func (p *processBackend) ChangeCount() int {
	p.host.mu.Lock()
	defer p.host.mu.Unlock()
	return p.host.changeCount
}

// EndHangs implements fake.EndHangs.
func (p *processBackend) EndHangs() {
	h := p.host
	h.mu.Lock()
	hanging := slices.ContainsFunc(h.rules, func(r *faultRule) bool { return r.released != nil })
	h.mu.Unlock()
	if hanging {
		h.Crash()
	}
}

// processBackend is the backend of a process on the host. It logs calls and injects faults, and fails every call after
// the next crash.
type processBackend struct {
	sys.Backend
	host    *Host
	view    *namespaceView
	crashed <-chan struct{}
}

func (h *Host) newProcessBackend(v *namespaceView) *processBackend {
	h.mu.Lock()
	defer h.mu.Unlock()
	p := &processBackend{host: h, view: v, crashed: h.crashed}
	p.Backend = p.interceptCalls(context.Background())
	return p
}

// interceptCalls returns a backend that logs calls and injects faults. Its blocked calls return when ctx is done.
func (p *processBackend) interceptCalls(ctx context.Context) sys.Backend {
	return sys.Intercept(p.view, func(call sys.Call, do func() error) (err error) {
		select {
		case <-p.crashed:
			return errCrashed
		default:
		}
		if r := p.host.recordCall(call); r != nil {
			err = p.injectFault(ctx, r, call, do)
		} else {
			err = do()
		}
		if isLogged(call) {
			p.host.mu.Lock()
			defer p.host.mu.Unlock()
			p.host.lastCallBusy = errors.Is(err, syscall.EBUSY)
		}
		return err
	})
}

func (p *processBackend) injectFault(ctx context.Context, r *faultRule, call sys.Call, do func() error) error {
	if r.After {
		if err := do(); err != nil {
			return err
		}
	}
	if r.released != nil {
		select {
		case <-r.released:
		case <-p.crashed:
		case <-ctx.Done():
			return newKilledError(ctx, call.Args[0])
		}
		select {
		case <-p.crashed:
			return errCrashed
		default:
		}
	}
	if err := r.injectedError(call); err != nil || r.After {
		return err
	}
	return do()
}

func (p *processBackend) Run(ctx context.Context, cmd blockdock.Command) (blockdock.Output, error) {
	if cmd.Interruptible {
		return p.interceptCalls(ctx).Run(ctx, cmd)
	}
	return p.Backend.Run(ctx, cmd)
}

func (p *processBackend) MountWithHelper(ctx context.Context, r sys.HelperRequest) error {
	return p.interceptCalls(ctx).MountWithHelper(ctx, r)
}
