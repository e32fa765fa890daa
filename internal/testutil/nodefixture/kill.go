package nodefixture

import (
	"context"

	"github.com/stretchr/testify/require"

	"github.com/blockdock/blockdock/attach"
	"github.com/blockdock/blockdock/internal/sys"
	"github.com/blockdock/blockdock/internal/testutil/crash"
)

// Kill runs call on a Node that crashes before the first backend call for which isFatal is true, as in crash.Simulate.
// It reports whether the Node crashed. If not, call must succeed.
func (f *Fixture) Kill(isFatal func(sys.Call) bool, call func(context.Context, *attach.Node) error) bool {
	f.t.Helper()
	killed, err := crash.Simulate(f.t.Context(), isFatal, func(ctx context.Context, interceptor sys.Interceptor) error {
		return call(ctx, f.NewInterceptedNode(interceptor))
	})
	require.NoError(f.t, err)
	return killed
}

// KillStage is Kill for staging a volume.
func (f *Fixture) KillStage(volume attach.Volume, isFatal func(sys.Call) bool) bool {
	f.t.Helper()
	return f.Kill(isFatal, func(ctx context.Context, node *attach.Node) error { return node.Stage(ctx, volume, f.Staging(volume)) })
}

// KillAtEachStep kills Stage and Unstage before each of their mutating calls, and follows that with the same call and with the
// opposite one. requireGone checks that nothing of the volume is left on the host.
func (f *Fixture) KillAtEachStep(volume attach.Volume, requireGone func()) {
	file := f.WriteFile(f.Stage(volume)+"/file", "text")
	restore := func() {
		f.Stage(volume)
		require.Equal(f.t, "text", f.ReadFile(file))
	}
	remove := func() {
		f.Unstage(volume)
		requireGone()
		f.RequireClean()
	}
	killUnstage := func(step int) bool {
		return f.Kill(crash.AfterChanges(step), func(ctx context.Context, node *attach.Node) error {
			return node.Unstage(ctx, volume.ID, f.Staging(volume))
		})
	}
	remove()
	for step, killed := 0, true; killed; step++ {
		killed = f.KillStage(volume, crash.AfterChanges(step))
		remove()
		f.KillStage(volume, crash.AfterChanges(step))
		restore()
		killed = killUnstage(step) || killed
		restore()
		killUnstage(step)
		remove()
		if !killed {
			require.Greater(f.t, step, 3, "steps")
			f.t.Logf("killed at %d steps", step)
		}
	}
}
