package nodefixture

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/blockdock/blockdock/attach"
	"github.com/blockdock/blockdock/internal/testutil/contract"
)

// SingleVolume is a Fixture with a long-lived Node and one volume. A test may change its fields between calls.
type SingleVolume struct {
	*contract.Fixture
	*attach.Node
	// Config is that of the Fixture. Restart applies a change.
	Config          *attach.Config
	Volume          attach.Volume
	Staging, Target string

	parent *Fixture
	t      testing.TB
}

// WithVolume starts a Node for volume. The staging path is "staging" in the rig's directory, and the target is "target".
func (f *Fixture) WithVolume(volume attach.Volume) *SingleVolume {
	f.t.Helper()
	return &SingleVolume{
		Fixture: f.Fixture, Node: f.NewNode(), Config: &f.Config, parent: f, t: f.t,
		Volume: volume, Staging: f.Mkdir("staging"), Target: f.Path("target"),
	}
}

// NewNode is Fixture.NewNode.
func (v *SingleVolume) NewNode() *attach.Node { return v.parent.NewNode() }

// Restart replaces the Node.
func (v *SingleVolume) Restart() { v.Node = v.NewNode() }

// Publication returns the writable publication of the volume at Target.
func (v *SingleVolume) Publication() attach.Publication {
	return attach.Publication{ID: v.Volume.ID, Staging: v.Staging, Target: v.Target, Block: v.Volume.Block}
}

// TryStage stages the volume at Staging.
func (v *SingleVolume) TryStage() error { return v.Stage(v.t.Context(), v.Volume, v.Staging) }

// TryPublish publishes the volume at Target.
func (v *SingleVolume) TryPublish() error { return v.Publish(v.t.Context(), v.Publication()) }

// TryUnpublish unpublishes the volume from Target.
func (v *SingleVolume) TryUnpublish() error { return v.Unpublish(v.t.Context(), v.Volume.ID, v.Target) }

// TryUnstage unstages the volume from Staging.
func (v *SingleVolume) TryUnstage() error { return v.Unstage(v.t.Context(), v.Volume.ID, v.Staging) }

// StageAndPublish requires TryStage and TryPublish to succeed.
func (v *SingleVolume) StageAndPublish() {
	v.t.Helper()
	require.NoError(v.t, v.TryStage())
	require.NoError(v.t, v.TryPublish())
}

// TearDown requires TryUnpublish and TryUnstage to succeed, and then calls RequireClean.
func (v *SingleVolume) TearDown() {
	v.t.Helper()
	require.NoError(v.t, v.TryUnpublish())
	require.NoError(v.t, v.TryUnstage())
	v.RequireClean()
}

// GetHealth returns the health of the volume at path.
func (v *SingleVolume) GetHealth(path string) attach.Health {
	v.t.Helper()
	health, err := v.Health(v.t.Context(), v.Volume.ID, path)
	require.NoError(v.t, err)
	return health
}

// RequireClean is Fixture.RequireClean. It also checks that Target is absent, and that the Node lists no volume.
func (v *SingleVolume) RequireClean() {
	v.t.Helper()
	v.parent.RequireClean()
	require.False(v.t, v.Exists(v.Target), "%s still exists", v.Target)
	statuses, err := v.List(v.t.Context())
	require.NoError(v.t, err)
	require.Empty(v.t, statuses)
}
