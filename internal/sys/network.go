package sys

import (
	"context"
	"net/netip"

	"github.com/blockdock/blockdock"
)

// Network probes storage servers. The kernel's clients connect under a lock that all volumes share, so a server is
// probed first, and an unresponsive one is never passed to them.
type Network interface {
	// LookupHost resolves a name as this process does, whatever the namespace.
	LookupHost(ctx context.Context, name string) ([]netip.Addr, error)
	// ProbeTCP connects to server, sends request, reads replyLength bytes and disconnects. It fails when ctx ends.
	ProbeTCP(ctx context.Context, server netip.AddrPort, request []byte, replyLength int) ([]byte, error)
}

// Keys passes secrets to the kernel through its keyring.
type Keys interface {
	// WriteAttributeWithKey is WriteAttribute with key in the thread's keyring for the duration of the write.
	WriteAttributeWithKey(path, value string, key blockdock.KernelKey) error
}

func (m interceptedBackend) LookupHost(ctx context.Context, name string) ([]netip.Addr, error) {
	call := Call{Op: "LookupHost", Args: []string{name}, UsesDescriptor: true}
	return interceptResult(m.interceptor, call, func() ([]netip.Addr, error) { return m.inner.LookupHost(ctx, name) })
}

func (m interceptedBackend) ProbeTCP(ctx context.Context, server netip.AddrPort, request []byte, replyLength int) ([]byte, error) {
	return interceptResult(m.interceptor, newReadCall("ProbeTCP", server.String()), func() ([]byte, error) { return m.inner.ProbeTCP(ctx, server, request, replyLength) })
}

func (m interceptedBackend) WriteAttributeWithKey(path, value string, key blockdock.KernelKey) error {
	return m.interceptor(newMutatingCall("WriteAttribute", path), func() error { return m.inner.WriteAttributeWithKey(path, value, key) })
}
