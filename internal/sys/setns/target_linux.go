package setns

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/internal/errdefs"
	"github.com/blockdock/blockdock/internal/sys"
)

const (
	privilegeRemedy = "set `securityContext.privileged: true` and `runAsUser: 0` on the container, and leave `hostUsers` unset in the pod"
	hostPIDRemedy   = "set `hostPID: true` in the pod's spec, or mount the host's /proc with a hostPath volume and open /host/proc/1"

	// initPIDNamespaceInode is the inode that Linux gives the PID namespace it boots in.
	initPIDNamespaceInode = 0xEFFFFFFC
)

// target holds another process's namespaces open.
type target struct {
	proc string

	// mu keeps Close from releasing a descriptor for reuse while a thread enters.
	mu    sync.RWMutex
	files map[string]*os.File // By their name in proc. Nil once closed.
}

// LVM synchronizes with udev on an IPC semaphore and may own groups by host name, and iscsiadm connects to iscsid on an
// abstract socket.
var toolNamespaces = []string{"ns/ipc", "ns/net", "ns/uts"}

func threadID() int { return unix.Gettid() }

func openTarget(proc string) (*target, error) {
	t := &target{proc: proc, files: map[string]*os.File{}}
	err := t.open()
	if err == nil && t.isOwnInit() {
		err = errdefs.Errorf(ErrOwnNamespace, "%s is this container's or pod's own init process, not the host's; %s", proc, hostPIDRemedy)
	}
	if err != nil {
		_ = t.close()
		return nil, err
	}
	return t, nil
}

func (t *target) open() error {
	// Using one directory descriptor keeps a reused process ID from mixing two processes' namespaces.
	dir, err := unix.Open(t.proc, unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return t.wrapError("open", err)
	}
	defer unix.Close(dir)
	for _, name := range append([]string{"ns/mnt", "ns/pid", "root"}, toolNamespaces...) {
		fd, err := unix.Openat(dir, name, unix.O_RDONLY|unix.O_CLOEXEC, 0)
		if err != nil {
			return t.wrapError("open "+name+" of", err)
		}
		t.files[name] = os.NewFile(uintptr(fd), path.Join(t.proc, name))
	}
	return nil
}

func (t *target) wrapError(action string, err error) error {
	switch {
	case errors.Is(err, fs.ErrPermission):
		return errdefs.Errorf(blockdock.ErrNotPrivileged, "%s %s: %w; entering requires CAP_SYS_ADMIN, CAP_SYS_CHROOT and CAP_SYS_PTRACE on the host: %s",
			action, t.proc, err, privilegeRemedy)
	case sys.IsAbsent(err):
		return errdefs.Errorf(blockdock.ErrInvalid, "%s %s: %w; the path must be the directory of a running process, such as /proc/1: %s", action, t.proc, err, hostPIDRemedy)
	}
	return fmt.Errorf("%s %s: %w", action, t.proc, err)
}

// isOwnInit reports whether the target is the first process of the caller's container or pod. A host may itself be
// a container, as a node of kind is, so a PID namespace of its own is not sufficient evidence.
func (t *target) isOwnInit() bool {
	stat, err := os.ReadFile(t.proc + "/stat")
	if err != nil || !strings.HasPrefix(string(stat), "1 (") {
		return false
	}
	var pids unix.Stat_t
	if unix.Fstat(t.fd("ns/pid"), &pids) == nil && pids.Ino == initPIDNamespaceInode {
		return false
	}
	// With shareProcessNamespace, process 1 is the sandbox of containerd or CRI-O.
	if strings.HasPrefix(string(stat), "1 (pause)") || strings.HasPrefix(string(stat), "1 (pod)") {
		return true
	}
	targetInfo, targetErr := t.files["ns/mnt"].Stat()
	ownInfo, ownErr := os.Stat("/proc/self/ns/mnt")
	return targetErr == nil && ownErr == nil && os.SameFile(targetInfo, ownInfo)
}

func (t *target) fd(name string) int { return int(t.files[name].Fd()) }

// enter moves the calling thread, irreversibly, to the target's namespaces and root.
func (t *target) enter() error {
	return t.joinNamespaces(func() error {
		if err := unix.Setns(t.fd("ns/mnt"), unix.CLONE_NEWNS); err != nil {
			return err
		}
		// This lets tools use /proc/self in a /proc that does not show this process. The kernel rejects it for an
		// ancestor PID namespace, whose /proc shows them anyway.
		if err := unix.Setns(t.fd("ns/pid"), unix.CLONE_NEWPID); err != nil && !errors.Is(err, unix.EINVAL) {
			return err
		}
		if err := unix.Fchdir(t.fd("root")); err != nil {
			return err
		}
		return unix.Chroot(".")
	})
}

// joinNamespaces moves the calling thread to toolNamespaces, and then calls enterMountNamespace.
func (t *target) joinNamespaces(enterMountNamespace func() error) error {
	t.mu.RLock()
	defer t.mu.RUnlock()
	if t.files == nil {
		return ErrClosed
	}
	// Threads share their root and working directory until they unshare CLONE_FS.
	err := unix.Unshare(unix.CLONE_FS)
	for _, name := range toolNamespaces {
		if err == nil {
			err = unix.Setns(t.fd(name), 0)
		}
	}
	if err == nil {
		err = enterMountNamespace()
	}
	if err != nil {
		return t.wrapError("enter the namespaces of", err)
	}
	return nil
}

func (t *target) close() (err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, file := range t.files {
		err = errors.Join(err, file.Close())
	}
	t.files = nil
	return err
}
