package testenv

import (
	"context"
	"os"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/internal/osthread"
	"github.com/blockdock/blockdock/internal/sys/setns"
)

// Namespace returns the Config.Namespace for a test on the real kernel. BLOCKDOCK_TEST_MODE chooses it, so that
// the same tests run in each mode: unset for the test's own, "namespace" for SecondNamespace, or "old-kernel" for
// OldKernel.
func Namespace(t testing.TB) blockdock.Namespace {
	t.Helper()
	switch mode := os.Getenv("BLOCKDOCK_TEST_MODE"); mode {
	case "":
		return nil
	case "namespace":
		return OpenOwnNamespace(t)
	case "old-kernel":
		return OldKernel{}
	default:
		t.Fatalf("BLOCKDOCK_TEST_MODE=%s is not a mode", mode)
		return nil
	}
}

// OpenOwnNamespace opens the test's own namespaces as it would a host's, so that calls take the setns path while the
// test sets up and checks files as usual.
func OpenOwnNamespace(t testing.TB) blockdock.Namespace {
	t.Helper()
	NeedRoot(t)
	host, err := setns.Open("/proc/self")
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, host.Close()) })
	return host
}

// OldKernel is the caller's own namespace, behind a seccomp filter that hides what Linux 4.18 lacks: the new mount
// calls, statmount, fchmodat2 and LOOP_CONFIGURE.
type OldKernel struct{}

// Do runs fn on a new thread that has the filter. The thread exits when fn returns.
func (OldKernel) Do(ctx context.Context, fn func() error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	done := make(chan error, 1)
	osthread.Go(func() {
		err := installOldKernelFilter()
		if err == nil {
			err = fn()
		}
		done <- err
	})
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

func installOldKernelFilter() error {
	const numberOffset, secondArgumentOffset = 0, 24
	loadWord := func(offset uint32) unix.SockFilter {
		return unix.SockFilter{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, K: offset}
	}
	skipUnlessEqual := func(value uint32, skip uint8) unix.SockFilter {
		return unix.SockFilter{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: value, Jf: skip}
	}
	returnAction := func(action uint32) unix.SockFilter {
		return unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K, K: action}
	}
	filter := []unix.SockFilter{loadWord(numberOffset)}
	for _, call := range []uint32{
		unix.SYS_OPEN_TREE, unix.SYS_MOVE_MOUNT, unix.SYS_MOUNT_SETATTR, unix.SYS_FSOPEN, unix.SYS_OPENAT2, unix.SYS_STATMOUNT, unix.SYS_FCHMODAT2,
	} {
		filter = append(filter, skipUnlessEqual(call, 1), returnAction(unix.SECCOMP_RET_ERRNO|uint32(unix.ENOSYS)))
	}
	filter = append(filter,
		skipUnlessEqual(unix.SYS_IOCTL, 3), loadWord(secondArgumentOffset), skipUnlessEqual(unix.LOOP_CONFIGURE, 1), returnAction(unix.SECCOMP_RET_ERRNO|uint32(unix.EINVAL)),
		returnAction(unix.SECCOMP_RET_ALLOW))
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	if _, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, 0, uintptr(unsafe.Pointer(&program))); errno != 0 {
		return os.NewSyscallError("seccomp", errno)
	}
	return nil
}
