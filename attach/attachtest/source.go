package attachtest

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/blockdock/blockdock/attach"
	"github.com/blockdock/blockdock/internal/fake"
	"github.com/blockdock/blockdock/internal/testutil/contract"
	"github.com/blockdock/blockdock/internal/testutil/nodefixture"
)

// SourceRig is a Rig with the storage behind one kind of Source.
type SourceRig struct {
	Rig
	// Kinds is the Node's Config.Kinds.
	Kinds []attach.Source
	// Secrets are passed to every call that takes them.
	Secrets attach.Secrets
	// Create provisions a blank volume of at least size bytes, as a controller would, and returns its Source.
	// id is a short alphanumeric string.
	Create func(id string, size int64) attach.Source
	// Grow, if set, enlarges a volume as a controller would. It may do nothing if Expand does it all.
	Grow func(source attach.Source, size int64)
	// Missing, if set, is a well-formed Source whose volume does not exist.
	Missing attach.Source
}

const volumeSize = 64 * contract.MiB

// TestSource checks a Source against the contract in its documentation, directly and under a Node. On a fake Host it
// also fails each step of Stage and Unstage in turn.
func TestSource(t *testing.T, newRig func(*testing.T) SourceRig) {
	contract.Run(t, func(t *testing.T) sourceFixture {
		rig := newRig(t)
		return sourceFixture{nodefixture.NewWithConfig(t, rig.Rig, attach.Config{Kinds: rig.Kinds}), rig}
	}, map[string]func(*testing.T, sourceFixture){
		"AttachAndDetachAreIdempotent": testAttachAndDetachAreIdempotent,
		"DataSurvivesRestart":          testDataSurvivesRestart,
		"VolumesAreIsolated":           testVolumesAreIsolated,
		"RecoveryAfterFailure":         testRecoveryAfterFailure,
	})
}

type sourceFixture struct {
	*nodefixture.Fixture
	rig SourceRig
}

func (f sourceFixture) createVolume(id string) attach.Volume {
	return attach.Volume{ID: id, Source: f.rig.Create(id, volumeSize), Secrets: f.rig.Secrets}
}

// listLayers returns a Source and those below it, from the bottom up.
func listLayers(top attach.Source) []attach.Source {
	if layer, ok := top.(attach.Layer); ok {
		return append(listLayers(layer.Lower()), top)
	}
	return []attach.Source{top}
}

// countAttachedLayers returns how many of a volume's layers, from the bottom, can find their device.
func (f sourceFixture) countAttachedLayers(t *testing.T, node *attach.Node, volume attach.Volume) (layers int) {
	t.Helper()
	request := attach.Request{ID: volume.ID, NeverFormat: true}
	for _, source := range listLayers(volume.Source) {
		finder, ok := source.(attach.Finder)
		if !ok {
			break
		}
		device, err := finder.Find(t.Context(), node.Host(), request)
		if err != nil {
			require.ErrorIs(t, err, attach.ErrNotFound, "Find, for a device that is not attached")
			break
		}
		request.Lower.Device, layers = device, layers+1
	}
	return layers
}

// requireGone checks that a volume is no more attached than it was before its first use, and has no record.
func (f sourceFixture) requireGone(t *testing.T, node *attach.Node, volume attach.Volume, attachedBefore int) {
	t.Helper()
	require.LessOrEqual(t, f.countAttachedLayers(t, node, volume), attachedBefore, "layers that are attached")
	statuses, err := node.List(t.Context())
	require.NoError(t, err)
	require.Empty(t, statuses)
	require.Empty(t, f.Mounts())
}

func testAttachAndDetachAreIdempotent(t *testing.T, f sourceFixture) {
	node, volume := f.NewNode(), f.createVolume("repeat")
	before := f.countAttachedLayers(t, node, volume)
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	// Detach gets no device if the Node was killed before it recorded one.
	for _, passDevice := range []bool{true, false} {
		f.attachAndDetach(ctx, t, node.Host(), listLayers(volume.Source), attach.Request{ID: volume.ID}, passDevice)
		f.requireGone(t, node, volume, before)
	}
	if f.rig.Missing != nil {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		err := node.Stage(ctx, attach.Volume{ID: "missing", Source: f.rig.Missing, Secrets: f.rig.Secrets}, f.Path("missing"))
		expectedKinds := []error{attach.ErrNotFound, attach.ErrUnreachable, attach.ErrRefused, context.DeadlineExceeded}
		require.True(t, slices.ContainsFunc(expectedKinds, func(kind error) bool { return errors.Is(err, kind) }), "unexpected error for a missing volume: %v", err)
		require.NoError(t, node.Unstage(t.Context(), "missing", f.Path("missing")))
		f.requireGone(t, node, volume, before)
	}
}

func (f sourceFixture) attachAndDetach(ctx context.Context, t *testing.T, host attach.Host, sources []attach.Source, baseRequest attach.Request, passDevice bool) {
	source := sources[0]
	require.NotEmpty(t, source.Kind())
	if validator, ok := source.(attach.Validator); ok {
		require.NoError(t, validator.Validate())
	}
	require.NoError(t, source.Detach(ctx, host, baseRequest), "Detach, before any Attach")

	request := baseRequest
	request.Secrets = f.rig.Secrets
	first, err := source.Attach(ctx, host, request)
	require.NoError(t, err)
	require.Positive(t, first.Device.Size)
	node, err := f.Backend.Stat(first.Device.Path)
	require.NoError(t, err)
	require.Equal(t, node.Node, first.Device.Number)
	for _, known := range []attach.Device{{}, first.Device} {
		request.Device = known
		again, err := source.Attach(ctx, host, request)
		require.NoError(t, err, "a second Attach")
		require.Equal(t, first.Device, again.Device, "a second Attach")
	}
	if finder, ok := source.(attach.Finder); ok {
		found, err := finder.Find(ctx, host, baseRequest)
		require.NoError(t, err, "Find, which gets no secrets")
		require.Equal(t, first.Device, found)
	}
	if len(sources) > 1 {
		f.attachAndDetach(ctx, t, host, sources[1:], attach.Request{ID: baseRequest.ID, Lower: first}, passDevice)
	}

	request = baseRequest
	request.NeverFormat = true
	if passDevice {
		request.Device = first.Device
	}
	require.NoError(t, source.Detach(ctx, host, request), "Detach, which gets no secrets")
	require.NoError(t, source.Detach(ctx, host, baseRequest), "a second Detach")
}

func testDataSurvivesRestart(t *testing.T, f sourceFixture) {
	ctx, node, volume, staging := t.Context(), f.NewNode(), f.createVolume("restart"), f.Path("staging")
	before := f.countAttachedLayers(t, node, volume)
	for range 2 {
		require.NoError(t, node.Stage(ctx, volume, staging))
	}
	f.WriteFile(staging+"/file", "text")
	f.requireNoSecrets(t)
	node = f.NewNode()
	require.NoError(t, node.Unstage(ctx, volume.ID, staging))
	f.requireGone(t, node, volume, before)

	volume.Access = attach.SingleNodeReaderOnly
	require.NoError(t, node.Stage(ctx, volume, staging))
	require.Equal(t, "text", f.ReadFile(staging+"/file"))
	require.ErrorIs(t, f.Backend.WriteFile(staging+"/file", nil), syscall.EROFS)
	require.NoError(t, f.NewNode().Unstage(ctx, volume.ID, staging))
	f.requireGone(t, node, volume, before)
}

func (f sourceFixture) requireNoSecrets(t *testing.T) {
	records := f.ReadRecords()
	require.Len(t, records, 1)
	const minSecretLength = 8 // A shorter secret may occur by chance.
	for key, secret := range f.rig.Secrets {
		require.False(t, len(secret) >= minSecretLength && strings.Contains(records[0], secret), "the record contains the value of secret %q", key)
	}
}

// testVolumesAreIsolated works on raw block, so that growth needs nothing of a filesystem.
func testVolumesAreIsolated(t *testing.T, f sourceFixture) {
	ctx, node := t.Context(), f.NewNode()
	volumes := []attach.Volume{f.createVolume("first"), f.createVolume("second")}
	before := f.countAttachedLayers(t, node, volumes[1])
	var calls sync.WaitGroup
	for _, volume := range volumes {
		volume.Block = true
		p := attach.Publication{ID: volume.ID, Staging: f.Staging(volume), Target: f.Path(volume.ID), Block: true}
		calls.Go(func() { assert.NoError(t, errors.Join(node.Stage(ctx, volume, p.Staging), node.Publish(ctx, p))) })
	}
	calls.Wait()
	for _, volume := range volumes {
		f.WriteBlock(f.Path(volume.ID), 0, volume.ID)
	}
	for _, volume := range volumes {
		target := f.Path(volume.ID)
		if f.rig.Grow != nil {
			f.checkExpand(t, volume, target)
		}
		require.Equal(t, volume.ID, f.ReadBlock(target, 0), "volume data after changes to the other volume")
		require.NoError(t, node.Unpublish(ctx, volume.ID, target))
		require.NoError(t, node.Unstage(ctx, volume.ID, f.Staging(volume)))
	}
	f.requireGone(t, node, volumes[1], before)
}

func (f sourceFixture) checkExpand(t *testing.T, volume attach.Volume, target string) {
	node := f.NewNode()
	old, err := node.Stats(t.Context(), volume.ID, target)
	require.NoError(t, err)
	f.rig.Grow(volume.Source, 4*volumeSize)
	for _, requestedSize := range []int64{4 * volumeSize, 4 * volumeSize, volumeSize, 0} {
		size, err := node.Expand(t.Context(), attach.Expansion{ID: volume.ID, Path: target, Size: requestedSize, Secrets: f.rig.Secrets})
		require.NoError(t, err, "Expand to %d", requestedSize)
		require.GreaterOrEqual(t, size, 4*volumeSize, "Expand to %d", requestedSize)
	}
	grown, err := node.Stats(t.Context(), volume.ID, target)
	require.NoError(t, err)
	require.Greater(t, grown.TotalBytes, old.TotalBytes)
}

// testRecoveryAfterFailure follows each failure with a retry, and with the inverse call. On a real host, the only
// failure that it can cause is a cancellation.
func testRecoveryAfterFailure(t *testing.T, f sourceFixture) {
	node, volume, staging := f.NewNode(), f.createVolume("failures"), f.Mkdir("staging")
	before := f.countAttachedLayers(t, node, volume)
	stage := func(ctx context.Context) error { return node.Stage(ctx, volume, staging) }
	unstage := func(ctx context.Context) error { return node.Unstage(ctx, volume.ID, staging) }
	restore := func(after string, err error) {
		t.Helper()
		require.NoError(t, stage(t.Context()), "Stage after %s: %v", after, err)
		require.Equal(t, "text", f.ReadFile(staging+"/file"))
	}
	remove := func(after string, err error) {
		t.Helper()
		require.NoError(t, unstage(t.Context()), "Unstage after %s: %v", after, err)
		f.requireGone(t, node, volume, before)
	}
	require.NoError(t, stage(t.Context()))
	f.WriteFile(staging+"/file", "text")
	remove("Stage", nil)

	host := f.FakeHost
	if host == nil {
		remove("a canceled Stage", stage(f.ShortContext()))
		restore("Unstage", nil)
		remove("Stage", nil)
		return
	}
	start := fake.CountChanges(host)
	restore("Unstage", nil)
	middle := fake.CountChanges(host)
	remove("Stage", nil)
	for step := range max(middle-start, fake.CountChanges(host)-middle) {
		for _, after := range []bool{false, true} {
			runWithFault := func(call func(context.Context) error) error {
				defer host.Fail(Fault{Skip: step, Times: 1, After: after})()
				ctx, cancel := context.WithTimeout(t.Context(), time.Second)
				defer cancel()
				return call(ctx)
			}
			failure := "a failure at change " + strconv.Itoa(step+1)
			remove(failure+" of Stage", runWithFault(stage))
			restore(failure+" of Stage", runWithFault(stage))
			restore(failure+" of Unstage", runWithFault(unstage))
			remove(failure+" of Unstage", runWithFault(unstage))
		}
	}
}
