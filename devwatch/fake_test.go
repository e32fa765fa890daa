package devwatch_test

import (
	"context"
	"encoding/hex"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/blockdock/blockdock/blockdocktest"
	"github.com/blockdock/blockdock/devwatch"
)

type (
	spec       = blockdocktest.DiskSpec
	attributes = map[string]string
)

const byID = "/dev/disk/by-id/"

// runOnFake runs a test on a fake host and a fake clock.
func runOnFake(t *testing.T, test func(t *testing.T, host *blockdocktest.Host, w *devwatch.Watcher)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		host := blockdocktest.New()
		test(t, host, newWatcher(t, devwatch.Config{Namespace: host}))
	})
}

func newWatcher(tb testing.TB, config devwatch.Config) *devwatch.Watcher {
	tb.Helper()
	w, err := devwatch.New(config)
	require.NoError(tb, err)
	tb.Cleanup(func() { require.NoError(tb, w.Close()) })
	return w
}

func newTimeoutContext(tb testing.TB, timeout time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(tb.Context(), timeout)
	tb.Cleanup(cancel)
	return ctx
}

type waitResult struct {
	device devwatch.Device
	err    error
}

// startWait begins a wait in the background.
func startWait(ctx context.Context, w *devwatch.Watcher, selector devwatch.Selector) <-chan waitResult {
	done := make(chan waitResult, 1)
	go func() {
		device, err := w.Wait(ctx, selector)
		done <- waitResult{device, err}
	}()
	return done
}

func requireWaitReturns(tb testing.TB, done <-chan waitResult, path string) devwatch.Device {
	tb.Helper()
	result := <-done
	require.NoError(tb, result.err)
	require.Equal(tb, path, result.device.Path)
	return result.device
}

func requireFinds(tb testing.TB, w *devwatch.Watcher, selector devwatch.Selector, path string) devwatch.Device {
	tb.Helper()
	device, err := w.Find(tb.Context(), selector)
	require.NoError(tb, err)
	require.Equal(tb, path, device.Path, "%s", selector)
	return device
}

func requireErrorContains(tb testing.TB, err, kind error, parts ...string) {
	tb.Helper()
	require.ErrorIs(tb, err, kind)
	for _, part := range parts {
		require.ErrorContains(tb, err, part)
	}
}

// newSCSISpec describes a SCSI disk by its VPD pages. Its port has a WWN too, which is not the disk's.
func newSCSISpec(vendor, serial, vendorID, naa string) spec {
	page := "\x00\x83\x00\x00" + "\x01\x13\x00\x08\x50\x00\x00\x00\x00\x00\x00\x99"
	if vendorID != "" {
		page += "\x02\x00\x00" + string(rune(len(vendorID))) + vendorID
	}
	if wwn, _ := hex.DecodeString(naa); naa != "" {
		page += "\x01\x03\x00" + string(rune(len(wwn))) + string(wwn)
	}
	disk := spec{Attributes: attributes{"device/vendor": vendor, "device/vpd_pg80": "\x00\x80\x00\x20" + serial, "device/vpd_pg83": page}}
	if naa != "" {
		disk.Attributes["device/wwid"] = "naa." + naa
	}
	return disk
}

func newNVMeSpec(serial, wwid string) spec {
	return spec{Prefix: "nvme0n", WWID: wwid, Attributes: attributes{
		"device/serial": serial + "  ", "nsid": "2", "nguid": "00112233-4455-6677-8899-aabbccddeeff",
	}}
}

func newMapperSpec(name, uuid string, holds ...*blockdocktest.Disk) spec {
	return spec{Prefix: "dm-", Holds: holds, Attributes: attributes{"dm/name": name, "dm/uuid": uuid}}
}
