// Package devwatch finds block devices by identity, and waits for them to appear, grow or disappear.
//
// A [Selector] specifies the device, and a [Watcher] waits for it:
//
//	w, err := devwatch.New(devwatch.Config{Root: "/host/dev"})
//	defer w.Close()
//	device, err := w.Wait(ctx, devwatch.Path("/dev/disk/by-id/virtio-123"))
//
// Paths are host paths, resolved inside the root. Identity is checked against sysfs, so a stale symlink is never
// followed to another disk, and [Serial] and [WWID] work without udev. A timeout error describes what was found
// instead. All waits of a Watcher share one inotify instance, so keep one Watcher for the whole process.
package devwatch

import (
	"cmp"
	"log/slog"
	"path"
	"time"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/internal/blockdev"
	"github.com/blockdock/blockdock/internal/errdefs"
	"github.com/blockdock/blockdock/internal/sys"
	"github.com/blockdock/blockdock/internal/sys/linux"
	"github.com/blockdock/blockdock/internal/validate"
)

type (
	// Device is a block device: its node inside the root, its number, its size and its persistent ID.
	Device = blockdock.Device
	// Identity is every identifier that the kernel has for a device: serial, WWIDs, model and more.
	Identity = blockdock.Identity
	// Number is a device number.
	Number = blockdock.Number
	// Namespace runs a function in other Linux namespaces, as nsenter.Open provides.
	Namespace = blockdock.Namespace
)

// Errors to test for with errors.Is.
var (
	// ErrNotFound means that no usable device matches. A wait that timed out matches the context's error too.
	ErrNotFound error = blockdock.ErrNotFound
	// ErrInvalid means that a selector or the configuration is malformed, or that a path is not a block device.
	ErrInvalid error = blockdock.ErrInvalid
	// ErrUnreadable means that sysfs could not be read for a device, which may be the selected one.
	ErrUnreadable error = blockdock.ErrUnreadable
	// ErrAmbiguous means that different devices match.
	ErrAmbiguous error = errdefs.NewKind(blockdock.CodeFailedPrecondition, "several devices match")
	// ErrStillPresent means that WaitGone timed out. The error matches the context's too.
	ErrStillPresent error = errdefs.NewKind(blockdock.CodeUnavailable, "device is still present")
	// ErrTooSmall means that WaitSize timed out on an existing device. The error matches the context's too.
	ErrTooSmall error = errdefs.NewKind(blockdock.CodeUnavailable, "device is too small")
	// ErrClosed means that the Watcher was closed.
	ErrClosed error = errdefs.NewKind(blockdock.CodeUnavailable, "watcher is closed")
)

// hostDev is the host path of the device root.
const hostDev = "/dev"

// Config configures a Watcher. The zero value watches the caller's own /dev and /sys.
type Config struct {
	// Root is where the host's /dev is mounted, such as "/host/dev". The default is /dev.
	Root string
	// SysRoot is where sysfs is mounted. The default is /sys.
	SysRoot string
	// Namespace is where both roots are looked up. Nil means the caller's own.
	Namespace Namespace
	// Logger receives a warning when inotify fails and waits fall back to polling. Nil logs nothing.
	Logger *slog.Logger
	// Timeout bounds a call whose context has no deadline. The default is two minutes.
	Timeout time.Duration
}

// Watcher finds and waits for devices. It is safe for concurrent use.
type Watcher struct {
	sysfs   blockdev.Sysfs
	timeout time.Duration
	// fallbackIntervals bounds the polling that detects changes for which inotify delivers no event.
	fallbackIntervals intervalRange
	namespace         Namespace
	notifier          *notifier
	scanner           scanner
}

// New returns a Watcher. It opens nothing until a wait has to block.
func New(config Config) (*Watcher, error) {
	return newWatcher(config, intervalRange{2 * time.Second, 10 * time.Second})
}

func newWatcher(config Config, fallbackIntervals intervalRange) (*Watcher, error) {
	root, sysRoot := cmp.Or(config.Root, hostDev), cmp.Or(config.SysRoot, "/sys")
	if err := cmp.Or(validate.Path("Root", root), validate.Path("SysRoot", sysRoot)); err != nil {
		return nil, err
	}
	if root = path.Clean(root); root == "/" {
		return nil, errdefs.Errorf(blockdock.ErrInvalid, `Root is "/"; specify the directory that holds the device nodes, such as /dev or /host/dev`)
	}
	host := linux.BackendFor(config.Namespace)
	return &Watcher{
		sysfs:             blockdev.Sysfs{Backend: host, Root: path.Clean(sysRoot), DevRoot: root},
		timeout:           config.Timeout,
		namespace:         config.Namespace,
		fallbackIntervals: fallbackIntervals,
		notifier:          newNotifier(host, cmp.Or(config.Logger, slog.New(slog.DiscardHandler))),
	}, nil
}

// Close ends all waits with ErrClosed and releases the inotify instance. It may be called more than once.
func (w *Watcher) Close() error { return w.notifier.close() }

// toLocalPath converts a clean host path to the path that this process can open.
func (w *Watcher) toLocalPath(name string) string { return rebasePath(name, hostDev, w.sysfs.DevRoot) }

// toHostPath is the inverse of toLocalPath.
func (w *Watcher) toHostPath(name string) string { return rebasePath(name, w.sysfs.DevRoot, hostDev) }

func rebasePath(name, from, to string) string {
	if from != to && sys.IsWithin(name, from) {
		return to + name[len(from):]
	}
	return name
}
