package sys

import (
	"context"

	"github.com/blockdock/blockdock"
)

// Multipathd queries the daemon through its socket. Starting the client program takes several times as long as most
// requests.
type Multipathd interface {
	// QueryMultipathd is equivalent to running "multipathd args...", and returns the trimmed reply. A rejected request,
	// or a daemon that is absent or unresponsive, gives a *ToolError.
	QueryMultipathd(ctx context.Context, args ...string) (string, error)
}

// MultipathdCommand is the command line that represents a request in errors, in injected faults and on the fake host.
func MultipathdCommand(args []string) blockdock.Command {
	return blockdock.Command{Name: "multipathd", Args: args}
}

func (m interceptedBackend) QueryMultipathd(ctx context.Context, args ...string) (string, error) {
	return interceptResult(m.interceptor, newRunCall(MultipathdCommand(args)), func() (string, error) { return m.inner.QueryMultipathd(ctx, args...) })
}
