package attach_test

import (
	"context"
	"errors"
	"fmt"

	"github.com/blockdock/blockdock/attach"
	"github.com/blockdock/blockdock/attach/attachtest"
)

// The examples run on a fake host. On a real one, omit Config.Namespace.

func must(errs ...error) {
	if err := errors.Join(errs...); err != nil {
		panic(err)
	}
}

func ExampleNode() {
	ctx, host := context.Background(), attachtest.NewHost()
	host.Plug(attachtest.DiskSpec{Links: []string{"/dev/disk/by-id/wwn-0x5000c500a1"}})

	node, err := attach.New(attach.Config{Namespace: host})
	must(err)
	defer node.Close()

	volume := attach.Volume{ID: "pvc-1", Source: attach.Path("/dev/disk/by-id/wwn-0x5000c500a1"), FSType: "ext4"}
	must(node.Stage(ctx, volume, "/staging"))
	must(node.Publish(ctx, attach.Publication{ID: volume.ID, Staging: "/staging", Target: "/pod"}))

	err = node.Unstage(ctx, volume.ID, "/staging")
	fmt.Println(attach.Code(err), err)

	must(node.Unpublish(ctx, volume.ID, "/pod"))
	must(node.Unstage(ctx, volume.ID, "/staging"))
	// Output: FailedPrecondition unstage volume pvc-1: the volume is still published at /pod; unpublish it first
}

// Stage never formats a disk that holds anything other than the requested filesystem.
func ExampleNode_Stage() {
	host := attachtest.NewHost()
	disk := host.Plug(attachtest.DiskSpec{})
	disk.Put(4096, []byte("a database that uses the raw disk"))
	node, err := attach.New(attach.Config{Namespace: host})
	must(err)

	err = node.Stage(context.Background(), attach.Volume{ID: "pvc-1", Source: attach.Path(disk.Path())}, "/staging")
	fmt.Println(errors.Is(err, attach.ErrOccupied))
	// Output: true
}

func ExampleNode_Expand() {
	ctx, host := context.Background(), attachtest.NewHost()
	disk := host.Plug(attachtest.DiskSpec{Size: 1 << 30})
	node, err := attach.New(attach.Config{Namespace: host})
	must(err, node.Stage(ctx, attach.Volume{ID: "pvc-1", Source: attach.Path(disk.Path())}, "/staging"))

	disk.Resize(2 << 30) // The controller resizes the disk.
	fmt.Println(node.Expand(ctx, attach.Expansion{ID: "pvc-1", Path: "/staging", Size: 2 << 30}))
	// Output: 2147483648 <nil>
}

func ExampleNode_Health() {
	ctx, host := context.Background(), attachtest.NewHost()
	disk := host.Plug(attachtest.DiskSpec{})
	node, err := attach.New(attach.Config{Namespace: host})
	must(err, node.Stage(ctx, attach.Volume{ID: "pvc-1", Source: attach.Path(disk.Path())}, "/staging"))

	disk.Unplug()
	health, err := node.Health(ctx, "pvc-1", "/staging")
	fmt.Println(health.Abnormal, health.Message, err)
	// Output: true device /dev/sda is gone <nil>
}

// Two pods share a volume that is never staged. The last Unmount detaches it.
func ExampleNode_Mount() {
	ctx, host := context.Background(), attachtest.NewHost()
	volume := attach.Volume{ID: "pvc-1", Source: attach.Path(host.Plug(attachtest.DiskSpec{}).Path())}
	node, err := attach.New(attach.Config{Namespace: host})
	must(err, node.Mount(ctx, volume, "/pod-a"), node.Mount(ctx, volume, "/pod-b"))

	must(node.Unmount(ctx, "/pod-a"))
	all, err := node.List(ctx)
	fmt.Println(all[0].ID, all[0].Targets, err)

	must(node.Unmount(ctx, "/pod-b"))
	fmt.Println(node.List(ctx))
	// Output:
	// pvc-1 [/pod-b] <nil>
	// [] <nil>
}

func ExampleConfig_observe() {
	host := attachtest.NewHost()
	node, err := attach.New(attach.Config{Namespace: host, Observe: func(step attach.Step) {
		fmt.Println(step.Volume, step.Name, step.Code)
	}})
	volume := attach.Volume{ID: "pvc-1", Source: attach.Path(host.Plug(attachtest.DiskSpec{}).Path())}
	must(err, node.Stage(context.Background(), volume, "/staging"))
	// Output:
	// pvc-1 attach OK
	// pvc-1 probe OK
	// pvc-1 probe OK
	// pvc-1 probe OK
	// pvc-1 format OK
	// pvc-1 mount OK
	// pvc-1 stage OK
}
