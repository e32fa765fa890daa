package attachtest_test

import (
	"context"
	"fmt"
	"strings"
	"syscall"

	"github.com/blockdock/blockdock/attach"
	"github.com/blockdock/blockdock/attach/attachtest"
)

// One volume's life cycle, in the order of kubelet's calls.
func Example() {
	ctx, host := context.Background(), attachtest.NewHost()
	node, _ := attach.New(attach.Config{Namespace: host})
	disk := host.Plug(attachtest.DiskSpec{Size: 1 << 30})
	volume := attach.Volume{ID: "pvc-1", Source: attach.Path(disk.Path()), FSType: "xfs"}

	fmt.Println(node.Stage(ctx, volume, "/staging"))
	fmt.Println(node.Publish(ctx, attach.Publication{ID: "pvc-1", Staging: "/staging", Target: "/pod"}))
	fmt.Println(host.WriteFile("/pod/data", []byte("hello")))
	fmt.Println(node.Unpublish(ctx, "pvc-1", "/pod"), node.Unstage(ctx, "pvc-1", "/staging"))

	fmt.Println(strings.Join(host.Calls(), "\n"))
	fmt.Println(host.CheckLeaks())
	// Output:
	// <nil>
	// <nil>
	// <nil>
	// <nil> <nil>
	// mkfs.xfs -q -f -K -m uuid=<uuid> -s size=4096 /dev/sda
	// mount /dev/sda /staging xfs
	// bind /staging /pod
	// unmount /pod
	// unmount /staging
	// <nil>
}

// A disk that cannot be read is not formatted, and the code makes kubelet retry.
func Example_fault() {
	host := attachtest.NewHost()
	node, _ := attach.New(attach.Config{Namespace: host})
	volume := attach.Volume{ID: "pvc-1", Source: attach.Path(host.Plug(attachtest.DiskSpec{}).Path())}
	host.Fail(attachtest.Fault{Op: "DiskRead", Err: syscall.EIO})

	err := node.Stage(context.Background(), volume, "/staging")
	fmt.Println(attach.Code(err), host.Calls())
	// Output: Unavailable []
}
