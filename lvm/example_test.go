package lvm_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/blockdock/blockdock/lvm"
	"github.com/blockdock/blockdock/lvm/lvmtest"
)

// The examples run on a fake host. A driver leaves Config.Namespace nil, or sets it to the result of nsenter.Open.
func Example() {
	ctx, host := context.Background(), lvmtest.NewHost()
	lvmtest.AddGroup(host, "vg0", 10<<30)

	g, err := lvm.Open(ctx, "vg0", lvm.Config{Namespace: host})
	if err != nil {
		log.Fatal(err)
	}
	lv, err := g.Create(ctx, lvm.Spec{Name: "data", Size: 1 << 30})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(lv.Path, lv.Size)
	if err := g.Remove(ctx, "data"); err != nil {
		log.Fatal(err)
	}
	// Output: /dev/vg0/data 1073741824
}

// openExampleGroup returns a group of four 10 GiB disks on a fake host, with the volume "data" of 1 GiB.
func openExampleGroup(ctx context.Context) *lvm.Group {
	host := lvmtest.NewHost()
	lvmtest.AddGroup(host, "vg0", 10<<30, 10<<30, 10<<30, 10<<30)
	g, err := lvm.Open(ctx, "vg0", lvm.Config{Namespace: host})
	if err != nil {
		log.Fatal(err)
	}
	if _, err := g.Create(ctx, lvm.Spec{Name: "data", Size: 1 << 30}); err != nil {
		log.Fatal(err)
	}
	return g
}

// A CSI CreateVolume that restores a snapshot into a thin pool.
func ExampleGroup_Create() {
	ctx := context.Background()
	g := openExampleGroup(ctx)
	if _, err := g.CreatePool(ctx, lvm.PoolSpec{Name: "pool0", Size: 20 << 30}); err != nil {
		log.Fatal(err)
	}
	if _, err := g.Snapshot(ctx, lvm.SnapshotSpec{Name: "monday", Source: "data"}); err != nil {
		log.Fatal(err)
	}

	lv, err := g.Create(ctx, lvm.Spec{
		Label: "pvc-5f0c", Size: 10 << 30, Limit: 20 << 30, Layout: lvm.Layout{Pool: "pool0"}, Source: "monday",
	})
	if err != nil {
		log.Fatal(lvm.Code(err), err)
	}
	fmt.Println(lv.Name, lv.Layout, lv.Source)
	// Output: pvc-5f0c thin in pool pool0 monday
}

func ExampleGroup_Volume() {
	ctx := context.Background()
	g := openExampleGroup(ctx)
	for _, name := range []string{"data", "logs"} {
		switch lv, err := g.Volume(ctx, name); {
		case errors.Is(err, lvm.ErrNotFound): // A failed query never matches ErrNotFound.
			fmt.Println(name, "does not exist")
		case err != nil:
			log.Fatal(err)
		default:
			fmt.Println(name, lv.Size, lv.State, lv.Active)
		}
	}
	// Output:
	// data 1073741824 ready true
	// logs does not exist
}

// LVM reserves names that start with "snapshot", so Name is derived from Label.
func ExampleGroup_Snapshot() {
	ctx := context.Background()
	g := openExampleGroup(ctx)
	snapshot, err := g.Snapshot(ctx, lvm.SnapshotSpec{Label: "snapshot-1", Source: "data"})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(snapshot.Name, snapshot.Source)
	// Output: lv.snapshot.1.79c6d61344be00e74b64db50b5b9639b data
}

func ExampleGroup_Capacity() {
	ctx := context.Background()
	g := openExampleGroup(ctx)
	capacity, err := g.Capacity(ctx, lvm.Layout{Type: lvm.RAID5, Stripes: 3})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(capacity.Largest>>20, "MiB of", capacity.GroupFree>>20, "MiB")
	// Output: 27636 MiB of 39936 MiB
}

func ExampleHost_CreateGroup() {
	ctx, fakeHost := context.Background(), lvmtest.NewHost()
	fakeHost.Plug(lvmtest.DiskSpec{Size: 10 << 30, Links: []string{"/dev/disk/by-id/virtio-1"}})

	host, err := lvm.NewHost(lvm.Config{Namespace: fakeHost, Owner: "my-driver", Overcommit: 3})
	if err != nil {
		log.Fatal(err)
	}
	g, err := host.CreateGroup(ctx, lvm.GroupSpec{Name: "vg0", Devices: []string{"/dev/disk/by-id/virtio-1"}})
	if err != nil {
		log.Fatal(err)
	}
	pool, err := g.CreatePool(ctx, lvm.PoolSpec{Name: "pool0", Size: 8 << 30})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(pool.Headroom>>30, "GiB of headroom")
	// Output: 24 GiB of headroom
}

func ExampleParseSize() {
	fmt.Println(lvm.ParseSize("1000m"))
	fmt.Println(lvm.ParseSize("1Gi"))
	// Output:
	// 1048576000 <nil>
	// 1073741824 <nil>
}

func ExampleNameFor() {
	fmt.Println(lvm.NameFor("vg0", "pvc-1"))
	fmt.Println(lvm.NameFor("vg0", "snapshot-1"))
	// Output:
	// pvc-1
	// lv.snapshot.1.79c6d61344be00e74b64db50b5b9639b
}
