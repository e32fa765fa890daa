package main

import (
	"context"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path"
	"strings"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/blockdock/blockdock/attach"
)

// gracePeriod is slightly below a pod's default termination grace period. A retry completes any call that is
// interrupted after it.
const gracePeriod = 25 * time.Second

// listenUnix listens on endpoint. It replaces the stale socket of a killed instance, but no other kind of file.
func listenUnix(endpoint string) (net.Listener, error) {
	socket := strings.TrimPrefix(strings.TrimPrefix(endpoint, "unix://"), "unix:")
	if strings.Contains(socket, ":") {
		return nil, fmt.Errorf("endpoint %q is not a Unix socket, such as unix:///csi/csi.sock", endpoint)
	}
	if info, err := os.Lstat(socket); err == nil && info.Mode().Type() == fs.ModeSocket {
		if conn, err := net.Dial("unix", socket); err == nil {
			conn.Close()
			return nil, fmt.Errorf("another instance is serving on %s", socket)
		}
		if err := os.Remove(socket); err != nil {
			return nil, err
		}
	}
	return net.Listen("unix", socket)
}

// serve handles calls until ctx ends, and then waits up to gracePeriod for the running ones.
func (d *driver) serve(ctx context.Context, listener net.Listener) error {
	server := grpc.NewServer(grpc.UnaryInterceptor(d.convertErrors))
	csi.RegisterIdentityServer(server, d)
	csi.RegisterControllerServer(server, d)
	csi.RegisterNodeServer(server, d)

	d.log.Info("serving", "socket", listener.Addr(), "node", d.nodeID)
	serveErr := make(chan error, 1)
	go func() { serveErr <- server.Serve(listener) }()
	select {
	case err := <-serveErr:
		return err
	case <-ctx.Done():
	}
	d.log.Info("stopping")
	defer time.AfterFunc(gracePeriod, server.Stop).Stop()
	server.GracefulStop()
	return nil
}

// convertErrors is an interceptor that converts blockdock's errors to gRPC statuses, so that handlers can return them
// unchanged. It does not log requests, which can contain secrets.
func (d *driver) convertErrors(ctx context.Context, req any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
	response, err := handler(ctx, req)
	if err == nil {
		return response, nil
	}
	if _, isStatus := status.FromError(err); !isStatus {
		err = status.Error(codes.Code(attach.Code(err)), err.Error())
	}
	d.log.WarnContext(ctx, "call failed", "method", path.Base(info.FullMethod), "error", err)
	return nil, err
}
