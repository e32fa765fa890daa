package testenv

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
)

// The kernel keeps a loop device after it is detached, and each run of lvm scans all of them, so the hundreds that one
// benchmark adds would slow later benchmarks. Tests do not remove theirs, which could race with another package's tests.

// benchmarkLoops holds the nodes of the loop devices that this process's benchmarks have used.
var benchmarkLoops struct {
	sync.Mutex
	used []string
}

func listLoopNodes() []string {
	nodes, _ := filepath.Glob("/dev/loop[0-9]*") // The pattern is valid.
	return nodes
}

func recordBenchmarkLoop(node string) {
	benchmarkLoops.Lock()
	defer benchmarkLoops.Unlock()
	benchmarkLoops.used = append(benchmarkLoops.used, node)
}

// removeBenchmarkLoops removes the benchmarks' loop devices, except those in preexisting.
func removeBenchmarkLoops(preexisting []string) {
	var removals sync.WaitGroup // Concurrent, because each removal waits for an RCU grace period.
	for _, node := range slices.Compact(slices.Sorted(slices.Values(benchmarkLoops.used))) {
		if index, err := strconv.Atoi(strings.TrimPrefix(node, "/dev/loop")); err == nil && !slices.Contains(preexisting, node) {
			removals.Go(func() { removeLoopIfIdle(index) })
		}
	}
	removals.Wait()
}

// removeLoopIfIdle relies on the kernel, which refuses to remove a loop device that is in use.
func removeLoopIfIdle(index int) {
	control, err := os.Open("/dev/loop-control")
	if err != nil {
		return
	}
	defer control.Close()
	_ = unix.IoctlSetInt(int(control.Fd()), unix.LOOP_CTL_REMOVE, index)
}
