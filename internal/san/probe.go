package san

import (
	"context"
	"fmt"
	"net/netip"
	"time"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/attach"
	"github.com/blockdock/blockdock/internal/errdefs"
)

// probeTimeout allows for two lost packets.
const probeTimeout = 4 * time.Second

// ProbePortal sends request to each of a portal's addresses in turn. It returns the first address that responds, and
// the first replyLength bytes of the reply.
func ProbePortal(ctx context.Context, network attach.Transports, portal Portal, request []byte, replyLength int) (netip.AddrPort, []byte, error) {
	addresses, err := resolvePortal(ctx, network, portal)
	for _, address := range addresses {
		server := netip.AddrPortFrom(address.Unmap(), uint16(portal.Port))
		timeoutCtx, cancel := context.WithTimeout(ctx, probeTimeout)
		start := time.Now()
		var reply []byte
		if reply, err = network.ProbeTCP(timeoutCtx, server, request, replyLength); err != nil && timeoutCtx.Err() != nil {
			err = fmt.Errorf("connect to %s timed out after %s", server, time.Since(start).Round(time.Millisecond))
		}
		if cancel(); err == nil {
			return server, reply, nil
		}
	}
	return netip.AddrPort{}, nil, errdefs.Errorf(blockdock.ErrUnreachable, "portal %s does not respond: %w; %s", portal, err, NetworkAdvice)
}

func resolvePortal(ctx context.Context, network attach.Transports, portal Portal) ([]netip.Addr, error) {
	if address, err := netip.ParseAddr(portal.Host); err == nil {
		return []netip.Addr{address}, nil
	}
	timeoutCtx, cancel := context.WithTimeout(ctx, 2*probeTimeout)
	defer cancel()
	addresses, err := network.LookupHost(timeoutCtx, portal.Host)
	if err != nil {
		return nil, fmt.Errorf("resolve host %q: %s", portal.Host, err.Error())
	}
	return addresses, nil
}
