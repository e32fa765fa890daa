package linux

import (
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/internal/errdefs"
)

// A path lookup below a hung mount blocks its thread until the server responds, and cannot be canceled. The limiter is
// global because the thread limit is per process, and a program may create a backend for each request.
const (
	// maxDirectLookups may run at once without a check. The others first walk their path under the limits below.
	maxDirectLookups = 8
	// maxLookupsPerFilesystem may run at once in a filesystem that has no block device.
	maxLookupsPerFilesystem = 4
	// lookupStallTimeout is how long a full limit may make no progress before further lookups fail at once.
	lookupStallTimeout = 2 * time.Second
)

var lookups lookupLimiter

type lookupLimiter struct {
	directCount atomic.Int32

	mu         sync.Mutex
	semaphores map[lookupKey]*lookupSemaphore
}

// lookupKey identifies a filesystem or, with path, one entry in it.
type lookupKey struct {
	filesystem blockdock.Number
	path       string
}

type lookupSemaphore struct {
	slots chan struct{}
	// userCount counts holders and waiters. The limiter's mutex guards it and lastAcquired.
	userCount    int
	lastAcquired time.Time
}

// limitLookup runs a call that resolves name, unless earlier calls are blocked on the way to it. Ordinarily it costs
// no system call.
func limitLookup[T any](name string, call func() (T, error)) (result T, err error) {
	if lookups.directCount.Add(1) <= maxDirectLookups {
		defer lookups.directCount.Add(-1)
		return call()
	}
	lookups.directCount.Add(-1)
	if err := lookups.walkPath(name); err != nil {
		return result, err
	}
	return call()
}

// walkPath looks up each component of name under the limits of the filesystem that holds it. It fails only if a limit
// has stalled, and leaves other errors to the call that follows.
func (l *lookupLimiter) walkPath(name string) error {
	var st unix.Statx_t
	statPrefix := func(prefix string, flags int) bool {
		_, err := retryOnEINTR(func() (int, error) {
			return 0, unix.Statx(unix.AT_FDCWD, prefix, flags|unix.AT_STATX_DONT_SYNC|unix.AT_NO_AUTOMOUNT, unix.STATX_TYPE, &st)
		})
		return err == nil
	}
	found, prefix := strings.HasPrefix(name, "/") && statPrefix("/", 0), ""
	for component := range strings.FieldsFuncSeq(name, func(r rune) bool { return r == '/' }) {
		if !found {
			break
		}
		prefix += "/" + component
		parent := blockdock.Number{Major: st.Dev_major, Minor: st.Dev_minor}
		lookUpEntry := func() { found = statPrefix(prefix, unix.AT_SYMLINK_NOFOLLOW) }
		admitted := true
		entryAdmitted := l.runLimited(lookupKey{parent, prefix}, 1, func() {
			if parent.Major == 0 {
				admitted = l.runLimited(lookupKey{filesystem: parent}, maxLookupsPerFilesystem, lookUpEntry)
			} else {
				lookUpEntry()
			}
			// A symlink into a hung mount must not use up the limit of the filesystem that holds the symlink.
			if admitted && found && st.Mode&unix.S_IFMT == unix.S_IFLNK {
				found = statPrefix(prefix, 0)
			}
		})
		if !entryAdmitted || !admitted {
			return errdefs.Errorf(blockdock.ErrInProgress, "look up %s: earlier lookups on the way to %s have been blocked for %v; restore that filesystem's server or disk, or force its unmount",
				name, prefix, lookupStallTimeout)
		}
	}
	return nil
}

// runLimited runs call once fewer than limit calls with key are running. It returns false if those have stalled.
func (l *lookupLimiter) runLimited(key lookupKey, limit int, call func()) bool {
	l.mu.Lock()
	semaphore := l.semaphores[key]
	if semaphore == nil {
		if l.semaphores == nil {
			l.semaphores = map[lookupKey]*lookupSemaphore{}
		}
		semaphore = &lookupSemaphore{slots: make(chan struct{}, limit), lastAcquired: time.Now()}
		l.semaphores[key] = semaphore
	}
	semaphore.userCount++
	l.mu.Unlock()
	defer func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		semaphore.userCount--
		if semaphore.userCount == 0 {
			delete(l.semaphores, key)
		}
	}()
	for acquired := false; !acquired; {
		l.mu.Lock()
		remaining := lookupStallTimeout - time.Since(semaphore.lastAcquired)
		l.mu.Unlock()
		select {
		case semaphore.slots <- struct{}{}:
			acquired = true
		case <-time.After(max(remaining, time.Millisecond)):
			if remaining <= 0 && len(semaphore.slots) == limit {
				return false
			}
		}
	}
	defer func() { <-semaphore.slots }()
	l.mu.Lock()
	semaphore.lastAcquired = time.Now()
	l.mu.Unlock()
	call()
	return true
}
