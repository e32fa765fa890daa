//go:build linux

// Command runner runs a Go test binary in a QEMU guest. It is a wrapper for "go test -exec",
// and "make test-guest" is the way to call it.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"syscall"
	"time"
)

type config struct {
	kernel     string
	full       bool
	benchmarks bool
	timeout    time.Duration
	source     string   // shared read-only
	cache      string   // shared read-only
	out        string   // shared read-write
	runDir     string   // this run's directory in the cache
	command    []string // the test binary and its arguments
}

func main() {
	log.SetFlags(0)
	log.SetPrefix("guest: ")
	var cfg config
	flag.StringVar(&cfg.kernel, "kernel", "6.1", "the kernel to boot: 6.1 or 6.12")
	flag.BoolVar(&cfg.full, "full", false, "use the image that also has Ceph and containerd")
	flag.BoolVar(&cfg.benchmarks, "benchmarks", false, "emulate a second processor, as a node has")
	flag.DurationVar(&cfg.timeout, "timeout", 15*time.Minute, "the timeout of the tests")
	flag.StringVar(&cfg.source, "source", ".", "the directory of source code that the guest can read")
	flag.StringVar(&cfg.out, "out", "", "a directory that keeps profiles and the tests' persistent files")
	flag.Parse()
	cfg.command = flag.Args()
	if err := run(cfg); err != nil {
		log.Fatal(err)
	}
}

func run(cfg config) (err error) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGPIPE)
	defer stop()

	userCache, err := os.UserCacheDir()
	if err != nil {
		return err
	}
	cfg.cache = filepath.Join(userCache, "blockdock", "guest")
	if err := os.MkdirAll(cfg.cache, 0o750); err != nil {
		return err
	}
	imageDir, err := ensureImage(ctx, cfg)
	if err != nil || len(cfg.command) == 0 {
		return err
	}
	cfg.runDir, err = os.MkdirTemp(cfg.cache, "run-")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(cfg.runDir)) }()
	if err := cfg.prepareShares(); err != nil {
		return err
	}

	// The tests' own timeout expires first, because it prints every goroutine's stack.
	ctx, cancel := context.WithTimeoutCause(ctx, cfg.timeout+min(cfg.timeout, time.Minute),
		fmt.Errorf("the guest is unresponsive: the tests did not finish within %v", cfg.timeout))
	defer cancel()
	return runTests(ctx, cfg, imageDir)
}

// prepareShares makes the shared paths absolute, and puts the test binary where the guest sees it.
func (c *config) prepareShares() (err error) {
	if c.out == "" {
		c.out = filepath.Join(c.runDir, "out")
	}
	c.out, err = filepath.Abs(c.out)
	if err != nil {
		return err
	}
	c.source, err = filepath.Abs(c.source)
	if err != nil {
		return err
	}
	program, err := os.ReadFile(c.command[0])
	if err != nil {
		return err
	}
	c.command[0] = filepath.Join(c.runDir, filepath.Base(c.command[0]))
	return errors.Join(
		os.MkdirAll(c.out, 0o750),
		os.WriteFile(c.command[0], program, 0o755), //nolint:gosec // It is a program.
	)
}

// newCommand returns a command whose process group is terminated when ctx is done. It is killed if the runner exits.
func newCommand(ctx context.Context, name string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, name, args...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGTERM) }
	cmd.WaitDelay = 30 * time.Second
	return cmd
}
