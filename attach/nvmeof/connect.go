package nvmeof

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"syscall"
	"time"

	"github.com/blockdock/blockdock/attach"
	"github.com/blockdock/blockdock/internal/errdefs"
	"github.com/blockdock/blockdock/internal/san"
)

const (
	fabricsDevice            = "/dev/nvme-fabrics"
	nativeMultipathParameter = "/sys/module/nvme_core/parameters/multipath"
)

// The Linux errnos for a target that requires authentication. Package syscall lacks them on other systems.
const (
	errNoKey       = syscall.Errno(126)
	errKeyRejected = syscall.Errno(129)
)

// ICReq and ICResp are the first PDUs on a connection: a header of type, flags, header length, data offset and length,
// followed by options that may all be zero.
const (
	icPDUBytes = 128
	icRespType = 1
)

func newICReq() []byte {
	request := make([]byte, icPDUBytes)
	request[2], request[4] = icPDUBytes, icPDUBytes
	return request
}

// connect connects to all portals, and succeeds if at least one then has a live controller.
func (n *namespace) connect(ctx context.Context, group *san.PortalGroup) error {
	if err := n.ensureKernelSupport(ctx); err != nil {
		return err
	}
	hostIdentity, err := n.resolveIdentity()
	if err != nil {
		return err
	}
	_, err = san.FilterReachable(n.portals, group.RunEach(ctx, n.portals, func(portal san.Portal) error { return n.connectPortal(ctx, portal, hostIdentity) }))
	return err
}

func (n *namespace) ensureKernelSupport(ctx context.Context) error {
	const remedy = "load the module nvme_tcp on the host, and check that this is the host's /dev"
	err := san.EnsureModule(ctx, n.host, "nvme_tcp", remedy, func() error {
		_, err := n.host.Stat(fabricsDevice)
		return err
	})
	if err != nil || len(n.portals) == 1 {
		return err
	}
	reader := san.AttributeReader{Host: n.host}
	if reader.Read(nativeMultipathParameter) == "N" {
		return errdefs.Errorf(attach.ErrNotSetUp, "native NVMe multipath is disabled, so each portal would create a separate disk; boot with nvme_core.multipath=Y, or specify one portal")
	}
	return reader.Err
}

// findController returns the controller for a portal, preferring a live one, or the zero controller.
func (n *namespace) findController(portal san.Portal, hostIdentity identity) (best controller, err error) {
	controllers, err := n.listControllers()
	for _, c := range controllers {
		if c.portal == portal && hostIdentity.matchesController(c) && !c.isTerminating() && !best.isLive() {
			best = c
		}
	}
	return best, err
}

func (n *namespace) connectPortal(ctx context.Context, portal san.Portal, hostIdentity identity) error {
	if c, err := n.findController(portal, hostIdentity); c.isLive() || err != nil {
		return err
	}
	server, reply, err := san.ProbePortal(ctx, n.host, portal, newICReq(), icPDUBytes)
	if err != nil {
		return err
	}
	if reply[0] != icRespType {
		return errdefs.Errorf(attach.ErrUnreachable, "the server at %s is not an NVMe/TCP target; check the port", portal)
	}
	portal.Host = server.Addr().String()
	connectionKey := n.formatConnectionKey(portal, hostIdentity.nqn)
	_, unlock, err := n.host.Lock(ctx, connectionKey)
	if err != nil {
		return err
	}
	defer unlock()
	switch c, err := n.findController(portal, hostIdentity); {
	case c.isLive() || err != nil:
		return err
	case c.dir != "":
		return errdefs.Errorf(attach.ErrUnreachable, "the connection to %s was lost, and the kernel has not restored it yet; retry", portal)
	}
	if err := n.host.AddUser(connectionKey, nodeUserID); err != nil {
		return err
	}
	err = n.host.WriteAttribute(fabricsDevice, n.formatConnectOptions(portal, hostIdentity))
	switch {
	case err == nil:
		return nil
	case errors.Is(err, syscall.EALREADY): // Another program connected first.
		return n.host.RemoveUser(connectionKey, nodeUserID)
	}
	if c, listErr := n.findController(portal, hostIdentity); listErr == nil && c.dir == "" {
		if err := n.host.RemoveUser(connectionKey, nodeUserID); err != nil {
			return err
		}
	}
	return n.wrapConnectError(portal, hostIdentity, err)
}

// nodeUserID is the user recorded for a connection that this Node created and may therefore remove. No volume has this
// ID.
const nodeUserID = ""

// formatConnectionKey returns the key of a connection's lock and user list. It is a stored format.
func (n *namespace) formatConnectionKey(portal san.Portal, hostNQN string) string {
	return fmt.Sprintf("the connection to %s at %s as %q", n.subsystem, portal, hostNQN)
}

func (n *namespace) formatConnectOptions(portal san.Portal, hostIdentity identity) string {
	options := fmt.Sprintf("transport=tcp,traddr=%s,trsvcid=%d,nqn=%s", portal.Host, portal.Port, n.subsystem)
	if hostIdentity.nqn != "" {
		options += ",hostnqn=" + hostIdentity.nqn + ",hostid=" + hostIdentity.id
	}
	if n.reconnectFor < 0 {
		options += ",ctrl_loss_tmo=-1"
	} else if n.reconnectFor > 0 {
		// The kernel rounds up to a multiple of reconnect_delay, which is 10 s by default.
		seconds := min(max(1, int64(n.reconnectFor/time.Second)), math.MaxInt32/2)
		options += fmt.Sprintf(",ctrl_loss_tmo=%d,reconnect_delay=%d", seconds, min(seconds, 10))
	}
	return options
}

func (n *namespace) wrapConnectError(portal san.Portal, hostIdentity identity, err error) error {
	isAnyErrno := func(errnos ...syscall.Errno) bool {
		return slices.ContainsFunc(errnos, func(errno syscall.Errno) bool { return errors.Is(err, errno) })
	}
	switch {
	case isAnyErrno(syscall.EIO, errNoKey, errKeyRejected): // The kernel converts every target status to EIO.
		return errdefs.Errorf(attach.ErrRefused, "connection to %s was denied: %w; check that the target serves %s, in this letter case, "+
			"and allows this host as %s; the kernel log has the target's reason", portal, err, n.subsystem, hostIdentity)
	case isAnyErrno(syscall.ECONNREFUSED, syscall.ECONNRESET, syscall.ETIMEDOUT, syscall.EHOSTUNREACH, syscall.ENETUNREACH, syscall.EPIPE, syscall.EAGAIN):
		return errdefs.Errorf(attach.ErrUnreachable, "portal %s stopped responding: %w; %s", portal, err, san.NetworkAdvice)
	case isAnyErrno(syscall.EACCES, syscall.EPERM):
		return errdefs.Errorf(attach.ErrNotPrivileged, "connect to %s: %w; this needs root (in a pod, securityContext.privileged: true)", portal, err)
	case isAnyErrno(syscall.EINVAL):
		return errdefs.Errorf(attach.ErrNotSetUp, "the kernel rejected the connect request for %s: %w; check that the host has the module nvme_tcp, and see the kernel log", portal, err)
	}
	return fmt.Errorf("connect to %s: %w", portal, err)
}
