// Package san holds what the iSCSI, NVMe and RBD Sources share: portal parsing and probing, concurrent per-portal work
// and sysfs reading.
package san

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/internal/errdefs"
	"github.com/blockdock/blockdock/internal/task"
	"github.com/blockdock/blockdock/internal/validate"
)

// maxPortals is twice what large arrays offer.
const maxPortals = 64

// Portal is a network address of a storage target.
type Portal struct {
	// Host is an IP address in its shortest form, or a host name in lower case.
	Host string
	Port int
}

func (p Portal) String() string { return net.JoinHostPort(p.Host, strconv.Itoa(p.Port)) }

// IsAddress reports whether the host is an IP address and not a name.
func (p Portal) IsAddress() bool {
	_, err := netip.ParseAddr(p.Host)
	return err == nil
}

var (
	hostNamePattern = regexp.MustCompile(`^([a-z0-9][a-z0-9_-]{0,62}\.){0,8}[a-z][a-z0-9_-]{0,62}\.?$`)
	zoneNamePattern = regexp.MustCompile(`^[\w.-]{0,15}$`)
	// groupTagPattern matches the portal group tag that iscsiadm appends. The target reports the tag again at login.
	groupTagPattern = regexp.MustCompile(`,\d{1,5}$`)
)

// NewPortal validates host and port, and returns the portal in canonical form.
func NewPortal(host, port string) (Portal, error) {
	number, err := strconv.ParseUint(port, 10, 16)
	if err != nil || number == 0 {
		return Portal{}, fmt.Errorf("port %q is not a number from 1 to 65535", port)
	}
	if address, err := netip.ParseAddr(host); err == nil && !address.IsUnspecified() && zoneNamePattern.MatchString(address.Zone()) {
		return Portal{address.Unmap().String(), int(number)}, nil
	}
	if name := strings.ToLower(host); hostNamePattern.MatchString(name) {
		return Portal{name, int(number)}, nil
	}
	return Portal{}, fmt.Errorf("host %q is neither an IP address nor a host name", host)
}

// ParsePortals parses user-supplied portals and removes duplicates.
func ParsePortals(entries []string, defaultPort int) (portals []Portal, err error) {
	if len(entries) == 0 || len(entries) > maxPortals {
		return nil, errdefs.Errorf(blockdock.ErrInvalid, "Portals has %d entries; specify 1 to %d, such as \"192.0.2.1:%d\"", len(entries), maxPortals, defaultPort)
	}
	for _, entry := range entries {
		address := groupTagPattern.ReplaceAllString(validate.Trim(entry), "")
		host, port, err := net.SplitHostPort(address)
		if err != nil {
			host, port = strings.TrimSuffix(strings.TrimPrefix(address, "["), "]"), strconv.Itoa(defaultPort)
		}
		portal, err := NewPortal(host, port)
		if err != nil {
			return nil, errdefs.Errorf(blockdock.ErrInvalid, "Portals: %.300s; specify one portal per entry, as in \"192.0.2.1:%[2]d\" or \"[2001:db8::1]:%[2]d\"", err.Error(), defaultPort)
		}
		if !slices.Contains(portals, portal) {
			portals = append(portals, portal)
		}
	}
	return portals, nil
}

// PortalGroup runs per-portal work concurrently. The work may continue after the caller has stopped waiting.
type PortalGroup struct{ running sync.WaitGroup }

// RunEach calls work for each portal concurrently and returns the errors in the same order. If ctx is done first, it
// returns immediately and reports the unfinished portals as unreachable.
func (g *PortalGroup) RunEach(ctx context.Context, portals []Portal, work func(Portal) error) []error {
	type result struct {
		index int
		err   error
	}
	errs, results := make([]error, len(portals)), make(chan result, len(portals))
	pending := map[int]bool{}
	for i, portal := range portals {
		pending[i] = true
		g.running.Go(func() { results <- result{i, work(portal)} })
	}
	for len(pending) > 0 {
		select {
		case r := <-results:
			errs[r.index] = r.err
			delete(pending, r.index)
		case <-ctx.Done():
			for i := range pending {
				errs[i] = errdefs.ContextErrorf(ctx, blockdock.ErrUnreachable, "portal %s has not responded; %s", portals[i], NetworkAdvice)
			}
			return errs
		}
	}
	return errs
}

// Go starts work that Finish waits for.
func (g *PortalGroup) Go(work func()) { g.running.Go(work) }

// Finish calls unlock after all work has returned. If ctx is done, it does so in the background.
func (g *PortalGroup) Finish(ctx context.Context, unlock func()) {
	finish := func() {
		g.running.Wait()
		unlock()
	}
	if ctx.Err() != nil {
		go finish()
		return
	}
	finish()
}

// NetworkAdvice is the remedy for a portal that does not respond.
const NetworkAdvice = "check the address, the network and that the target is running"

// IsPathFailure reports whether err affects only one portal, so that the others may still be usable.
func IsPathFailure(err error) bool {
	return errors.Is(err, blockdock.ErrUnreachable) || errors.Is(err, blockdock.ErrRefused)
}

// FilterReachable returns the portals whose work succeeded. It fails if none did, or if any error is local to this
// node.
func FilterReachable(portals []Portal, errs []error) (reachable []Portal, err error) {
	for i, err := range errs {
		if err == nil {
			reachable = append(reachable, portals[i])
		} else if !IsPathFailure(err) {
			return nil, err
		}
	}
	if len(reachable) > 0 {
		return reachable, nil
	}
	// ErrRefused is more specific than ErrUnreachable, so it comes first and determines the status code.
	first := max(0, slices.IndexFunc(errs, func(err error) bool { return errors.Is(err, blockdock.ErrRefused) }))
	err = errs[first]
	for i, other := range errs {
		if i != first {
			err = fmt.Errorf("%w; also, %s", err, other.Error())
		}
	}
	return nil, err
}

// PollTarget calls poll until it reports done or fails, with a backoff from 50 ms to one second. It is for state on a
// target, which need not announce a change. It returns false once ctx is done.
func PollTarget(ctx context.Context, poll func() (done bool, err error)) (bool, error) {
	return task.PollWithBackoff(ctx, 0, 50*time.Millisecond, time.Second, poll)
}
