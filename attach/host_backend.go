package attach

import (
	"context"
	"errors"
	"net/netip"
	"syscall"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/devwatch"
	"github.com/blockdock/blockdock/internal/blockdev/holders"
	"github.com/blockdock/blockdock/internal/blockdev/loops"
	"github.com/blockdock/blockdock/internal/sys"
	"github.com/blockdock/blockdock/internal/task/lock"
)

// host implements Host on a Node's backend. It does not embed the backend, so a Source cannot reach other primitives
// with a type assertion.
type host struct {
	namespace Namespace
	watcher   *devwatch.Watcher
	locks     *lock.Set
	sharing
}

func (h *host) Devices() *devwatch.Watcher { return h.watcher }
func (h *host) Namespace() Namespace       { return h.namespace }

func (h *host) Run(ctx context.Context, cmd Command) (Output, error) {
	return h.node.backend.Run(ctx, cmd)
}

func (h *host) AcquireToolSlot(ctx context.Context, tool string) (func(), error) {
	return h.node.tools.Acquire(ctx, tool)
}

// Lock prefixes name so that it cannot collide with the Node's own locks.
func (h *host) Lock(ctx context.Context, name string) (context.Context, func(), error) {
	return h.locks.Acquire(ctx, "shared "+name)
}

// Sysfs and Files.

func (h *host) ReadAttribute(path string) (string, error) {
	return sys.ReadAttribute(h.node.backend, path)
}
func (h *host) WriteAttribute(path, value string) error {
	return h.node.backend.WriteAttribute(path, value)
}
func (h *host) ReadDir(path string) ([]string, error)         { return h.node.backend.ReadDir(path) }
func (h *host) Resolve(path string) (string, error)           { return h.node.backend.Resolve(path) }
func (h *host) ReadFile(path string) ([]byte, error)          { return h.node.backend.ReadFile(path) }
func (h *host) Stat(path string) (blockdock.FileInfo, error)  { return h.node.backend.Stat(path) }
func (h *host) Lstat(path string) (blockdock.FileInfo, error) { return h.node.backend.Lstat(path) }
func (h *host) AppendFile(path string, data []byte) error {
	return h.node.backend.AppendFile(path, data)
}
func (h *host) Truncate(path string, size int64) error { return h.node.backend.Truncate(path, size) }
func (h *host) Rename(oldPath, newPath string) error   { return h.node.backend.Rename(oldPath, newPath) }
func (h *host) Remove(path string) error               { return h.node.backend.Remove(path) }

// DeviceInfo.

func (h *host) Describe(number blockdock.Number) (Device, error) {
	return h.node.sysfs.Describe(number)
}
func (h *host) DescribeAt(dir string) (Device, error)             { return h.node.sysfs.DescribeAt(dir) }
func (h *host) DeviceSize(number blockdock.Number) (int64, error) { return h.node.sysfs.Size(number) }
func (h *host) IsCurrent(device Device) (bool, error)             { return h.node.sysfs.IsCurrent(device) }

func (h *host) Identity(number blockdock.Number) (blockdock.Identity, error) {
	return h.node.sysfs.Identity(number)
}

func (h *host) DeviceAttribute(number blockdock.Number, name string) (string, error) {
	return h.node.sysfs.Attribute(number, name)
}

func (h *host) Rescan(ctx context.Context, device Device) error {
	return h.node.sysfs.Rescan(ctx, device)
}

// OpenDisk and DeviceUsage.

func (h *host) OpenDisk(device Device, mode blockdock.DiskMode) (blockdock.Disk, error) {
	return h.node.sysfs.OpenVerified(device, mode)
}

func (h *host) IsClaimed(device Device) (bool, error) {
	_, err := h.node.sysfs.CheckUnclaimed(device)
	if errors.Is(err, syscall.EBUSY) {
		return true, nil
	}
	return false, err
}

func (h *host) IsOpen(nodes []string) (bool, error) { return holders.IsOpen(h.node.backend, nodes) }

func (h *host) NewBusyError(device Device, cause error) error {
	return holders.NewDeviceBusyError(h.node.backend, device.Path, device.Number, cause)
}

// DeviceMapper.

func (h *host) ListMaps() ([]blockdock.MapEntry, error) { return h.node.sysfs.ListMaps() }

func (h *host) FindMap(name string, lower blockdock.Number) (blockdock.Number, error) {
	return h.node.sysfs.FindMap(name, lower)
}

func (h *host) LowerDevices(number blockdock.Number) ([]blockdock.Number, error) {
	return h.node.sysfs.LowerDevices(number)
}

func (h *host) MultipathMap(number blockdock.Number) (blockdock.Number, bool, error) {
	return h.node.sysfs.MultipathMap(number)
}

func (h *host) QueryMultipathd(ctx context.Context, words ...string) (string, error) {
	return h.node.backend.QueryMultipathd(ctx, words...)
}

// Loops.

func (h *host) AttachLoop(request blockdock.LoopRequest) (blockdock.Disk, error) {
	return h.node.backend.AttachLoop(request)
}

func (h *host) LoopStatus(node string) (blockdock.LoopStatus, error) {
	return h.node.backend.LoopStatus(node)
}
func (h *host) IsUnopened(path string) bool { return h.node.backend.IsUnopened(path) }

func (h *host) FindLoop(ctx context.Context, matches func(blockdock.LoopStatus) bool) (Device, blockdock.LoopStatus, error) {
	return loops.Find(ctx, h.namespace, matches)
}

func (h *host) DetachLoop(ctx context.Context, device Device) error {
	return loops.Detach(ctx, h.node.backend, device)
}

// Transports.

func (h *host) LookupHost(ctx context.Context, name string) ([]netip.Addr, error) {
	return h.node.backend.LookupHost(ctx, name)
}

func (h *host) ProbeTCP(ctx context.Context, server netip.AddrPort, request []byte, replyLength int) ([]byte, error) {
	return h.node.backend.ProbeTCP(ctx, server, request, replyLength)
}

func (h *host) WriteAttributeWithKey(path, value string, key blockdock.KernelKey) error {
	return h.node.backend.WriteAttributeWithKey(path, value, key)
}

func (h *host) IdentifyNVMeNamespace(disk blockdock.Disk) ([]byte, error) {
	return sys.IdentifyNamespace(disk)
}
