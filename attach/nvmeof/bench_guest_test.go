//go:build guest

package nvmeof_test

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/blockdock/blockdock/attach"
	"github.com/blockdock/blockdock/attach/nvmeof"
	"github.com/blockdock/blockdock/internal/testutil/guest"
	"github.com/blockdock/blockdock/internal/testutil/testenv"
)

type benchmarkFixture struct {
	target *kernelTarget
	source nvmeof.Volume
	host   attach.Host
}

func newBenchmarkFixture(b *testing.B) benchmarkFixture {
	guest.Run(b, "modprobe", "nvme_tcp")
	node, err := attach.New(attach.Config{StateDir: testenv.NewTmpfsDir(b)})
	require.NoError(b, err)
	b.Cleanup(func() { require.NoError(b, node.Close()) })
	target := newKernelTarget(b)
	source := target.Create(volumeSize)
	source.Portals = source.Portals[:1]
	return benchmarkFixture{target, source, node.Host()}
}

func (f benchmarkFixture) formatConnectOptions() string {
	host, port, _ := strings.Cut(f.source.Portals[0], ":")
	return "transport=tcp,traddr=" + host + ",trsvcid=" + port + ",nqn=" + f.source.Subsystem
}

func (f benchmarkFixture) attach(b *testing.B) (detach func()) {
	request := attach.Request{ID: "v"}
	attachment, err := f.source.Attach(b.Context(), f.host, request)
	require.NoError(b, err)
	request.Device = attachment.Device
	return func() { require.NoError(b, f.source.Detach(b.Context(), f.host, request)) }
}

// attachWithCommands follows csi-lib-iscsi: run a command, then poll for the udev symlink immediately and once a
// second. A shell write replaces nvme-cli, which makes the same write plus additional work.
func (f benchmarkFixture) attachWithCommands(b *testing.B) (detach func()) {
	write := func(value, file string) { testenv.RunTool(b, "sh", "-c", `printf %s "$1" >"$2"`, "sh", value, file) }
	write(f.formatConnectOptions(), "/dev/nvme-fabrics")
	for {
		if _, err := os.Stat("/dev/disk/by-id/nvme-uuid." + f.source.ID); err == nil {
			return func() { write("1", f.target.listControllers()[0]+"/delete_controller") }
		}
		time.Sleep(time.Second)
	}
}

func (f benchmarkFixture) attachWithSystemCalls(b *testing.B) (detach func()) {
	require.NoError(b, os.WriteFile("/dev/nvme-fabrics", []byte(f.formatConnectOptions()), 0))
	waitUntilOpenable()
	return func() {
		require.NoError(b, os.WriteFile(f.target.listControllers()[0]+"/delete_controller", []byte("1"), 0))
	}
}

// waitUntilOpenable returns as soon as the one NVMe disk can be opened.
func waitUntilOpenable() time.Time {
	for ; ; time.Sleep(2 * time.Millisecond) {
		if disks, _ := filepath.Glob("/sys/class/nvme-subsystem/*/nvme*n1"); len(disks) > 0 {
			if disk, err := os.Open("/dev/" + filepath.Base(disks[0])); err == nil {
				defer disk.Close()
				return time.Now()
			}
		}
	}
}

func reportMedian(b *testing.B, times []time.Duration, unit string) {
	slices.Sort(times)
	b.ReportMetric(1000*times[len(times)/2].Seconds(), unit)
}

// BenchmarkGuestAttachDetach waits for udev after each step, with the timer stopped.
func BenchmarkGuestAttachDetach(b *testing.B) {
	f := newBenchmarkFixture(b)
	for _, variant := range []struct {
		name   string
		attach func(*testing.B) func()
	}{{"blockdock", f.attach}, {"commands", f.attachWithCommands}, {"floor", f.attachWithSystemCalls}} {
		b.Run(variant.name, func(b *testing.B) {
			measure := func(times *[]time.Duration, step func()) {
				start := time.Now()
				step()
				*times = append(*times, time.Since(start))
				b.StopTimer()
				guest.Settle(b)
				b.StartTimer()
			}
			var attaches, detaches []time.Duration
			for b.Loop() {
				var detach func()
				measure(&attaches, func() { detach = variant.attach(b) })
				measure(&detaches, detach)
			}
			reportMedian(b, attaches, "attach-ms")
			reportMedian(b, detaches, "detach-ms")
		})
	}
}

// BenchmarkGuestLag reports how long after the disk can first be opened Attach returns.
func BenchmarkGuestLag(b *testing.B) {
	f := newBenchmarkFixture(b)
	var lags []time.Duration
	for b.Loop() {
		guest.Settle(b)
		usable := make(chan time.Time, 1)
		go func() { usable <- waitUntilOpenable() }()
		detach := f.attach(b)
		returned := time.Now()
		lags = append(lags, max(0, returned.Sub(<-usable)))
		detach()
	}
	reportMedian(b, lags, "median-ms")
	b.ReportMetric(1000*slices.Max(lags).Seconds(), "worst-ms")
}
