// Package lock provides named locks that are exclusive across goroutines and processes.
//
// Each name is a byte range in one of a few empty files, so there is nothing to clean up.
package lock

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"syscall"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/internal/errdefs"
	"github.com/blockdock/blockdock/internal/sys"
	"github.com/blockdock/blockdock/internal/task"
)

// fileCount is above one because the kernel walks all of a file's locks in each call.
const fileCount = 16

// Set is the locks of one directory.
type Set struct {
	backend sys.Backend
	dir     string
	files   [fileCount]string

	mu sync.Mutex
	// queues holds the waiters for each lock that this process holds, for immediate handoff. Waiters in other processes
	// poll.
	queues map[string][]chan struct{}
}

// NewSet returns the locks stored in dir, which is created on first use.
func NewSet(backend sys.Backend, dir string) *Set {
	s := &Set{backend: backend, dir: dir, queues: map[string][]chan struct{}{}}
	for i := range s.files {
		s.files[i] = dir + "/" + strconv.FormatInt(int64(i), 16)
	}
	return s
}

// Acquire waits for the lock called name, such as "volume pvc-1". Programs that run under the returned context keep the
// lock if this process dies. If ctx ends first, the error matches blockdock.ErrInProgress.
func (s *Set) Acquire(ctx context.Context, name string) (context.Context, func(), error) {
	if granted := s.enqueue(name); granted != nil {
		select {
		case <-granted:
		case <-ctx.Done():
			if !s.dequeue(name, granted) {
				s.releaseToNext(name)
			}
			return nil, nil, newLockHeldError(ctx, name)
		}
	}
	sum := sha256.Sum256([]byte(name))
	file, slot := s.files[sum[8]%fileCount], int64(binary.BigEndian.Uint64(sum[:])>>2)
	lock, err := Wait(ctx, name, func() (blockdock.Lock, error) { return s.tryLock(file, slot) })
	if err != nil {
		s.releaseToNext(name)
		return nil, nil, err
	}
	return sys.WithLock(context.WithValue(ctx, heldNameKey(name), true), lock), func() {
		lock.Unlock()
		s.releaseToNext(name)
	}, nil
}

type heldNameKey string

// IsHeld reports whether ctx descends from an Acquire of name.
func IsHeld(ctx context.Context, name string) bool { return ctx.Value(heldNameKey(name)) != nil }

// Wait calls tryLock until it returns anything but EAGAIN, or ctx ends.
func Wait(ctx context.Context, name string, tryLock func() (blockdock.Lock, error)) (blockdock.Lock, error) {
	var lock blockdock.Lock
	acquired, err := task.Poll(ctx, 0, func() (_ bool, err error) {
		if lock, err = tryLock(); errors.Is(err, syscall.EAGAIN) {
			return false, nil
		}
		return err == nil, err
	})
	switch {
	case err != nil:
		return nil, fmt.Errorf("lock %s: %w", name, err)
	case !acquired:
		return nil, newLockHeldError(ctx, name)
	case ctx.Err() != nil: // The caller has returned, and may since have run the inverse operation.
		lock.Unlock()
		return nil, errdefs.ContextErrorf(ctx, blockdock.ErrInProgress, "lock %s: the context ended before the lock was acquired; retry", name)
	}
	return lock, nil
}

func newLockHeldError(ctx context.Context, name string) error {
	return errdefs.ContextErrorf(ctx, blockdock.ErrInProgress, "an earlier call, or a tool that it started, is still working on %s; retry later", name)
}

func (s *Set) tryLock(file string, slot int64) (blockdock.Lock, error) {
	lock, err := s.backend.TryLock(file, slot)
	if !errors.Is(err, syscall.ENOENT) {
		return lock, err
	}
	if err := sys.MkdirAll(s.backend, s.dir, 0o700); err != nil {
		return nil, err
	}
	// Create all files now, so that no later call needs free disk space.
	for _, lockFile := range s.files {
		if lock, err = s.backend.TryLock(lockFile, slot); err != nil {
			return nil, err
		}
		lock.Unlock()
	}
	return s.backend.TryLock(file, slot)
}

// enqueue returns a channel that is closed when the caller reaches the head of the queue, or nil if the queue was empty.
func (s *Set) enqueue(name string) (granted chan struct{}) {
	s.mu.Lock()
	defer s.mu.Unlock()
	waiters, isHeld := s.queues[name]
	if isHeld {
		granted = make(chan struct{})
		waiters = append(waiters, granted)
	}
	s.queues[name] = waiters
	return granted
}

// dequeue removes a waiter. It returns false if the waiter has already reached the head of the queue.
func (s *Set) dequeue(name string, granted chan struct{}) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	i := slices.Index(s.queues[name], granted)
	if i >= 0 {
		s.queues[name] = slices.Delete(s.queues[name], i, i+1)
	}
	return i >= 0
}

// releaseToNext wakes the next waiter for name, if there is one.
func (s *Set) releaseToNext(name string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if waiters := s.queues[name]; len(waiters) > 0 {
		close(waiters[0])
		s.queues[name] = waiters[1:]
	} else {
		delete(s.queues, name)
	}
}
