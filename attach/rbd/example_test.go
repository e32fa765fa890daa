package rbd_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/blockdock/blockdock/attach"
	"github.com/blockdock/blockdock/attach/attachtest"
	"github.com/blockdock/blockdock/attach/rbd"
	"github.com/blockdock/blockdock/attach/rbd/rbdtest"
)

// This example runs on a fake host. On a real host, omit Namespace.
func Example() {
	ctx, host := context.Background(), attachtest.NewHost()
	node, err := attach.New(attach.Config{Namespace: host, Kinds: []attach.Source{rbd.Image{}}})
	if err != nil {
		log.Fatal(err)
	}
	defer node.Close()
	cluster := rbdtest.Serve(host, "192.0.2.1")
	cluster.Create("kubernetes", "pvc-1", 1<<30)
	secrets := cluster.AddUser("kubernetes") // userID and userKey

	image := rbd.Image{Monitors: []string{"192.0.2.1", "192.0.2.2"}, Pool: "kubernetes", Name: "pvc-1"}
	fmt.Println(node.Stage(ctx, attach.Volume{ID: "pvc-1", Source: image, Secrets: secrets}, "/staging"), cluster.Mappings())
	fmt.Println(node.Unstage(ctx, "pvc-1", "/staging"), cluster.Mappings())

	image.Snapshot = "never-taken"
	err = node.Stage(ctx, attach.Volume{ID: "pvc-2", Source: image, Secrets: secrets}, "/staging")
	fmt.Println(errors.Is(err, attach.ErrNotFound))
	// Output:
	// <nil> [/dev/rbd0]
	// <nil> []
	// true
}
