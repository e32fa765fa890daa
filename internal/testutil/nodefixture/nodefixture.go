// Package nodefixture is the fixture for tests of attach.Node and its Sources, on the fake host and the real kernel.
//
// A Fixture has the Node's configuration, the paths and the leak check. Its methods take any volume, and create a new
// Node for each call, as if the driver had restarted. Fixture.WithVolume adds a long-lived Node and one volume.
package nodefixture

import (
	"cmp"
	"context"
	"log/slog"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/blockdock/blockdock/attach"
	"github.com/blockdock/blockdock/blockdocktest"
	"github.com/blockdock/blockdock/internal/sys"
	"github.com/blockdock/blockdock/internal/testutil/contract"
	"github.com/blockdock/blockdock/internal/testutil/testenv"
)

// Fixture is a storage driver under test. Methods named Try return an error; the others fail the test.
type Fixture struct {
	*contract.Fixture
	// Config configures each new Node.
	Config attach.Config
	t      testing.TB
	trace  trace
}

// NewWithConfig returns a Fixture whose Nodes use config. Namespace defaults to the rig's, and StateDir to "state" in
// the rig's directory.
func NewWithConfig(t testing.TB, rig blockdocktest.Rig, config attach.Config) *Fixture {
	t.Helper()
	f := &Fixture{Fixture: contract.New(t, rig), Config: config, t: t}
	f.Config.StateDir = cmp.Or(config.StateDir, f.Path("state"))
	if config.Namespace == nil {
		f.Config.Namespace = rig.Namespace
	}
	return f
}

// New returns a Fixture for the given kinds of Source. It traces log lines, errors and mutating calls, for RequireNoSecret.
func New(t testing.TB, rig blockdocktest.Rig, kinds ...attach.Source) *Fixture {
	t.Helper()
	f := NewWithConfig(t, rig, attach.Config{Kinds: kinds, ReleaseTimeout: time.Second})
	f.Config.Namespace = testenv.WithInterceptor(rig.Namespace, f.trace.recordCall)
	f.Config.Logger = slog.New(slog.NewTextHandler(&f.trace, &slog.HandlerOptions{Level: slog.LevelDebug}))
	return f
}

// NewNode returns a Node that is closed when the test ends. It knows of earlier Nodes only from their records.
func (f *Fixture) NewNode() *attach.Node {
	f.t.Helper()
	node, err := attach.New(f.Config)
	require.NoError(f.t, err)
	f.t.Cleanup(func() { assert.NoError(f.t, node.Close()) })
	return node
}

// NewInterceptedNode is NewNode with interceptor wrapped around each backend call.
func (f *Fixture) NewInterceptedNode(interceptor sys.Interceptor) *attach.Node {
	f.t.Helper()
	config := f.Config
	config.Namespace = testenv.WithInterceptor(config.Namespace, interceptor)
	node, err := attach.New(config)
	require.NoError(f.t, err)
	f.t.Cleanup(func() { _ = node.Close() }) // It fails after a simulated crash.
	return node
}

// ContextWithTimeout returns a context that ends after timeout, or with the test.
func (f *Fixture) ContextWithTimeout(timeout time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(f.t.Context(), timeout)
	f.t.Cleanup(cancel)
	return ctx
}

// Staging creates and returns the staging path of volume.
func (f *Fixture) Staging(volume attach.Volume) string { return f.Mkdir("staging-" + volume.ID) }

// TryStage stages volume within timeout.
func (f *Fixture) TryStage(volume attach.Volume, timeout time.Duration) error {
	ctx, cancel := context.WithTimeout(f.t.Context(), timeout)
	defer cancel()
	return f.trace.recordError(f.NewNode().Stage(ctx, volume, f.Staging(volume)))
}

// Stage stages volume, and returns its staging path.
func (f *Fixture) Stage(volume attach.Volume) string {
	f.t.Helper()
	require.NoError(f.t, f.TryStage(volume, 2*time.Minute))
	return f.Staging(volume)
}

// TryUnstage unstages volume.
func (f *Fixture) TryUnstage(volume attach.Volume) error {
	return f.trace.recordError(f.NewNode().Unstage(f.t.Context(), volume.ID, f.Staging(volume)))
}

// Unstage unstages each of volumes.
func (f *Fixture) Unstage(volumes ...attach.Volume) {
	f.t.Helper()
	for _, volume := range volumes {
		require.NoError(f.t, f.TryUnstage(volume))
	}
}

// Expand expands a staged volume without secrets, and returns its size.
func (f *Fixture) Expand(volume attach.Volume, size int64) int64 {
	f.t.Helper()
	size, err := f.NewNode().Expand(f.t.Context(), attach.Expansion{ID: volume.ID, Path: f.Staging(volume), Size: size})
	require.NoError(f.t, f.trace.recordError(err))
	return size
}

// Capacity returns the size of a staged volume's filesystem.
func (f *Fixture) Capacity(volume attach.Volume) int64 {
	f.t.Helper()
	stats, err := f.NewNode().Stats(f.t.Context(), volume.ID, f.Staging(volume))
	require.NoError(f.t, err)
	return stats.TotalBytes
}

// Find returns the device of a volume whose Source is a Finder and not a Layer.
func (f *Fixture) Find(volume attach.Volume) attach.Device {
	f.t.Helper()
	finder, ok := volume.Source.(attach.Finder)
	require.True(f.t, ok, "%T is not a Finder", volume.Source)
	device, err := finder.Find(f.t.Context(), f.NewNode().Host(), attach.Request{ID: volume.ID})
	require.NoError(f.t, err)
	return device
}

// StagedDevice returns the top device of a staged volume.
func (f *Fixture) StagedDevice(volume attach.Volume) attach.Device {
	f.t.Helper()
	statuses, err := f.NewNode().List(f.t.Context())
	require.NoError(f.t, err)
	index := slices.IndexFunc(statuses, func(status attach.Status) bool { return status.ID == volume.ID })
	require.GreaterOrEqual(f.t, index, 0, "volume %q has no record", volume.ID)
	require.NotEmpty(f.t, statuses[index].Device.Path)
	return statuses[index].Device
}

// RequireClean checks that nothing is mounted below the rig's directory, and that StateDir holds only locks.
func (f *Fixture) RequireClean() {
	f.t.Helper()
	require.Empty(f.t, f.Mounts())
	dirs, err := f.Backend.ReadDir(f.Config.StateDir)
	if sys.IsAbsent(err) {
		return
	}
	require.NoError(f.t, err)
	for _, dir := range dirs {
		if dir != "locks" {
			names, err := f.Backend.ReadDir(f.Config.StateDir + "/" + dir)
			require.NoError(f.t, err)
			require.Empty(f.t, names, "entries left in StateDir/%s", dir)
		}
	}
}
