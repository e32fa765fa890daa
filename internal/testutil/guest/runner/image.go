//go:build linux

package main

import (
	"context"
	"crypto/sha256"
	_ "embed"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"strings"
	"time"
)

//go:embed image.sh
var imageScript string

const (
	basePackages = `busybox-static iproute2 kmod mount netbase procps strace udev
		btrfs-progs cryptsetup-bin dmsetup e2fsprogs fdisk lvm2 thin-provisioning-tools xfsprogs
		multipath-tools nfs-common nfs-kernel-server open-iscsi tgt`
	fullPackages = `ceph-common ceph-mon ceph-osd containerd runc`
)

var kernelPackages = map[string]string{
	"6.1":  "linux-image-amd64",
	"6.12": "linux-image-6.12-amd64",
}

// ensureImage returns the directory of the guest's kernel, initrd and root disk, and builds it if needed.
func ensureImage(ctx context.Context, cfg config) (string, error) {
	kernel, ok := kernelPackages[cfg.kernel]
	if !ok {
		return "", fmt.Errorf("there is no image for kernel %q: choose 6.1 or 6.12", cfg.kernel)
	}
	names := basePackages + " " + kernel
	if cfg.full {
		names += " " + fullPackages
	}
	packages := strings.Join(strings.Fields(names), ",")
	sum := sha256.Sum256([]byte(packages + imageScript))
	dir := filepath.Join(cfg.cache, fmt.Sprintf("image-%s-%x", cfg.kernel, sum[:6]))
	if _, err := os.Stat(dir); err == nil {
		return dir, nil
	}

	log.Printf("building %s, once", dir)
	start := time.Now()
	// The rename publishes the image atomically. A run that waited for the lock finds it complete.
	const buildOnceScript = `[ ! -d "$1" ] || exit 0
		rm -rf "$1.new"; mkdir "$1.new"; cd "$1.new"
		sh -c "$2" image.sh "$3"
		mv "$1.new" "$1"`
	cmd := newCommand(ctx, "flock", dir+".lock", "sh", "-ec", buildOnceScript, "sh", dir, imageScript, packages)
	cmd.Stdout, cmd.Stderr = os.Stderr, os.Stderr
	if err := cmd.Run(); err != nil {
		return "", fmt.Errorf("building the image (docs/maintainers/guest-tests.md lists the programs it needs): %w", err)
	}
	log.Printf("built in %.0fs", time.Since(start).Seconds())
	return dir, nil
}
