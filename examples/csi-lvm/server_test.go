package main

import (
	"flag"
	"log/slog"
	"net"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/blockdock/blockdock/attach"
)

func TestFlags(t *testing.T) {
	parse := func(args ...string) (options, error) {
		return parseFlags(flag.NewFlagSet("", flag.ContinueOnError), args)
	}
	opts, err := parse("--endpoint=/csi.sock", "--node-id", " node-1\n", "--volume-group=kube_vg", "--thin-pool= ")
	require.NoError(t, err)
	assert.Equal(t, options{endpoint: "/csi.sock", nodeID: "node-1", volumeGroup: "kube_vg", overcommit: 1, stateDir: "/var/lib/csi-lvm"}, opts)
	assert.ErrorContains(t, errorOf(parse("--endpoint=/csi.sock", "--node-id=node-1")), "are required")
	assert.ErrorContains(t, errorOf(parse("kube_vg")), `unexpected argument "kube_vg"`)
}

func TestMissingPoolFailsStartup(t *testing.T) {
	f := newFixture(t, "")
	f.opts.thinPool = "typo"
	assert.ErrorContains(t, errorOf(newDriver(t.Context(), f.opts, attach.Config{Namespace: f.host})), "typo")
}

func TestListenReplacesOnlyStaleSocket(t *testing.T) {
	endpoint := newEndpoint(t)
	killed, err := listenUnix(endpoint)
	require.NoError(t, err)
	assert.ErrorContains(t, errorOf(listenUnix(endpoint)), "another instance")
	killed.(*net.UnixListener).SetUnlinkOnClose(false)
	require.NoError(t, killed.Close())
	restarted, err := listenUnix(endpoint)
	require.NoError(t, err)
	require.NoError(t, restarted.Close())

	path := strings.TrimPrefix(endpoint, "unix://")
	require.NoError(t, os.WriteFile(path, nil, 0o600))
	assert.Error(t, errorOf(listenUnix(endpoint)))
	assert.FileExists(t, path)
	assert.ErrorContains(t, errorOf(listenUnix("tcp://127.0.0.1:0")), "not a Unix socket")
}

func TestGracefulStop(t *testing.T) {
	f := newFixture(t, "")
	f.observe = func(step attach.Step) {
		if step.Name == "create" {
			f.stop()
			// The socket is removed when the shutdown begins.
			assert.EventuallyWithT(t, func(c *assert.CollectT) {
				assert.NoFileExists(c, strings.TrimPrefix(f.endpoint, "unix://"))
			}, time.Minute, 10*time.Millisecond)
		}
	}
	f.startDriver(t)
	assert.Equal(t, "data", f.createVolume(t, newCreateRequest("data", 64*mib, mountCapability(""))))
	assert.NoFileExists(t, strings.TrimPrefix(f.endpoint, "unix://"))
}

func TestMetrics(t *testing.T) {
	m, err := serveMetrics("127.0.0.1:0", slog.Default())
	require.NoError(t, err)
	defer m.server.Close()
	f := newFixture(t, "")
	f.observe = m.observe
	f.startDriver(t)
	f.publishNewVolume(t)
	require.Error(t, errorOf(f.CreateVolume(t.Context(), newCreateRequest("huge", 9000*mib, mountCapability("")))))
	m.observe(attach.Step{Name: "slow", Volume: "\xff" + strings.Repeat("é", 1000), Duration: 3 * time.Second})

	body := scrapeMetrics(t, m.address.String())
	for _, expected := range []string{
		`_count{code="OK",step="create"} 1`, `_count{code="ResourceExhausted",step="create"} 1`,
		`_count{code="OK",step="stage"} 1`, `_count{code="OK",step="format"} 1`, `_sum{code="OK",step="slow"} 3`,
	} {
		assert.Contains(t, body, "blockdock_step_duration_seconds"+expected)
	}
	assert.Regexp(t, `code="ResourceExhausted",step="create",le="[^"]+"} 1 # \{volume="huge"}`, body)
}
