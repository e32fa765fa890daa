package setns

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/blockdock/blockdock/internal/osthread"
)

// A thread can start to enter just after Close, when the descriptors' numbers may belong to other files.
func TestEnterFailsAfterClose(t *testing.T) {
	closed := &target{proc: "/proc/self"}
	result := make(chan error)
	osthread.Go(func() { result <- closed.enter() })
	require.ErrorIs(t, <-result, ErrClosed)
}
