package attach_test

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"strings"

	"github.com/blockdock/blockdock/attach"
	"github.com/blockdock/blockdock/attach/loop"
	"github.com/blockdock/blockdock/internal/testutil/crash"
	"github.com/blockdock/blockdock/internal/testutil/testenv"
	"github.com/blockdock/blockdock/mount"
)

// childRequest is the one call that a driver in a child process makes.
type childRequest struct {
	Call string
	// KillAt and KillTools are the arguments of crash.KillAtChange.
	KillAt    int
	KillTools bool
	ReadOnly  bool

	StateDir, ID, Image, Device, FSType, Staging, Target string
	Block                                                bool
}

const expandedSize = 400 * mib

func runChild(r childRequest) error {
	ns := testenv.WithInterceptor(nil, crash.KillAtChange(r.KillAt, r.KillTools))
	node, err := attach.New(attach.Config{Namespace: ns, StateDir: r.StateDir, Kinds: []attach.Source{loop.Image{}}})
	if err != nil {
		return err
	}
	crash.SignalReady()
	return r.execute(context.Background(), node)
}

func (r childRequest) execute(ctx context.Context, node *attach.Node) (err error) {
	volume := attach.Volume{ID: r.ID, Source: loop.Image{Path: r.Image}, FSType: r.FSType, Block: r.Block}
	if r.Device != "" {
		volume.Source = attach.Path(r.Device)
	}
	switch r.Call {
	case "stage":
		// A kill of e2fsck can tear the superblock, which then requires manual fsck.
		if err = node.Stage(ctx, volume, r.Staging); errors.Is(err, mount.ErrCorrupt) && strings.Contains(err.Error(), "wrong checksum") {
			_ = exec.Command("e2fsck", "-fy", r.Image).Run() // It exits non-zero after a repair.
			return node.Stage(ctx, volume, r.Staging)
		}
		return err
	case "publish":
		return node.Publish(ctx, attach.Publication{
			ID: r.ID, Staging: r.Staging, Target: r.Target, Block: r.Block, ReadOnly: r.ReadOnly, FSGroup: &mount.Group{ID: 2000},
		})
	case "expand":
		_, err = node.Expand(ctx, attach.Expansion{ID: r.ID, Path: r.Target, Size: expandedSize})
		return err
	case "unpublish":
		return node.Unpublish(ctx, r.ID, r.Target)
	case "unstage":
		return node.Unstage(ctx, r.ID, r.Staging)
	case "mount":
		volume.ReadOnlyTarget = r.ReadOnly
		return node.Mount(ctx, volume, r.Target)
	case "unmount":
		return node.Unmount(ctx, r.Target)
	}
	return fmt.Errorf("unknown call %q", r.Call)
}

// completeRequest fills in the fixture's volume and paths.
func (f *kernelFixture) completeRequest(r childRequest) childRequest {
	device, _ := f.Volume.Source.(attach.Path)
	r.StateDir, r.ID, r.Image, r.Device = f.Config.StateDir, f.Volume.ID, f.image, string(device)
	r.FSType, r.Block, r.Staging, r.Target = f.Volume.FSType, f.Volume.Block, f.Staging, f.Target
	return r
}

// startChild returns when the child process is about to make its call.
func (f *kernelFixture) startChild(r childRequest, env ...string) *crash.Process {
	child := crash.Start(f.t, f.completeRequest(r), crash.Options{Env: env})
	child.WaitReady()
	return child
}
