package mount

import (
	"context"
	"sync"

	"github.com/blockdock/blockdock/internal/errdefs"
)

// maxCallsPerDevice limits the concurrent calls on one device. Two allow a probe during a format or a check.
const maxCallsPerDevice = 2

// deviceSlots bounds the threads that a hung device blocks. A system call cannot be canceled, but a wait for a slot
// can.
type deviceSlots struct {
	mu       sync.Mutex
	byNumber map[Number]*deviceSemaphore
}

type deviceSemaphore struct {
	slots chan struct{}
	// userCount includes the calls that wait.
	userCount int
}

// acquire waits for a slot of the device with the given number. name appears in the error.
func (d *deviceSlots) acquire(ctx context.Context, number Number, name string) (release func(), err error) {
	d.mu.Lock()
	semaphore := d.byNumber[number]
	if semaphore == nil {
		if d.byNumber == nil {
			d.byNumber = map[Number]*deviceSemaphore{}
		}
		semaphore = &deviceSemaphore{slots: make(chan struct{}, maxCallsPerDevice)}
		d.byNumber[number] = semaphore
	}
	semaphore.userCount++
	d.mu.Unlock()

	removeUser := func() {
		d.mu.Lock()
		defer d.mu.Unlock()
		semaphore.userCount--
		if semaphore.userCount == 0 {
			delete(d.byNumber, number)
		}
	}
	select {
	case semaphore.slots <- struct{}{}:
		return func() {
			<-semaphore.slots
			removeUser()
		}, nil
	case <-ctx.Done():
		removeUser()
		return nil, errdefs.ContextErrorf(ctx, ErrInProgress, "%d earlier calls on %s have not returned; check whether the device is suspended or has lost its paths, and retry", maxCallsPerDevice, name)
	}
}
