package san_test

import (
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/internal/san"
)

func TestFilterReachable(t *testing.T) {
	portals := []san.Portal{{Host: "192.0.2.1"}, {Host: "192.0.2.2"}}
	reachable, err := san.FilterReachable(portals, []error{blockdock.ErrUnreachable, nil})
	require.NoError(t, err)
	require.Equal(t, portals[1:], reachable)
	for _, localErr := range []error{syscall.ENOSPC, blockdock.ErrNotPrivileged} {
		_, err = san.FilterReachable(portals, []error{localErr, nil})
		require.ErrorIs(t, err, localErr)
	}
}
