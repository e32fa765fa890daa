package lvmfixture

import (
	"context"
	"os"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/internal/sys"
)

// Spy is a Namespace that records the lvm commands run on a backend, and passes every call through an interceptor.
type Spy struct {
	// BeforeRun, if set, is called before each program starts.
	BeforeRun func(context.Context, blockdock.Command)
	// EditOutput, if set, may change the output of each program.
	EditOutput func(blockdock.Command, *blockdock.Output)

	backend     sys.Backend
	mu          sync.Mutex
	commands    []string
	interceptor sys.Interceptor
}

// NewSpy returns a Spy on backend, with no interceptor.
func NewSpy(backend sys.Backend) *Spy { return &Spy{backend: backend} }

// Do calls fn in the caller's namespaces.
func (s *Spy) Do(_ context.Context, fn func() error) error { return fn() }

// Machine implements sys.Provider.
func (s *Spy) Machine() sys.Backend {
	return sys.Intercept(runHooks{s.backend, s}, func(call sys.Call, do func() error) error {
		s.mu.Lock()
		if call.Op == "Run" {
			s.commands = append(s.commands, call.Args[1])
		}
		interceptor := s.interceptor
		s.mu.Unlock()
		if interceptor == nil {
			return do()
		}
		return interceptor(call, do)
	})
}

// runHooks is a backend that calls a Spy's BeforeRun and EditOutput.
type runHooks struct {
	sys.Backend
	spy *Spy
}

func (h runHooks) Run(ctx context.Context, cmd blockdock.Command) (blockdock.Output, error) {
	if h.spy.BeforeRun != nil {
		h.spy.BeforeRun(ctx, cmd)
	}
	out, err := h.Backend.Run(ctx, cmd)
	if h.spy.EditOutput != nil {
		h.spy.EditOutput(cmd, &out)
	}
	return out, err
}

// Intercept replaces the interceptor. Nil removes it.
func (s *Spy) Intercept(interceptor sys.Interceptor) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.interceptor = interceptor
}

// RunOnceBefore sets an interceptor that runs action before the first call that matches, and then removes itself.
func (s *Spy) RunOnceBefore(matches func(sys.Call) bool, action func()) {
	s.Intercept(func(call sys.Call, do func() error) error {
		if matches(call) {
			s.Intercept(nil)
			action()
		}
		return do()
	})
}

// FailFrom sets an interceptor that fails the first call whose operation or arguments include word, and every later
// call, with os.ErrProcessDone. That leaves on disk what a crash at that point would.
func (s *Spy) FailFrom(word string) {
	var crashed atomic.Bool
	s.Intercept(func(call sys.Call, do func() error) error {
		if call.Op == word || slices.Contains(call.Args, word) {
			crashed.Store(true)
		}
		if crashed.Load() {
			return os.ErrProcessDone
		}
		return do()
	})
}

// TakeCommands returns the names of the lvm commands that were run since it was last called.
func (s *Spy) TakeCommands() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	commands := s.commands
	s.commands = nil
	return commands
}
