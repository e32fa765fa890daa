package nsenter_test

import (
	"context"
	"os"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/internal/sys/linux"
	"github.com/blockdock/blockdock/internal/testutil/testenv"
	"github.com/blockdock/blockdock/nsenter"
)

// countingDecorator counts the calls of Do, and drops their context.
type countingDecorator struct {
	blockdock.Namespace
	callCount atomic.Int32
}

func (d *countingDecorator) Do(_ context.Context, fn func() error) error {
	d.callCount.Add(1)
	return d.Namespace.Do(context.Background(), fn)
}

func TestDecoratorKeepsToolSettings(t *testing.T) {
	host, containerDir := newBareHost(t, "/opt/storage"), testenv.NewTmpfsDir(t)
	require.NoError(t, os.WriteFile(containerDir+"/name", []byte("container"), 0o600))
	decorator := &countingDecorator{Namespace: openNamespace(t, host.Proc, nsenter.Config{ToolPath: []string{"/opt/storage"}, OwnTools: []string{"head"}})}
	backend := linux.BackendFor(decorator)
	for _, c := range []struct{ tool, path, expected string }{{"cat", "/name", "host"}, {"head", containerDir + "/name", "container"}} {
		toolBackend, isOwn, err := backend.ToolBackend(c.tool)
		require.NoError(t, err)
		require.False(t, isOwn)
		data, err := toolBackend.ReadFile(c.path)
		require.NoError(t, err)
		require.Equal(t, c.expected, string(data))

		decorator.callCount.Store(0)
		out, err := backend.Run(t.Context(), blockdock.Command{Name: c.tool, Args: []string{c.path}})
		require.NoError(t, err)
		require.Equal(t, c.expected, string(out.Stdout))
		require.EqualValues(t, 1, decorator.callCount.Load())
	}
	_, err := backend.LookPath("absent")
	require.ErrorContains(t, err, host.Proc+": looked in /opt/storage")
}

func TestDecoratedNilNamespaceKeepsEnvironment(t *testing.T) {
	t.Setenv("BLOCKDOCK_PROBE", "inherited")
	backend := linux.BackendFor(&countingDecorator{Namespace: (*nsenter.Namespace)(nil)})
	out, err := backend.Run(t.Context(), blockdock.Command{Name: "printenv", Args: []string{"BLOCKDOCK_PROBE"}})
	require.NoError(t, err)
	require.Equal(t, "inherited\n", string(out.Stdout))
	_, isOwn, err := backend.ToolBackend("lvm")
	require.NoError(t, err)
	require.True(t, isOwn)
}
