package iscsi_test

import (
	"context"
	"fmt"
	"log"

	"github.com/blockdock/blockdock/attach"
	"github.com/blockdock/blockdock/attach/attachtest"
	"github.com/blockdock/blockdock/attach/iscsi"
	"github.com/blockdock/blockdock/attach/iscsi/iscsitest"
)

// This example runs on a fake host. On a real host, omit Namespace.
func Example() {
	ctx, host := context.Background(), attachtest.NewHost()
	secrets := attach.Secrets{iscsi.UserSecret: "node-1", iscsi.PasswordSecret: "correct horse"}
	target := iscsitest.Serve(host, "iqn.2027-01.com.example:array", "192.0.2.1", "[2001:db8::1]:3260")
	target.RequireCHAP(secrets)
	target.CreateAt(3, 1<<30)

	node, err := attach.New(attach.Config{Namespace: host, Kinds: []attach.Source{iscsi.Volume{}}})
	if err != nil {
		log.Fatal(err)
	}
	defer node.Close()
	lun := iscsi.Volume{Target: "iqn.2027-01.com.example:array", Portals: []string{"192.0.2.1", "2001:db8::1"}, LUN: 3}
	fmt.Println(node.Stage(ctx, attach.Volume{ID: "pvc-1", Source: lun, Secrets: secrets}, "/staging"))
	fmt.Println(host.Mounts()[0].Source, target.Sessions())
	fmt.Println(node.Unstage(ctx, "pvc-1", "/staging"), target.Sessions())
	// Output:
	// <nil>
	// /dev/dm-0 [192.0.2.1:3260 [2001:db8::1]:3260]
	// <nil> []
}
