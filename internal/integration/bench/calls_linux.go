package bench

import (
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/blockdock/blockdock/internal/testutil/testenv"
)

// RunNodeCalls times each call of each driver, on each kind of volume. Images are in memory.
func RunNodeCalls(b *testing.B, newDrivers func(*testing.B, Volume) []Driver) {
	ForEachFilesystem(b, func(b *testing.B, fsType string, size int64) {
		v := NewVolume(b, testenv.NewTmpfsDir(b), fsType, size)
		timedCall := func(v Volume, name string, call Call) Step {
			if call == nil {
				return Step{}
			}
			return Timed(name, func() error { return call(v) })
		}
		all := newDrivers(b, v)
		for _, d := range all {
			RunScript(b, "existing/"+d.Name, []Step{
				timedCall(v, "stage", d.Stage), timedCall(v, "stage-again", d.StageAgain), timedCall(v, "publish", d.Publish), timedCall(v, "publish-again", d.PublishAgain),
				timedCall(v, "stats", d.Stats), timedCall(v, "health", d.Health), timedCall(v, "expand-again", d.Expand),
				timedCall(v, "unpublish", d.Unpublish), timedCall(v, "unstage", d.Unstage),
			})
		}
		doubled := v
		doubled.Size *= 2
		for _, d := range all {
			if fsType == "ext4" && !canGrowExt(b) {
				d.Expand = nil
			}
			RunScript(b, "new/"+d.Name, []Step{
				Untimed(v.erase), timedCall(v, "first-stage", d.FirstStage), timedCall(v, "", d.Publish),
				Untimed(func() error { return v.resize(doubled.Size) }), timedCall(doubled, "expand", d.Expand),
				timedCall(v, "", d.Unpublish), timedCall(v, "", d.Unstage),
			})
		}
	})
}

func canGrowExt(b *testing.B) bool {
	var capabilities [2]unix.CapUserData
	require.NoError(b, unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &capabilities[0]))
	return capabilities[0].Effective&(1<<unix.CAP_SYS_RESOURCE) != 0
}
