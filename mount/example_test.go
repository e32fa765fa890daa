package mount_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"syscall"

	mountutils "k8s.io/mount-utils"

	"github.com/blockdock/blockdock/mount"
	"github.com/blockdock/blockdock/mount/mounttest"
)

// The examples run on a fake host. On a real one, leave out Config.Namespace.

func ExampleSystem_MountDevice() {
	ctx, host := context.Background(), mounttest.NewHost()
	m := mount.New(mount.Config{Namespace: host})
	filesystem := mount.Filesystem{Device: host.Plug(mounttest.DiskSpec{}).Path(), Target: host.Mkdir("/mnt/data"), FSType: "xfs"}

	for range 2 {
		mounted, err := m.MountDevice(ctx, filesystem)
		fmt.Println(mounted.Contents, mounted.Formatted, err)
	}
	// Output:
	// xfs true <nil>
	// xfs false <nil>
}

func ExampleSystem_Probe() {
	ctx, host := context.Background(), mounttest.NewHost()
	m, disk := mount.New(mount.Config{Namespace: host}), host.Plug(mounttest.DiskSpec{})
	fmt.Println(m.Probe(ctx, disk.Path()))

	disk.Put(4096, []byte("someone's data"))
	fmt.Println(m.Probe(ctx, disk.Path()))

	disk.FailIO(syscall.EIO)
	contents, err := m.Probe(ctx, disk.Path())
	fmt.Println(contents, err != nil)
	// Output:
	// blank <nil>
	// data without a known signature (at offset 4096) <nil>
	// unknown true
}

func ExampleSystem_Bind() {
	ctx, host := context.Background(), mounttest.NewHost()
	m := mount.New(mount.Config{Namespace: host})

	fmt.Println(m.Bind(ctx, host.Mkdir("/srv/data"), host.Mkdir("/pod"), "ro,noexec"))
	info, err := m.Inspect(ctx, "/pod")
	fmt.Println(info.State, info.ReadOnly, err)

	fmt.Println(m.Remove(ctx, "/pod"))
	info, err = m.Inspect(ctx, "/pod")
	fmt.Println(info.State, err)
	// Output:
	// <nil>
	// healthy true <nil>
	// <nil>
	// absent <nil>
}

func ExampleKube() {
	host := mounttest.NewHost()
	var m mountutils.Interface = mount.Kube(mount.New(mount.Config{Namespace: host}))

	fmt.Println(m.Mount(host.Mkdir("/mnt/staging"), host.Mkdir("/mnt/target"), "", []string{"bind", "ro"}))
	fmt.Println(m.IsMountPoint("/mnt/target"))
	// Output:
	// <nil>
	// true <nil>
}

func Example_nfs() {
	ctx, host := context.Background(), mounttest.NewHost()
	m, target := mount.New(mount.Config{Namespace: host}), host.Mkdir("/mnt/share")
	if err := m.Mount(ctx, mount.Spec{Source: "192.0.2.1:/claim", Target: target, FSType: "nfs", Options: []string{"vers=4.2"}}); err != nil {
		log.Fatal(err)
	}
	host.Break(target, syscall.ESTALE) // The share is deleted on the server.
	info, err := m.Inspect(ctx, target)
	fmt.Println(info.State, errors.Is(info.Cause, mount.ErrBroken), err)
	fmt.Println(m.ForceUnmount(ctx, target), m.Remove(ctx, target))
	// Output:
	// broken true <nil>
	// <nil> <nil>
}
