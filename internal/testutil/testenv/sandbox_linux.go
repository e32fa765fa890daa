package testenv

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/moby/sys/mountinfo"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/blockdock/blockdock/internal/sys/setns"
)

// Sandbox is a child process with its own root directory and namespaces. It acts as a host, or as a pod on one.
type Sandbox struct {
	// Proc is the process's directory in the test's /proc.
	Proc string
	ns   *setns.Namespace
}

// Layout describes a Sandbox. The zero value has all programs, a PID namespace, and a /dev without disks.
type Layout struct {
	// Bare omits every program, including the shell.
	Bare bool
	// SharedPIDs keeps the parent's PID namespace, as hostPID does.
	SharedPIDs bool
	// InitName, if set, is the command name of the sandbox's init process.
	InitName string
	// Volumes are the parent's files and directories that are bind-mounted inside.
	Volumes []Volume
}

// Volume is a hostPath volume.
type Volume struct {
	From, To string
	// Bidirectional keeps the mount in the peer group of its source, and includes submounts. It excludes ReadOnly.
	Bidirectional, ReadOnly bool
}

// NewHost returns a sandbox whose mounts are shared, as systemd makes them. Its /proc cannot see the test.
func NewHost(t testing.TB, layout Layout) *Sandbox {
	t.Helper()
	NeedRoot(t)
	require.False(t, layout.SharedPIDs, "Layout.SharedPIDs is invalid for a host: /proc/1 would be the real machine's init")
	host := newSandbox(t, func(start func() error) error { return start() }, layout)
	host.Do(t, func() error { return unix.Mount("", "/", "", unix.MS_SHARED|unix.MS_REC, "") })
	return host
}

// NewPod returns a sandbox inside this one.
func (s *Sandbox) NewPod(t testing.TB, layout Layout) *Sandbox {
	t.Helper()
	return newSandbox(t, func(start func() error) error { return s.ns.Do(context.Background(), start) }, layout)
}

func newSandbox(t testing.TB, runInParent func(func() error) error, layout Layout) *Sandbox {
	t.Helper()
	// cat exits when its standard input closes, so it cannot outlive the test.
	program := "/bin/cat"
	if layout.InitName != "" {
		program = "/tmp/" + layout.InitName
		require.NoError(t, runInParent(func() error { return os.Symlink("/bin/cat", program) }))
	}
	// A thread that has entered a PID namespace cannot itself create one.
	args := []string{"--pid", "--fork", "--mount", "--ipc", "--net", "--uts", "--propagation=unchanged", program}
	if layout.SharedPIDs {
		args = args[1:]
	}
	initProcess := exec.Command("/usr/bin/unshare", args...)
	input, inputErr := initProcess.StdinPipe()
	echo, echoErr := initProcess.StdoutPipe()
	require.NoError(t, errors.Join(inputErr, echoErr, runInParent(initProcess.Start)))
	t.Cleanup(func() { require.NoError(t, errors.Join(input.Close(), initProcess.Wait())) })
	// Wait for an echo: cat must have loaded its shared libraries before its root changes.
	_, inputErr = input.Write([]byte{0})
	_, echoErr = echo.Read([]byte{0})
	require.NoError(t, errors.Join(inputErr, echoErr))

	child, err := os.ReadFile(fmt.Sprintf("/proc/%[1]d/task/%[1]d/children", initProcess.Process.Pid))
	require.NoError(t, err)
	s := &Sandbox{Proc: "/proc/" + strings.TrimSpace(string(child))}
	builder, err := setns.Open(s.Proc)
	require.NoError(t, err)
	require.NoError(t, errors.Join(builder.Do(context.Background(), layout.buildRoot), builder.Close()))
	s.open(t)
	return s
}

func (s *Sandbox) open(t testing.TB) {
	t.Helper()
	var err error
	s.ns, err = setns.Open(s.Proc)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, s.ns.Close()) })
}

// buildRoot replaces the root of the calling thread's mount namespace, much as runc does.
func (l Layout) buildRoot() error {
	volumes := append(l.systemVolumes(), l.Volumes...)
	trees := make([]int, len(volumes))
	for i, volume := range volumes {
		flags := uint(unix.OPEN_TREE_CLONE | unix.OPEN_TREE_CLOEXEC)
		if volume.Bidirectional {
			flags |= unix.AT_RECURSIVE
		}
		tree, err := unix.OpenTree(unix.AT_FDCWD, volume.From, flags)
		if err != nil {
			return fmt.Errorf("copy %s: %w", volume.From, err)
		}
		defer unix.Close(tree)
		trees[i] = tree
	}
	if err := enterNewRoot(0); err != nil {
		return err
	}
	for _, dir := range []string{"proc", "dev", "run", "tmp"} {
		if err := errors.Join(os.Mkdir(dir, 0o755), unix.Mount(dir, dir, "tmpfs", 0, "mode=755")); err != nil {
			return err
		}
	}
	// Only a process of the new PID namespace can mount its /proc.
	if out, err := exec.Command("/bin/mount", "-t", "proc", "proc", "/tmp/proc").CombinedOutput(); err != nil {
		return fmt.Errorf("mount /proc: %w: %s", err, out)
	}
	for name, minor := range map[string]uint32{"null": 3, "zero": 5, "random": 8, "urandom": 9} {
		if err := unix.Mknod("dev/"+name, unix.S_IFCHR|0o666, int(unix.Mkdev(1, minor))); err != nil {
			return err
		}
	}
	for i, volume := range volumes {
		if err := volume.attachTree(trees[i]); err != nil {
			return fmt.Errorf("mount %s: %w", volume.To, err)
		}
	}
	return dropOldRoot()
}

func (l Layout) systemVolumes() (volumes []Volume) {
	dirs := []string{"/sys", "/etc", "/lib", "/lib64", "/usr/lib"}
	if !l.Bare {
		dirs = append(dirs, "/bin", "/sbin", "/usr/bin", "/usr/sbin")
	}
	for _, dir := range dirs {
		if _, err := os.Stat(dir); err == nil {
			volumes = append(volumes, Volume{From: dir, To: dir, ReadOnly: true})
		}
	}
	return volumes
}

func (v Volume) attachTree(tree int) error {
	var st unix.Stat_t
	target := "." + v.To
	err := errors.Join(unix.Fstat(tree, &st), os.MkdirAll(filepath.Dir(target), 0o755))
	if err == nil && st.Mode&unix.S_IFMT == unix.S_IFDIR {
		err = os.MkdirAll(target, 0o755)
	} else if _, statErr := os.Lstat(target); err == nil && statErr != nil {
		err = unix.Mknod(target, unix.S_IFREG|0o600, 0)
	}
	if err == nil {
		err = unix.MoveMount(tree, "", unix.AT_FDCWD, target, unix.MOVE_MOUNT_F_EMPTY_PATH)
	}
	if err != nil || v.Bidirectional {
		return err
	}
	attributes := unix.MountAttr{Propagation: unix.MS_PRIVATE}
	if v.ReadOnly {
		attributes.Attr_set = unix.MOUNT_ATTR_RDONLY
	}
	return unix.MountSetattr(tree, "", unix.AT_EMPTY_PATH, &attributes)
}

// Do runs fn in the sandbox, and fails the test on an error.
func (s *Sandbox) Do(t testing.TB, fn func() error) {
	t.Helper()
	require.NoError(t, s.ns.Do(context.Background(), fn))
}

// Mkdir creates directories in the sandbox, with their parents.
func (s *Sandbox) Mkdir(t testing.TB, dirs ...string) {
	t.Helper()
	for _, dir := range dirs {
		s.Do(t, func() error { return os.MkdirAll(dir, 0o755) })
	}
}

// Plug does what the kernel and udev do for a new disk: it creates the node of device in the sandbox, then symlinks.
func (s *Sandbox) Plug(t testing.TB, device string, symlinks ...string) {
	t.Helper()
	var st unix.Stat_t
	require.NoError(t, unix.Stat(device, &st))
	s.Do(t, func() error { return unix.Mknod(device, unix.S_IFBLK|0o600, int(st.Rdev)) })
	for _, symlink := range symlinks {
		s.Symlink(t, device, symlink)
	}
}

// Symlink creates a symlink in the sandbox, with its parent directories.
func (s *Sandbox) Symlink(t testing.TB, target, symlink string) {
	t.Helper()
	s.Mkdir(t, filepath.Dir(symlink))
	s.Do(t, func() error { return os.Symlink(target, symlink) })
}

// Mounts returns the sandbox's mounts at and below prefix. It reads them from outside the sandbox.
func (s *Sandbox) Mounts(t testing.TB, prefix string) []*mountinfo.Info {
	t.Helper()
	table, err := os.ReadFile(s.Proc + "/mountinfo")
	require.NoError(t, err)
	mounts, err := mountinfo.GetMountsFromReader(bytes.NewReader(table), mountinfo.PrefixFilter(prefix))
	require.NoError(t, err)
	return mounts
}

const sandboxEnvVar = "BLOCKDOCK_TEST_SANDBOXED"

// IsInSandbox reports whether this process was started by Rerun.
func IsInSandbox() bool { return os.Getenv(sandboxEnvVar) != "" }

// Rerun starts the current test again in the sandbox, without droppedCapabilities. IsInSandbox is true in that process.
// The returned function waits for it, and fails the test unless it passes.
func (s *Sandbox) Rerun(t *testing.T, droppedCapabilities ...uintptr) (wait func()) {
	t.Helper()
	var output bytes.Buffer
	cmd := exec.CommandContext(t.Context(), "/proc/self/exe", "-test.v", "-test.timeout=3m",
		"-test.run=^"+strings.ReplaceAll(t.Name(), "/", "$/^")+"$")
	cmd.Env = []string{isolatedEnvVar + "=1", sandboxEnvVar + "=1", "GORACE=atexit_sleep_ms=0"}
	cmd.Stdout, cmd.Stderr = &output, &output
	// Dropping a capability changes the thread permanently, so use a separate thread pool.
	ns, err := setns.Open(s.Proc)
	require.NoError(t, err)
	defer ns.Close()
	require.NoError(t, ns.Do(context.Background(), func() error {
		for _, capability := range droppedCapabilities {
			if err := unix.Prctl(unix.PR_CAPBSET_DROP, capability, 0, 0, 0); err != nil {
				return err
			}
		}
		return cmd.Start()
	}))
	done := make(chan error, 1)
	go func() { done <- cmd.Wait() }()
	return func() {
		t.Helper()
		require.NoError(t, <-done, "output of the test in the sandbox:\n%s", &output)
		require.Contains(t, output.String(), "--- PASS: "+t.Name()+" ")
	}
}

// enterNewRoot makes all mounts of the thread's namespace private, and changes directory to a new, empty tmpfs.
func enterNewRoot(flags uintptr) error {
	if err := unix.Mount("", "/", "", unix.MS_PRIVATE|unix.MS_REC, ""); err != nil {
		return err
	}
	return errors.Join(unix.Mount("root", "/tmp", "tmpfs", flags, "mode=755"), unix.Chdir("/tmp"))
}

// dropOldRoot makes the working directory the namespace's root.
func dropOldRoot() error {
	if err := unix.PivotRoot(".", "."); err != nil {
		return err
	}
	return unix.Unmount(".", unix.MNT_DETACH)
}
