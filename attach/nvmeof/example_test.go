package nvmeof_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/blockdock/blockdock/attach"
	"github.com/blockdock/blockdock/attach/attachtest"
	"github.com/blockdock/blockdock/attach/nvmeof"
	"github.com/blockdock/blockdock/attach/nvmeof/nvmeoftest"
)

// This example runs on a fake host. On a real host, omit Namespace.
func Example() {
	ctx, host := context.Background(), attachtest.NewHost()
	node, err := attach.New(attach.Config{Namespace: host, Kinds: []attach.Source{nvmeof.Volume{}}})
	if err != nil {
		log.Fatal(err)
	}
	defer node.Close()
	array := nvmeoftest.Serve(host, "nqn.2027-01.com.example:array", "192.0.2.1", "2001:db8::1")
	array.Admit("nqn.2027-01.com.example:node-1")

	namespace := nvmeof.Volume{Subsystem: "nqn.2027-01.com.example:array", Portals: []string{"192.0.2.1", "2001:db8::1"}, ID: array.Create(1 << 30).ID}
	err = node.Stage(ctx, attach.Volume{ID: "pvc-1", Source: namespace}, "/staging")
	fmt.Println(errors.Is(err, attach.ErrRefused))

	namespace.HostNQN = "nqn.2027-01.com.example:node-1"
	fmt.Println(node.Stage(ctx, attach.Volume{ID: "pvc-1", Source: namespace}, "/staging"), array.Connections())
	fmt.Println(node.Unstage(ctx, "pvc-1", "/staging"), array.Connections())
	// Output:
	// true
	// <nil> [192.0.2.1:4420 [2001:db8::1]:4420]
	// <nil> []
}
