//go:build guest

package lvm_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/internal/integration/bench"
	"github.com/blockdock/blockdock/internal/sys/linux"
	"github.com/blockdock/blockdock/lvm"
)

// operation is one library call, and the plain commands that do the same work. A command that starts with "!" runs a
// program other than lvm. prepare and cleanup run on both sides, untimed.
type operation struct {
	name             string
	prepare, cleanup [][]string
	library          func() error
	plain            [][]string
}

func (f *fixture) newScript(commands [][]string) func() error {
	return func() error {
		for _, command := range commands {
			var err error
			if command[0] == "!" {
				_, err = linux.BackendFor(nil).Run(f.T.Context(), blockdock.Command{Name: command[1], Args: command[2:]})
			} else {
				_, err = f.TryLVM(command...)
			}
			if err != nil {
				return err
			}
		}
		return nil
	}
}

// BenchmarkGuestActivated runs under emulation, so only its ratios are meaningful.
func BenchmarkGuestActivated(b *testing.B) {
	f, ctx := newGuestFixture(b, 40), b.Context()
	require.NoError(b, discardResult(f.CreatePool(ctx, lvm.PoolSpec{Name: "pool", Size: 8 * extent})))
	thin := lvm.Layout{Pool: "pool"}
	f.CreateVolume(lvm.Spec{Name: "base", Size: extent, Layout: thin})
	f.Group = f.Reopen(func(c *lvm.Config) { c.Namespace = nil })

	vg, v, node := f.Name(), f.QualifiedName("v"), "/dev/"+f.QualifiedName("v")
	listVolumes := []string{"lvs", "-o", peerColumns, vg}
	listPoolStatus := []string{"lvs", "-o", "lv_attr,lv_size,data_percent,metadata_percent", vg}
	create := []string{"lvcreate", "-y", "-n", "v", "-l", "2", vg}
	createPool := []string{"lvcreate", "-y", "-l", "2", "--thinpool", v}
	finish := []string{"lvchange", "--deltag", "pending", v}
	remove := [][]string{{"lvremove", "-y", v}}
	zero := func(length int64) []string {
		return []string{"!", "blkdiscard", "--force", "--zeroout", "--length", fmt.Sprint(length), node}
	}
	formatted := [][]string{create, {"!", "mkswap", node}}
	for _, op := range []operation{
		{
			name: "create", cleanup: remove,
			library: func() error {
				return discardResult(f.Create(ctx, lvm.Spec{Name: "v", Size: 2 * extent, FilesystemOnly: true}))
			},
			plain: [][]string{listVolumes, append(create, "--addtag", "pending"), zero(2 * extent), finish, listVolumes},
		}, {
			name: "create-thin", cleanup: remove,
			library: func() error { return discardResult(f.Create(ctx, lvm.Spec{Name: "v", Size: extent, Layout: thin})) },
			plain:   [][]string{listPoolStatus, {"lvcreate", "-y", "-n", "v", "-V", "4m", "--thinpool", "pool", "--addtag", "pending", vg}, finish, listVolumes},
		}, {
			name: "snapshot-thin", cleanup: remove,
			library: func() error { return discardResult(f.Snapshot(ctx, lvm.SnapshotSpec{Name: "v", Source: "base"})) },
			plain:   [][]string{listPoolStatus, {"lvcreate", "-s", "-n", "v", "--addtag", "pending", f.QualifiedName("base")}, finish, listVolumes},
		}, {
			name: "extend", prepare: formatted, cleanup: remove,
			library: func() error { return discardResult(f.Extend(ctx, "v", 3*extent, 0)) },
			plain:   [][]string{listVolumes, {"lvextend", "-l", "3", v}, listVolumes},
		}, {
			name: "activate", prepare: [][]string{create, {"lvchange", "-an", v}}, cleanup: remove,
			library: func() error { return discardResult(f.Activate(ctx, "v")) },
			plain:   [][]string{listVolumes, {"lvchange", "-ay", "-K", v}},
		}, {
			name: "deactivate", prepare: [][]string{create}, cleanup: remove,
			library: func() error { return f.Deactivate(ctx, "v") },
			plain:   [][]string{listVolumes, {"lvchange", "-an", v}},
		}, {
			name: "snapshot-thick", prepare: [][]string{create}, cleanup: remove,
			library: func() error { return discardResult(f.Snapshot(ctx, lvm.SnapshotSpec{Name: "s", Source: "v"})) },
			plain:   [][]string{listVolumes, {"lvcreate", "-s", "-n", "s", "-l", "3", "--addtag", "pending", v}, {"lvchange", "--deltag", "pending", f.QualifiedName("s")}, listVolumes},
		}, {
			name: "clone-thin", cleanup: remove,
			library: func() error { return discardResult(f.Create(ctx, lvm.Spec{Name: "v", Source: "base", Layout: thin})) },
			plain:   [][]string{listPoolStatus, {"lvcreate", "-s", "-kn", "-n", "v", "--addtag", "pending", f.QualifiedName("base")}, finish, listVolumes},
		}, {
			name: "create-pool", cleanup: remove,
			library: func() error { return discardResult(f.CreatePool(ctx, lvm.PoolSpec{Name: "v", Size: 2 * extent})) },
			plain:   [][]string{listVolumes, append(createPool, "--addtag", "pending"), finish, listPoolStatus},
		}, {
			name: "extend-pool", prepare: [][]string{createPool}, cleanup: remove,
			library: func() error { return discardResult(f.ExtendPool(ctx, lvm.PoolSpec{Name: "v", Size: 3 * extent})) },
			plain:   [][]string{listVolumes, {"lvextend", "-l", "3", v}, listPoolStatus},
		}, {
			name: "remove", prepare: formatted,
			library: func() error { return f.Remove(ctx, "v") },
			plain:   [][]string{listVolumes, {"lvchange", "--addtag", "erasing", v}, zero(2 * extent), remove[0]},
		},
	} {
		for side, work := range []func() error{op.library, f.newScript(op.plain)} {
			b.Run(op.name+[]string{"/blockdock", "/lvm"}[side], func(b *testing.B) {
				runLoop(b, func(int) error {
					// The library's own changes leave its cache current, which external commands do not.
					refresh := func() error { return discardResult(f.Info(ctx)) }
					return bench.RunInOrder(func() error { return runUntimed(b, f.newScript(op.prepare), refresh) }, work, func() error { return runUntimed(b, f.newScript(op.cleanup)) })
				})
			})
		}
	}
}
