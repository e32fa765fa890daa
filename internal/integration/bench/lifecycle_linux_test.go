package bench

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/blockdock/blockdock/attach"
	"github.com/blockdock/blockdock/attach/loop"
	"github.com/blockdock/blockdock/attach/preflight"
	"github.com/blockdock/blockdock/internal/testutil/testenv"
	"github.com/blockdock/blockdock/mount"
)

// newDrivers returns the drivers to compare. blockdock's records are on the disk that holds the temporary directory.
func newDrivers(b *testing.B) []Driver {
	return []Driver{Library("blockdock", NewNode(b, nil, b.TempDir())), Peer(), Floor()}
}

func chainCalls(calls ...Call) Call {
	return func(v Volume) error {
		for _, call := range calls {
			if err := call(v); err != nil {
				return err
			}
		}
		return nil
	}
}

func (d Driver) lifeCycle(v Volume) func() error {
	return func() error { return chainCalls(d.Stage, d.Publish, d.Unpublish, d.Unstage)(v) }
}

// BenchmarkLifeCycle keeps the image and the directories in memory, which excludes the machine's disk from the results,
// except in the "on-disk" case.
func BenchmarkLifeCycle(b *testing.B) {
	forEachMountCount(b, func(b *testing.B) {
		for _, kind := range []string{"ext4", "ext4-on-disk", "xfs", "btrfs"} {
			b.Run(kind, func(b *testing.B) {
				dir := testenv.NewTmpfsDir(b)
				fsType, onDisk := strings.CutSuffix(kind, "-on-disk")
				if onDisk {
					dir = b.TempDir()
				}
				v := NewVolume(b, dir, fsType, GiB)
				for _, d := range newDrivers(b) {
					Repeat(b, d.Name, d.lifeCycle(v))
				}
			})
		}
	})
}

// BenchmarkCalls times each node call through each interface of the library. The examples add theirs.
func BenchmarkCalls(b *testing.B) {
	RunNodeCalls(b, func(b *testing.B, _ Volume) []Driver {
		return append(newDrivers(b), Library("namespace", NewNode(b, openOwnNamespace(b), b.TempDir())), Adapter("adapter", mount.New(mount.Config{})))
	})
}

// BenchmarkBurst stages and publishes many existing volumes at once, as after a node's restart.
func BenchmarkBurst(b *testing.B) {
	volumes := make([]Volume, 250)
	for i := range volumes {
		volumes[i] = NewVolume(b, testenv.NewTmpfsDir(b), "ext4", 64<<20)
	}
	callOnAll := func(b *testing.B, call Call) {
		var calls errgroup.Group
		for _, v := range volumes {
			calls.Go(func() error { return call(v) })
		}
		require.NoError(b, calls.Wait())
	}
	peer, floor := Peer(), Floor()
	peer.Unpublish, peer.Unstage = floor.Unpublish, floor.Unstage // Teardown is not timed, so use the fastest one.
	for _, d := range []Driver{
		Library("blockdock", NewNode(b, nil, b.TempDir())), peer, floor,
		Library("namespace", NewNode(b, openOwnNamespace(b), b.TempDir())), Adapter("adapter", mount.New(mount.Config{})),
	} {
		b.Run(d.Name, func(b *testing.B) {
			for b.Loop() {
				callOnAll(b, chainCalls(d.Stage, d.Publish))
				b.StopTimer()
				callOnAll(b, chainCalls(d.Unpublish, d.Unstage))
				b.StartTimer()
			}
		})
	}
}

// BenchmarkFirstStage has its images on the disk, since a format waits for its writes.
func BenchmarkFirstStage(b *testing.B) {
	testenv.NeedRoot(b)
	ForEachFilesystem(b, func(b *testing.B, fsType string, size int64) {
		v := NewVolume(b, b.TempDir(), fsType, size)
		for _, d := range newDrivers(b) {
			RunScript(b, d.Name, []Step{
				Untimed(v.erase), Timed("stage", func() error { return d.FirstStage(v) }), Untimed(func() error { return d.Unstage(v) }),
			})
		}
	})
}

// BenchmarkImageLifeCycle includes attaching and detaching the loop device, with and without many other loop devices.
func BenchmarkImageLifeCycle(b *testing.B) {
	testenv.NeedRoot(b)
	for _, others := range []int{0, 500} {
		b.Run(fmt.Sprint("loops=", others), func(b *testing.B) {
			other := testenv.NewImage(b, 1<<20)
			for range others {
				testenv.AttachLoop(b, other)
			}
			node, v := NewNode(b, nil, b.TempDir()), NewImage(b, b.TempDir(), GiB)
			testenv.RunTool(b, "mkfs.ext4", "-q", v.Image)
			library, peer := Library("blockdock", node), Peer()
			library.Stage = func(v Volume) error {
				return node.Stage(context.Background(), attach.Volume{ID: v.ID, Source: loop.Image{Path: v.Image}}, v.Staging)
			}
			Repeat(b, library.Name, library.lifeCycle(v))
			Repeat(b, peer.Name, func() error {
				v.Device = strings.TrimSpace(testenv.RunTool(b, "losetup", "--find", "--show", "--nooverlap", v.Image))
				return RunInOrder(peer.lifeCycle(v), ProgramFunc("losetup", "--detach", v.Device))
			})
		})
	}
}

// BenchmarkOtherLifeCycles times raw block, the calls for drivers that never stage, and List.
func BenchmarkOtherLifeCycles(b *testing.B) {
	forEachMountCount(b, func(b *testing.B) {
		ctx, v := context.Background(), NewVolume(b, testenv.NewTmpfsDir(b), "ext4", GiB)
		forEachNamespace(b, func(variant string, ns attach.Namespace) {
			node := NewNode(b, ns, b.TempDir())
			for name, readOnly := range map[string]bool{"raw": false, "raw-read-only": true} {
				spec, publication := v.Spec(), v.Publication()
				spec.Block, publication.Block, publication.ReadOnly = true, true, readOnly
				RunScript(b, name+"/"+variant, []Step{
					Timed("stage", func() error { return node.Stage(ctx, spec, v.Staging) }),
					Timed("publish", func() error { return node.Publish(ctx, publication) }),
					Timed("unpublish", func() error { return node.Unpublish(ctx, v.ID, v.Target) }),
					Timed("unstage", func() error { return node.Unstage(ctx, v.ID, v.Staging) }),
				})
			}
			RunScript(b, "unstaged/"+variant, []Step{
				Timed("mount", func() error { return node.Mount(ctx, v.Spec(), v.Target) }),
				Timed("list", func() error { return ErrorOf(node.List(ctx)) }),
				Timed("unmount", func() error { return node.Unmount(ctx, v.Target) }),
			})
		})
	})
}

// BenchmarkPreflight times the checks that a driver runs once, as it starts.
func BenchmarkPreflight(b *testing.B) {
	forEachMountCount(b, func(b *testing.B) {
		kubelet := testenv.NewTmpfsDir(b)
		testenv.Mkdir(b, kubelet, "pods")
		testenv.RunTool(b, "mount", "--make-shared", kubelet)
		forEachNamespace(b, func(variant string, ns attach.Namespace) {
			config := preflight.Config{Namespace: ns, StateDir: b.TempDir(), KubeletDir: kubelet, FSTypes: []string{"ext4,xfs,btrfs"}}
			Repeat(b, variant, func() error { return preflight.Run(b.Context(), config).Err() })
		})
	})
}
