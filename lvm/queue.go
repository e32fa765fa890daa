package lvm

import (
	"context"
	"slices"
	"strings"
	"sync"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/internal/errdefs"
	"github.com/blockdock/blockdock/internal/sys"
)

const (
	// maxConcurrentChanges lets one lvm start up while another holds lvm's group lock. More would only wait on that
	// lock, and that wait cannot be canceled.
	maxConcurrentChanges = 2
	// maxBatchSize bounds how long one command holds lvm's group lock.
	maxBatchSize = 32
)

// queue limits a group's concurrent changes. Waiting commands that differ only in their volume are batched into one
// invocation of lvm.
type queue struct {
	semaphore chan struct{}

	mu      *sync.Mutex
	waiting map[string][]*waiter
}

type waiter struct {
	volume string
	// locks are inherited by the batch's lvm process, which holds them if this process dies.
	locks []blockdock.Lock
	// batchResult receives whether the batch succeeded, if another waiter included this one in its batch.
	batchResult chan bool
}

func newQueue() queue {
	return queue{semaphore: make(chan struct{}, maxConcurrentChanges), mu: new(sync.Mutex), waiting: map[string][]*waiter{}}
}

// runQueued runs a write command through the queue.
func (g *Group) runQueued(ctx context.Context, s *groupState, c command) error {
	if !c.batchable {
		return g.runUnbatched(ctx, s, c)
	}
	last := len(c.args) - 1
	key := strings.Join(slices.Concat(c.args[:last], s.scope.Devices), "\x00")
	self := g.queue.enqueue(key, c.args[last], sys.HeldLocks(ctx))
	select {
	case g.queue.semaphore <- struct{}{}:
		others, isLeader := g.queue.dequeue(key, self, maxBatchSize-1)
		if isLeader {
			err := g.runBatch(ctx, s, c, others)
			<-g.queue.semaphore
			for _, other := range others {
				other.batchResult <- err == nil
			}
			if err == nil || len(others) == 0 {
				return err
			}
			return g.runUnbatched(ctx, s, c)
		}
		<-g.queue.semaphore
	case succeeded := <-self.batchResult:
		self.batchResult <- succeeded
	case <-ctx.Done():
		if _, removed := g.queue.dequeue(key, self, 0); removed {
			return g.newQueueTimeoutError(ctx, c)
		}
	}
	// The volume stays locked until the batch ends. If the batch failed, each waiter reruns its own command.
	if <-self.batchResult {
		return nil
	}
	return g.runUnbatched(ctx, s, c)
}

func (g *Group) runBatch(ctx context.Context, s *groupState, c command, others []*waiter) error {
	for _, other := range others {
		c = c.withArgs(other.volume)
		for _, lock := range other.locks {
			ctx = sys.WithLock(ctx, lock)
		}
	}
	_, err := g.host.tool.run(ctx, s.scope.Devices, c)
	return err
}

func (g *Group) runUnbatched(ctx context.Context, s *groupState, c command) error {
	select {
	case g.queue.semaphore <- struct{}{}:
		defer func() { <-g.queue.semaphore }()
	case <-ctx.Done():
		return g.newQueueTimeoutError(ctx, c)
	}
	_, err := g.host.tool.run(ctx, s.scope.Devices, c)
	return err
}

func (g *Group) newQueueTimeoutError(ctx context.Context, c command) error {
	return errdefs.ContextErrorf(ctx, ErrInProgress, "%s is queued behind other changes to group %s; retry later", c.args[0], g.name)
}

func (q queue) enqueue(key, volume string, locks []blockdock.Lock) *waiter {
	q.mu.Lock()
	defer q.mu.Unlock()
	w := &waiter{volume: volume, locks: locks, batchResult: make(chan bool, 1)}
	q.waiting[key] = append(q.waiting[key], w)
	return w
}

// dequeue removes self and up to maxCount other waiters. It returns false if another waiter's batch already includes
// self.
func (q queue) dequeue(key string, self *waiter, maxCount int) (others []*waiter, removed bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	i := slices.Index(q.waiting[key], self)
	if i < 0 {
		return nil, false
	}
	rest := slices.Delete(q.waiting[key], i, i+1)
	n := min(maxCount, len(rest))
	q.waiting[key] = slices.Clone(rest[n:])
	if n == len(rest) {
		delete(q.waiting, key)
	}
	return rest[:n], true
}
