//go:build linux

package main

import (
	"fmt"
	"time"
)

func readTSC() uint64

// measureTSCParameter returns the kernel parameter that gives the guest the host's TSC frequency. On a busy host, the
// guest's own calibration, and with it every timeout, can be wrong by a factor of three.
func measureTSCParameter() string {
	start, first := readBothClocks()
	time.Sleep(50 * time.Millisecond)
	end, last := readBothClocks()
	return fmt.Sprintf(" tsc_early_khz=%.0f", float64(last-first)/end.Sub(start).Seconds()/1000)
}

// readBothClocks returns the time and the TSC. It retries if it was preempted between the two.
func readBothClocks() (time.Time, uint64) {
	for {
		if now, counter := time.Now(), readTSC(); time.Since(now) < 20*time.Microsecond {
			return now, counter
		}
	}
}
