// Command quickstart runs a volume's life cycle twice: it writes a file in the first run and reads it back in the
// second. It needs root and mkfs.ext4, and cleans up even after Ctrl-C.
//
//	go run -exec sudo ./examples/quickstart
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"
	"time"

	"github.com/blockdock/blockdock/attach"
	"github.com/blockdock/blockdock/attach/loop"
)

const greeting = "hello from blockdock"

func main() {
	if os.Geteuid() != 0 {
		fmt.Fprintln(os.Stderr, "quickstart mounts a filesystem, which needs root: go run -exec sudo ./examples/quickstart")
		os.Exit(1)
	}
	// Handle SIGPIPE too, so that "| head" does not skip the cleanup.
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGPIPE)
	err := run(ctx)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "quickstart:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context) (err error) {
	dir, err := os.MkdirTemp("", "blockdock-quickstart-")
	if err != nil {
		return err
	}
	image, staging, target := filepath.Join(dir, "disk.img"), filepath.Join(dir, "staging"), filepath.Join(dir, "pod")
	node, err := attach.New(attach.Config{StateDir: filepath.Join(dir, "state"), Kinds: []attach.Source{loop.Image{}}})
	if err != nil {
		return errors.Join(err, os.Remove(dir))
	}
	defer node.Close()

	volume := attach.Volume{ID: "demo", Source: loop.Image{Path: image}, FSType: "ext4"}
	stage := step{"stage", func() error { return node.Stage(ctx, volume, staging) }}
	publish := step{"publish", func() error {
		return node.Publish(ctx, attach.Publication{ID: volume.ID, Staging: staging, Target: target})
	}}
	// Teardown must also work after Ctrl-C. Both calls are idempotent, so they are safe after any step.
	cleanupCtx := context.WithoutCancel(ctx)
	unpublish := step{"unpublish", func() error { return node.Unpublish(cleanupCtx, volume.ID, target) }}
	unstage := step{"unstage", func() error { return node.Unstage(cleanupCtx, volume.ID, staging) }}
	defer func() {
		// The directory is deleted only once nothing is mounted in it.
		if teardownErr := errors.Join(unpublish.run(), unstage.run()); teardownErr != nil {
			err = errors.Join(err, teardownErr)
		} else {
			err = errors.Join(err, os.RemoveAll(dir))
		}
	}()

	file := filepath.Join(target, "greeting")
	for _, s := range []step{
		{"create a 256 MiB image", func() error { return createImage(image, 256<<20) }},
		{"stage (formats it)", stage.run},
		publish,
		{"write a file", func() error { return os.WriteFile(file, []byte(greeting), 0o644) }},
		unpublish,
		unstage,
		{"stage (keeps its data)", stage.run},
		publish,
		{"read the file back", func() error { return verifyFile(file, greeting) }},
		unpublish,
		unstage,
	} {
		start := time.Now()
		if err := errors.Join(context.Cause(ctx), s.run()); err != nil {
			return fmt.Errorf("%s: %w", s.name, err)
		}
		fmt.Printf("%-24s %7.2f ms\n", s.name, time.Since(start).Seconds()*1000)
	}
	fmt.Printf("read back %q\n", greeting)
	return nil
}

type step struct {
	name string
	run  func() error
}

func createImage(path string, size int64) error {
	if err := os.WriteFile(path, nil, 0o600); err != nil {
		return err
	}
	return os.Truncate(path, size)
}

func verifyFile(path, expected string) error {
	actual, err := os.ReadFile(path)
	if err == nil && string(actual) != expected {
		err = fmt.Errorf("%s contains %q, expected %q", path, actual, expected)
	}
	return err
}
