package linux_test

import (
	"runtime"
	"strconv"
	"sync"
	"syscall"
	"testing"

	"github.com/moby/sys/mountinfo"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/internal/sys"
	"github.com/blockdock/blockdock/internal/sys/linux"
	"github.com/blockdock/blockdock/internal/testutil/testenv"
)

func TestConcurrentMounts(t *testing.T) {
	dir, m := testenv.NewTmpfsDir(t), linux.BackendFor(nil)
	const mounts = 64
	var calls sync.WaitGroup
	for i := range mounts {
		name := strconv.Itoa(i + 1)
		request := sys.MountRequest{Source: name, Target: testenv.Mkdir(t, dir, name), FSType: "tmpfs", Flags: sys.NoExec, Data: []string{"nr_inodes=" + name}}
		calls.Go(runtime.GC)
		calls.Go(func() { assert.NoError(t, m.Mount(request)) })
	}
	calls.Wait()
	table, err := mountinfo.GetMounts(func(entry *mountinfo.Info) (skip, stop bool) { return entry.Mountpoint != dir+"/"+entry.Source, false })
	require.NoError(t, err)
	require.Len(t, table, mounts)
	for _, entry := range table {
		assert.Contains(t, entry.Options, "noexec")
		assert.Contains(t, entry.VFSOptions+",", "nr_inodes="+entry.Source+",")
	}
	require.ErrorIs(t, m.Mount(sys.MountRequest{Target: dir + "/absent", FSType: "tmpfs"}), syscall.ENOENT)
	require.ErrorIs(t, m.Mount(sys.MountRequest{Target: dir + "/1\x00", FSType: "tmpfs"}), syscall.EINVAL)
}

func TestParallelReadOffsetsAndErrors(t *testing.T) {
	const block, stride, reads = 4096, 1 << 30, 32
	image := testenv.NewImage(t, reads*stride)
	ranges := make([]blockdock.Range, reads)
	for i := range ranges {
		ranges[i] = blockdock.Range{Offset: int64(i) * stride, Length: block}
		testenv.WriteAt(t, image, ranges[i].End()-1, []byte{byte(i + 1)})
	}
	disk, err := linux.BackendFor(nil).OpenDisk(testenv.AttachLoop(t, image), 0)
	require.NoError(t, err)
	defer disk.Close()
	var seen int
	require.NoError(t, disk.Read(ranges, func(i int, data []byte) {
		seen++
		runtime.GC()
		assert.EqualValues(t, i+1, data[block-1])
	}))
	require.Equal(t, reads, seen)

	ranges[reads-1].Offset = reads * stride
	require.ErrorIs(t, disk.Read(ranges, func(int, []byte) {}), syscall.EIO)
	ranges[reads-1].Offset = 1
	require.ErrorIs(t, disk.Read(ranges, func(int, []byte) {}), syscall.EINVAL)
}

func TestBlockedReadsBoundMemory(t *testing.T) {
	const calls, length = 64, 128 << 10
	disk, err := linux.BackendFor(nil).OpenDisk(testenv.NewLoop(t, 16*length), 0)
	require.NoError(t, err)
	defer disk.Close()
	var ranges []blockdock.Range
	for i := range int64(16) {
		ranges = append(ranges, blockdock.Range{Offset: i * length, Length: length})
	}
	var blocked, finished sync.WaitGroup
	release, before := make(chan struct{}), runtime.NumGoroutine()
	blocked.Add(calls)
	for range calls {
		markBlocked := sync.OnceFunc(blocked.Done)
		finished.Go(func() {
			assert.NoError(t, disk.Read(ranges, func(int, []byte) {
				markBlocked()
				<-release
			}))
		})
	}
	blocked.Wait()
	assert.Less(t, (runtime.NumGoroutine()-before)*length, 16<<20, "each goroutine holds a buffer")
	var seen int
	assert.NoError(t, disk.Read(ranges, func(int, []byte) { seen++ }))
	assert.Len(t, ranges, seen)
	close(release)
	finished.Wait()
}
