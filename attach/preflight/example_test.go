package preflight_test

import (
	"context"
	"fmt"

	"github.com/blockdock/blockdock/attach/preflight"
	"github.com/blockdock/blockdock/blockdocktest"
)

func ExampleRun() {
	host := blockdocktest.New() // A driver passes nil, or the result of nsenter.Open.
	host.Mkdir("/var/lib/kubelet/pods")

	report := preflight.Run(context.Background(), preflight.Config{Namespace: host, Tools: []string{"lvm"}})
	fmt.Println("kubelet directory:", report.KubeletDir)
	for _, check := range report.Checks {
		if check.Name == "tool mkfs.ext4" || check.Name == "tool lvm" {
			fmt.Printf("%s: %s\n", check.Name, check.Status)
		}
	}
	// Output:
	// kubelet directory: /var/lib/kubelet
	// tool mkfs.ext4: pass
	// tool lvm: fail
}
