// Package testenv gives tests on the real kernel a private mount namespace, their own loop devices, and sandboxes that
// act as hosts and pods.
package testenv

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/blockdock/blockdock/internal/sys/linux"
	"github.com/blockdock/blockdock/internal/testutil/setup"
)

const isolatedEnvVar = "BLOCKDOCK_TEST_ISOLATED"

// Main is the TestMain of a package that mounts. As root, it re-executes the tests in a private mount namespace, whose
// mounts are removed when they exit.
func Main(m *testing.M) {
	if os.Geteuid() != 0 || os.Getenv(isolatedEnvVar) != "" {
		before := listLoopNodes()
		status := m.Run()
		removeBenchmarkLoops(before)
		os.Exit(status)
	}
	runtime.LockOSThread() // Pdeathsig is sent when the forking thread exits.
	cmd := exec.Command("/proc/self/exe", os.Args[1:]...)
	if self, err := os.Executable(); err == nil {
		cmd.Args[0] = self
	}
	cmd.Env = append(os.Environ(), isolatedEnvVar+"=1")
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Unshareflags: unix.CLONE_NEWNS, Pdeathsig: unix.SIGKILL}
	var exit *exec.ExitError
	if err := cmd.Run(); errors.As(err, &exit) {
		os.Exit(max(1, exit.ExitCode()))
	} else if err != nil {
		fmt.Fprintln(os.Stderr, "enter a private mount namespace:", err)
		os.Exit(1)
	}
}

// NeedRoot skips the test unless it runs as root. In CI it fails the test instead.
func NeedRoot(t testing.TB) {
	t.Helper()
	if os.Geteuid() == 0 {
		require.NotEmpty(t, os.Getenv(isolatedEnvVar), "this package's TestMain must call testenv.Main")
		return
	}
	require.Empty(t, os.Getenv("CI"), "this test needs root, and CI allows no skip")
	t.Skip("needs root") //nolint:forbidigo // This is the one allowed skip.
}

// NewTmpfsDir returns an empty directory on a new tmpfs. Mounts that remain below it are detached when the test ends.
func NewTmpfsDir(t testing.TB) string {
	t.Helper()
	NeedRoot(t)
	dir, err := os.MkdirTemp("", "blockdock-test-")
	require.NoError(t, err)
	require.NoError(t, unix.Mount("tmpfs", dir, "tmpfs", 0, "size=90%,mode=755"))
	t.Cleanup(func() {
		require.NoError(t, unix.Unmount(dir, unix.MNT_DETACH))
		require.NoError(t, os.Remove(dir))
	})
	return dir
}

// Mkdir creates a directory with its parents and returns its path.
func Mkdir(t testing.TB, elements ...string) string {
	t.Helper()
	return setup.Mkdir(t, linux.BackendFor(nil), filepath.Join(elements...))
}

// RunTool runs a program that must succeed, and returns its trimmed output.
func RunTool(t testing.TB, name string, args ...string) string {
	t.Helper()
	return setup.RunTool(t, linux.BackendFor(nil), name, args...)
}
