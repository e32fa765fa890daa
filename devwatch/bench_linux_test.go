package devwatch_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/blockdock/blockdock/devwatch"
	"github.com/blockdock/blockdock/internal/integration/bench"
	"github.com/blockdock/blockdock/internal/sys/linux"
	"github.com/blockdock/blockdock/internal/testutil/testenv"
)

// peerInterval is the poll interval of the GCE driver, the shortest in use.
const peerInterval = 500 * time.Millisecond

// BenchmarkWake measures from the creation of a symlink to the return of a wait for it. ns/op is the median.
func BenchmarkWake(b *testing.B) {
	for _, load := range []struct {
		name            string
		waits, symlinks int
		selector        func(string) devwatch.Selector
	}{{"alone", 0, 0, devwatch.Path}, {"1000waits5000links", 1000, 5000, devwatch.Path}, {"1000globs5000links", 1000, 5000, newAnyBusGlob}} {
		dev := newCopiedDev(b)
		dir := testenv.Mkdir(b, dev.root, "disk/by-id") + "/"
		for i := range load.symlinks {
			dev.createSymlink("../../"+dev.name, fmt.Sprint("disk/by-id/virtio-present", i))
		}
		const name = "virtio-sought"
		b.Run(load.name+"/blockdock", func(b *testing.B) {
			w := dev.newWatcher()
			startIdleWaits(b, w, load.waits, load.selector)
			measureWake(b, dev, dir+name, waitSetupDelay, func() error {
				_, err := w.Wait(b.Context(), load.selector(byID+name))
				return err
			})
		})
		b.Run(load.name+"/changes", func(b *testing.B) {
			w := dev.newWatcher()
			startIdleWaits(b, w, load.waits, load.selector)
			measureWake(b, dev, dir+name, streamSetupDelay, func() error {
				for change, err := range w.Changes(b.Context(), load.selector(byID+name)) {
					if err != nil || change.Err == nil {
						return err
					}
				}
				return b.Context().Err()
			})
		})
		if load.waits > 0 {
			continue // The others do not depend on the load.
		}
		b.Run(load.name+"/poll500ms", func(b *testing.B) {
			// The median symlink is created halfway between two polls.
			measureWake(b, dev, dir+name, peerInterval/2, func() error {
				for {
					time.Sleep(peerInterval)
					if _, err := os.Stat(dir + name); !os.IsNotExist(err) {
						return err
					}
				}
			})
		})
		b.Run(load.name+"/floor", func(b *testing.B) {
			watch, err := linux.BackendFor(nil).NewWatch()
			require.NoError(b, err)
			defer watch.Close()
			_, err = watch.Add(dir)
			require.NoError(b, err)
			measureWake(b, dev, dir+name, waitSetupDelay, func() error {
				for {
					_, err := watch.Next()
					if _, absent := os.Stat(dir + name); absent == nil || err != nil {
						return err
					}
				}
			})
		})
	}
}

func newAnyBusGlob(symlink string) devwatch.Selector {
	return devwatch.Glob(strings.Replace(symlink, "virtio", "*", 1))
}

// waitSetupDelay is long enough for a wait to evaluate its selector and block. streamSetupDelay is the same for a
// stream, which scans every disk to diagnose an absent symlink.
const waitSetupDelay, streamSetupDelay = 10 * time.Millisecond, 100 * time.Millisecond

func measureWake(b *testing.B, dev copiedDev, symlink string, delay time.Duration, wait func() error) {
	var samples []time.Duration
	for b.Loop() {
		var (
			returned time.Time
			err      error
			waiter   sync.WaitGroup
		)
		waiter.Go(func() { err, returned = wait(), time.Now() })
		time.Sleep(delay)
		linked := time.Now()
		linkErr := os.Symlink("../../"+dev.name, symlink)
		waiter.Wait()
		require.NoError(b, errors.Join(err, linkErr, os.Remove(symlink)))
		samples = append(samples, returned.Sub(linked))
	}
	slices.Sort(samples)
	b.ReportMetric(float64(samples[len(samples)/2]), "ns/op")
	b.ReportMetric(float64(samples[len(samples)*99/100]), "p99-ns")
}

// startIdleWaits starts waits for symlinks that are never created, and returns once they are blocked.
func startIdleWaits(b *testing.B, w *devwatch.Watcher, waits int, selector func(string) devwatch.Selector) {
	ctx, cancel := context.WithTimeout(b.Context(), time.Hour)
	var group sync.WaitGroup
	for i := range waits {
		group.Go(func() { _, _ = w.Wait(ctx, selector(fmt.Sprint(byID, "virtio-absent", i))) })
	}
	b.Cleanup(func() {
		cancel()
		group.Wait()
	})
	for before := -time.Second; getCPUTime(b)-before > 20*time.Millisecond; {
		before = getCPUTime(b)
		time.Sleep(100 * time.Millisecond)
	}
}

func getCPUTime(b *testing.B) time.Duration {
	var usage unix.Rusage
	require.NoError(b, unix.Getrusage(unix.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// BenchmarkIdle reports the share of one CPU that 1,000 blocked waits use, including fallback polling.
func BenchmarkIdle(b *testing.B) {
	dev := newCopiedDev(b)
	testenv.Mkdir(b, dev.root, "disk/by-id")
	startIdleWaits(b, dev.newWatcher(), 1000, devwatch.Path)
	before := getCPUTime(b)
	for b.Loop() {
		time.Sleep(7 * time.Second)
	}
	b.ReportMetric(100*float64(getCPUTime(b)-before)/float64(b.Elapsed()), "%cpu")
	b.ReportMetric(0, "ns/op")
}

// BenchmarkPresent times the calls on an existing device, with other disks present.
func BenchmarkPresent(b *testing.B) {
	for _, others := range []int{50, 500} {
		b.Run(fmt.Sprint("disks=", others), func(b *testing.B) {
			dev, image := newCopiedDev(b), testenv.NewImage(b, 1<<20)
			for range others {
				testenv.AttachLoop(b, image)
			}
			dev.createSymlink("../../"+dev.name, "disk/by-id/virtio-a")
			ctx, w, symlink := b.Context(), dev.newWatcher(), devwatch.Path(byID+"virtio-a")
			device, err := w.Find(ctx, symlink)
			require.NoError(b, err)
			bench.RunScript(b, "blockdock", []bench.Step{
				bench.Timed("wait-node", func() error { return bench.ErrorOf(w.Wait(ctx, devwatch.Path("/dev/"+dev.name))) }),
				bench.Timed("wait-link", func() error { return bench.ErrorOf(w.Wait(ctx, symlink)) }),
				bench.Timed("find-glob", func() error { return bench.ErrorOf(w.Find(ctx, devwatch.Glob(byID+"virtio-*"))) }),
				bench.Timed("identify", func() error { return bench.ErrorOf(w.Identify(ctx, device)) }),
				bench.Timed("wait-size", func() error { return bench.ErrorOf(w.WaitSize(ctx, symlink, device.Size)) }),
				bench.Timed("wait-gone", func() error { return w.WaitGone(ctx, devwatch.Path(byID+"absent")) }),
				bench.Timed("list-by-serial", func() error { return bench.ErrorOf(w.List(ctx, devwatch.Serial("absent"))) }),
				bench.Timed("list", func() error { return bench.ErrorOf(w.List(ctx, devwatch.All())) }),
			})
			bench.RunScript(b, "lsblk", []bench.Step{
				bench.Timed("identify", bench.ProgramFunc("lsblk", "-o", "NAME,SIZE,SERIAL,WWN", "/dev/"+dev.name)),
				bench.Timed("list", bench.ProgramFunc("lsblk", "-o", "NAME,SIZE,SERIAL,WWN")),
			})
		})
	}
}
