package devwatch_test

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/blockdocktest"
	"github.com/blockdock/blockdock/devwatch"
	"github.com/blockdock/blockdock/internal/fake"
)

// The fake clock does not advance while any goroutine runs, so a wait that takes no time was woken by an event.
func TestWaitWakesOnEvent(t *testing.T) {
	for _, selector := range []devwatch.Selector{
		devwatch.Path(byID + "virtio-a"), devwatch.Glob("/dev/disk/*/virtio-*"), devwatch.Serial("a"), devwatch.Path("/dev/vda"),
	} {
		runOnFake(t, func(t *testing.T, host *blockdocktest.Host, w *devwatch.Watcher) {
			done := startWait(t.Context(), w, selector)
			time.Sleep(time.Minute + time.Millisecond)
			plugged := time.Now()
			host.Plug(spec{Prefix: "vd", Serial: "a", Size: 1 << 20, Links: []string{byID + "virtio-a"}})
			device := requireWaitReturns(t, done, "/dev/vda")
			require.Zero(t, time.Since(plugged))
			require.Equal(t, devwatch.Device{Path: "/dev/vda", Number: devwatch.Number{Major: 254}, Size: 1 << 20, ID: "serial:a", Sequence: device.Sequence}, device)
		})
	}
}

func TestWaitSkipsStaleSymlink(t *testing.T) {
	runOnFake(t, func(t *testing.T, host *blockdocktest.Host, w *devwatch.Watcher) {
		host.Plug(spec{Prefix: "vd", Serial: "b", Links: []string{byID + "virtio-a"}})
		host.Plug(spec{Prefix: "vd", Serial: "a"})
		done := startWait(t.Context(), w, devwatch.Path(byID+"virtio-a"))
		time.Sleep(time.Second)
		require.Empty(t, done)
		host.Symlink("../../vdb", byID+"virtio-a")
		requireWaitReturns(t, done, "/dev/vdb")
	})
}

func TestTimeoutDiagnostics(t *testing.T) {
	runOnFake(t, func(t *testing.T, host *blockdocktest.Host, w *devwatch.Watcher) {
		container := newWatcher(t, devwatch.Config{Namespace: host.Container()})
		host.Plug(spec{Prefix: "vd", Serial: "volume-1234", Links: []string{byID + "virtio-volume-1234", byID + "virtio-old"}})
		host.Plug(spec{Prefix: "vd", Serial: "unlinked"})
		host.Plug(spec{Name: "sde"}).Resize(0)
		host.Symlink("../../vdz", byID+"virtio-dangling")
		host.Symlink("/dev/vda", "/mnt/disks/a")
		for _, test := range []struct {
			w               *devwatch.Watcher
			selector        devwatch.Selector
			expectedMessage []string
		}{
			{w, devwatch.Path(byID + "virtio-dangling"), []string{"dangling symlink", "../../vdz", "/dev/vdz does not exist"}},
			{w, devwatch.Path(byID + "virtio-old"), []string{"stale symlink", `vda (serial "volume-1234")`, "udevadm trigger"}},
			{w, devwatch.Path(byID + "virtio-volume-1235"), []string{"similar names in /dev/disk/by-id: virtio-volume-1234"}},
			{w, devwatch.Path(byID + "virtio-unlinked"), []string{"the kernel has this disk as vdb", "udev"}},
			{w, devwatch.Serial("unlinkd").Advise("ask the cloud"), []string{`serial "unlinkd"`, `closest first: vdb (serial "unlinked"), vda`, "ask the cloud"}},
			{w, devwatch.Serial("unlinked").Partition(3), []string{"/dev/vdb exists, but has no partition 3"}},
			{w, devwatch.Path("/dev/sde"), []string{"size zero"}},
			{container, devwatch.Serial("volume-1234"), []string{"the kernel has vda", "static copy", "mount the host's /dev"}},
			{container, devwatch.Glob("/dev/vd*"), []string{"nothing matches", "static copy"}},
			{container, devwatch.Path("/dev/vda"), []string{"static copy"}},
			{container, devwatch.Path(byID + "virtio-volume-1234"), []string{"the kernel has this disk as vda", "static copy"}},
			{container, devwatch.Path("/dev/disk/by-path/pci-1"), []string{"which has no node", "static copy"}},
			{container, devwatch.Path("/mnt/disks/a"), []string{"/mnt/disks/a is a dangling symlink", "/dev/vda", "static copy"}},
			{newWatcher(t, devwatch.Config{Namespace: host, Root: "/host/dev"}), devwatch.Path("/dev/sdx"), []string{"root /host/dev does not exist"}},
		} {
			start := time.Now()
			_, err := test.w.Wait(newTimeoutContext(t, 10*time.Second), test.selector)
			requireErrorContains(t, err, devwatch.ErrNotFound, test.expectedMessage...)
			require.ErrorIs(t, err, context.DeadlineExceeded)
			require.Equal(t, blockdock.CodeDeadlineExceeded, blockdock.Code(err))
			require.Equal(t, 10*time.Second, time.Since(start))
		}
	})
}

func TestWaitTermination(t *testing.T) {
	runOnFake(t, func(t *testing.T, host *blockdocktest.Host, w *devwatch.Watcher) {
		absent := devwatch.Path("/dev/sda")
		start := time.Now()
		_, err := w.Wait(context.Background(), absent)
		require.ErrorIs(t, err, context.DeadlineExceeded)
		require.Equal(t, 2*time.Minute, time.Since(start))

		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(time.Second, cancel)
		_, err = w.Wait(ctx, absent)
		requireErrorContains(t, err, context.Canceled, "/dev/sda does not exist")

		release := host.Hang(blockdocktest.Fault{Op: "ReadLink"})
		_, err = w.Wait(t.Context(), absent)
		requireErrorContains(t, err, devwatch.ErrNotFound, "timed out before")
		release()

		done := startWait(t.Context(), w, absent)
		synctest.Wait()
		require.NoError(t, w.Close())
		require.ErrorIs(t, (<-done).err, devwatch.ErrClosed)
		_, err = w.Find(t.Context(), absent)
		require.ErrorIs(t, err, devwatch.ErrClosed)
	})
}

func TestAmbiguousSelector(t *testing.T) {
	runOnFake(t, func(t *testing.T, host *blockdocktest.Host, w *devwatch.Watcher) {
		host.Plug(spec{Prefix: "vd", Serial: "a"})
		host.Plug(spec{Prefix: "vd", Serial: "a"})
		for _, selector := range []devwatch.Selector{devwatch.Serial("a"), devwatch.Glob("/dev/vd*")} {
			start := time.Now()
			_, err := w.Wait(t.Context(), selector)
			requireErrorContains(t, err, devwatch.ErrAmbiguous, "/dev/vda", "/dev/vdb")
			require.Zero(t, time.Since(start))
		}
		require.NoError(t, host.Remove("/dev/vdb"))
		_, err := w.Find(t.Context(), devwatch.Serial("a"))
		require.ErrorIs(t, err, devwatch.ErrAmbiguous, "a disk without a node still counts")
	})
}

func TestMultipathMapReplacesPaths(t *testing.T) {
	runOnFake(t, func(t *testing.T, host *blockdocktest.Host, w *devwatch.Watcher) {
		first, second := host.Plug(newSCSISpec("LIO", "s", "", wwn)), host.Plug(newSCSISpec("LIO", "s", "", wwn))
		_, err := w.Wait(t.Context(), devwatch.WWN(wwn))
		requireErrorContains(t, err, devwatch.ErrAmbiguous, "multipathd")

		done := startWait(t.Context(), w, devwatch.WWN(wwn))
		time.Sleep(time.Second)
		mapped := host.Plug(newMapperSpec("mpatha", "mpath-3"+wwn, first, second))
		requireWaitReturns(t, done, "/dev/dm-0")
		requireFinds(t, w, devwatch.Path("/dev/sdb"), "/dev/dm-0")
		all, err := w.List(t.Context(), devwatch.All())
		require.NoError(t, err)
		require.Len(t, all, 1)

		host.Plug(spec{Over: first, Partition: 1})
		_, err = w.Find(t.Context(), devwatch.Path("/dev/sda1"))
		requireErrorContains(t, err, devwatch.ErrNotFound, "kpartx")
		host.Plug(newMapperSpec("mpatha1", "part1-mpath-3"+wwn, mapped))
		requireFinds(t, w, devwatch.Path("/dev/sda1"), "/dev/dm-1")
		requireFinds(t, w, devwatch.Serial("s").Partition(1), "/dev/dm-1")

		under := host.Plug(spec{})
		host.Plug(newMapperSpec("secret", "CRYPT-LUKS2-1", under))
		requireFinds(t, w, devwatch.Path(under.Node()), under.Node())
	})
}

func TestWaitSize(t *testing.T) {
	runOnFake(t, func(t *testing.T, host *blockdocktest.Host, w *devwatch.Watcher) {
		disk := host.Plug(spec{Size: 1 << 20})
		_, err := w.WaitSize(t.Context(), devwatch.Path("/dev/sda"), 2<<20)
		requireErrorContains(t, err, devwatch.ErrTooSmall, "has 1048576 bytes, expected 2097152")
		time.AfterFunc(time.Second, func() { disk.Resize(3 << 20) })
		device, err := w.WaitSize(newTimeoutContext(t, 1500*time.Millisecond), devwatch.Path("/dev/sda"), 2<<20)
		require.NoError(t, err)
		require.EqualValues(t, 3<<20, device.Size)
		_, err = w.WaitSize(t.Context(), devwatch.Path("/dev/sda"), -1)
		require.ErrorIs(t, err, devwatch.ErrInvalid)
	})
}

func TestWaitGoneDetectsReusedNumber(t *testing.T) {
	runOnFake(t, func(t *testing.T, host *blockdocktest.Host, w *devwatch.Watcher) {
		disk := host.Plug(newSCSISpec("ATA", "a", "", ""))
		device := requireFinds(t, w, devwatch.Serial("a"), "/dev/sda")
		identity, err := w.Identify(t.Context(), device)
		require.NoError(t, err)
		require.Equal(t, "ATA", identity.Vendor)

		disk.Resize(0)
		require.NoError(t, host.Remove("/dev/sda"))
		for _, selector := range []devwatch.Selector{devwatch.Same(device), devwatch.Serial("a")} {
			requireErrorContains(t, w.WaitGone(t.Context(), selector), devwatch.ErrStillPresent, "/dev/sda (8:0 serial:a)")
		}
		time.AfterFunc(time.Second, func() {
			disk.Unplug()
			host.Plug(newSCSISpec("ATA", "b", "", ""))
		})
		require.NoError(t, w.WaitGone(t.Context(), devwatch.Same(device)))
		synctest.Wait()
		require.Equal(t, device.Number, requireFinds(t, w, devwatch.Serial("b"), "/dev/sda").Number)
		_, err = w.Identify(t.Context(), device)
		require.ErrorIs(t, err, devwatch.ErrNotFound)
	})
}

func TestReadErrorIsNotErrNotFound(t *testing.T) {
	runOnFake(t, func(t *testing.T, host *blockdocktest.Host, w *devwatch.Watcher) {
		host.Plug(spec{Prefix: "vd", Serial: "a"})
		host.Plug(spec{Prefix: "vd", Serial: "b"})
		host.Fail(blockdocktest.Fault{Op: "ReadFile", Arg: "254:0/serial"})
		noSysfs := newWatcher(t, devwatch.Config{Namespace: host, SysRoot: "/host/sys"})
		for _, w := range []*devwatch.Watcher{w, noSysfs} {
			for _, selector := range []devwatch.Selector{devwatch.Serial("a"), devwatch.Path("/dev/vda")} {
				_, err := w.Find(t.Context(), selector)
				require.ErrorIs(t, err, devwatch.ErrUnreadable)
				require.NotErrorIs(t, err, devwatch.ErrNotFound)
				require.ErrorIs(t, w.WaitGone(t.Context(), selector), devwatch.ErrUnreadable)
			}
		}
		requireFinds(t, w, devwatch.Serial("b"), "/dev/vdb")
	})
}

func TestUnresponsiveDiskDelaysOneScan(t *testing.T) {
	runOnFake(t, func(t *testing.T, host *blockdocktest.Host, w *devwatch.Watcher) {
		host.Plug(spec{Prefix: "vd", Serial: "a"})
		host.Plug(spec{Prefix: "vd", Serial: "b"})
		release := host.Hang(blockdocktest.Fault{Op: "ReadFile", Arg: "254:0/serial"})
		start := time.Now()
		for range 3 {
			requireFinds(t, w, devwatch.Serial("b"), "/dev/vdb")
		}
		require.Equal(t, 2*time.Second, time.Since(start))
		time.AfterFunc(time.Second, release)
		requireWaitReturns(t, startWait(t.Context(), w, devwatch.Serial("a")), "/dev/vda")
	})
}

func TestWaitRetriesUntilOpenable(t *testing.T) {
	runOnFake(t, func(t *testing.T, host *blockdocktest.Host, w *devwatch.Watcher) {
		host.Plug(spec{})
		time.AfterFunc(time.Second, host.Fail(blockdocktest.Fault{Op: "OpenDisk", Err: syscall.ENXIO}))
		start := time.Now()
		requireWaitReturns(t, startWait(t.Context(), w, devwatch.Path("/dev/sda")), "/dev/sda")
		require.GreaterOrEqual(t, time.Since(start), time.Second)
	})
}

func TestPollingFallback(t *testing.T) {
	for op, errno := range map[string]error{"NewWatch": syscall.EMFILE, "WatchAdd": syscall.ENOSPC} {
		runOnFake(t, func(t *testing.T, host *blockdocktest.Host, _ *devwatch.Watcher) {
			var log bytes.Buffer
			w := newWatcher(t, devwatch.Config{Namespace: host, Logger: slog.New(slog.NewTextHandler(&log, nil))})
			stop := host.Fail(blockdocktest.Fault{Op: op, Err: errno})
			time.AfterFunc(time.Second, func() { host.Plug(spec{}) })
			requireWaitReturns(t, startWait(newTimeoutContext(t, 1500*time.Millisecond), w, devwatch.Path("/dev/sda")), "/dev/sda")
			require.Equal(t, 1, strings.Count(log.String(), "max_user_instances"))

			done := startWait(t.Context(), w, devwatch.Path("/dev/sdb"))
			time.AfterFunc(time.Second, stop)
			time.Sleep(time.Minute + time.Millisecond)
			plugged := time.Now()
			host.Plug(spec{})
			requireWaitReturns(t, done, "/dev/sdb")
			require.Zero(t, time.Since(plugged), "inotify must be in use again")
		})
	}
}

func TestIdleWaitEvaluationCount(t *testing.T) {
	runOnFake(t, func(t *testing.T, host *blockdocktest.Host, w *devwatch.Watcher) {
		host.Plug(spec{Links: []string{byID + "a"}})
		evaluationCount := 0
		counted := devwatch.Path("/dev/sda").Where(func(devwatch.Identity) bool {
			evaluationCount++
			return false
		})
		done := startWait(newTimeoutContext(t, time.Minute), w, devwatch.Any(counted, devwatch.Path(byID+"b")))
		for i := range 100 {
			synctest.Wait()
			host.Symlink("../../sda", fmt.Sprint(byID, "other", i))
		}
		require.ErrorIs(t, (<-done).err, devwatch.ErrNotFound)
		require.LessOrEqual(t, evaluationCount, 12)
	})
}

func TestChanges(t *testing.T) {
	runOnFake(t, func(t *testing.T, host *blockdocktest.Host, w *devwatch.Watcher) {
		host.Plug(spec{Size: 512})
		var disk *blockdocktest.Disk
		steps := []func(){
			func() { disk = host.Plug(spec{Size: 1024}) },
			func() { disk.Resize(2048) },
			func() { disk.Unplug() },
			func() { require.NoError(t, w.Close()) },
		}
		var changes []string
		for change, err := range w.Changes(t.Context(), devwatch.All()) {
			changes = append(changes, fmt.Sprint(change.Name, " ", change.Device.Size, change.Removed, change.Err, err))
			if len(steps) > 0 {
				time.Sleep(5 * time.Minute) // A stream outlives the default deadline.
				steps[0]()
				steps = steps[1:]
			}
		}
		require.Equal(t, []string{
			"/dev/sda 512 false <nil> <nil>", "/dev/sdb 1024 false <nil> <nil>", "/dev/sdb 2048 false <nil> <nil>",
			"/dev/sdb 2048 true <nil> <nil>", " 0 false <nil> watcher is closed",
		}, changes)
	})
}

func TestChangesInLargeDirectory(t *testing.T) {
	runOnFake(t, func(t *testing.T, host *blockdocktest.Host, w *devwatch.Watcher) {
		host.Plug(spec{})
		for i := range 300 {
			host.Symlink("/dev/sda", fmt.Sprint("/mnt/disks/other", i))
		}
		host.Symlink("/dev/sda", "/mnt/disks/a1")
		host.Symlink("/dev/sda", "/mnt/next/a3")
		steps := []func(){
			func() { host.Symlink("/dev/sda", "/mnt/disks/a2") },
			func() { require.NoError(t, host.Remove("/mnt/disks/a1")) },
			func() { require.NoError(t, fake.ModelOf(host).Rename("/mnt/disks", "/mnt/old")) },
			func() { require.NoError(t, fake.ModelOf(host).Rename("/mnt/next", "/mnt/disks")) },
		}
		var changes []string
		for change, err := range w.Changes(newTimeoutContext(t, time.Minute), devwatch.Glob("/mnt/disks/a*")) {
			require.NoError(t, err)
			if changes = append(changes, fmt.Sprint(change.Name[len("/mnt/disks/"):], " ", change.Removed)); len(changes) <= len(steps) {
				synctest.Wait()
				steps[len(changes)-1]()
			}
		}
		require.Equal(t, []string{"a1 false", "a2 false", "a1 true", "a2 true", "a3 false"}, changes)
	})
}
