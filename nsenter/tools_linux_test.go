package nsenter_test

import (
	"context"
	"io"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
	utilexec "k8s.io/utils/exec"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/internal/sys/linux"
	"github.com/blockdock/blockdock/internal/testutil/testenv"
	"github.com/blockdock/blockdock/nsenter"
)

// newBareHost has no program but cat, in the given directory.
func newBareHost(t *testing.T, dir string) *testenv.Sandbox {
	host := testenv.NewHost(t, testenv.Layout{Bare: true, Volumes: []testenv.Volume{{From: "/bin/cat", To: dir + "/cat", ReadOnly: true}}})
	require.NoError(t, os.WriteFile(host.Proc+"/root/name", []byte("host"), 0o600))
	return host
}

// runTool runs a program as the library does and as a driver does, which must agree.
func runTool(t *testing.T, ns *nsenter.Namespace, name string, args ...string) string {
	t.Helper()
	library, err := linux.BackendFor(ns).Run(t.Context(), blockdock.Command{Name: name, Args: args})
	require.NoError(t, err)
	driver, err := nsenter.NewExec(ns).Command(name, args...).Output()
	require.NoError(t, err)
	require.Equal(t, string(library.Stdout), string(driver))
	return strings.TrimSpace(string(driver))
}

func TestToolLookupWithoutShell(t *testing.T) {
	for dir, toolPath := range map[string][]string{
		"/usr/sbin":                  nil,
		"/usr/local/sbin":            nil,
		"/run/current-system/sw/bin": nil,
		"/opt/storage":               {" /nowhere:/opt/storage\n"},
	} {
		ns := openNamespace(t, newBareHost(t, dir).Proc, nsenter.Config{ToolPath: toolPath})
		require.Equal(t, "host", runTool(t, ns, "cat", "/name"))
		found, err := nsenter.NewExec(ns).LookPath("cat")
		require.NoError(t, err)
		require.Equal(t, dir+"/cat", found)
	}
}

func TestMissingToolListsSearchPath(t *testing.T) {
	host := newBareHost(t, "/bin")
	exec := nsenter.NewExec(openNamespace(t, host.Proc, nsenter.Config{OwnTools: []string{"absent"}}))
	_, err := exec.LookPath("sh")
	require.ErrorIs(t, err, utilexec.ErrExecutableNotFound)
	require.ErrorIs(t, err, nsenter.ErrToolMissing)
	require.ErrorContains(t, err, host.Proc+": looked in "+strings.Join(nsenter.DefaultToolPath(), ", "))
	require.Same(t, utilexec.ErrExecutableNotFound, exec.Command("sh").Run())
	_, err = exec.LookPath("absent")
	require.ErrorContains(t, err, "absent is not installed in this container")
}

func TestToolsJoinHostPIDNamespace(t *testing.T) {
	host := newBareHost(t, "/bin")
	ns := openNamespace(t, host.Proc, nsenter.Config{})
	require.ErrorIs(t, ns.Do(t.Context(), func() error { return unix.Access("/proc/self/mounts", unix.F_OK) }), unix.ENOENT)
	require.Contains(t, runTool(t, ns, "cat", "/proc/self/mounts"), " /bin/cat ")
}

func TestOwnToolsUseHostDevAndRun(t *testing.T) {
	host, device, own := newBareHost(t, "/bin"), testenv.NewLoop(t, 16<<20), testenv.NewTmpfsDir(t)
	host.Plug(t, device, "/dev/disk/by-id/only-on-the-host")
	host.Mkdir(t, "/run/lock", "/run/udev-of-the-host")
	host.Do(t, func() error { return unix.Mount("locks", "/run/lock", "tmpfs", 0, "") })
	host.Mkdir(t, "/run/lock/lvm")
	require.NoError(t, os.WriteFile(own+"/name", []byte("container"), 0o600))
	ownMounts, err := os.ReadFile("/proc/self/mounts")
	require.NoError(t, err)
	hostMounts := host.Mounts(t, "/run")

	ns := openNamespace(t, host.Proc, nsenter.Config{OwnTools: []string{"cat, ls"}, FallbackTools: []string{"mkfs.*", "readlink"}})
	require.Equal(t, "container", runTool(t, ns, "cat", own+"/name"))
	require.Equal(t, "lvm", runTool(t, ns, "ls", "/run/lock"))
	require.Contains(t, runTool(t, ns, "ls", "/run"), "udev-of-the-host")
	require.Equal(t, readNamespaceLinks(t, host.Proc)[1], runTool(t, ns, "readlink", "/proc/self/ns/ipc"))
	runTool(t, ns, "mkfs.ext4", "-qF", "/dev/disk/by-id/only-on-the-host")
	require.Equal(t, "ext4", testenv.RunTool(t, "blkid", "-p", "-o", "value", "-s", "TYPE", device))

	require.Equal(t, hostMounts, host.Mounts(t, "/run"))
	require.Equal(t, strings.TrimSpace(string(ownMounts)), testenv.RunTool(t, "cat", "/proc/self/mounts"))
}

func TestFallbackToolsPreferHost(t *testing.T) {
	ns := openNamespace(t, newBareHost(t, "/bin").Proc, nsenter.Config{FallbackTools: []string{"*"}})
	require.Equal(t, "host", runTool(t, ns, "cat", "/name"))
	require.Equal(t, "own", runTool(t, ns, "echo", "own"))
	require.NoError(t, ns.Do(t.Context(), func() error { return nsenter.NewExec(ns).Command("true").Run() }), "from inside")
	_, err := nsenter.NewExec(ns).LookPath("mount")
	require.ErrorIs(t, err, nsenter.ErrToolMissing)
}

func TestExecMatchesUtilsExec(t *testing.T) {
	_, ns := newHost(t, testenv.Layout{})
	for name, exec := range map[string]utilexec.Interface{"kubernetes": utilexec.New(), "blockdock": nsenter.NewExec(ns)} {
		t.Run(name, func(t *testing.T) {
			cmd := exec.Command("sh", "-c", `read line; echo "$line $WORD $PWD $1"; echo trouble >&2; exit 3`, "sh", "$(text); stays")
			cmd.SetStdin(strings.NewReader("input\n"))
			cmd.SetEnv([]string{"WORD=word"})
			cmd.SetDir("/run")
			out, err := cmd.CombinedOutput()
			require.Equal(t, "input word /run $(text); stays\ntrouble\n", string(out))
			require.Implements(t, (*utilexec.ExitError)(nil), err)
			var exit utilexec.ExitError
			require.ErrorAs(t, err, &exit)
			require.Equal(t, 3, exit.ExitStatus())

			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			cmd = exec.CommandContext(ctx, "sh", "-c", "echo up; exec sleep 600")
			pipe, err := cmd.StdoutPipe()
			require.NoError(t, err)
			require.NoError(t, cmd.Start())
			_, err = io.ReadFull(pipe, make([]byte, len("up\n")))
			require.NoError(t, err)
			cancel()
			require.ErrorContains(t, cmd.Wait(), "killed")
		})
	}
}
