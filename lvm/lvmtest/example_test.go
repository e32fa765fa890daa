package lvmtest_test

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/blockdock/blockdock/attach"
	"github.com/blockdock/blockdock/attach/lv"
	"github.com/blockdock/blockdock/lvm"
	"github.com/blockdock/blockdock/lvm/lvmtest"
)

// A volume is mounted, written and cloned. In a test, lvmtest.New(t, config) replaces the first three lines.
func Example() {
	ctx, host := context.Background(), lvmtest.NewHost()
	lvmtest.AddGroup(host, "vg0", 10<<30)
	group, _ := lvm.Open(ctx, "vg0", lvm.Config{Namespace: host})
	node, _ := attach.New(attach.Config{Namespace: host, Kinds: []attach.Source{lv.In(group, "")}})

	_, _ = group.Create(ctx, lvm.Spec{Name: "data", Size: 1 << 30})
	_ = node.Stage(ctx, attach.Volume{ID: "data", Source: lv.In(group, "data")}, "/data")
	_ = host.WriteFile("/data/greeting", []byte("hello"))

	_, _ = group.Create(ctx, lvm.Spec{Name: "clone", Source: "data"})
	_ = node.Stage(ctx, attach.Volume{ID: "clone", Source: lv.In(group, "clone")}, "/clone")
	greeting, err := host.ReadFile("/clone/greeting")
	fmt.Println(string(greeting), err)

	_ = node.Unstage(ctx, "data", "/data")
	_ = node.Unstage(ctx, "clone", "/clone")
	fmt.Println(group.Remove(ctx, "data"))
	fmt.Println(host.CheckLeaks())
	// Output:
	// hello <nil>
	// <nil>
	// left behind on the fake host:
	// 	logical volume vg0/clone
}

func ExampleSetPoolUse() {
	ctx, host := context.Background(), lvmtest.NewHost()
	lvmtest.AddGroup(host, "vg0", 10<<30)
	group, _ := lvm.Open(ctx, "vg0", lvm.Config{Namespace: host})
	_, _ = group.CreatePool(ctx, lvm.PoolSpec{Name: "pool"})

	lvmtest.SetPoolUse(host, "vg0", "pool", 96, 0)
	_, err := group.Create(ctx, lvm.Spec{Name: "data", Size: 1 << 30, Layout: lvm.Layout{Pool: "pool"}})
	fmt.Println(errors.Is(err, lvm.ErrNoSpace), lvm.Code(err))
	// Output: true ResourceExhausted
}

// A volume whose creation fails halfway is removed again.
func ExampleCalls() {
	ctx, host := context.Background(), lvmtest.NewHost()
	lvmtest.AddGroup(host, "vg0", 10<<30)
	group, _ := lvm.Open(ctx, "vg0", lvm.Config{Namespace: host})

	host.Fail(lvmtest.Fault{Op: "DiskZero"})
	_, _ = group.Create(ctx, lvm.Spec{Name: "data", Size: 1 << 30})
	for _, call := range lvmtest.Calls(host) {
		fmt.Println(strings.Fields(call)[0])
	}
	// Output:
	// vgcreate
	// lvcreate
	// lvremove
}
