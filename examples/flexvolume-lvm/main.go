// Command flexvolume-lvm is a FlexVolume driver for LVM. Kubelet runs it once for each call.
//
//	sudo flexvolume-lvm install
//
// A pod then names the driver kubernetes.io/lvm, with the options volumegroup, volumeID and size.
package main

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"syscall"
	"time"
)

const (
	logFile  = "/var/log/flexvolume-lvm.log"
	stateDir = "/var/lib/flexvolume-lvm"
	// Kubelet has no timeout for a call, but stops waiting for a pod's volumes after two minutes.
	callTimeout = 100 * time.Second
)

func main() {
	if len(os.Args) > 1 && os.Args[1] == "install" {
		if err := install(os.Args[2:], os.Stdout); err != nil {
			fmt.Fprintln(os.Stderr, "flexvolume-lvm install:", err)
			os.Exit(1)
		}
		return
	}
	// Kubelet parses stdout and stderr as one stream, so any other output must go to the log. If the log cannot be
	// opened, the file is nil and discards every write.
	stdout := os.Stdout
	log, _ := os.OpenFile(logFile, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	os.Stdout, os.Stderr = log, log
	slog.SetDefault(slog.New(slog.NewTextHandler(log, nil)).With("pid", os.Getpid()))

	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, os.Interrupt)
	status := driver{stateDir: stateDir, timeout: callTimeout, log: slog.Default()}.handleCall(ctx, os.Args[1:], stdout)
	stop()
	os.Exit(status)
}
