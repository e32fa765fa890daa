package cloud_test

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/blockdock/blockdock/attach"
	"github.com/blockdock/blockdock/attach/cloud"
	"github.com/blockdock/blockdock/blockdocktest"
)

// This runs on a fake host. On a real one, omit Namespace.
func Example() {
	host := blockdocktest.New()
	host.Plug(blockdocktest.DiskSpec{Prefix: "nvme0n", Attributes: map[string]string{"device/serial": "vol0123456789abcdef0"}})
	node, err := attach.New(attach.Config{Namespace: host, Kinds: []attach.Source{cloud.EBS{}}})
	if err != nil {
		panic(err)
	}
	defer node.Close()
	const id = "vol-0123456789abcdef0"
	volume := attach.Volume{ID: id, Source: cloud.EBS{VolumeID: id}, FSType: "ext4"}
	if err := node.Stage(context.Background(), volume, "/staging"); err != nil {
		panic(err)
	}
	fmt.Println(host.Mounts()[0].Source)
	// Output: /dev/nvme0n1
}

func ExampleCalls_Do() {
	calls := cloud.Calls[string]{Timeout: 50 * time.Millisecond}
	lun, err := calls.Do(context.Background(), "pvc-1", "attach pvc-1 to node-3", func(context.Context) (string, error) {
		time.Sleep(time.Minute) // An SDK call that ignores its context.
		return "3", nil
	})
	fmt.Printf("%q %t\n", lun, errors.Is(err, attach.ErrInProgress))
	// Output: "" true
}
