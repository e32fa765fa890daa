package nsenter_test

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/internal/sys/linux"
	"github.com/blockdock/blockdock/internal/testutil/testenv"
	"github.com/blockdock/blockdock/nsenter"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func openNamespace(t testing.TB, proc string, config nsenter.Config) *nsenter.Namespace {
	t.Helper()
	ns, err := nsenter.OpenWith(proc, config)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, ns.Close()) })
	return ns
}

func newHost(t testing.TB, layout testenv.Layout) (*testenv.Sandbox, *nsenter.Namespace) {
	t.Helper()
	host := testenv.NewHost(t, layout)
	return host, openNamespace(t, host.Proc, nsenter.Config{})
}

// readNamespaceLinks returns the namespaces and working directory of a process or thread.
func readNamespaceLinks(t *testing.T, proc string) (links []string) {
	for _, name := range []string{"ns/mnt", "ns/ipc", "ns/net", "ns/uts", "ns/pid_for_children", "cwd"} {
		symlink, err := os.Readlink(filepath.Join(proc, name))
		assert.NoError(t, err)
		links = append(links, symlink)
	}
	return links
}

func TestDoLeavesCallerUnchanged(t *testing.T) {
	testenv.NeedRoot(t)
	own := readNamespaceLinks(t, "/proc/self")
	host, ns := newHost(t, testenv.Layout{})
	hostLinks := readNamespaceLinks(t, host.Proc)[:5]
	require.NoError(t, os.WriteFile(host.Proc+"/root/marker", nil, 0o600))

	var callers sync.WaitGroup
	for range 32 {
		callers.Go(func() {
			for range 20 {
				assert.NoError(t, ns.Do(t.Context(), func() error {
					outside := make(chan []string)
					go func(thread string) { outside <- readNamespaceLinks(t, thread) }("/proc/self/task/" + strconv.Itoa(unix.Gettid()))
					assert.Equal(t, append(hostLinks[:5:5], "/"), <-outside)
					_, err := os.Stat("/marker")
					return err
				}))
				assert.NoFileExists(t, "/marker")
				assert.Equal(t, own, readNamespaceLinks(t, "/proc/thread-self"))
			}
		})
	}
	callers.Wait()
	require.Equal(t, own, readNamespaceLinks(t, "/proc/self"))
}

func TestDoUsesTargetChroot(t *testing.T) {
	host := testenv.NewHost(t, testenv.Layout{})
	host.Mkdir(t, "/jail/only-here")
	chrooted := exec.Command("/bin/sh", "-c", "mkdir /jail/bin /jail/lib /jail/lib64; for d in /bin /lib /lib64; do mount --bind $d /jail$d; done; exec /sbin/chroot /jail /bin/cat")
	input, inputErr := chrooted.StdinPipe()
	echo, echoErr := chrooted.StdoutPipe()
	require.NoError(t, errors.Join(inputErr, echoErr))
	host.Do(t, chrooted.Start)
	defer func() { require.NoError(t, errors.Join(input.Close(), chrooted.Wait())) }()
	_, inputErr = input.Write([]byte{0})
	_, echoErr = echo.Read([]byte{0})
	require.NoError(t, errors.Join(inputErr, echoErr))

	ns := openNamespace(t, "/proc/"+strconv.Itoa(chrooted.Process.Pid), nsenter.Config{})
	require.NoError(t, ns.Do(t.Context(), func() error { return unix.Access("/only-here", unix.F_OK) }))
}

func TestDoAfterCancelOrClose(t *testing.T) {
	_, ns := newHost(t, testenv.Layout{})
	ran := func() error { return errors.New("ran") }
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	require.ErrorIs(t, ns.Do(ctx, ran), context.Canceled)
	require.NoError(t, ns.Close())
	require.ErrorIs(t, ns.Do(t.Context(), ran), nsenter.ErrClosed)
}

func TestNilNamespace(t *testing.T) {
	var ns *nsenter.Namespace
	dir := t.TempDir()
	require.NoError(t, ns.Do(t.Context(), func() error { return os.Mkdir(dir+"/made", 0o700) }))
	require.DirExists(t, dir+"/made")
	require.NoError(t, nsenter.NewExec(ns).Command("true").Run())
	_, err := linux.BackendFor(ns).Run(t.Context(), blockdock.Command{Name: "true"})
	require.NoError(t, err)
	require.NoError(t, ns.Close())
}

func TestOpenRefusesBadInput(t *testing.T) {
	for expected, input := range map[string]struct {
		proc   string
		config nsenter.Config
	}{
		"is empty":                       {},
		"use a path such as /proc/1":     {proc: "1"},
		"hostPath":                       {proc: "/host/proc/1"},
		"directory of a running process": {proc: "/proc"},
		`"sbin" is not an absolute`:      {"/proc/self", nsenter.Config{ToolPath: []string{"/bin:sbin"}}},
		"neither a program's name":       {"/proc/self", nsenter.Config{OwnTools: []string{"/sbin/mkfs"}}},
		"nor a pattern":                  {"/proc/self", nsenter.Config{FallbackTools: []string{"mkfs.["}}},
		"change the container's mount":   {"/proc/self", nsenter.Config{OwnTools: []string{"blkid, mount.nfs"}}},
	} {
		_, err := nsenter.OpenWith(input.proc, input.config)
		assert.ErrorIs(t, err, nsenter.ErrInvalid)
		assert.ErrorContains(t, err, expected)
	}
}

func TestOpenTrimsPath(t *testing.T) {
	openNamespace(t, "\uFEFF "+testenv.NewHost(t, testenv.Layout{}).Proc+"/\n", nsenter.Config{})
}

// Every /proc/1 below is the init process of a sandbox.
func TestOpenInPod(t *testing.T) {
	hostPID := testenv.Layout{SharedPIDs: true}
	for name, pod := range map[string]struct {
		layout  testenv.Layout
		without []uintptr
		proc    string
		err     error
		remedy  string
	}{
		"hostPID":       {layout: hostPID, proc: "/proc/1"},
		"mounted_proc":  {layout: testenv.Layout{Volumes: []testenv.Volume{{From: "/proc", To: "/host/proc"}}}, proc: "/host/proc/1"},
		"no_hostPID":    {proc: "/proc/1", err: nsenter.ErrOwnNamespace, remedy: "hostPID: true"},
		"no_SYS_ADMIN":  {hostPID, []uintptr{unix.CAP_SYS_ADMIN}, "/proc/1", nsenter.ErrNotPrivileged, "privileged: true"},
		"no_SYS_CHROOT": {hostPID, []uintptr{unix.CAP_SYS_CHROOT}, "/proc/1", nsenter.ErrNotPrivileged, "privileged: true"},
		"no_SYS_PTRACE": {hostPID, []uintptr{unix.CAP_SYS_PTRACE}, "/proc/1", nsenter.ErrNotPrivileged, "privileged: true"},
	} {
		t.Run(name, func(t *testing.T) {
			if !testenv.IsInSandbox() {
				host := testenv.NewHost(t, testenv.Layout{})
				host.Mkdir(t, "/on-the-host")
				host.NewPod(t, pod.layout).Rerun(t, pod.without...)()
				return
			}
			ns, err := nsenter.Open(pod.proc)
			if require.ErrorIs(t, err, pod.err); err != nil {
				require.ErrorContains(t, err, pod.remedy)
				return
			}
			require.NoError(t, nsenter.NewExec(ns).Command("ls", "/on-the-host", "/proc/self/").Run())
			require.NoDirExists(t, "/on-the-host")
		})
	}
}

func TestOpenRejectsPauseProcess(t *testing.T) {
	if testenv.IsInSandbox() {
		_, err := nsenter.Open("/proc/1")
		require.ErrorIs(t, err, nsenter.ErrOwnNamespace)
		return
	}
	pause := testenv.NewHost(t, testenv.Layout{}).NewPod(t, testenv.Layout{InitName: "pause"})
	pause.NewPod(t, testenv.Layout{SharedPIDs: true}).Rerun(t)()
}
