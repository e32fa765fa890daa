package nsentertest

import (
	"context"
	"errors"
	"io/fs"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/blockdocktest"
	"github.com/blockdock/blockdock/internal/blockdev"
	"github.com/blockdock/blockdock/internal/sys"
	"github.com/blockdock/blockdock/internal/testutil/contract"
)

// Rig specifies where one test of a contract suite runs.
type Rig = blockdocktest.Rig

type fixture = *contract.Fixture

// TestNamespace checks the contract of Do, and that files, locks, programs, disks, mounts and watches give
// the same results and errnos through a Namespace as they do without one. With a nil Namespace, it checks the latter.
func TestNamespace(t *testing.T, newRig func(*testing.T) Rig) {
	contract.Run(t, func(t *testing.T) fixture { return contract.New(t, newRig(t)) }, map[string]func(*testing.T, fixture){
		"Do": testDo, "Files": testFiles, "Locks": testLocks, "Programs": testPrograms, "Disks": testDisks, "Loops": testLoops, "Mounts": testMounts, "Watches": testWatches,
	})
}

func testDo(t *testing.T, f fixture) {
	ns := f.Namespace
	if ns == nil {
		return
	}
	failure := errors.New("failure")
	require.ErrorIs(t, ns.Do(t.Context(), func() error { return ns.Do(t.Context(), func() error { return failure }) }), failure)

	canceledCtx, cancel := context.WithCancel(t.Context())
	cancel()
	require.ErrorIs(t, ns.Do(canceledCtx, func() error { return failure }), context.Canceled)

	// Each call waits for all the others, so Do must not serialize them.
	var entered, returned sync.WaitGroup
	const callerCount = 16
	entered.Add(callerCount)
	for range callerCount {
		returned.Go(func() {
			assert.NoError(t, ns.Do(t.Context(), func() error {
				entered.Done()
				entered.Wait()
				return nil
			}))
		})
	}
	returned.Wait()

	blockedCtx, cancel := context.WithCancel(t.Context())
	release := make(chan struct{})
	defer close(release)
	require.ErrorIs(t, ns.Do(blockedCtx, func() error {
		cancel()
		<-release
		return nil
	}), context.Canceled)
}

func discardValue[T any](_ T, err error) error { return err }

func testFiles(t *testing.T, f fixture) {
	backend, file := f.Backend, f.WriteFile(f.Mkdir("directory")+"/file", "text")
	symlink := f.Symlink("directory/file", f.Path("link"))
	require.NoError(t, backend.AppendFile(file, []byte("!")))
	require.Equal(t, "text!", f.ReadFile(symlink))
	resolved, err := backend.Resolve(symlink)
	require.NoError(t, err)
	require.Equal(t, file, resolved)
	names, err := backend.ReadDir(f.Dir)
	require.NoError(t, err)
	require.Equal(t, []string{"directory", "link"}, names)

	require.ErrorIs(t, discardValue(backend.Stat(f.Path("absent"))), fs.ErrNotExist)
	require.ErrorIs(t, discardValue(backend.Stat(file+"/below")), syscall.ENOTDIR)
	require.ErrorIs(t, discardValue(backend.Stat(f.Symlink("cycle", f.Path("cycle")))), syscall.ELOOP)
	require.ErrorIs(t, discardValue(backend.ReadLink(file)), syscall.EINVAL)
	require.ErrorIs(t, discardValue(backend.ReadFile(f.Dir)), syscall.EISDIR)
	require.ErrorIs(t, backend.WriteFile(symlink, nil), syscall.ELOOP)
	require.ErrorIs(t, backend.Mkdir(symlink, 0o755), syscall.EEXIST)
	require.ErrorIs(t, backend.Remove(f.Path("directory")), syscall.ENOTEMPTY)
}

func testLocks(t *testing.T, f fixture) {
	backend, file := f.Backend, f.Path("locks")
	first, err := backend.TryLock(file, 1)
	require.NoError(t, err)
	require.ErrorIs(t, discardValue(backend.TryLock(file, 1)), syscall.EAGAIN)
	first.Unlock()
	for _, slot := range []int64{1, 2} {
		lock, err := backend.TryLock(file, slot)
		require.NoError(t, err)
		defer lock.Unlock()
	}
	require.ErrorIs(t, discardValue(backend.TryLock(f.Path("absent/locks"), 1)), syscall.ENOENT)
}

func testPrograms(t *testing.T, f fixture) {
	run := func(name string, args ...string) error {
		return discardValue(f.Backend.Run(t.Context(), blockdock.Command{Name: name, Args: args}))
	}
	require.ErrorIs(t, run("blockdock-absent"), blockdock.ErrToolMissing)
	// The symlink is in the rig's directory, so the program must run where that is.
	require.NoError(t, run("e2fsck", "-p", f.Symlink(f.NewFormattedDisk("ext4").Path, f.Path("disk"))))
	var failure *blockdock.ToolError
	require.ErrorAs(t, run("e2fsck", "-p", f.NewDisk(contract.MiB).Path), &failure)
	require.Equal(t, 8, failure.Status)
	require.Contains(t, failure.Message, "Bad magic number")
}

func testDisks(t *testing.T, f fixture) {
	backend, disk := f.Backend, f.NewDisk(contract.MiB)
	require.ErrorIs(t, discardValue(backend.OpenDisk(disk.Image, 0)), syscall.ENOTBLK)
	open, err := backend.OpenDisk(f.Symlink(disk.Path, f.Path("disk")), blockdock.DiskWrite|blockdock.DiskExclusive)
	require.NoError(t, err)
	defer open.Close()
	described, err := blockdev.Sysfs{Backend: backend}.Describe(disk.Number)
	require.NoError(t, err)
	require.Equal(t, blockdock.DiskInfo{Path: disk.Path, Number: disk.Number, Size: contract.MiB, SectorSize: 512, Sequence: described.Sequence}, open.Info())
	require.ErrorIs(t, discardValue(backend.OpenDisk(disk.Path, blockdock.DiskExclusive)), syscall.EBUSY)

	f.WriteBlock(disk.Path, 4096, "text")
	require.Equal(t, "text", f.ReadBlock(disk.Path, 4096))
	require.NoError(t, open.Zero(blockdock.Range{Offset: 4096, Length: 4096}))
	require.Empty(t, f.ReadBlock(disk.Path, 4096))
	pastEnd := blockdock.Range{Offset: contract.MiB, Length: 4096}
	require.ErrorIs(t, open.Read([]blockdock.Range{pastEnd}, func(int, []byte) {}), syscall.EIO)
	require.ErrorIs(t, open.WriteAt(make([]byte, 4096), pastEnd.Offset), syscall.ENOSPC)
	require.ErrorIs(t, open.Zero(pastEnd), syscall.EINVAL)

	lock, err := open.TryLock()
	require.NoError(t, err)
	defer lock.Unlock()
	other, err := backend.OpenDisk(disk.Path, 0)
	require.NoError(t, err)
	defer other.Close()
	require.ErrorIs(t, discardValue(other.TryLock()), syscall.EAGAIN)
	require.ErrorIs(t, other.WriteAt(make([]byte, 4096), 0), syscall.EBADF)

	protected, err := backend.OpenDisk(f.Attach(disk.Image, true).Path, blockdock.DiskWrite)
	require.NoError(t, err)
	defer protected.Close()
	require.ErrorIs(t, protected.WriteAt(make([]byte, 4096), 0), syscall.EPERM)
}

func testLoops(t *testing.T, f fixture) {
	backend, lower := f.Backend, f.NewDisk(contract.MiB)
	require.False(t, backend.IsUnopened(lower.Image))
	f.WriteBlock(lower.Path, 0, "text")
	upper := f.Attach(lower.Path, true)
	require.Equal(t, "text", f.ReadBlock(upper.Path, 0))
	require.Equal(t, []string{upper.Path}, f.FindLoops(lower.Path))
	node, err := backend.Stat(lower.Path)
	require.NoError(t, err)
	status, err := backend.LoopStatus(upper.Path)
	require.NoError(t, err)
	require.Equal(t, blockdock.LoopStatus{
		Filesystem: node.Filesystem, Inode: node.Inode, Node: lower.Number, Tag: status.Tag, ReadOnly: true, AutoClear: true,
	}, status)
	require.ErrorIs(t, discardValue(backend.LoopStatus(lower.Image)), syscall.ENOTTY)
	require.ErrorIs(t, discardValue(backend.AttachLoop(blockdock.LoopRequest{Backing: f.Path("absent")})), syscall.ENOENT)
}

func testMounts(t *testing.T, f fixture) {
	backend, disk, target := f.Backend, f.NewFormattedDisk("ext4"), f.Mkdir("target")
	mount := func(source, target, fsType string, flags sys.Flags) error {
		return backend.Mount(sys.MountRequest{Source: source, Target: target, FSType: fsType, Flags: flags})
	}
	require.ErrorIs(t, mount(disk.Path, f.Path("absent"), "ext4", 0), syscall.ENOENT)
	require.ErrorIs(t, mount(disk.Path, target, "xfs", 0), syscall.EINVAL)
	require.ErrorIs(t, mount(disk.Image, target, "ext4", 0), syscall.ENOTBLK)
	require.ErrorIs(t, backend.Unmount(target, 0), syscall.EINVAL)
	require.NoError(t, mount(disk.Path, target, "ext4", 0))
	require.ErrorIs(t, mount(disk.Path, target, "ext4", 0), syscall.EBUSY)
	require.ErrorIs(t, mount(disk.Path, f.Mkdir("other"), "ext4", sys.ReadOnly), syscall.EBUSY)
	require.ErrorIs(t, backend.Remove(target), syscall.EBUSY)
	mountStat, err := backend.StatMount(target)
	require.NoError(t, err)
	require.True(t, mountStat.Mounted)
	require.Equal(t, disk.Number, mountStat.Filesystem)

	// This is the state of a raw block volume's target when its disk is unplugged.
	source, orphan := f.WriteFile(f.Path("source"), ""), f.WriteFile(f.Path("orphan"), "")
	require.NoError(t, errors.Join(backend.Bind(source, orphan, false, 0), backend.Remove(source)))
	for _, file := range []string{orphan, f.WriteFile(f.Path("named (deleted)"), "")} {
		resolved, err := backend.Resolve(file)
		require.NoError(t, err)
		require.Equal(t, file, resolved)
	}

	f.HoldOpen(target)
	require.ErrorIs(t, backend.Unmount(target, 0), syscall.EBUSY)
}

func testWatches(t *testing.T, f fixture) {
	watch, err := f.Backend.NewWatch()
	require.NoError(t, err)
	dir := f.Mkdir("directory")
	id, err := watch.Add(dir)
	require.NoError(t, err)
	require.ErrorIs(t, discardValue(watch.Add(f.Path("absent"))), syscall.ENOENT)
	symlink := f.Symlink("anywhere", dir+"/link")
	events, err := watch.Next()
	require.NoError(t, err)
	require.Equal(t, []sys.Event{{ID: id, Name: "link"}}, events)
	require.NoError(t, errors.Join(f.Backend.Remove(symlink), f.Backend.Remove(dir)))
	events, err = watch.Next()
	require.NoError(t, err)
	require.Contains(t, events, sys.Event{ID: id, Gone: true})
	require.NoError(t, watch.Close())
	require.Error(t, discardValue(watch.Next()))
}
