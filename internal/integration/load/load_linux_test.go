package load

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"runtime/metrics"
	"runtime/pprof"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/blockdock/blockdock/attach"
	"github.com/blockdock/blockdock/attach/loop"
	"github.com/blockdock/blockdock/blockdocktest"
	"github.com/blockdock/blockdock/internal/testutil/nodefixture"
	"github.com/blockdock/blockdock/internal/testutil/testenv"
	"github.com/blockdock/blockdock/mount"
)

var (
	volumeCount = flag.Int("volumes", 40, "the number of volumes")
	workers     = flag.Int("workers", 16, "the number of goroutines that make calls")
	otherMounts = flag.Int("mounts", 1000, "the number of unrelated mounts that keep changing")
	duration    = flag.Duration("duration", 4*time.Second, "the duration of the load")
	seed        = flag.Uint64("seed", 1, "the random seed of the workers")
)

const heapLimit = 32 << 20

func TestMain(m *testing.M) { testenv.Main(m) }

func TestLoad(t *testing.T) {
	t.Run("direct", func(t *testing.T) { runLoad(t, nil) })
	t.Run("namespace", func(t *testing.T) { runLoad(t, reentrant{testenv.OpenOwnNamespace(t)}) })
}

// reentrant is entered once for several steps, as nsenter's is.
type reentrant struct{ attach.Namespace }

func (reentrant) Reentrant() {}

func runLoad(t *testing.T, ns attach.Namespace) {
	ctx, dir, hungMount := t.Context(), testenv.NewTmpfsDir(t), testenv.NewTmpfsDir(t)+"/hung"
	otherTargets := testenv.AddMounts(t, *otherMounts)
	before := measureResources(t)
	abortHungMount := testenv.MountHungFUSE(t, testenv.Mkdir(t, hungMount))
	fixture := nodefixture.NewWithConfig(t, blockdocktest.Rig{Dir: dir}, attach.Config{Namespace: ns, Kinds: []attach.Source{loop.Image{}}})
	node := fixture.NewNode()
	var counters callCounters
	volumes := newVolumes(t, node, dir, &counters)
	idleHeap := measureLiveHeap()

	running, stop := context.WithTimeout(ctx, *duration)
	defer stop()
	group, running := errgroup.WithContext(running)
	startLoop := func(stream int, interval time.Duration, step func(*rand.Rand) error) {
		group.Go(func() error {
			for rng := rand.New(rand.NewPCG(*seed, uint64(stream))); running.Err() == nil; time.Sleep(interval) {
				if err := step(rng); err != nil {
					if errors.Is(err, context.DeadlineExceeded) {
						_ = pprof.Lookup("goroutine").WriteTo(t.Output(), 1) // The stacks show what blocks the call.
					}
					return err
				}
			}
			return nil
		})
	}
	for worker := range *workers {
		startLoop(worker, 0, func(rng *rand.Rand) error { return runWorkerStep(ctx, volumes[rng.IntN(len(volumes))], rng) })
	}
	startLoop(-1, time.Millisecond, func(rng *rand.Rand) error {
		target := otherTargets[rng.IntN(len(otherTargets))]
		return errors.Join(unix.Unmount(target, 0), unix.Mount("other", target, "tmpfs", 0, ""))
	})
	inspector := mount.New(mount.Config{Namespace: ns})
	startLoop(-2, 10*time.Millisecond, func(*rand.Rand) error {
		if info, err := inspector.Inspect(ctx, hungMount); info.State != mount.Broken {
			return errors.Join(fmt.Errorf("state of the hung FUSE mount: expected broken, got %v", info.State), err)
		}
		return nil
	})
	var peakHeap int64
	startLoop(-3, time.Second, func(*rand.Rand) error {
		_, err := node.List(ctx)
		peakHeap = max(peakHeap, measureLiveHeap()-idleHeap)
		return err
	})
	require.NoError(t, group.Wait())

	transitionAll(t, volumes, published)
	publishedHeap := measureLiveHeap() - idleHeap
	transitionAll(t, volumes, unstaged)
	unstagedHeap := measureLiveHeap() - idleHeap
	t.Logf("%d calls, %d canceled, %d reads verified; the heap grew by %d KiB at most, %d with all volumes published and %d with all unstaged",
		counters.calls.Load(), counters.canceled.Load(), counters.reads.Load(), peakHeap>>10, publishedHeap>>10, unstagedHeap>>10)
	assert.Positive(t, counters.canceled.Load())
	assert.Less(t, peakHeap, int64(heapLimit))
	assert.Less(t, publishedHeap-unstagedHeap, int64(256<<10+1024*len(volumes)))

	require.NoError(t, inspector.ForceUnmount(ctx, hungMount))
	abortHungMount()
	require.NoError(t, node.Close())
	fixture.RequireClean()
	requireNoLeaks(t, dir, before)
}

// runWorkerStep changes the state of v, or calls Stats on it while another worker changes it.
func runWorkerStep(ctx context.Context, v *volume, rng *rand.Rand) error {
	if v.TryLock() {
		defer v.Unlock()
		return v.makeRandomTransition(ctx, rng)
	}
	if _, err := v.node.Stats(ctx, v.ID, v.target); !errors.Is(err, attach.ErrNotFound) {
		return err
	}
	return nil
}

// newVolumes returns blank volumes. Most are ext4, since the others need much more memory.
func newVolumes(t *testing.T, node *attach.Node, dir string, counters *callCounters) []*volume {
	volumes := make([]*volume, *volumeCount)
	for i := range volumes {
		dir := testenv.Mkdir(t, dir, fmt.Sprint(i))
		v := &volume{node: node, staging: testenv.Mkdir(t, dir, "staging"), target: dir + "/target", counters: counters}
		v.Volume = attach.Volume{ID: dir, Source: loop.Image{Path: dir + "/image"}, Block: i%8 == 7, FSType: map[int]string{1: "xfs", 2: "btrfs"}[i%40]}
		testenv.CreateImage(t, dir+"/image", max(16<<20, mount.MinimumSize(v.FSType)))
		volumes[i] = v
		t.Cleanup(func() { // A failed test must not leave loop devices on the machine.
			_, _ = node.Unpublish(context.Background(), v.ID, v.target), node.Unstage(context.Background(), v.ID, v.staging)
		})
	}
	return volumes
}

func transitionAll(t *testing.T, volumes []*volume, targetState volumeState) {
	var group errgroup.Group
	group.SetLimit(*workers)
	for _, v := range volumes {
		group.Go(func() error { return v.transitionTo(t.Context(), targetState) })
	}
	require.NoError(t, group.Wait())
}

func measureLiveHeap() int64 {
	runtime.GC()
	runtime.GC() // A sync.Pool keeps its buffers through one collection.
	sample := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	metrics.Read(sample)
	return int64(sample[0].Value.Uint64())
}

type resources struct{ descriptors, goroutines, threads int }

func measureResources(t require.TestingT) resources {
	descriptors, descriptorsErr := os.ReadDir("/proc/self/fd")
	threads, threadsErr := os.ReadDir("/proc/self/task")
	require.NoError(t, errors.Join(descriptorsErr, threadsErr))
	return resources{len(descriptors), runtime.NumGoroutine(), len(threads)}
}

// requireNoLeaks checks for leaked loop devices, target paths, descriptors, goroutines and threads.
func requireNoLeaks(t *testing.T, dir string, before resources) {
	require.Empty(t, testenv.FindLoops(t, func(file string) bool { return strings.HasPrefix(file, dir+"/") }))
	require.NoError(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		assert.NotContains(t, []string{"target", "data"}, entry.Name(), path)
		return err
	}))

	// The process keeps its /proc and Go's poller open. Go also keeps each thread that was once blocked in a system
	// call, so threads are bounded by the calls that run at once.
	limit := resources{before.descriptors + 3, before.goroutines, before.threads + 8**workers + 16}
	var after resources
	for start := time.Now(); time.Since(start) < time.Minute; time.Sleep(100 * time.Millisecond) {
		if after = measureResources(t); after.descriptors <= limit.descriptors && after.goroutines <= limit.goroutines && after.threads <= limit.threads {
			t.Logf("before: %+v; after: %+v", before, after)
			return
		}
	}
	t.Errorf("resources leaked: before: %+v; after: %+v", before, after)
}
