package nsenter_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"

	"github.com/blockdock/blockdock/attach"
	"github.com/blockdock/blockdock/blockdocktest"
	"github.com/blockdock/blockdock/nsenter"
)

// A driver passes the result of Open("/proc/1") as Config.Namespace. That needs root, so a fake host replaces it here.
func ExampleOpen() {
	host := blockdocktest.New() // In a driver: host, err := nsenter.Open("/proc/1")
	disk := host.Plug(blockdocktest.DiskSpec{})
	staging := host.Mkdir("/var/lib/kubelet/plugins/example/staging")

	node, err := attach.New(attach.Config{Namespace: host})
	if err != nil {
		log.Fatal(err)
	}
	defer node.Close()
	fmt.Println(node.Stage(context.Background(), attach.Volume{ID: "pvc-1", Source: attach.Path(disk.Node())}, staging))
	// Output: <nil>
}

// mkfs and e2fsck may come from the container, but mount helpers must be the host's.
func ExampleOpenWith() {
	_, err := nsenter.OpenWith("/host/proc/1", nsenter.Config{
		FallbackTools: []string{"mkfs.*", "e2fsck"},
		OwnTools:      []string{"mount.nfs"},
	})
	fmt.Println(errors.Is(err, nsenter.ErrInvalid))
	fmt.Println(err)
	// Output:
	// true
	// the container's own mount.nfs would change the container's mounts, not the host's; install that program on the host
}

func ExampleNamespace_Do() {
	var ns *nsenter.Namespace // The caller's own. In a driver: ns, err := nsenter.Open("/proc/1")
	err := ns.Do(context.Background(), func() error {
		_, err := os.Stat("/dev")
		return err
	})
	fmt.Println(err)
	// Output: <nil>
}

func ExampleNewMounter() {
	host := blockdocktest.New() // In a driver: host, err := nsenter.Open("/proc/1")
	disk, target := host.Plug(blockdocktest.DiskSpec{}), host.Mkdir("/mnt/data")

	mounter := nsenter.NewMounter(host)
	if err := mounter.FormatAndMount(disk.Node(), target, "ext4", []string{"noatime"}); err != nil {
		log.Fatal(err)
	}
	fmt.Println(mounter.IsMountPoint(target))
	// Output: true <nil>
}

func ExampleNewExec() {
	var ns *nsenter.Namespace // The caller's own. In a driver: ns, err := nsenter.Open("/proc/1")
	output, err := nsenter.NewExec(ns).Command("echo", "hello").CombinedOutput()
	fmt.Printf("%q %v\n", output, err)
	// Output: "hello\n" <nil>
}
