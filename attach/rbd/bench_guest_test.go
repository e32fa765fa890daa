//go:build guest && full

package rbd_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/blockdock/blockdock/attach"
	"github.com/blockdock/blockdock/attach/rbd"
	"github.com/blockdock/blockdock/internal/integration/bench"
	"github.com/blockdock/blockdock/internal/testutil/testenv"
)

// BenchmarkGuestRBD stages raw block volumes, to exclude filesystem costs.
func BenchmarkGuestRBD(b *testing.B) {
	ctx, dir, cluster := b.Context(), testenv.NewTmpfsDir(b), newCephStorage(b)
	node, err := attach.New(attach.Config{StateDir: dir + "/state", Kinds: []attach.Source{rbd.Image{}}})
	require.NoError(b, err)
	defer node.Close()
	image := cluster.createImage(bench.GiB)
	volume := cluster.newVolume("v", image)
	volume.Block = true
	bench.RunScript(b, "blockdock", []bench.Step{
		bench.Timed("map", func() error { return node.Stage(ctx, volume, dir+"/staging") }),
		bench.Timed("unmap", func() error { return node.Unstage(ctx, volume.ID, dir+"/staging") }),
	})
	bench.RunScript(b, "commands", []bench.Step{
		bench.Timed("map", bench.ProgramFunc("rbd", "map", formatImageSpec(image))), bench.Timed("unmap", bench.ProgramFunc("rbd", "unmap", formatImageSpec(image))),
	})
}
