// Package nvmeoftest gives a fake host the kernel's NVMe/TCP client and targets, so that nvmeof.Volume runs without root.
//
//	node, host := attachtest.New(t, attach.Config{Kinds: []attach.Source{nvmeof.Volume{}}})
//	array := nvmeoftest.Serve(host, "nqn.2027-01.com.example:array", "192.0.2.1", "192.0.2.2")
//	err := node.Stage(ctx, attach.Volume{ID: "pvc-1", Source: array.Create(1 << 30)}, "/staging")
//
// A connection exposes all of a subsystem's namespaces, and several connections give one disk with several paths. The
// target announces no new namespace or size, so those require a rescan. Host.CheckLeaks reports each remaining
// connection.
package nvmeoftest

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"syscall"
	"uuid"

	"github.com/blockdock/blockdock/attach/nvmeof"
	"github.com/blockdock/blockdock/blockdocktest"
	"github.com/blockdock/blockdock/internal/san"
	"github.com/blockdock/blockdock/internal/validate"
)

// Host is a Linux host in memory. "go doc blockdocktest.Host" lists its methods.
type Host = blockdocktest.Host

// Subsystem is a fake target. Its methods panic on an invalid argument.
type Subsystem struct {
	client       *client
	nqn          string
	number       int
	portals      []san.Portal
	admitted     []string
	namespaces   []*namespace
	createdCount int
}

type namespace struct {
	nsid  uint32
	uuid  string
	size  int64
	store *blockdocktest.Store
	// disk is nil until a controller has scanned the namespace.
	disk *blockdocktest.Disk
}

// Serve adds a subsystem without namespaces, which allows any host. The portals are IP addresses, with or without a
// port.
func Serve(host *Host, nqn string, portals ...string) *Subsystem {
	c := getClient(host)
	defer c.lock()()
	s := &Subsystem{client: c, nqn: nqn, number: len(c.subsystems), portals: mustParsePortals(portals...)}
	c.subsystems = append(c.subsystems, s)
	for _, portal := range s.portals {
		c.model.Listen(netip.MustParseAddrPort(portal.String()), func(context.Context, []byte) ([]byte, error) {
			defer c.lock()()
			if c.down[portal] {
				return nil, syscall.ECONNREFUSED
			}
			return append([]byte{1, 0, 128, 0, 128}, make([]byte, 123)...), nil
		})
	}
	return s
}

func mustParsePortals(entries ...string) []san.Portal {
	portals, err := san.ParsePortals(entries, nvmeof.DefaultPort)
	if err != nil {
		panic("nvmeoftest: " + err.Error())
	}
	return portals
}

// Create adds a blank namespace with the lowest free number, and returns its Source.
func (s *Subsystem) Create(size int64) nvmeof.Volume {
	defer s.client.lock()()
	s.createdCount++
	id := validate.Digest(fmt.Sprint(s.nqn, " ", s.createdCount))
	n := &namespace{nsid: 1, uuid: uuid.MustParse(id).String(), size: size, store: new(blockdocktest.Store)}
	for slices.ContainsFunc(s.namespaces, func(other *namespace) bool { return other.nsid == n.nsid }) {
		n.nsid++
	}
	s.namespaces = append(s.namespaces, n)
	volume := nvmeof.Volume{Subsystem: s.nqn, ID: n.uuid}
	for _, portal := range s.portals {
		volume.Portals = append(volume.Portals, portal.String())
	}
	return volume
}

func (s *Subsystem) findNamespaceIndex(volume nvmeof.Volume) int {
	i := slices.IndexFunc(s.namespaces, func(n *namespace) bool { return n.uuid == volume.ID })
	if i < 0 {
		panic("nvmeoftest: " + s.nqn + " has no namespace " + volume.ID)
	}
	return i
}

// Resize changes the size of a namespace that Create has returned.
func (s *Subsystem) Resize(volume nvmeof.Volume, size int64) {
	defer s.client.lock()()
	s.namespaces[s.findNamespaceIndex(volume)].size = size
}

// Delete removes a namespace that Create has returned, and unplugs its disk from the host.
func (s *Subsystem) Delete(volume nvmeof.Volume) {
	defer s.client.lock()()
	i := s.findNamespaceIndex(volume)
	s.client.unplugNamespace(s, s.namespaces[i])
	s.namespaces = slices.Delete(s.namespaces, i, i+1)
}

// Admit makes the subsystem refuse new connections from all hosts but these.
func (s *Subsystem) Admit(hostNQNs ...string) {
	defer s.client.lock()()
	s.admitted = append([]string{}, hostNQNs...)
}

// SetDown stops or restarts a portal, for every subsystem that it serves. While a disk has no path, its I/O fails, where
// the kernel's would wait.
func (s *Subsystem) SetDown(portal string, down bool) {
	defer s.client.lock()()
	s.client.down[mustParsePortals(portal)[0]] = down
	for _, subsystem := range s.client.subsystems {
		s.client.updateDisks(subsystem)
	}
}

// Connections returns the portal of each of the host's connections to the subsystem, sorted.
func (s *Subsystem) Connections() (portals []string) {
	defer s.client.lock()()
	for _, c := range s.client.listControllers(s) {
		portals = append(portals, c.portal.String())
	}
	slices.Sort(portals)
	return portals
}
