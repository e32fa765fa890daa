package nsenter_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/blockdock/blockdock/nsenter"
)

func TestDoRejectsCanceledContext(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	var own *nsenter.Namespace
	require.ErrorIs(t, own.Do(ctx, func() error { return nil }), context.Canceled)
}
