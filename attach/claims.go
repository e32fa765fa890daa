package attach

import (
	"context"
	"errors"
	"slices"
	"syscall"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/internal/errdefs"
	"github.com/blockdock/blockdock/internal/sys"
)

// A claim keeps two volumes from using one device, which the kernel cannot detect for raw block. It is valid only while
// its owner's record names that same disk, so one that a crash or a reboot leaves behind is harmless.

func (n *Node) claimFile(number blockdock.Number) string {
	return n.stateFile(devicesDir, number.String())
}

// claimDevice claims a device that the record already names.
func (v *volume) claimDevice(ctx context.Context, device Device) error {
	file := v.claimFile(device.Number)
	for {
		// Creating a symlink is atomic, so the lock is needed only to check and remove one.
		if err := v.createInStateDir(file, func() error { return v.backend.Symlink(v.id, file) }); !errors.Is(err, syscall.EEXIST) {
			return err
		}
		var isOwned bool
		if err := v.withClaimLock(ctx, device.Number, func(indexedID string) error {
			if isOwned = indexedID == v.id; isOwned || indexedID == "" {
				return nil
			}
			if owner, err := v.findOtherOwner(device.Number); err != nil {
				return err
			} else if owner != "" {
				return errdefs.Errorf(ErrConflict, "%s is the device of volume %s on this node; unstage that first", device.Path, owner)
			}
			return v.backend.Remove(file)
		}); err != nil || isOwned {
			return err
		}
	}
}

func (v *volume) removeClaim(ctx context.Context, number blockdock.Number) error {
	return v.withClaimLock(ctx, number, func(indexedID string) error {
		if indexedID != v.id {
			return nil
		}
		return v.backend.Remove(v.claimFile(number))
	})
}

// withClaimLock locks the claim on a device number, and passes change the volume ID that the claim names, or "".
func (v *volume) withClaimLock(ctx context.Context, number blockdock.Number, change func(indexedID string) error) error {
	_, unlock, err := v.host.locks.Acquire(ctx, "device "+number.String())
	if err != nil {
		return err
	}
	defer unlock()
	indexedID, err := v.readIndex(v.claimFile(number))
	if err != nil {
		return err
	}
	return change(indexedID)
}

// readIndex returns the target of a symlink in StateDir, or "" if the symlink does not exist.
func (n *Node) readIndex(symlink string) (string, error) {
	id, err := n.backend.ReadLink(symlink)
	if sys.IsAbsent(err) {
		return "", nil
	}
	return id, err
}

// findOtherOwner returns the ID of another volume that uses the device with this number, or "".
func (v *volume) findOtherOwner(number blockdock.Number) (string, error) {
	id, err := v.readIndex(v.claimFile(number))
	if err != nil || id == "" || id == v.id {
		return "", err
	}
	other, err := v.loadVolume(id)
	if err != nil {
		return "", err
	}
	devices, err := other.listPresentDevices()
	if !slices.ContainsFunc(devices, func(d Device) bool { return d.Number == number }) {
		return "", err
	}
	return id, err
}
