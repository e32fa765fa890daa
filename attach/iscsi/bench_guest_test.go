//go:build guest

package iscsi_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/blockdock/blockdock/attach"
	"github.com/blockdock/blockdock/attach/iscsi"
	"github.com/blockdock/blockdock/internal/testutil/guest"
	"github.com/blockdock/blockdock/internal/testutil/testenv"
)

// attachFunc attaches a LUN, and returns the function that detaches it.
type attachFunc func(b *testing.B, source iscsi.Volume) (detach func())

// BenchmarkGuestAttachAndDetach reports medians. "late-ms" is the time from a usable device to the return of attach.
func BenchmarkGuestAttachAndDetach(b *testing.B) {
	source := newLIO(b).CreateAt(1, lunSize)
	node, err := attach.New(attach.Config{StateDir: testenv.NewTmpfsDir(b), Kinds: kinds})
	require.NoError(b, err)
	defer node.Close()
	blockdock := func(b *testing.B, source iscsi.Volume) func() {
		attached, err := source.Attach(b.Context(), node.Host(), attach.Request{ID: "a"})
		require.NoError(b, err)
		return func() {
			require.NoError(b, source.Detach(b.Context(), node.Host(), attach.Request{ID: "a", Device: attached.Device}))
		}
	}
	run := func(name string, paths int) {
		source.Portals = portals[:paths]
		b.Run(name+"/blockdock", func(b *testing.B) { measureAttach(b, source, blockdock) })
		b.Run(name+"/commands", func(b *testing.B) { measureAttach(b, source, attachWithCommands) })
	}
	run("map", 2)
	run("lone-with-multipathd", 1)
	guest.Shell(b, `multipathd shutdown || true; while [ -e /run/multipathd.pid ]; do sleep 0.1; done`) // It may exit before it replies.
	defer guest.Run(b, "multipathd")
	run("lone", 1)
}

func measureAttach(b *testing.B, source iscsi.Volume, attachLUN attachFunc) {
	samples := map[string][]time.Duration{}
	for b.Loop() {
		b.StopTimer()
		guest.Settle(b)
		time.Sleep(1500 * time.Millisecond) // multipathd delays a burst of events by one second.
		usable := make(chan time.Time, 1)
		go func() {
			for !isUsable(len(source.Portals)) && b.Context().Err() == nil {
				time.Sleep(5 * time.Millisecond)
			}
			usable <- time.Now()
		}()
		b.StartTimer()
		start := time.Now()
		detach := attachLUN(b, source)
		attached := time.Now()
		b.StopTimer()
		samples["attach-ms"] = append(samples["attach-ms"], attached.Sub(start))
		samples["late-ms"] = append(samples["late-ms"], max(0, attached.Sub(<-usable)))
		guest.Settle(b)
		b.StartTimer()
		start = time.Now()
		detach()
		samples["detach-ms"] = append(samples["detach-ms"], time.Since(start))
	}
	for unit, times := range samples {
		slices.Sort(times)
		b.ReportMetric(float64(times[len(times)/2].Microseconds())/1000, unit)
	}
}

// isUsable reports whether the guest's only SCSI disk can be opened, or its map is active with all paths. With
// multipathd running, a single disk is not usable until udev has processed it, since multipathd may claim it until
// then.
func isUsable(paths int) bool {
	if paths > 1 {
		slaves, _ := os.ReadDir("/sys/block/dm-0/slaves")
		size, _ := os.ReadFile("/sys/block/dm-0/size")
		return len(slaves) == paths && len(size) > len("0\n")
	}
	if fileExists("/run/multipathd.pid") {
		return fileExists("/run/udev/data/b8:0")
	}
	disk, err := os.Open("/dev/sda")
	return err == nil && disk.Close() == nil
}

func fileExists(file string) bool {
	_, err := os.Stat(file)
	return err == nil
}

// attachWithCommands attaches with the minimum of CLI commands. Like csi-lib-iscsi, it handles the portals
// sequentially, and polls for the udev symlink immediately and then once a second.
func attachWithCommands(b *testing.B, source iscsi.Volume) func() {
	waitForMatch := func(pattern string) string {
		for start := time.Now(); ; time.Sleep(time.Second) {
			if found, _ := filepath.Glob(pattern); len(found) > 0 {
				target, err := filepath.EvalSymlinks(found[0])
				require.NoError(b, err)
				return filepath.Base(target)
			}
			require.Less(b, time.Since(start), time.Minute, pattern)
		}
	}
	runNodeCommand := func(portal string, args ...string) {
		guest.Run(b, "iscsiadm", append([]string{"-m", "node", "-T", source.Target, "-p", portal}, args...)...)
	}
	wwid := "3" + strings.TrimPrefix(source.WWID, "naa.")
	if len(source.Portals) > 1 {
		guest.Run(b, "multipath", "-a", wwid)
	}
	var disks []string
	for _, portal := range source.Portals {
		runNodeCommand(portal, "-o", "new")
		runNodeCommand(portal, "--login")
		disks = append(disks, waitForMatch(fmt.Sprintf("/dev/disk/by-path/ip-%s-iscsi-%s-lun-%d", portal, source.Target, source.LUN)))
	}
	if len(disks) > 1 {
		for _, disk := range disks {
			waitForMatch("/sys/block/" + disk + "/holders/dm-*")
		}
	}
	return func() {
		if len(disks) > 1 {
			guest.Run(b, "multipath", "-f", wwid)
			guest.Run(b, "multipath", "-w", wwid)
		}
		for i, portal := range source.Portals {
			guest.Run(b, "blockdev", "--flushbufs", "/dev/"+disks[i])
			require.NoError(b, os.WriteFile("/sys/block/"+disks[i]+"/device/delete", []byte("1"), 0))
			runNodeCommand(portal, "--logout")
			runNodeCommand(portal, "-o", "delete")
		}
	}
}
