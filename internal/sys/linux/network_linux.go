package linux

import (
	"context"
	"io"
	"net"
	"net/netip"
	"os"
	"runtime"

	"golang.org/x/sys/unix"

	"github.com/blockdock/blockdock"
)

func (threadBackend) LookupHost(ctx context.Context, name string) ([]netip.Addr, error) {
	return net.DefaultResolver.LookupNetIP(ctx, "ip", name)
}

func (threadBackend) ProbeTCP(ctx context.Context, server netip.AddrPort, request []byte, replyLength int) ([]byte, error) {
	// For a single address, the socket is made on the calling thread, and so in its network namespace.
	connection, err := new(net.Dialer).DialTCP(ctx, "tcp", netip.AddrPort{}, server)
	if err != nil {
		return nil, err
	}
	defer connection.Close()
	defer context.AfterFunc(ctx, func() { _ = connection.Close() })()
	reply := make([]byte, replyLength)
	if _, err = connection.Write(request); err == nil {
		_, err = io.ReadFull(connection, reply)
	}
	if err != nil {
		return nil, err
	}
	return reply, nil
}

func (t threadBackend) WriteAttributeWithKey(path, value string, key blockdock.KernelKey) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	id, err := unix.AddKey(key.Type, key.Description, key.Payload, unix.KEY_SPEC_THREAD_KEYRING)
	if err != nil {
		return os.NewSyscallError("add_key", err)
	}
	// This cannot fail for a key that the thread possesses.
	defer func() { _, _ = unix.KeyctlInt(unix.KEYCTL_INVALIDATE, id, 0, 0, 0) }()
	return t.WriteAttribute(path, value)
}
