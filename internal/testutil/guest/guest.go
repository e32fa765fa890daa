// Package guest serves tests that run as root inside the project's QEMU guest. It plugs, resizes
// and unplugs disks, stops udev, shares files from the host and simulates power loss.
//
// Such a test is named TestGuest*, is in a file *_guest_test.go with the build tag guest, and is
// run by "make test-guest". See docs/maintainers/guest-tests.md.
//
//	func TestGuestFormat(t *testing.T) {
//		disk := guest.Plug(t, guest.Virtio{Serial: "vol-1"}, 64<<20)
//		guest.Run(t, "mkfs.ext4", disk.Path())
//	}
//
// Every function fails the test on an error, and undoes its work when the test ends.
package guest

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/blockdock/blockdock/internal/testutil/guest/protocol"
)

// waitTimeout bounds each wait for the kernel. Emulation on a busy host is slow.
const waitTimeout = 2 * time.Minute

// Run runs a command and returns its standard output with whitespace trimmed.
// If the command fails, so does the test, with all that the command printed.
func Run(tb testing.TB, name string, args ...string) string {
	tb.Helper()
	requireGuest(tb)
	// Use files, because a daemon that the command starts would hold a pipe open.
	stdout, stderr := createOutputFile(tb), createOutputFile(tb)
	cmd := exec.Command(name, args...) //nolint:noctx // Cleanups call this after the test's context has ended.
	cmd.Stdout, cmd.Stderr = stdout, stderr
	err := cmd.Run()
	out, errOut := readAndRemove(tb, stdout), readAndRemove(tb, stderr)
	if err != nil {
		tb.Fatalf("%s: %v\n%s%s", cmd, err, out, errOut)
	}
	return strings.TrimSpace(out)
}

// Shell is [Run] for a bash script that stops at its first failure. The arguments are $1, $2, ...
func Shell(tb testing.TB, script string, args ...string) string {
	tb.Helper()
	return Run(tb, "bash", append([]string{"-eo", "pipefail", "-c", script, "bash"}, args...)...)
}

// Settle returns when udev has handled every event so far.
func Settle(tb testing.TB) {
	tb.Helper()
	Run(tb, "udevadm", "settle")
}

// StopUdev stops udevd until the test ends or calls [StartUdev]. The kernel still creates
// device nodes, but nothing adds or removes symlinks, and libdevmapper sees a host without udev.
func StopUdev(tb testing.TB) {
	tb.Helper()
	Shell(tb, `udevadm settle; udevadm control --exit
		while pgrep -x systemd-udevd >/dev/null; do sleep 0.05; done
		rm -f /run/udev/control`)
	tb.Cleanup(func() { StartUdev(tb) })
}

// StartUdev starts udevd if it is stopped, and returns when the disks now present have their symlinks.
func StartUdev(tb testing.TB) {
	tb.Helper()
	Shell(tb, `[ ! -e /run/udev/control ] || exit 0
		/lib/systemd/systemd-udevd --daemon
		udevadm trigger --subsystem-match=block; udevadm settle`)
}

// Boot returns 1 until the test calls [PowerCut], 2 when it is run again after that, and so on.
func Boot(tb testing.TB) int {
	tb.Helper()
	return sendRequest(tb, protocol.Request{Boot: true}).Boot
}

// PowerCut stops the machine at once: what was not flushed is lost and no cleanup runs. It does
// not return. The guest boots again and runs the test from its start, then the tests that remain.
// There, the same call of [Plug] returns the same disk with its contents.
func PowerCut(t *testing.T) {
	t.Helper()
	require.NotContains(t, t.Name(), "/", "PowerCut requires a top-level test, because the whole test runs again")
	if t.Failed() {
		t.FailNow() // The failure would be lost at the next boot.
	}
	sendRequest(t, protocol.Request{PowerCut: true})
	fmt.Println(protocol.Marker + protocol.PowerCut)
	time.Sleep(waitTimeout)
	t.Fatal("the runner did not stop the guest: the test's standard output must reach the runner")
}

// PersistentDir returns a per-test directory on the host, so that every write to it survives a power cut. "make
// test-guest OUT=directory" keeps it after the run.
func PersistentDir(tb testing.TB) string {
	tb.Helper()
	requireGuest(tb)
	dir := filepath.Join(os.Getenv("GUEST_OUT"), tb.Name())
	require.NoError(tb, os.MkdirAll(dir, 0o750))
	return dir
}

func requireGuest(tb testing.TB) {
	tb.Helper()
	if os.Getenv("GUEST_CONTROL") == "" {
		tb.Fatal("this test modifies the machine that it runs on: run it with make test-guest")
	}
}

func sendRequest(tb testing.TB, request protocol.Request) protocol.Reply {
	tb.Helper()
	requireGuest(tb)
	request.Test = tb.Name()
	reply, err := roundTrip(request)
	require.NoError(tb, err)
	return reply
}

func roundTrip(request protocol.Request) (reply protocol.Reply, err error) {
	// The port can be open only once, and a test's child processes may use it too.
	lock, err := os.Open("/run")
	if err != nil {
		return reply, err
	}
	defer func() { err = errors.Join(err, lock.Close()) }()
	if err := syscall.Flock(int(lock.Fd()), syscall.LOCK_EX); err != nil {
		return reply, err
	}
	port, err := openPort()
	if err != nil {
		return reply, err
	}
	defer func() { err = errors.Join(err, port.Close()) }()
	if err := json.NewEncoder(port).Encode(request); err != nil {
		return reply, err
	}
	if err := json.NewDecoder(port).Decode(&reply); err != nil {
		return reply, err
	}
	if reply.Error != "" {
		return reply, errors.New(reply.Error)
	}
	return reply, nil
}

// openPort retries on EBUSY: a child forked while the port was open holds the descriptor until its exec.
func openPort() (*os.File, error) {
	for deadline := time.Now().Add(waitTimeout); ; time.Sleep(10 * time.Millisecond) {
		port, err := os.OpenFile(os.Getenv("GUEST_CONTROL"), os.O_RDWR, 0)
		if !errors.Is(err, syscall.EBUSY) || time.Now().After(deadline) {
			return port, err
		}
	}
}

func createOutputFile(tb testing.TB) *os.File {
	tb.Helper()
	file, err := os.CreateTemp("/run", "output")
	require.NoError(tb, err)
	return file
}

func readAndRemove(tb testing.TB, file *os.File) string {
	tb.Helper()
	content, err := os.ReadFile(file.Name())
	require.NoError(tb, errors.Join(err, file.Close(), os.Remove(file.Name())))
	return string(content)
}

func waitUntil(tb testing.TB, description string, done func() bool) {
	tb.Helper()
	for deadline := time.Now().Add(waitTimeout); !done(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			tb.Fatalf("timed out after %v waiting for %s", waitTimeout, description)
		}
	}
}
