package attach

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/blockdock/blockdock/internal/task"
)

// migrationTimeout is how long a Node's first call waits for removeStateDirMounts.
const migrationTimeout = time.Second

// removeStateDirMounts migrates a StateDir in which Mount kept a staging mount for each volume. The migration of a
// volume that is locked or blocked continues in the background. If it fails, the next call on that volume repeats it.
func (n *Node) removeStateDirMounts(ctx context.Context) {
	ctx = task.WithoutJob(context.WithoutCancel(ctx))
	waitCtx, cancel := context.WithTimeout(ctx, migrationTimeout)
	defer cancel()
	_ = task.Run(waitCtx, 0, "migrate StateDir", func(context.Context) error {
		names, _ := n.backend.ReadDir(n.stateFile(mountsDir, "")) // The call itself reports an unreadable StateDir.
		var migrations sync.WaitGroup
		for _, name := range names {
			migrations.Go(func() {
				if err := n.removeStateDirMount(ctx, name); err != nil {
					n.config.Logger.WarnContext(ctx, "could not remove a mount from StateDir", "path", n.stateFile(mountsDir, name), "reason", err)
				}
			})
		}
		migrations.Wait()
		return nil
	})
}

func (n *Node) removeStateDirMount(ctx context.Context, name string) error {
	return task.Run(ctx, n.config.Timeout, "migrate "+name, func(ctx context.Context) error {
		unlocked, err := n.loadVolumeFile(n.stateFile(volumesDir, name))
		if err != nil {
			return err
		}
		if unlocked.record == nil {
			return errors.New("no record names the mount")
		}
		return n.withVolumeLock(ctx, unlocked.id, unlocked.record.Staging, func(ctx context.Context, v *volume, _ string) error {
			return v.removeTemporaryMount(ctx)
		})
	})
}
