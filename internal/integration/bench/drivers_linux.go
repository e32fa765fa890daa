package bench

import (
	"context"
	"io"
	"os"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
	"k8s.io/klog/v2"
	mountutils "k8s.io/mount-utils"
	utilexec "k8s.io/utils/exec"

	"github.com/blockdock/blockdock/attach"
	"github.com/blockdock/blockdock/attach/loop"
	"github.com/blockdock/blockdock/mount"
)

// Call is one of CSI's node calls.
type Call func(Volume) error

// Driver is one implementation of the node calls. A call that it does not implement is nil.
type Driver struct {
	Name                               string
	Stage, Publish, Unpublish, Unstage Call
	// FirstStage is Stage of a blank volume. StageAgain and PublishAgain are kubelet's retries of a completed call.
	FirstStage, StageAgain, PublishAgain Call
	Stats, Health, Expand                Call
}

// Idempotent returns d with FirstStage, StageAgain and PublishAgain set to its Stage and Publish.
func (d Driver) Idempotent() Driver {
	d.FirstStage, d.StageAgain, d.PublishAgain = d.Stage, d.Stage, d.Publish
	return d
}

// NewNode returns a Node that keeps its records in stateDir, and closes it when the benchmark ends.
func NewNode(b *testing.B, ns attach.Namespace, stateDir string) *attach.Node {
	node, err := attach.New(attach.Config{Namespace: ns, StateDir: stateDir, Kinds: []attach.Source{loop.Image{}}})
	require.NoError(b, err)
	b.Cleanup(func() { require.NoError(b, node.Close()) })
	return node
}

// Library returns a Driver that calls node.
func Library(name string, node *attach.Node) Driver {
	ctx := context.Background()
	return Driver{
		Name:      name,
		Stage:     func(v Volume) error { return node.Stage(ctx, v.Spec(), v.Staging) },
		Publish:   func(v Volume) error { return node.Publish(ctx, v.Publication()) },
		Unpublish: func(v Volume) error { return node.Unpublish(ctx, v.ID, v.Target) },
		Unstage:   func(v Volume) error { return node.Unstage(ctx, v.ID, v.Staging) },
		Stats:     func(v Volume) error { return ErrorOf(node.Stats(ctx, v.ID, v.Target)) },
		Health:    func(v Volume) error { return ErrorOf(node.Health(ctx, v.ID, v.Target)) },
		Expand: func(v Volume) error {
			return ErrorOf(node.Expand(ctx, attach.Expansion{ID: v.ID, Path: v.Target, Size: v.Size}))
		},
	}.Idempotent()
}

// NewPeer returns mount-utils at its fastest: without a log, and without systemd-run around each mount.
func NewPeer() *mountutils.SafeFormatAndMount {
	klog.LogToStderr(false)
	klog.SetOutput(io.Discard)
	return mountutils.NewSafeFormatAndMount(mountutils.NewWithoutSystemd(""), utilexec.New())
}

type formatter interface {
	mountutils.Interface
	FormatAndMount(source, target, fsType string, options []string) error
}

// newMounterDriver returns a minimal Driver on mount-utils' interface. Real drivers also check for an existing mount
// first.
func newMounterDriver(name string, m formatter, expand Call) Driver {
	stage := func(v Volume) error { return m.FormatAndMount(v.Device, v.Staging, v.FSType, nil) }
	return Driver{
		Name: name, Stage: stage, FirstStage: stage, Expand: expand,
		Publish: func(v Volume) error {
			return RunInOrder(func() error { return os.Mkdir(v.Target, 0o750) }, func() error { return m.Mount(v.Staging, v.Target, "", []string{"bind"}) })
		},
		StageAgain:   func(v Volume) error { return ErrorOf(m.IsMountPoint(v.Staging)) },
		PublishAgain: func(v Volume) error { return ErrorOf(m.IsMountPoint(v.Target)) },
		Unpublish:    func(v Volume) error { return mountutils.CleanupMountPoint(v.Target, m, true) },
		Unstage:      func(v Volume) error { return m.Unmount(v.Staging) },
	}
}

// Peer returns a Driver that calls mount-utils.
func Peer() Driver {
	peer := NewPeer()
	resizer := mountutils.NewResizeFs(peer.Exec)
	return newMounterDriver("mount-utils", peer, func(v Volume) error { return ErrorOf(resizer.Resize(v.Device, v.Target)) })
}

// Adapter returns the Driver of Peer, with mount.Kube in place of mount-utils.
func Adapter(name string, m *mount.System) Driver {
	return newMounterDriver(name, mount.Kube(m), func(v Volume) error { return ErrorOf(m.Grow(context.Background(), v.Target)) })
}

// Floor returns a Driver that makes only the bare system calls, and runs mkfs.
func Floor() Driver {
	stage := func(v Volume) error { return unix.Mount(v.Device, v.Staging, v.FSType, 0, "") }
	statMount := func(path string) error {
		return unix.Statx(unix.AT_FDCWD, path, 0, unix.STATX_MNT_ID, new(unix.Statx_t))
	}
	return Driver{
		Name: "floor", Stage: stage,
		FirstStage: func(v Volume) error {
			return RunInOrder(ProgramFunc("mkfs."+v.FSType, "-q", "-K", v.Device), func() error { return stage(v) })
		},
		Publish: func(v Volume) error {
			return RunInOrder(func() error { return unix.Mkdir(v.Target, 0o750) }, func() error { return unix.Mount(v.Staging, v.Target, "", unix.MS_BIND, "") })
		},
		StageAgain:   func(v Volume) error { return statMount(v.Staging) },
		PublishAgain: func(v Volume) error { return statMount(v.Target) },
		Stats:        func(v Volume) error { return unix.Statfs(v.Target, new(unix.Statfs_t)) },
		Unpublish: func(v Volume) error {
			return RunInOrder(func() error { return unix.Unmount(v.Target, 0) }, func() error { return unix.Rmdir(v.Target) })
		},
		Unstage: func(v Volume) error { return unix.Unmount(v.Staging, 0) },
	}
}
