// Package overlay creates a transient dm-snapshot of a device, so that a journal can be replayed without writing to it.
//
// A device has at most one overlay, named after its number. The kernel removes it, and frees the memory that holds
// its changed blocks, when its last user closes or unmounts it. A kill inside Open can leave an orphan, which the next
// Open and RemoveOrphan remove.
package overlay

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"syscall"
	"time"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/internal/blockdev"
	"github.com/blockdock/blockdock/internal/errdefs"
	"github.com/blockdock/blockdock/internal/sys"
	"github.com/blockdock/blockdock/internal/task"
)

const (
	// namePrefix plus the origin's number is both the name and the UUID of an overlay.
	namePrefix     = "blockdock-replay-"
	removalTimeout = 10 * time.Second
)

// Overlay identifies an overlay that exists or existed.
type Overlay struct{ Number, Origin blockdock.Number }

func formatMapName(origin blockdock.Number) string { return namePrefix + origin.String() }

func parseOrigin(name string) (blockdock.Number, bool) {
	number, found := strings.CutPrefix(name, namePrefix)
	origin, err := blockdock.ParseNumber(number)
	return origin, found && err == nil
}

// Describe reports whether device is an overlay. It needs no privilege.
func Describe(backend sys.Backend, device blockdock.Number) (Overlay, bool, error) {
	uuid, err := blockdev.Sysfs{Backend: backend}.Attribute(device, "dm/uuid")
	origin, found := parseOrigin(uuid)
	return Overlay{device, origin}, found, err
}

// List returns all overlays.
func List(backend sys.Backend) (overlays []Overlay, err error) {
	names, err := backend.ListMaps()
	for _, name := range names {
		if origin, found := parseOrigin(name); found {
			if status, err := backend.MapStatus(name); err == nil {
				overlays = append(overlays, Overlay{status.Number, origin})
			}
		}
	}
	return overlays, err
}

// Open opens the overlay of origin, and creates it if there is none. The caller holds origin's lock. The error matches
// errors.ErrUnsupported if the host cannot create overlays, and EBUSY if something else has claimed origin.
func Open(ctx context.Context, backend sys.Backend, origin blockdock.DiskInfo) (blockdock.Disk, error) {
	name := formatMapName(origin.Number)
	status, err := backend.MapStatus(name)
	if err == nil && status.RemovalDeferred {
		if disk, err := openNode(backend, name, fmt.Sprintf("/dev/dm-%d", status.Number.Minor)); err == nil {
			return disk, nil
		}
	}
	if err == nil {
		err = removeOverlay(ctx, backend, Overlay{status.Number, origin.Number})
	} else if errors.Is(err, syscall.ENXIO) && !errors.Is(err, errors.ErrUnsupported) {
		err = nil
	}
	if err != nil {
		return nil, err
	}
	return createOverlay(backend, name, origin)
}

func createOverlay(backend sys.Backend, name string, origin blockdock.DiskInfo) (disk blockdock.Disk, err error) {
	// The COW store is large enough for every chunk, so it cannot overflow. Only written chunks use memory.
	chunkSize := int64(max(4096, origin.SectorSize))
	cowStore, err := backend.AttachLoop(blockdock.LoopRequest{Backing: name, Tag: name, MemorySize: origin.Size + 2*chunkSize, AutoClear: true})
	if sys.IsGone(err) {
		return nil, fmt.Errorf("%w (%w)", err, errors.ErrUnsupported)
	} else if err != nil {
		return nil, err
	}
	defer cowStore.Close()
	if err := backend.CreateMap(name, name); err != nil {
		return nil, err
	}
	// On success, disk keeps the map open, so the removal is deferred. On failure this rolls back.
	defer func() {
		if err = errors.Join(err, backend.RemoveMap(name)); err != nil && disk != nil {
			_ = disk.Close()
			disk = nil
		}
	}()
	parameters := fmt.Sprintf("%s %s N %d", origin.Number, cowStore.Info().Number, chunkSize/512)
	if err := backend.LoadMap(name, sys.MapTable{Target: "snapshot", Parameters: parameters, Size: origin.Size}); err != nil {
		return nil, err
	}
	node, err := backend.ActivateMap(name)
	if err != nil {
		return nil, err
	}
	return openNode(backend, name, node)
}

// openNode opens node and verifies that it is the map with the given name.
func openNode(backend sys.Backend, name, node string) (blockdock.Disk, error) {
	return blockdev.OpenMatching(backend, node, 0, func(info blockdock.DiskInfo) (bool, error) {
		status, err := backend.MapStatus(name)
		return status.Number == info.Number, err
	})
}

// RemoveOrphan removes an overlay of origin that a killed Open has left, and reports whether there was one. The caller
// excludes a concurrent Open.
func RemoveOrphan(ctx context.Context, backend sys.Backend, origin blockdock.Number) (bool, error) {
	status, err := backend.MapStatus(formatMapName(origin))
	switch {
	case errors.Is(err, syscall.ENXIO) || errors.Is(err, errors.ErrUnsupported):
		return false, nil
	case err != nil || status.RemovalDeferred:
		return false, err
	}
	return true, removeOverlay(ctx, backend, Overlay{status.Number, origin})
}

func removeOverlay(ctx context.Context, backend sys.Backend, o Overlay) error {
	if err := backend.RemoveMap(formatMapName(o.Origin)); err != nil && !errors.Is(err, syscall.ENXIO) {
		return err
	}
	return o.WaitForRemoval(ctx, backend)
}

// WaitForRemoval waits until the overlay has released its origin, which the kernel does asynchronously after the last
// close. It returns at once if the overlay still has a user.
func (o Overlay) WaitForRemoval(ctx context.Context, backend sys.Backend) error {
	sysfs := blockdev.Sysfs{Backend: backend}
	done, err := task.Poll(ctx, removalTimeout, func() (bool, error) {
		if status, err := backend.MapStatus(formatMapName(o.Origin)); err == nil {
			return status.OpenCount > 0 || !status.RemovalDeferred, nil
		} else if !errors.Is(err, syscall.ENXIO) {
			return false, err
		}
		// The kernel removes the name first, then the table, then the sysfs directory. If the directory has a name,
		// another map has reused the number.
		if _, err := backend.Stat(sysfs.Dir(o.Number)); sys.IsGone(err) {
			return true, nil
		}
		name, err := sysfs.Attribute(o.Number, "dm/name")
		return name != "", err
	})
	if err == nil && !done {
		return errdefs.Errorf(blockdock.ErrInProgress, "map %s has not released device %s yet; retry", formatMapName(o.Origin), o.Origin)
	}
	return err
}
