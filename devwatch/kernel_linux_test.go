package devwatch_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/devwatch"
	"github.com/blockdock/blockdock/internal/sys"
	"github.com/blockdock/blockdock/internal/sys/linux"
	"github.com/blockdock/blockdock/internal/testutil/testenv"
)

const timeout = 30 * time.Second

// copiedDev is a private device root that holds the node of one loop device.
type copiedDev struct {
	tb   testing.TB
	root string
	// name is the loop device's kernel name, and node is its copy in root.
	name, node string
}

func newCopiedDev(tb testing.TB) copiedDev {
	dev := copiedDev{tb: tb, root: testenv.Mkdir(tb, testenv.NewTmpfsDir(tb), "dev")}
	dev.node = dev.copyNode(testenv.NewLoop(tb, 1<<20))
	dev.name = filepath.Base(dev.node)
	return dev
}

func (d copiedDev) copyNode(original string) string {
	var st unix.Stat_t
	require.NoError(d.tb, unix.Stat(original, &st))
	node := filepath.Join(d.root, filepath.Base(original))
	require.NoError(d.tb, unix.Mknod(node, st.Mode, int(st.Rdev)))
	return node
}

func (d copiedDev) createSymlink(target, name string) {
	testenv.Mkdir(d.tb, d.root, filepath.Dir(name))
	require.NoError(d.tb, os.Symlink(target, filepath.Join(d.root, name)))
}

func (d copiedDev) newWatcher() *devwatch.Watcher {
	return newWatcher(d.tb, devwatch.Config{Root: d.root, Timeout: timeout, Namespace: testenv.Namespace(d.tb)})
}

// countInotifyUsage counts this process's inotify instances and their watches.
func countInotifyUsage(tb testing.TB) (instances, watches int) {
	descriptors, err := os.ReadDir("/proc/self/fd")
	require.NoError(tb, err)
	for _, fd := range descriptors {
		if target, _ := os.Readlink("/proc/self/fd/" + fd.Name()); target == "anon_inode:inotify" {
			info, _ := os.ReadFile("/proc/self/fdinfo/" + fd.Name()) // It may just have been closed.
			instances, watches = instances+1, watches+bytes.Count(info, []byte("inotify wd:"))
		}
	}
	return instances, watches
}

func requireWatches(tb testing.TB, expected int) {
	tb.Helper()
	require.EventuallyWithT(tb, func(c *assert.CollectT) {
		_, watches := countInotifyUsage(tb)
		assert.Equal(c, expected, watches)
	}, timeout, time.Millisecond)
}

func TestSymlinksResolveInsideRoot(t *testing.T) {
	dev, outside := newCopiedDev(t), testenv.NewTmpfsDir(t)
	dev.createSymlink("../../"+dev.name, "disk/by-id/relative")
	dev.createSymlink("/dev/"+dev.name, "disk/by-id/absolute")
	dev.createSymlink("/dev/disk/by-id/relative", "chained")
	dev.createSymlink("/dev/disk/by-id", "directory")
	dev.createSymlink("../dev/"+dev.name, "roundabout")
	dev.createSymlink(dev.node, "local")
	require.NoError(t, os.Symlink("/dev/chained", outside+"/a"))
	w := dev.newWatcher()
	for _, name := range []string{
		byID + "relative", byID + "absolute", "/dev/chained", "/dev/directory/absolute", "/dev/directory/../../chained", "/dev/roundabout",
		"/dev/local", dev.root + "/chained", outside + "/a",
	} {
		device := requireFinds(t, w, devwatch.Path(name), dev.node)
		require.EqualValues(t, 1<<20, device.Size)
		require.Contains(t, device.ID, "loop:")
		require.Equal(t, device, requireFinds(t, w, devwatch.Same(device), dev.node))
	}
	requireFinds(t, w, devwatch.Glob("/dev/dir*/*"), dev.node)

	dev.createSymlink(outside+"/a", "escape")
	_, err := w.Wait(t.Context(), devwatch.Path("/dev/escape"))
	requireErrorContains(t, err, devwatch.ErrInvalid, "outside the device root")
	instances, _ := countInotifyUsage(t)
	require.Zero(t, instances, "no wait had to block")
}

func TestStaticDevCopyDiagnosis(t *testing.T) {
	dev := newCopiedDev(t)
	w, late := dev.newWatcher(), testenv.NewLoop(t, 1<<20)
	dev.createSymlink(late, "disk/by-id/late")
	for _, name := range []string{late, byID + "late"} {
		_, err := w.Find(t.Context(), devwatch.Path(name))
		requireErrorContains(t, err, devwatch.ErrNotFound, "the kernel has this disk as "+filepath.Base(late), "tmpfs, not devtmpfs")
	}
	done := startWait(t.Context(), w, devwatch.Path(byID+"late"))
	requireWatches(t, 3)
	requireWaitReturns(t, done, dev.copyNode(late))
}

func TestLoopResizeAndDetachWithoutEvents(t *testing.T) {
	image, host := testenv.NewImage(t, 0), linux.BackendFor(nil)
	disk, err := host.AttachLoop(blockdock.LoopRequest{Backing: image, AutoClear: true})
	require.NoError(t, err)
	loop, w := disk.Info().Path, newWatcher(t, devwatch.Config{Timeout: timeout})
	_, err = w.Find(t.Context(), devwatch.Path(loop))
	requireErrorContains(t, err, devwatch.ErrNotFound, "size zero")

	done := startWait(t.Context(), w, devwatch.Path(loop))
	requireWatches(t, 1)
	require.NoError(t, os.Truncate(image, 1<<20))
	require.NoError(t, host.ResizeLoop(loop))
	device := requireWaitReturns(t, done, loop)

	require.ErrorIs(t, w.WaitGone(newTimeoutContext(t, 50*time.Millisecond), devwatch.Same(device)), devwatch.ErrStillPresent)
	time.AfterFunc(20*time.Millisecond, func() { assert.NoError(t, disk.Close()) })
	require.NoError(t, w.WaitGone(t.Context(), devwatch.Same(device)))
}

func TestWatchesTrackDirectoryChanges(t *testing.T) {
	dev := newCopiedDev(t)
	done := startWait(t.Context(), dev.newWatcher(), devwatch.Path(byID+"a"))
	requireWatches(t, 1)
	testenv.Mkdir(t, dev.root, "disk/by-id")
	requireWatches(t, 3)
	require.NoError(t, os.Remove(dev.root+"/disk/by-id"))
	requireWatches(t, 2)
	require.NoError(t, os.Rename(dev.root+"/disk", dev.root+"/old"))
	requireWatches(t, 1)
	dev.createSymlink("../../"+dev.name, "old/by-id/a")
	require.Empty(t, done)
	require.NoError(t, os.Rename(dev.root+"/old", dev.root+"/disk"))
	requireWaitReturns(t, done, dev.node)
	requireWatches(t, 0)
}

func TestWaitsShareInotifyInstance(t *testing.T) {
	dev := newCopiedDev(t)
	testenv.Mkdir(t, dev.root, "disk/by-id")
	goroutines, w := runtime.NumGoroutine(), dev.newWatcher()
	ctx, cancel := context.WithCancel(t.Context())
	waits := make([]<-chan waitResult, 1000)
	for i := range waits {
		waits[i] = startWait(ctx, w, devwatch.Path(fmt.Sprint(byID, i)))
	}
	requireWatches(t, 3)
	for i, done := range waits[:500] {
		dev.createSymlink("../../"+dev.name, fmt.Sprint("disk/by-id/", i))
		requireWaitReturns(t, done, dev.node)
	}
	instances, _ := countInotifyUsage(t)
	require.Equal(t, 1, instances)
	cancel()
	for _, done := range waits[500:] {
		require.ErrorIs(t, (<-done).err, context.Canceled)
	}
	for _, err := range w.Changes(t.Context(), devwatch.Path(byID+"0")) {
		require.NoError(t, err)
		break
	}
	requireWatches(t, 0)
	require.NoError(t, w.Close())
	instances, _ = countInotifyUsage(t)
	require.Zero(t, instances)
	require.Eventually(t, func() bool { return runtime.NumGoroutine() <= goroutines+1 }, timeout, time.Millisecond)
}

// newEventOnlyWatcher returns a Watcher whose waits for a symlink are woken only by inotify events.
func newEventOnlyWatcher(tb testing.TB, config devwatch.Config) *devwatch.Watcher {
	w, err := devwatch.NewEventOnly(config)
	require.NoError(tb, err)
	tb.Cleanup(func() { require.NoError(tb, w.Close()) })
	return w
}

func receiveWaitError(done <-chan waitResult) error {
	select {
	case result := <-done:
		return result.err
	case <-time.After(timeout):
		return fmt.Errorf("no wake-up in %s", timeout)
	}
}

func TestConcurrentCreationLosesNoWakeUp(t *testing.T) {
	dev := newCopiedDev(t)
	w := newEventOnlyWatcher(t, devwatch.Config{Root: dev.root, Timeout: time.Hour})
	for i := range 300 { // A glob tracks a large directory only by its events.
		dev.createSymlink("nowhere", fmt.Sprint("shared2/filler", i))
	}
	const workerCount, iterations = 8, 12_500
	var group sync.WaitGroup
	for worker := range workerCount {
		group.Go(func() {
			rng := rand.New(rand.NewPCG(1, uint64(worker)))
			// Half of the workers share directories. The others create and remove their own, which adds and removes
			// watches.
			dir, ownsDir := fmt.Sprint("/own", worker), worker%2 == 1
			if !ownsDir {
				dir = fmt.Sprint("/shared", worker%4)
			}
			for i := range iterations {
				name := fmt.Sprint(dir, "/", worker, "-", i)
				selector := devwatch.Path("/dev" + name)
				if i%10 == 0 {
					selector = devwatch.Glob("/dev" + name + "*")
				}
				done := startWait(t.Context(), w, selector)
				for range rng.IntN(4) {
					runtime.Gosched()
				}
				for until := time.Now().Add(time.Duration(rng.IntN(20_000))); time.Now().Before(until); {
				}
				err := errors.Join(os.MkdirAll(dev.root+dir, 0o755), os.Symlink("../"+dev.name, dev.root+name), receiveWaitError(done), os.Remove(dev.root+name))
				if ownsDir && err == nil {
					err = os.Remove(dev.root + dir)
				}
				if !assert.NoError(t, err, name) {
					return
				}
			}
		})
	}
	group.Wait()
	requireWatches(t, 0)
}

// blockedWatch wraps a real inotify instance, and does not read its queue until release is closed.
type blockedWatch struct {
	sys.Watch
	release    chan struct{}
	overflowed atomic.Bool
}

type blockedWatchBackend struct {
	sys.Backend
	events *blockedWatch
}

func (h *blockedWatch) Do(_ context.Context, fn func() error) error { return fn() }
func (h *blockedWatch) Machine() sys.Backend                        { return blockedWatchBackend{linux.BackendFor(nil), h} }

func (m blockedWatchBackend) NewWatch() (_ sys.Watch, err error) {
	m.events.Watch, err = m.Backend.NewWatch()
	return m.events, err
}

func (h *blockedWatch) Next() ([]sys.Event, error) {
	<-h.release
	events, err := h.Watch.Next()
	if len(events) > 0 && events[len(events)-1].Overflow {
		h.overflowed.Store(true)
	}
	return events, err
}

func TestQueueOverflowLosesNoWakeUp(t *testing.T) {
	dev, blocked := newCopiedDev(t), &blockedWatch{release: make(chan struct{})}
	value, err := sys.ReadAttribute(linux.BackendFor(nil), "/proc/sys/fs/inotify/max_queued_events")
	require.NoError(t, err)
	limit, err := strconv.Atoi(value)
	require.NoError(t, err)
	for i := range 300 {
		dev.createSymlink("nowhere", fmt.Sprint("filler", i))
	}
	w := newEventOnlyWatcher(t, devwatch.Config{Root: dev.root, Timeout: time.Hour, Namespace: blocked})
	done, globbed := startWait(t.Context(), w, devwatch.Path("/dev/a")), startWait(t.Context(), w, devwatch.Glob("/dev/a*"))
	requireWatches(t, 1)
	for range limit/2 + 1 {
		assert.NoError(t, errors.Join(os.Symlink("x", dev.root+"/noise"), os.Remove(dev.root+"/noise")))
	}
	dev.createSymlink(dev.name, "a")
	close(blocked.release)
	require.NoError(t, receiveWaitError(done))
	require.NoError(t, receiveWaitError(globbed))
	require.True(t, blocked.overflowed.Load())
}

type lineWriter chan string

func (l lineWriter) Write(line []byte) (int, error) {
	l <- string(line)
	return len(line), nil
}

func TestExhaustedInotifyLimits(t *testing.T) {
	const limitVariable, loopVariable = "DEVWATCH_TEST_LIMIT", "DEVWATCH_TEST_LOOP"
	if limit := os.Getenv(limitVariable); limit != "" {
		require.NoError(t, os.WriteFile("/proc/sys/user/"+limit, []byte("0"), 0))
		log := make(lineWriter, 1)
		w := newEventOnlyWatcher(t, devwatch.Config{Logger: slog.New(slog.NewTextHandler(log, nil))})
		symlink, loop := t.TempDir()+"/a", os.Getenv(loopVariable)
		done := startWait(t.Context(), w, devwatch.Path(symlink))
		require.Contains(t, <-log, "waits poll")
		time.Sleep(10 * time.Millisecond)
		require.NoError(t, os.Symlink(loop, symlink))
		require.NoError(t, receiveWaitError(done))
		return
	}
	loop := testenv.NewLoop(t, 1<<20)
	// A user namespace has its own limits, so the machine's limits are unchanged.
	root := []syscall.SysProcIDMap{{Size: 1}}
	for _, limit := range []string{"max_inotify_instances", "max_inotify_watches"} {
		child := exec.CommandContext(t.Context(), "/proc/self/exe", "-test.run=^"+t.Name()+"$")
		child.Env = append(os.Environ(), limitVariable+"="+limit, loopVariable+"="+loop)
		child.SysProcAttr = &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWUSER, UidMappings: root, GidMappings: root}
		out, err := child.CombinedOutput()
		require.NoError(t, err, "%s", out)
	}
}
