// Command csi-lvm is a CSI driver that provisions volumes in one LVM volume group of its node.
//
//	csi-lvm --endpoint unix:///csi/csi.sock --node-id node-1 --volume-group kube_vg
//
// The driver has no state or locks of its own: package lvm and attach.Node provide both.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/blockdock/blockdock/attach"
	"github.com/blockdock/blockdock/attach/preflight"
	"github.com/blockdock/blockdock/nsenter"
)

type options struct {
	endpoint, nodeID, volumeGroup, thinPool        string
	hostProc, kubeletDir, stateDir, metricsAddress string
	overcommit                                     float64
}

func main() {
	log := slog.New(slog.NewTextHandler(os.Stderr, nil))
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, os.Interrupt)
	opts, err := parseFlags(flag.CommandLine, os.Args[1:])
	if err == nil {
		err = run(ctx, opts, log)
	}
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "csi-lvm:", err)
		os.Exit(1)
	}
}

func parseFlags(flags *flag.FlagSet, args []string) (opts options, err error) {
	flags.StringVar(&opts.endpoint, "endpoint", "", "the `socket` to serve on, such as unix:///csi/csi.sock (required)")
	flags.StringVar(&opts.nodeID, "node-id", "", "the `name` of this node (required)")
	flags.StringVar(&opts.volumeGroup, "volume-group", "", "the volume `group` to create volumes in (required)")
	flags.StringVar(&opts.thinPool, "thin-pool", "", "create thin volumes in this `pool` of the group")
	flags.Float64Var(&opts.overcommit, "overcommit", 1, "the maximum `ratio` of the thin volumes' total size to the pool's size")
	flags.StringVar(&opts.hostProc, "host-proc", "", "run in the namespaces of the process with this `directory`, such as /proc/1")
	flags.StringVar(&opts.kubeletDir, "kubelet-dir", "", "kubelet's `directory`, for the preflight checks (default: detect it)")
	flags.StringVar(&opts.stateDir, "state-dir", "/var/lib/csi-lvm", "the host's `directory` for records and locks")
	flags.StringVar(&opts.metricsAddress, "metrics-address", "", "serve Prometheus metrics on this `address`, such as :9808")
	if err := flags.Parse(args); err != nil {
		return opts, err
	}
	for _, value := range []*string{&opts.endpoint, &opts.nodeID, &opts.volumeGroup, &opts.thinPool, &opts.metricsAddress} {
		*value = strings.TrimSpace(*value)
	}
	switch {
	case flags.NArg() > 0:
		return opts, fmt.Errorf("unexpected argument %q; see --help", flags.Arg(0))
	case opts.endpoint == "" || opts.nodeID == "" || opts.volumeGroup == "":
		return opts, errors.New("--endpoint, --node-id and --volume-group are required; see --help")
	}
	return opts, nil
}

// run serves until ctx ends.
func run(ctx context.Context, opts options, log *slog.Logger) error {
	config := attach.Config{StateDir: opts.stateDir, Logger: log}
	if opts.hostProc != "" {
		host, err := nsenter.Open(opts.hostProc)
		if err != nil {
			return err
		}
		defer host.Close()
		config.Namespace = host
	}
	if err := runPreflight(ctx, opts, config); err != nil {
		return err
	}
	if opts.metricsAddress != "" {
		metrics, err := serveMetrics(opts.metricsAddress, log)
		if err != nil {
			return err
		}
		defer metrics.server.Close()
		config.Observe = metrics.observe
	}
	d, err := newDriver(ctx, opts, config)
	if err != nil {
		return err
	}
	defer d.node.Close()
	go func() {
		if err := d.group.FinishRemovals(ctx); err != nil {
			log.Warn("could not finish interrupted removals", "error", err)
		}
	}()
	listener, err := listenUnix(opts.endpoint)
	if err != nil {
		return err
	}
	return d.serve(ctx, listener)
}

// runPreflight fails if volume operations would fail later, or mounts would not propagate to pods.
func runPreflight(ctx context.Context, opts options, config attach.Config) error {
	requirements := preflight.Config{
		Namespace: config.Namespace, StateDir: config.StateDir, KubeletDir: opts.kubeletDir,
		Tools: []string{"lvm"}, Modules: []string{"dm_mod"},
		Timeout: time.Minute, // A node that has just booted is busy.
	}
	if opts.thinPool != "" {
		requirements.Modules = append(requirements.Modules, "dm_thin_pool")
	}
	report := preflight.Run(ctx, requirements)
	for _, check := range report.Checks {
		if check.Status == preflight.Warn {
			config.Logger.Warn("preflight", "check", check.Name, "observed", check.Seen, "remedy", check.Cure)
		}
	}
	return report.Err()
}
