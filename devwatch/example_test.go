package devwatch_test

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/blockdock/blockdock/blockdocktest"
	"github.com/blockdock/blockdock/devwatch"
	"github.com/blockdock/blockdock/devwatch/devwatchtest"
)

// newExampleWatcher returns a Watcher on a fake host. On a real host, omit Namespace.
func newExampleWatcher() (*devwatch.Watcher, *blockdocktest.Host) {
	host := blockdocktest.New()
	w, err := devwatch.New(devwatch.Config{Namespace: host})
	if err != nil {
		panic(err)
	}
	return w, host
}

func ExampleWatcher_Wait() {
	// A fake container, with the host's /dev mounted at /host/dev. In a real container, omit Namespace.
	host := blockdocktest.New()
	w, err := devwatch.New(devwatch.Config{Root: "/host/dev", Namespace: host.Container()})
	if err != nil {
		panic(err)
	}
	defer w.Close()
	go host.Plug(devwatchtest.Virtio("pvc-1", 1<<30))

	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	device, err := w.Wait(ctx, devwatch.Any(devwatch.Serial("pvc-1"), devwatch.WWN("0x5000c500a1b2c3d4")))
	if errors.Is(err, devwatch.ErrNotFound) {
		fmt.Println(err) // The message lists what was found instead.
	}
	fmt.Println(device.Path, device.Size, device.ID)
	// Output: /host/dev/vda 1073741824 serial:pvc-1
}

func ExampleWatcher_WaitGone() {
	w, host := newExampleWatcher()
	defer w.Close()
	disk := host.Plug(devwatchtest.Virtio("pvc-1", 1<<30))

	ctx := context.Background()
	device, err := w.Find(ctx, devwatch.Path("/dev/disk/by-id/virtio-pvc-1"))
	if err != nil {
		panic(err)
	}
	go disk.Unplug()
	// Same does not match a new disk that reuses the old disk's name and number.
	fmt.Println(w.WaitGone(ctx, devwatch.Same(device)))
	// Output: <nil>
}

func ExampleWatcher_WaitSize() {
	w, host := newExampleWatcher()
	defer w.Close()
	disk := host.Plug(devwatchtest.Virtio("pvc-1", 10<<30))
	go disk.Resize(20 << 30)

	device, err := w.WaitSize(context.Background(), devwatch.Serial("pvc-1"), 20<<30)
	fmt.Println(device.Size, err)
	// Output: 21474836480 <nil>
}

func ExampleWatcher_List() {
	w, host := newExampleWatcher()
	defer w.Close()
	host.Plug(devwatchtest.Virtio("pvc-1", 1<<30))
	host.Plug(devwatchtest.Virtio("pvc-2", 1<<30))

	devices, err := w.List(context.Background(), devwatch.All())
	if err != nil {
		panic(err)
	}
	for _, device := range devices {
		fmt.Println(device.Path, device.ID)
	}
	// Output:
	// /dev/vda serial:pvc-1
	// /dev/vdb serial:pvc-2
}

func ExampleWatcher_Changes() {
	w, host := newExampleWatcher()
	defer w.Close()
	host.Symlink(host.Plug(devwatchtest.Virtio("pvc-1", 1<<30)).Node(), "/mnt/disks/a")

	for change, err := range w.Changes(context.Background(), devwatch.Glob("/mnt/disks/*")) {
		if err != nil {
			panic(err)
		}
		fmt.Println(change.Name, change.Removed, change.Device.Path, change.Err)
		if change.Removed {
			break
		}
		if err := host.Remove(change.Name); err != nil {
			panic(err)
		}
	}
	// Output:
	// /mnt/disks/a false /dev/vda <nil>
	// /mnt/disks/a true /dev/vda <nil>
}
