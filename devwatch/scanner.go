package devwatch

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/internal/errdefs"
	"github.com/blockdock/blockdock/internal/sys"
	"github.com/blockdock/blockdock/internal/task"
)

// inventory is the result of one scan of every device's identity.
type inventory struct {
	// startedAt is the notifier's clock at the start of the scan.
	startedAt uint64

	devices []Identity
	// unreadable holds the devices whose identity could not be read. Any of them may be the selected device.
	unreadable []Entry
	// incomplete is set if a device was being added or removed.
	incomplete bool
	err        error
}

// scanner lets the waits that one event wakes share one scan of sysfs.
type scanner struct {
	scans  task.SingleFlight[struct{}, struct{}]
	latest atomic.Pointer[inventory]
	// identityReads keeps a read that has timed out, so that each unresponsive disk blocks at most one goroutine.
	identityReads task.SingleFlight[Number, Identity]
}

// getInventory returns the result of a scan that started after the trigger of this evaluation.
func (e *evaluation) getInventory() (*inventory, error) {
	triggerTime, s := e.lastTriggerTime(), &e.watcher.scanner
	for {
		if latest := s.latest.Load(); latest != nil && latest.startedAt > triggerTime {
			return latest, latest.err
		}
		scan, _ := s.scans.Run(struct{}{}, "scan sysfs", func() (struct{}, error) {
			s.latest.Store(e.watcher.scanDevices())
			return struct{}{}, nil
		})
		<-scan.Done()
	}
}

// lastTriggerTime returns the notifier's clock at the latest event or request that this evaluation must reflect.
func (e *evaluation) lastTriggerTime() uint64 {
	if e.subscription == nil {
		return e.requestedAt
	}
	return max(e.requestedAt, e.subscription.notifiedAt.Load())
}

func (w *Watcher) scanDevices() *inventory {
	i := &inventory{startedAt: w.notifier.clock.Add(1)}
	numbers, err := w.sysfs.ListNumbers()
	if err != nil {
		i.err = errdefs.Errorf(blockdock.ErrUnreadable, "list block devices: %w; check that sysfs is mounted at %s", err, w.sysfs.Root)
	}
	for _, number := range numbers {
		switch identity, err := w.readIdentity(number); {
		case err == nil:
			i.devices = append(i.devices, identity)
		case sys.IsGone(err):
			i.incomplete = true
		default:
			i.unreadable = append(i.unreadable, newUnreadableEntry("device "+number.String(), err))
		}
	}
	return i
}

// identityTimeout is how long one disk may delay a scan.
const identityTimeout = 2 * time.Second

var errIdentityTimeout = fmt.Errorf("reading the serial timed out after %s; check the disk's backing storage", identityTimeout)

// readIdentity reads a device's identity with a timeout, because virtio queries the disk itself for its serial. After a
// timeout, calls for that disk fail immediately until the blocked read returns.
func (w *Watcher) readIdentity(number Number) (Identity, error) {
	read := func() (identity Identity, err error) {
		err = task.RunInNamespace(context.Background(), w.namespace, func(context.Context) (err error) {
			identity, err = w.sysfs.Identity(number)
			return err
		})
		return identity, err
	}
	if number.Major == loopMajor {
		return read()
	}
	flight, started := w.scanner.identityReads.Start(number, "read identity", read)
	if !started { // Scans are sequential, so the running read has timed out in an earlier scan.
		return Identity{}, errIdentityTimeout
	}
	select {
	case <-flight.Done():
		return flight.Wait()
	case <-time.After(identityTimeout):
		return Identity{}, errIdentityTimeout
	}
}
