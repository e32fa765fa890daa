package sys

import (
	"sync"
	"sync/atomic"
)

// Lazy returns a Backend that calls create on first use. While create fails, each primitive returns its error and the
// next one calls it again. Concurrent first uses each call create, so one that hangs blocks no other.
func Lazy(create func() (Backend, error)) Backend {
	lazy := new(lazyBackend)
	return Intercept(lazy, func(_ Call, do func() error) error {
		if !lazy.ready.Load() {
			backend, err := create()
			if err != nil {
				return err
			}
			lazy.once.Do(func() {
				lazy.Backend = backend
				lazy.ready.Store(true)
			})
		}
		return do()
	})
}

type lazyBackend struct {
	// Backend is nil until ready is set.
	Backend
	once  sync.Once
	ready atomic.Bool
}
