package luks_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/blockdock/blockdock/attach"
	"github.com/blockdock/blockdock/attach/attachtest"
	"github.com/blockdock/blockdock/attach/luks"
	"github.com/blockdock/blockdock/attach/luks/lukstest"
)

// This runs on a fake host. On a real one, omit Namespace.
func Example() {
	ctx, host := context.Background(), attachtest.NewHost()
	node, err := attach.New(attach.Config{Namespace: host, Kinds: []attach.Source{luks.Encrypted{}}})
	if err != nil {
		log.Fatal(err)
	}
	defer node.Close()
	lukstest.Install(host)
	disk := host.Plug(attachtest.DiskSpec{Size: 1<<30 + luks.HeaderSize})

	volume := attach.Volume{ID: "pvc-1", Source: luks.Encrypted{Source: attach.Path(disk.Path())}, Secrets: attach.Secrets{"passphrase": "correct horse"}}
	fmt.Println(node.Stage(ctx, volume, "/staging"), host.Mounts()[0].Source)
	fmt.Println(node.Unstage(ctx, "pvc-1", "/staging"))

	volume.Secrets = attach.Secrets{"passphrase": "wrong horse"}
	fmt.Println(errors.Is(node.Stage(ctx, volume, "/staging"), attach.ErrRefused))
	// Output:
	// <nil> /dev/dm-0
	// <nil>
	// true
}
