// Package attach attaches, formats, mounts and publishes volumes on a node, and tears them down again. A Node has one
// method for each call of CSI's node service, and each takes only what CSI gives it:
//
//	node, err := attach.New(attach.Config{})
//	volume := attach.Volume{ID: "pvc-1", Source: attach.Path("/dev/disk/by-id/wwn-0x5000c500a1"), FSType: "ext4"}
//	err = node.Stage(ctx, volume, staging)
//	err = node.Publish(ctx, attach.Publication{ID: volume.ID, Staging: staging, Target: target})
//	err = node.Unpublish(ctx, volume.ID, target)
//	err = node.Unstage(ctx, volume.ID, staging)
//
// A Source defines how a volume becomes a device. Path is the simplest, the subpackages have more, and a driver can
// write its own.
//
// A repeated call succeeds and changes nothing. After a crash at any point, the same call or its inverse completes
// the work. A failed call rolls back. Calls on one volume are serialized, also across processes, and a blocked volume
// delays no other. When a context ends, the call returns, but a tool that is writing continues and keeps the volume
// locked. Code returns the gRPC code of any error.
//
// Package attachtest runs the same Node on a fake host.
package attach

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"log/slog"
	"path"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/devwatch"
	"github.com/blockdock/blockdock/internal/blockdev"
	"github.com/blockdock/blockdock/internal/errdefs"
	"github.com/blockdock/blockdock/internal/freeze"
	"github.com/blockdock/blockdock/internal/mounttable"
	"github.com/blockdock/blockdock/internal/sys"
	"github.com/blockdock/blockdock/internal/sys/linux"
	"github.com/blockdock/blockdock/internal/task"
	"github.com/blockdock/blockdock/internal/task/lock"
	"github.com/blockdock/blockdock/internal/task/toollimit"
	"github.com/blockdock/blockdock/internal/validate"
	"github.com/blockdock/blockdock/mount"
)

// DefaultStateDir is where records and locks are kept unless Config says otherwise.
const DefaultStateDir = "/var/lib/blockdock"

type (
	// Step describes one finished step of a call.
	Step = blockdock.Step
	// Progress describes long work while it runs.
	Progress = blockdock.Progress
)

// Config configures a Node. The zero value works, for volumes whose Source is a Path.
type Config struct {
	// Namespace is where every operation runs and where StateDir is resolved. Nil means the caller's own.
	Namespace Namespace
	// StateDir holds records and locks. It must be on the host and outlive the driver's pod. Nodes that share it
	// share their volumes, so give each driver its own. The default is DefaultStateDir.
	StateDir string
	// Kinds lists a value of each type of Source in use other than Path, such as loop.Image{}. The Node needs it to
	// rebuild a Source from its record, and refuses to stage any other.
	Kinds []Source
	// Timeout bounds a call whose context has no deadline. The default is two minutes.
	Timeout time.Duration
	// ReleaseTimeout is how long Unstage waits for a device to be free. The default is five seconds.
	ReleaseTimeout time.Duration
	// ReleaseWhenBusy makes Unstage sync and detach a device that is still held after that. The holder loses
	// all later writes.
	ReleaseWhenBusy bool
	// MaxTools limits the concurrent runs of mkfs, fsck and cryptsetup, as in mount.Config.
	MaxTools int
	// Logger receives each format, repair, growth and cleanup.
	Logger *slog.Logger
	// Observe, if set, is called after each call and each of its steps, from several goroutines.
	Observe func(Step)
	// Progress, if set, is called during long work, from several goroutines.
	Progress func(Progress)
}

// Node manages the volumes of one host. It is safe for concurrent use.
type Node struct {
	config  Config
	backend sys.Backend
	sysfs   blockdev.Sysfs
	mounts  *mount.System
	tools   *toollimit.Limiter
	host    *host
	kinds   kinds
	boot    atomic.Pointer[string]
	// healthQueries has the running query of each filesystem, so that a hung disk blocks one thread at most.
	healthQueries task.SingleFlight[string, Health]
	// migration empties the mounts directory of StateDir before the first call.
	migration sync.Once
}

// New returns a Node. It changes nothing on the host.
func New(config Config) (*Node, error) {
	config.StateDir = cmp.Or(config.StateDir, DefaultStateDir)
	config.ReleaseTimeout = cmp.Or(max(0, config.ReleaseTimeout), 5*time.Second)
	config.Logger = cmp.Or(config.Logger, slog.New(slog.DiscardHandler))
	if err := validate.Path("StateDir", config.StateDir); err != nil {
		return nil, err
	}
	kinds, err := newKinds(config.Kinds)
	if err != nil {
		return nil, err
	}
	watcher, err := devwatch.New(devwatch.Config{Namespace: config.Namespace, Logger: config.Logger, Timeout: config.Timeout})
	if err != nil {
		return nil, err
	}
	backend := linux.BackendFor(config.Namespace)
	n := &Node{
		config: config, backend: backend, sysfs: blockdev.Sysfs{Backend: backend}, kinds: kinds, tools: toollimit.New(config.MaxTools),
		mounts: mount.New(mount.Config{Namespace: config.Namespace, Logger: config.Logger, Progress: config.Progress}),
		host:   &host{namespace: config.Namespace, watcher: watcher, locks: lock.NewSet(backend, path.Join(config.StateDir, "locks"))},
	}
	n.host.sharing = sharing{n}
	return n, nil
}

// Close ends the Node's waits for devices. Volumes stay as they are.
func (n *Node) Close() error { return n.host.watcher.Close() }

// Host returns the Host that the Node passes to its Sources.
func (n *Node) Host() Host { return n.host }

func (n *Node) bootID() (string, error) {
	if id := n.boot.Load(); id != nil {
		return *id, nil
	}
	id, err := sys.BootID(n.backend)
	if err == nil {
		n.boot.Store(&id)
	}
	return id, err
}

// runCall runs one public call on a volume. It applies the timeout, reports steps, and prefixes an error with the
// volume's ID.
func (n *Node) runCall[T any](ctx context.Context, verb, id string, body func(context.Context) (T, error)) (T, error) {
	description := strings.TrimSuffix(verb, " volume") + " volume " + id
	return task.Call(ctx, n.config.Timeout, description, func(ctx context.Context) (result T, err error) {
		ctx = toollimit.NewContext(task.WithObserver(ctx, id, n.config.Observe), n.tools)
		ctx = freeze.Delegate(ctx)
		n.migration.Do(func() { n.removeStateDirMounts(ctx) })
		err = task.RunStep(ctx, verb, func() (err error) {
			result, err = body(ctx)
			return err
		})
		return result, errdefs.Prefix(description, classifyPermission(err))
	})
}

// classifyPermission makes an EACCES or EPERM that has no kind yet match ErrNotPrivileged, whichever step it came from.
func classifyPermission(err error) error {
	if !errors.Is(err, fs.ErrPermission) || Code(err) != blockdock.CodeInternal {
		return err
	}
	return errdefs.Errorf(ErrNotPrivileged, "%w; check that the driver runs as root (in a pod, securityContext.privileged: true)", err)
}

// runLockedCall is runCall around withVolumeLock.
func (n *Node) runLockedCall(ctx context.Context, verb, id, mountPoint string, body func(ctx context.Context, v *volume, mountPoint string) error) error {
	_, err := n.runCall(ctx, verb, id, func(ctx context.Context) (struct{}, error) {
		return struct{}{}, n.withVolumeLock(ctx, id, mountPoint, body)
	})
	return err
}

// withVolumeLock locks the volume and mountPoint, loads the record, and runs body with mountPoint's symlinks resolved.
func (n *Node) withVolumeLock(ctx context.Context, id, mountPoint string, body func(ctx context.Context, v *volume, mountPoint string) error) error {
	ctx, unlockVolume, err := n.host.locks.Acquire(ctx, "volume "+id)
	if err != nil {
		return err
	}
	defer unlockVolume()
	var unlockPath func()
	defer func() {
		if unlockPath != nil {
			unlockPath()
		}
	}()
	v, err := task.CallInNamespace(ctx, n.config.Namespace, func(context.Context) (_ *volume, err error) {
		if mountPoint, err = n.resolvePath(mountPoint); err != nil {
			return nil, err
		}
		if ctx, unlockPath, err = n.host.locks.Acquire(ctx, "path "+mountPoint); err != nil {
			return nil, err
		}
		return n.loadVolume(id)
	})
	if err != nil {
		return err
	}
	return body(ctx, v, mountPoint)
}

// runInNamespace enters the namespace once for work that calls no Source, logger or hook.
func (n *Node) runInNamespace(ctx context.Context, work func(context.Context) error) error {
	return task.RunInNamespace(ctx, n.config.Namespace, work)
}

// resolvePath resolves the symlinks in name, also for a broken mount, and refuses the root directory.
func (n *Node) resolvePath(name string) (string, error) {
	resolved, err := mounttable.ResolvePath(n.backend, name)
	if err != nil {
		return "", err
	}
	if resolved == "/" {
		return "", errdefs.Errorf(ErrInvalid, "path %s is the root directory", name)
	}
	return resolved, nil
}
