package task

import (
	"errors"
	"sync"
	"time"
)

// SingleFlight runs at most one call per key at a time, and lets other callers wait for its result. Unlike
// x/sync/singleflight it is typed, exposes the running call's name and start time, and keeps nothing per waiter, so
// retries against a call that hangs forever use no memory. The zero value is ready to use.
type SingleFlight[K comparable, T any] struct {
	mu      sync.Mutex
	running map[K]*Flight[T]
}

// Flight is one call of a SingleFlight.
type Flight[T any] struct {
	// Name is the name passed by the caller that started the call.
	Name      string
	StartTime time.Time

	done  chan struct{}
	value T
	err   error
}

// Done returns a channel that is closed when the call has returned and its key is free.
func (f *Flight[T]) Done() <-chan struct{} { return f.done }

// Wait blocks until the call has returned, and returns its result.
func (f *Flight[T]) Wait() (T, error) {
	<-f.done
	return f.value, f.err
}

// Start returns the running call for key. If there is none, it starts fn in a new goroutine and reports started.
func (s *SingleFlight[K, T]) Start(key K, name string, fn func() (T, error)) (flight *Flight[T], started bool) {
	if flight, started = s.register(key, name); started {
		go s.execute(key, flight, fn)
	}
	return flight, started
}

// Run is like Start, but calls fn in the caller's goroutine, so that fn cannot outlive the caller's locks. It does not
// wait for another caller's call.
func (s *SingleFlight[K, T]) Run(key K, name string, fn func() (T, error)) (flight *Flight[T], started bool) {
	if flight, started = s.register(key, name); started {
		s.execute(key, flight, fn)
	}
	return flight, started
}

var errFlightPanicked = errors.New("the shared call panicked")

func (s *SingleFlight[K, T]) register(key K, name string) (flight *Flight[T], created bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if flight = s.running[key]; flight != nil {
		return flight, false
	}
	if s.running == nil {
		s.running = map[K]*Flight[T]{}
	}
	// err keeps this value only if fn does not return.
	flight = &Flight[T]{Name: name, StartTime: time.Now(), done: make(chan struct{}), err: errFlightPanicked}
	s.running[key] = flight
	return flight, true
}

func (s *SingleFlight[K, T]) execute(key K, flight *Flight[T], fn func() (T, error)) {
	defer func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.running, key)
		close(flight.done)
	}()
	flight.value, flight.err = fn()
}
