package rbd

import (
	"context"
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/blockdock/blockdock/attach"
	"github.com/blockdock/blockdock/internal/errdefs"
	"github.com/blockdock/blockdock/internal/san"
)

// A monitor serves each of Ceph's two messenger protocols on a separate port, and its banner identifies the protocol.
const (
	legacyPort, msgr2Port     = 6789, 3300
	legacyBanner, msgr2Banner = "ceph v02", "ceph v2\n"
)

var (
	// addressVectorPattern matches "[v2:192.0.2.1:3300/0,v1:192.0.2.1:6789/0]", but not an IPv6 address in brackets.
	addressVectorPattern = regexp.MustCompile(`(?i)\[\s*((?:v[12]|any):(?:[^\[\]]|\[[^\[\]]*\])*)\]`)
	typeAndNoncePattern  = regexp.MustCompile(`(?i)^(v[12]|any):|/\d+$`)
)

func parseMonitors(entries []string) ([]san.Portal, error) {
	const maxListBytes = 16 << 10
	list := strings.Join(entries, ",")
	if len(list) > maxListBytes {
		return nil, errdefs.Errorf(attach.ErrInvalid, "Monitors has %d bytes; the limit is %d", len(list), maxListBytes)
	}
	addresses := strings.FieldsFunc(addressVectorPattern.ReplaceAllString(list, "$1"), func(r rune) bool { return strings.ContainsRune(",; \t\r\n\uFEFF", r) })
	for i, address := range addresses {
		addresses[i] = typeAndNoncePattern.ReplaceAllString(address, "")
	}
	var monitors []san.Portal
	for _, port := range []int{legacyPort, msgr2Port} {
		portals, err := san.ParsePortals(addresses, port)
		if err != nil {
			return nil, errdefs.Errorf(attach.ErrInvalid, "%s", strings.Replace(err.Error(), "Portals", "Monitors", 1))
		}
		for _, portal := range portals {
			if !slices.Contains(monitors, portal) {
				monitors = append(monitors, portal)
			}
		}
	}
	return monitors, nil
}

// slowMonitorTimeout is how long to wait for the remaining monitors after one has responded. The kernel discovers the
// others from the monitor map.
const slowMonitorTimeout = 250 * time.Millisecond

// probeMonitors returns the addresses to pass to the kernel, and the option that selects their protocol, if needed.
func (v *volume) probeMonitors(ctx context.Context) (addresses, options []string, err error) {
	mode := ""
	for _, option := range v.options {
		if value, ok := strings.CutPrefix(option, "ms_mode="); ok {
			mode = value
		}
	}
	expected := []string{msgr2Banner}
	switch mode {
	case "":
		expected = []string{legacyBanner, msgr2Banner} // Kernels before 5.11 support only the legacy protocol.
	case "legacy":
		expected = []string{legacyBanner}
	}
	addressesByBanner, err := v.collectBanners(ctx, expected)
	if addresses = addressesByBanner[expected[0]]; len(addresses) > 0 || err != nil {
		return addresses, nil, err
	}
	return addressesByBanner[msgr2Banner], []string{"ms_mode=prefer-crc"}, nil
}

// collectBanners returns the monitors' addresses, keyed by banner. It fails if no monitor sends an expected banner.
func (v *volume) collectBanners(ctx context.Context, expected []string) (map[string][]string, error) {
	probeCtx, cancel := context.WithCancel(ctx)
	defer cancel()
	var (
		probes                sync.WaitGroup
		startSlowMonitorTimer = sync.OnceFunc(func() { time.AfterFunc(slowMonitorTimeout, cancel) })
		errs                  = make([]error, len(v.monitors))
		servers               = make([]netip.AddrPort, len(v.monitors))
		banners               = make([][]byte, len(v.monitors))
	)
	for i, monitor := range v.monitors {
		probes.Go(func() {
			servers[i], banners[i], errs[i] = san.ProbePortal(probeCtx, v.host, monitor, nil, len(legacyBanner))
			if errs[i] != nil {
				return
			}
			if slices.Contains(expected, string(banners[i])) {
				startSlowMonitorTimer()
				return
			}
			errs[i] = errdefs.Errorf(attach.ErrUnreachable, "%s sent the unexpected banner %q; check that the address is a Ceph monitor, and that the port matches ms_mode: %d for legacy, else %d",
				monitor, banners[i], legacyPort, msgr2Port)
		})
	}
	probes.Wait()
	addressesByBanner := map[string][]string{}
	for i, server := range servers {
		if banner := string(banners[i]); errs[i] == nil && !slices.Contains(addressesByBanner[banner], server.String()) {
			addressesByBanner[banner] = append(addressesByBanner[banner], server.String())
		}
	}
	_, err := san.FilterReachable(v.monitors, errs)
	return addressesByBanner, err
}
