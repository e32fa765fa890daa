package rigs

import (
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/blockdock/blockdock/blockdocktest"
	"github.com/blockdock/blockdock/internal/testutil/testenv"
	"github.com/blockdock/blockdock/nsenter"
)

// Kernel returns a rig in the test's own namespaces.
func Kernel(t *testing.T) blockdocktest.Rig { return blockdocktest.Rig{Dir: testenv.NewTmpfsDir(t)} }

// OldKernel returns a rig that lacks the system calls of Linux 5.2 and later.
func OldKernel(t *testing.T) blockdocktest.Rig {
	return blockdocktest.Rig{Namespace: testenv.OldKernel{}, Dir: testenv.NewTmpfsDir(t)}
}

func runOnKernel(t *testing.T, suite func(*testing.T, func(*testing.T) blockdocktest.Rig)) {
	t.Run("kernel", func(t *testing.T) { suite(t, Kernel) })
	t.Run("namespace", func(t *testing.T) { suite(t, Namespace(t)) })
	t.Run("old-kernel", func(t *testing.T) { suite(t, OldKernel) })
}

// Namespace starts a sandbox host, and returns a factory of rigs in it. Their directory does not exist in the test's
// own namespace.
func Namespace(t *testing.T) func(*testing.T) blockdocktest.Rig {
	host := testenv.NewHost(t, testenv.Layout{Volumes: []testenv.Volume{{From: "/dev", To: "/dev"}}})
	ns, err := nsenter.Open(host.Proc)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, ns.Close()) })
	const dir = "/only-on-the-host"
	host.Mkdir(t, dir)
	return func(t *testing.T) blockdocktest.Rig {
		host.Do(t, func() error { return unix.Mount("tmpfs", dir, "tmpfs", 0, "size=90%,mode=755") })
		t.Cleanup(func() { host.Do(t, func() error { return unix.Unmount(dir, unix.MNT_DETACH) }) })
		return blockdocktest.Rig{Namespace: ns, Dir: dir}
	}
}
