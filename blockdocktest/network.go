package blockdocktest

import (
	"context"
	"io"
	"net"
	"net/netip"
	"slices"
	"syscall"

	"github.com/blockdock/blockdock"
)

// tcpHandler answers the first bytes of a connection.
type tcpHandler = func(ctx context.Context, request []byte) ([]byte, error)

// Listen sets the handler for TCP connections to address. A nil handler removes it.
func (m *model) Listen(address netip.AddrPort, handler tcpHandler) {
	defer m.lock()()
	m.servers[address] = handler
}

// LookupHost resolves only localhost.
func (*namespaceView) LookupHost(_ context.Context, name string) ([]netip.Addr, error) {
	if name == "localhost" {
		return []netip.Addr{netip.AddrFrom4([4]byte{127, 0, 0, 1})}, nil
	}
	return nil, &net.DNSError{Err: "no such host", Name: name, IsNotFound: true}
}

func (v *namespaceView) ProbeTCP(ctx context.Context, server netip.AddrPort, request []byte, length int) ([]byte, error) {
	unlock := v.m.lock()
	handler := v.m.servers[server]
	unlock()
	if handler == nil {
		return nil, syscall.ECONNREFUSED
	}
	reply, err := handler(ctx, request)
	if err != nil {
		return nil, err
	}
	if len(reply) < length {
		return nil, io.ErrUnexpectedEOF
	}
	return reply[:length], nil
}

func (v *namespaceView) WriteAttributeWithKey(path, value string, key blockdock.KernelKey) error {
	m := v.m
	unlock := m.lock()
	m.keys = append(m.keys, &key)
	unlock()
	defer func() {
		defer m.lock()()
		m.keys = removeItem(m.keys, &key)
	}()
	return v.WriteAttribute(path, value)
}

// Key returns the payload of a kernel key of a write in progress, or nil.
func (m *model) Key(keyType, description string) []byte {
	defer m.lock()()
	if i := slices.IndexFunc(m.keys, func(k *blockdock.KernelKey) bool { return k.Type == keyType && k.Description == description }); i >= 0 {
		return m.keys[i].Payload
	}
	return nil
}
