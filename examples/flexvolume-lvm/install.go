package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
)

const defaultPluginDir = "/usr/libexec/kubernetes/kubelet-plugins/volume/exec"

// install atomically copies this program into kubelet's plugin directory. Kubelet watches that directory but ignores
// names that start with a dot, so it never runs the temporary file.
func install(args []string, out io.Writer) error {
	pluginDir := defaultPluginDir
	if len(args) > 0 {
		pluginDir = args[0]
	}
	if len(args) > 1 || pluginDir == "" || strings.HasPrefix(pluginDir, "-") {
		return fmt.Errorf("invalid arguments %q; the only argument is kubelet's --volume-plugin-dir (default %s)", args, defaultPluginDir)
	}
	executable, err := os.Executable()
	if err != nil {
		return err
	}
	program, err := os.ReadFile(executable)
	if err != nil {
		return err
	}
	dir := filepath.Join(pluginDir, "kubernetes.io~lvm")
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	tempFile, err := os.CreateTemp(dir, ".lvm")
	if err != nil {
		return err
	}
	defer os.Remove(tempFile.Name())
	_, err = tempFile.Write(program)
	if err := errors.Join(err, tempFile.Chmod(0o755), tempFile.Sync(), tempFile.Close()); err != nil {
		return err
	}
	target := filepath.Join(dir, "lvm")
	if err := os.Rename(tempFile.Name(), target); err != nil {
		return err
	}
	_, err = fmt.Fprintln(out, "installed", target)
	return err
}
