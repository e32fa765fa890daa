// Package setup creates the directories, images and loop devices that tests need, and runs tools for them, on any
// backend. Package contract calls it with the backend of a Rig, and package testenv with that of the test process.
// Every function fails the test on an error.
package setup

import (
	"context"
	"path"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/internal/sys"
)

// Mkdir creates dir with its parents, and returns dir.
func Mkdir(t testing.TB, backend sys.Backend, dir string) string {
	t.Helper()
	require.NoError(t, sys.MkdirAll(backend, dir, 0o755))
	return dir
}

// CreateImage creates a sparse file of size bytes at the path image, and returns that path.
func CreateImage(t testing.TB, backend sys.Backend, image string, size int64) string {
	t.Helper()
	require.NoError(t, backend.WriteFile(image, nil))
	require.NoError(t, backend.Truncate(image, size))
	return image
}

// AttachLoop attaches a loop device to image, and returns it open. The caller must close it. The kernel detaches it
// at its last close, so it cannot outlive a killed test.
func AttachLoop(t testing.TB, backend sys.Backend, image string, readOnly bool) blockdock.Disk {
	t.Helper()
	disk, err := backend.AttachLoop(blockdock.LoopRequest{Backing: image, ReadOnly: readOnly, AutoClear: true, Tag: "blockdock-test"})
	require.NoError(t, err)
	return disk
}

// ReadBackingFile returns the backing file of a loop device, given by name or node, as sysfs reports it. It returns
// "" if the device is not attached.
func ReadBackingFile(backend sys.Backend, device string) string {
	data, _ := backend.ReadFile("/sys/block/" + path.Base(device) + "/loop/backing_file")
	return strings.TrimSuffix(string(data), "\n")
}

// FindLoops returns the names of the loop devices whose backing file, deleted or not, satisfies matches.
func FindLoops(t testing.TB, backend sys.Backend, matches func(file string) bool) (names []string) {
	t.Helper()
	devices, err := backend.ReadDir("/sys/block")
	require.NoError(t, err)
	for _, name := range devices {
		if file := ReadBackingFile(backend, name); file != "" && matches(strings.TrimSuffix(file, " (deleted)")) {
			names = append(names, name)
		}
	}
	return names
}

// RunTool runs a program that must succeed, and returns its trimmed standard output.
func RunTool(t testing.TB, backend sys.Backend, name string, args ...string) string {
	t.Helper()
	// Not t.Context: cleanup functions call this after that context is canceled.
	out, err := backend.Run(context.Background(), blockdock.Command{Name: name, Args: args})
	require.NoError(t, err)
	return strings.TrimSpace(string(out.Stdout))
}
