package devwatchtest

import (
	"context"
	"iter"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/blockdock/blockdock/blockdocktest"
	"github.com/blockdock/blockdock/devwatch"
	"github.com/blockdock/blockdock/internal/sys"
	"github.com/blockdock/blockdock/internal/testutil/contract"
)

// Rig says where one test of a contract suite runs.
type Rig = blockdocktest.Rig

// TestWatcher checks a Watcher against its contract, on loop devices and symlinks that it creates on each rig.
func TestWatcher(t *testing.T, newRig func(*testing.T) Rig) {
	contract.Run(t, func(t *testing.T) fixture {
		f := contract.New(t, newRig(t))
		w, err := devwatch.New(devwatch.Config{Namespace: f.Namespace, Timeout: time.Minute})
		require.NoError(t, err)
		t.Cleanup(func() { assert.NoError(t, w.Close()) })
		return fixture{f, w}
	}, map[string]func(*testing.T, fixture){
		"Find":                    testFind,
		"WaitForSymlink":          testWaitForSymlink,
		"AbsentDevice":            testAbsentDevice,
		"NonBlockFiles":           testNonBlockFiles,
		"AmbiguousSelector":       testAmbiguousSelector,
		"WaitSize":                testWaitSize,
		"WaitGone":                testWaitGone,
		"SameRejectsReusedNumber": testSameRejectsReusedNumber,
		"Changes":                 testChanges,
		"CloseCancelsWaits":       testCloseCancelsWaits,
	})
}

type fixture struct {
	*contract.Fixture
	*devwatch.Watcher
}

// runAfterDelay runs change once a wait has had time to block.
func runAfterDelay(t *testing.T, change func() error) {
	done := make(chan struct{})
	time.AfterFunc(20*time.Millisecond, func() {
		defer close(done)
		assert.NoError(t, change())
	})
	t.Cleanup(func() { <-done })
}

func testFind(t *testing.T, f fixture) {
	disk := f.Attach(f.NewImage(8*contract.MiB), true)
	f.Symlink(disk.Path, f.Mkdir("links")+"/direct")
	device, err := f.Find(t.Context(), devwatch.Path(f.Symlink("links/direct", f.Path("relative"))))
	require.NoError(t, err)
	require.NotEmpty(t, device.ID)
	require.Equal(t, devwatch.Device{
		Path: disk.Path, Number: disk.Number, Size: 8 * contract.MiB, ReadOnly: true, ID: device.ID, Sequence: device.Sequence,
	}, device)
	same, err := f.Find(t.Context(), devwatch.Same(device))
	require.NoError(t, err)
	require.Equal(t, device, same)
	identity, err := f.Identify(t.Context(), device)
	require.NoError(t, err)
	require.Equal(t, disk.Path, "/dev/"+identity.Name)
	require.True(t, identity.IsAnonymous())
}

func testWaitForSymlink(t *testing.T, f fixture) {
	disk, symlink := f.NewDisk(contract.MiB), f.Path("disk/by-path/late")
	runAfterDelay(t, func() error {
		if err := sys.MkdirAll(f.Backend, f.Path("disk/by-path"), 0o755); err != nil {
			return err
		}
		return f.Backend.Symlink(disk.Path, symlink)
	})
	device, err := f.Wait(t.Context(), devwatch.Path(symlink))
	require.NoError(t, err)
	require.Equal(t, disk.Number, device.Number)
}

func testAbsentDevice(t *testing.T, f fixture) {
	for _, name := range []string{f.Path("absent"), f.Symlink("/dev/blockdock-absent", f.Path("dangling"))} {
		_, err := f.Find(t.Context(), devwatch.Path(name))
		require.ErrorIs(t, err, devwatch.ErrNotFound)
		require.ErrorContains(t, err, name)
		require.NoError(t, f.WaitGone(t.Context(), devwatch.Path(name)))
	}
	_, err := f.Wait(f.ShortContext(), devwatch.Path(f.Path("absent")))
	require.ErrorIs(t, err, context.DeadlineExceeded)
}

func testNonBlockFiles(t *testing.T, f fixture) {
	for _, name := range []string{f.WriteFile(f.Path("file"), ""), f.Dir, "/dev/null", "relative", ""} {
		_, err := f.Wait(t.Context(), devwatch.Path(name))
		require.ErrorIs(t, err, devwatch.ErrInvalid, name)
	}
}

func testAmbiguousSelector(t *testing.T, f fixture) {
	first, second, all := f.NewDisk(contract.MiB), f.NewDisk(contract.MiB), devwatch.Glob(f.Path("lun-*"))
	f.Symlink(first.Path, f.Path("lun-1"))
	f.Symlink(first.Path, f.Path("lun-1-again"))
	device, err := f.Find(t.Context(), all)
	require.NoError(t, err)
	require.Equal(t, first.Number, device.Number)
	f.Symlink(second.Path, f.Path("lun-2"))
	_, err = f.Wait(t.Context(), all)
	require.ErrorIs(t, err, devwatch.ErrAmbiguous)
	devices, err := f.List(t.Context(), all)
	require.NoError(t, err)
	require.Len(t, devices, 2)
}

func testWaitSize(t *testing.T, f fixture) {
	disk := f.NewDisk(contract.MiB)
	_, err := f.WaitSize(f.ShortContext(), devwatch.Path(disk.Path), 2*contract.MiB)
	require.ErrorIs(t, err, context.DeadlineExceeded)
	require.NoError(t, f.Backend.Truncate(disk.Image, 3*contract.MiB))
	runAfterDelay(t, func() error { return f.Backend.ResizeLoop(disk.Path) })
	device, err := f.WaitSize(t.Context(), devwatch.Path(disk.Path), 2*contract.MiB)
	require.NoError(t, err)
	require.Equal(t, 3*contract.MiB, device.Size)
}

func testWaitGone(t *testing.T, f fixture) {
	symlink := f.Symlink(f.NewDisk(contract.MiB).Path, f.Path("link"))
	require.ErrorIs(t, f.WaitGone(f.ShortContext(), devwatch.Path(symlink)), context.DeadlineExceeded)
	runAfterDelay(t, func() error { return f.Backend.Remove(symlink) })
	require.NoError(t, f.WaitGone(t.Context(), devwatch.Path(symlink)))
}

func testSameRejectsReusedNumber(t *testing.T, f fixture) {
	disk := f.NewDisk(contract.MiB)
	device, err := f.Find(t.Context(), devwatch.Path(disk.Path))
	require.NoError(t, err)
	disk.Close()
	require.NoError(t, f.WaitGone(t.Context(), devwatch.Same(device)))
	f.NewDisk(contract.MiB)
	_, err = f.Find(t.Context(), devwatch.Same(device))
	require.ErrorIs(t, err, devwatch.ErrNotFound)
}

func testChanges(t *testing.T, f fixture) {
	first, second := f.NewDisk(contract.MiB), f.NewDisk(contract.MiB)
	f.Symlink(first.Path, f.Path("lun-1"))
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	next, stop := iter.Pull2(f.Changes(ctx, devwatch.Glob(f.Path("lun-*"))))
	defer stop()
	requireChange := func(name string, disk *contract.Disk, removed bool) {
		t.Helper()
		change, err, _ := next()
		require.NoError(t, err)
		require.Equal(t, f.Path(name), change.Name)
		require.Equal(t, disk.Number, change.Device.Number)
		require.Equal(t, removed, change.Removed)
	}
	requireChange("lun-1", first, false)
	f.Symlink(second.Path, f.Path("lun-2"))
	requireChange("lun-2", second, false)
	require.NoError(t, f.Backend.Remove(f.Path("lun-1")))
	requireChange("lun-1", first, true)
}

func testCloseCancelsWaits(t *testing.T, f fixture) {
	runAfterDelay(t, f.Close)
	_, err := f.Wait(t.Context(), devwatch.Path(f.Path("never")))
	require.ErrorIs(t, err, devwatch.ErrClosed)
}
