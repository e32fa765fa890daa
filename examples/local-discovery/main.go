// Command local-discovery watches a directory of symlinks to block devices, as the local volume provisioner does. It
// prints a line for each entry, and another on each change: the device, or why it is unusable.
//
//	local-discovery -dev /host/dev /mnt/disks
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/blockdock/blockdock/devwatch"
)

func main() {
	var config devwatch.Config
	flag.StringVar(&config.Root, "dev", "/dev", "where the host's /dev is mounted")
	flag.StringVar(&config.SysRoot, "sys", "/sys", "where sysfs is mounted")
	flag.Usage = func() {
		fmt.Fprintln(os.Stderr, "usage: local-discovery [-dev directory] [-sys directory] directory")
		flag.PrintDefaults()
	}
	if flag.Parse(); flag.NArg() != 1 {
		flag.Usage()
		os.Exit(2)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := watchDirectory(ctx, config, flag.Arg(0), os.Stdout)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "local-discovery:", err)
		os.Exit(1)
	}
}

// globEscaper escapes the glob metacharacters in a path.
var globEscaper = strings.NewReplacer(`\`, `\\`, "*", `\*`, "?", `\?`, "[", `\[`)

// watchDirectory prints each change in dir until ctx ends.
func watchDirectory(ctx context.Context, config devwatch.Config, dir string, out io.Writer) error {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return err
	}
	// A directory under /dev is resolved inside config.Root, so it need not exist in this process's /dev.
	if info, err := os.Stat(dir); err == nil && !info.IsDir() {
		return fmt.Errorf("%s is not a directory", dir)
	} else if errors.Is(err, os.ErrNotExist) && !strings.HasPrefix(dir, "/dev/") {
		fmt.Fprintf(out, "waiting   %s does not exist yet\n", dir)
	}
	watcher, err := devwatch.New(config)
	if err != nil {
		return err
	}
	defer watcher.Close()
	for change, err := range watcher.Changes(ctx, devwatch.Glob(globEscaper.Replace(dir)+"/*")) {
		if err != nil {
			return err
		}
		fmt.Fprintln(out, formatChange(change))
	}
	return nil
}

func formatChange(change devwatch.Change) string {
	switch device := change.Device; {
	case change.Removed:
		return "removed   " + change.Name
	case change.Err != nil:
		return fmt.Sprintf("unusable  %s: %v", change.Name, change.Err)
	case device.ReadOnly:
		return fmt.Sprintf("unusable  %s: %s is write-protected", change.Name, device.Path)
	default:
		return strings.TrimSpace(fmt.Sprintf("usable    %s: %s, %d bytes %s", change.Name, device.Path, device.Size, device.ID))
	}
}
