package blockdocktest_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"strings"
	"syscall"

	"github.com/blockdock/blockdock/attach"
	"github.com/blockdock/blockdock/blockdocktest"
	"github.com/blockdock/blockdock/mount"
)

// The real Node runs a volume's whole life cycle on the fake host.
func Example() {
	ctx, host := context.Background(), blockdocktest.New()
	disk := host.Plug(blockdocktest.DiskSpec{Size: 1 << 30})
	node, err := attach.New(attach.Config{Namespace: host})
	if err != nil {
		log.Fatal(err)
	}
	defer node.Close()

	volume := attach.Volume{ID: "pvc-1", Source: attach.Path(disk.Path()), FSType: "xfs"}
	fmt.Println(errors.Join(
		node.Stage(ctx, volume, host.Mkdir("/staging")),
		node.Publish(ctx, attach.Publication{ID: "pvc-1", Staging: "/staging", Target: "/pod"}),
		host.WriteFile("/pod/data", []byte("hello")),
		node.Unpublish(ctx, "pvc-1", "/pod"),
		node.Unstage(ctx, "pvc-1", "/staging"),
	))
	fmt.Println(strings.Join(host.Calls(), "\n"))
	fmt.Println("leaks:", host.CheckLeaks())
	// Output:
	// <nil>
	// mkfs.xfs -q -f -K -m uuid=<uuid> -s size=4096 /dev/sda
	// mount /dev/sda /staging xfs
	// bind /staging /pod
	// unmount /pod
	// unmount /staging
	// leaks: <nil>
}

func ExampleHost_Fail() {
	ctx, host := context.Background(), blockdocktest.New()
	mounter := mount.New(mount.Config{Namespace: host})
	spec := mount.Spec{Source: "tmpfs", Target: host.Mkdir("/mnt"), FSType: "tmpfs"}

	host.Fail(blockdocktest.Fault{Op: "mount", Err: syscall.ENOMEM, Times: 1})
	fmt.Println("first call fails:", errors.Is(mounter.Mount(ctx, spec), syscall.ENOMEM))
	fmt.Println("retry:", mounter.Mount(ctx, spec))
	// Output:
	// first call fails: true
	// retry: <nil>
}

func ExampleHost_Reboot() {
	ctx, host := context.Background(), blockdocktest.New()
	disk := host.Plug(blockdocktest.DiskSpec{})
	disk.Format(blockdocktest.Filesystem{Type: "ext4"})
	spec := mount.Spec{Source: disk.Node(), Target: host.Mkdir("/mnt"), FSType: "ext4"}
	if err := errors.Join(mount.New(mount.Config{Namespace: host}).Mount(ctx, spec), host.WriteFile("/mnt/data", []byte("hello"))); err != nil {
		log.Fatal(err)
	}

	host.Reboot()
	fmt.Println("mounts:", len(host.Mounts()))

	// The old System fails every call now, so create a new one.
	if err := mount.New(mount.Config{Namespace: host}).Mount(ctx, spec); err != nil {
		log.Fatal(err)
	}
	data, err := host.ReadFile("/mnt/data")
	fmt.Println(string(data), err)
	// Output:
	// mounts: 0
	// hello <nil>
}

func ExampleHost_Install() {
	host := blockdocktest.New()
	host.Install("mkfs.ext4", func(p *blockdocktest.Process) int {
		return p.Exit(1, "%s: out of memory", p.Name)
	})
	disk := host.Plug(blockdocktest.DiskSpec{})

	err := mount.New(mount.Config{Namespace: host}).Format(context.Background(), disk.Node(), "ext4", mount.FormatOptions{})
	if toolErr, ok := errors.AsType[*mount.ToolError](err); ok {
		fmt.Println(toolErr.Status, toolErr.Message)
	}
	// Output:
	// 1 mkfs.ext4: out of memory
}

func ExampleDisk_Format() {
	host := blockdocktest.New()
	disk := host.Plug(blockdocktest.DiskSpec{})
	disk.Format(blockdocktest.Filesystem{Type: "xfs", Label: "data", Files: map[string]string{"db/table": "rows"}})

	contents, err := mount.New(mount.Config{Namespace: host}).Probe(context.Background(), disk.Node())
	fmt.Println(contents.Type, contents.Label, err)
	// Output:
	// xfs data <nil>
}
