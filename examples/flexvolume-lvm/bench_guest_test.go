//go:build guest

package main

import (
	"fmt"
	"os"
	"testing"

	"github.com/blockdock/blockdock/internal/integration/bench"
	"github.com/blockdock/blockdock/internal/testutil/guest"
	"github.com/blockdock/blockdock/internal/testutil/testenv"
)

// BenchmarkGuestFlexVolume times whole calls on logical volumes. The peer is the lvm commands and mount-utils.
func BenchmarkGuestFlexVolume(b *testing.B) {
	guest.Run(b, "vgcreate", "kube_vg", guest.Plug(b, guest.Virtio{Serial: "flex"}, 21*bench.GiB).Path())
	defer guest.Run(b, "vgremove", "--force", "kube_vg")
	program, peer := guest.Build(b, "."), bench.Peer()
	listVolumes := bench.ProgramFunc("lvs", "kube_vg")
	bench.ForEachFilesystem(b, func(b *testing.B, fsType string, size int64) {
		dir := testenv.NewTmpfsDir(b) + "/pod"
		v := bench.Volume{Device: "/dev/kube_vg/vol1", FSType: fsType, Staging: dir, Target: dir}
		options := fmt.Sprintf(`{"volumegroup": "kube_vg", "volumeID": "vol1", "size": "%dg", "kubernetes.io/fsType": %q}`, size/bench.GiB, fsType)
		remove := bench.Untimed(bench.ProgramFunc("udevadm", "settle"), bench.ProgramFunc("wipefs", "--all", v.Device), bench.ProgramFunc("lvremove", "--yes", "kube_vg/vol1"))
		benchmarkBothModes(b, program, func(call stepFactory) []bench.Step {
			return []bench.Step{
				call("create-and-mount", "Success", "mount", dir, options), call("", "Success", "unmount", dir),
				call("mount", "Success", "mount", dir, options),
				call("expand", "Success", "expandfs", options, "", dir, fmt.Sprint(2*size), fmt.Sprint(size)),
				call("unmount", "Success", "unmount", dir), remove,
			}
		})
		mkdir := func() error { return os.Mkdir(dir, 0o750) }
		mount, unmount := func() error { return peer.Stage(v) }, func() error { return peer.Unpublish(v) }
		bench.RunScript(b, "commands", []bench.Step{
			bench.Timed("create-and-mount", listVolumes, bench.ProgramFunc("lvcreate", "--yes", "-n", "vol1", "-L", fmt.Sprint(size, "b"), "kube_vg"), mkdir, mount),
			bench.Untimed(unmount), bench.Timed("mount", listVolumes, mkdir, mount),
			bench.Timed("expand", listVolumes, bench.ProgramFunc("lvextend", "-L", fmt.Sprint(2*size, "b"), "kube_vg/vol1"), func() error { return peer.Expand(v) }),
			bench.Timed("unmount", unmount), remove,
		})
	})
}
