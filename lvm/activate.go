package lvm

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/internal/errdefs"
	"github.com/blockdock/blockdock/internal/sys"
	"github.com/blockdock/blockdock/internal/task"
)

// openTimeout covers the time for which udev keeps a device open to probe it after each write.
const openTimeout = 2 * time.Second

// errActivationDisabled is FailedPrecondition, because Unimplemented tells a CSI caller never to retry that RPC.
var errActivationDisabled = errdefs.WithCode(blockdock.CodeFailedPrecondition,
	errdefs.Errorf(errors.ErrUnsupported, "lvm.conf disables activation (global/activation = 0), so no volume has a device"))

// isOpen reads the open count from the kernel where possible, which avoids running lvm. A pool consists of several maps,
// so its status comes from lvm.
func (g *Group) isOpen(ctx context.Context, s *groupState, name string) (bool, error) {
	if v := s.byName[name]; v != nil && v.Layout.Type != ThinPool {
		if openers, err := g.host.backend.MapOpeners(mapperName(g.name, name)); err == nil {
			return openers > 0, nil
		}
	}
	status, err := g.readStatus(ctx, s, name)
	return status.Open, err
}

// checkClosed returns ErrBusy if the volume is still open after openTimeout.
func (g *Group) checkClosed(ctx context.Context, s *groupState, name string) error {
	closed, err := task.Poll(ctx, openTimeout, func() (bool, error) {
		open, err := g.isOpen(ctx, s, name)
		return !open, err
	})
	if err == nil && !closed {
		return errdefs.Errorf(ErrBusy, "volume %s is open (mounted, or held by a process or another device); release it first", s.qualifiedName(name))
	}
	return err
}

// Activate ensures that a volume's Path resolves to its device: after a reboot, for a snapshot that skips activation,
// when the device node is missing, or when a killed lvm left the device suspended.
func (g *Group) Activate(ctx context.Context, name string) (Volume, error) {
	name, err := cleanName("volume", name)
	if err != nil {
		return Volume{}, err
	}
	return g.query(ctx, "activate", name, func(ctx context.Context, s *groupState) (Volume, error) {
		v, err := g.findUsableVolume(s, name)
		if err != nil {
			return Volume{}, err
		}
		// A volume that is ready needs no lock, which a long copy from that volume may hold.
		if _, growing := v.findStateTag(tagGrowing); !growing && g.isDeviceReady(s, v.Name, v.Path, v.Size) {
			return g.describeVolume(s, v)
		}
		return g.modifyVolume(ctx, "activate-volume", name, func(ctx context.Context, s *groupState, v *volumeRecord) (Volume, error) {
			if err := g.ensureActive(ctx, s, v); err != nil {
				return Volume{}, err
			}
			if err := g.zeroPendingGrowth(ctx, s, v); err != nil {
				return Volume{}, err
			}
			return g.describeCurrentVolume(ctx, name)
		})
	})
}

// Deactivate removes a volume's device. It fails with ErrBusy while the volume is open. A thick snapshot is active
// whenever its origin is, and cannot be deactivated alone.
func (g *Group) Deactivate(ctx context.Context, name string) error {
	return discardResult(g.modifyVolume(ctx, "deactivate", name, func(ctx context.Context, s *groupState, v *volumeRecord) (noResult, error) {
		if v.Layout.Type == ThickSnapshot {
			return withNoResult(errdefs.Errorf(ErrInvalid, "%s is a thick snapshot; deactivate its origin %s instead", s.qualifiedName(v.Name), v.origin))
		}
		return withNoResult(g.ensureInactive(ctx, s, v))
	}))
}

func (g *Group) ensureInactive(ctx context.Context, s *groupState, v *volumeRecord) error {
	if err := g.repairMappings(ctx, s, v.Name); err != nil {
		return err
	}
	err := g.runChange(ctx, s, deactivateVolume(s.qualifiedName(v.Name)))
	if err == nil {
		return nil
	}
	for _, affected := range append(s.dependents(v), v) {
		if busy := g.checkClosed(ctx, s, affected.Name); errors.Is(busy, ErrBusy) {
			return busy
		}
	}
	return err
}

// findDeviceNumber returns the number of the device at path if that is the named volume, and otherwise zero. The symlink
// may be stale, and its device number reused.
func (g *Group) findDeviceNumber(s *groupState, name, path string) (blockdock.Number, error) {
	if path == "" {
		return blockdock.Number{}, nil
	}
	info, err := g.host.backend.Stat(path)
	if sys.IsGone(err) || err == nil && !info.IsBlockDevice() {
		return blockdock.Number{}, nil
	} else if err != nil {
		return blockdock.Number{}, err
	}
	if matches, err := g.isVolume(s, name, info.Node); !matches {
		return blockdock.Number{}, err
	}
	return info.Node, nil
}

func (g *Group) isVolume(s *groupState, name string, node blockdock.Number) (bool, error) {
	mapName, err := g.host.sysfs.Attribute(node, "dm/name")
	if err != nil || mapName != mapperName(g.name, name) {
		return false, err
	}
	uuid, err := g.host.sysfs.Attribute(node, "dm/uuid")
	return strings.HasPrefix(uuid, "LVM-"+strings.ReplaceAll(s.UUID, "-", "")), err
}

// isDeviceReady reports whether path resolves to the volume, with at least size bytes and not suspended. It returns
// false on any error.
func (g *Group) isDeviceReady(s *groupState, name, path string, size int64) bool {
	node, _ := g.findDeviceNumber(s, name, path)
	if node.IsZero() {
		return false
	}
	actual, sizeErr := g.host.sysfs.Size(node)
	suspended, err := g.host.sysfs.Attribute(node, "dm/suspended")
	return sizeErr == nil && err == nil && actual >= size && suspended != "1"
}

func (g *Group) ensureActive(ctx context.Context, s *groupState, v *volumeRecord) error {
	if v.Layout.Type == ThinPool {
		return g.runChange(ctx, s, activateVolume(s.qualifiedName(v.Name)))
	}
	return g.ensureDeviceNode(ctx, s, v.Name, v.Name, v.Path, v.Size)
}

// ensureDeviceNode activates the volume name until path resolves to layer, which is the volume or one of its
// sub-volumes.
func (g *Group) ensureDeviceNode(ctx context.Context, s *groupState, name, layer, path string, size int64) error {
	if g.isDeviceReady(s, layer, path, size) {
		return nil
	}
	if disabledConfig := g.activationDisabledConfig.Load(); disabledConfig != nil && *disabledConfig == g.host.tool.dir().computeFingerprint() {
		return errActivationDisabled
	}
	for _, newCommand := range []func(string) command{activateVolume, refreshVolume, createNodes} {
		if err := g.runChange(ctx, s, newCommand(s.qualifiedName(name))); err != nil {
			return err
		}
		if g.isDeviceReady(s, layer, path, size) {
			return nil
		}
		fingerprint := g.host.tool.dir().computeFingerprint()
		if value, err := g.host.tool.readSetting(ctx, "global", "activation"); err == nil && value == "0" {
			g.activationDisabledConfig.Store(&fingerprint)
			return errActivationDisabled
		}
	}
	return errdefs.Errorf(ErrUnreadable, "lvm activated %s, but %s does not resolve to its device; check that /dev and /sys are the host's, and lvm.conf's activation/volume_list",
		s.qualifiedName(name), path)
}
