package attach

import (
	"context"
	"fmt"
	"time"

	"github.com/blockdock/blockdock/internal/errdefs"
	"github.com/blockdock/blockdock/internal/sys"
	"github.com/blockdock/blockdock/mount"
)

// Health is CSI's volume condition.
type Health struct {
	Abnormal bool
	// Usable is true if the volume still serves I/O. An abnormal volume does if its filesystem has only recorded errors
	// or could not be grown.
	Usable  bool
	Message string
}

// Health reports a device that is gone, suspended or without a path, a staging path that was unmounted, and a
// filesystem that is shut down, has become read-only, is frozen, has recorded errors or could not be grown. It changes
// nothing.
//
// The kernel does not expose a freeze of btrfs, of ext without a journal, or of a filesystem with no writable mount.
func (n *Node) Health(ctx context.Context, id, path string) (Health, error) {
	return n.queryVolume(ctx, "examine", id, path, func(ctx context.Context, v *volume, status mountStatus) (Health, error) {
		if status.healthErr != nil {
			return Health{Abnormal: true, Message: status.healthErr.Error()}, nil
		}
		sources, err := v.kinds.decode(v.record.Layers)
		if err != nil {
			sources = make([]Source, len(status.devices)) // The sysfs checks need no Source.
		}
		if reason, err := v.findBlockedReason(ctx, sources, status.devices); err != nil {
			return Health{}, err
		} else if reason != "" {
			return Health{Abnormal: true, Message: "I/O is blocked: " + reason + "; resume the device or restore its connection"}, nil
		}
		if !v.record.Block {
			if health, err := v.queryFilesystemHealth(ctx, status); err != nil || health.Abnormal {
				return health, err
			}
		}
		if v.record.GrowError != "" {
			return Health{Abnormal: true, Usable: true, Message: "the filesystem is smaller than its device: " + v.record.GrowError}, nil
		}
		return Health{Usable: true, Message: "healthy"}, nil
	})
}

// healthTimeout bounds the wait for a query that needs metadata from a disk which does not respond.
const healthTimeout = 5 * time.Second

// queryFilesystemHealth returns the zero Health for a filesystem that is neither frozen nor has errors.
func (v *volume) queryFilesystemHealth(ctx context.Context, status mountStatus) (Health, error) {
	mountPoint := v.findWritableMount(ctx, status)
	query, _ := v.healthQueries.Start(mountPoint, "health", func() (Health, error) { return v.readFilesystemHealth(mountPoint, status.info) })
	select {
	case <-query.Done():
		return query.Wait()
	case <-time.After(healthTimeout):
		return Health{Abnormal: true, Message: fmt.Sprintf("the filesystem at %s did not respond within %v; check its device", mountPoint, healthTimeout)}, nil
	case <-ctx.Done():
		return Health{}, errdefs.ContextErrorf(ctx, nil, "the filesystem at %s has not responded", mountPoint)
	}
}

// findWritableMount returns a writable mount of the volume's filesystem, or seen.path if there is none.
func (v *volume) findWritableMount(ctx context.Context, status mountStatus) string {
	if status.info.ReadOnly {
		for _, candidate := range append([]string{v.record.Staging}, listTargets(v.record.Publications)...) {
			if info, err := v.mounts.Inspect(ctx, candidate); err == nil && v.isVolumeMount(info) && !info.ReadOnly {
				return candidate
			}
		}
	}
	return status.path
}

func (n *Node) readFilesystemHealth(mountPoint string, info mount.Info) (Health, error) {
	if n.isFrozen(mountPoint) {
		return Health{Abnormal: true, Message: "the filesystem is frozen, so writes block; unless a backup is running, run fsfreeze --unfreeze " + mountPoint}, nil
	}
	point, err := n.backend.StatMount(mountPoint)
	if err != nil {
		return Health{}, err
	}
	// Under a read-only mount, at.Device may be the device below the one that is mounted.
	description, err := n.backend.FilesystemErrors(mountPoint, info.FSType, point.Filesystem)
	if err != nil || description == "" {
		return Health{}, err
	}
	remedy := "restart the pods, so that the next Stage runs e2fsck"
	switch info.FSType {
	case "xfs":
		remedy = "unstage the volume and run xfs_repair"
	case "btrfs":
		remedy = "run btrfs scrub, then btrfs device stats --reset"
	}
	return Health{Abnormal: true, Usable: true, Message: fmt.Sprintf("the %s filesystem has recorded errors: %s; see the kernel log, and %s", info.FSType, description, remedy)}, nil
}

// isFrozen is false where the kernel does not expose the state.
func (n *Node) isFrozen(mountPoint string) bool {
	point, err := n.backend.StatMount(mountPoint)
	return err == nil && n.backend.FreezeState(mountPoint, point) == sys.Frozen
}
