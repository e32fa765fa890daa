package attach

import (
	"context"
	"net/netip"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/devwatch"
	"github.com/blockdock/blockdock/internal/sys"
)

type (
	// Namespace runs a function in other Linux namespaces. nsenter.Open returns one, and so do the fakes.
	Namespace = blockdock.Namespace
	// Command is one run of a program.
	Command = blockdock.Command
	// Output is what a program printed.
	Output = blockdock.Output
	// ToolError reports a program that exited with a non-zero status or was terminated by a signal.
	ToolError = blockdock.ToolError
)

// Host is a Source's access to the machine. A Source that uses nothing else, as the built-in ones do, works the same
// on a host, through a Namespace and on the fakes. To decorate a Host, embed it: methods may be added.
//
// A method without a context can block like the system call that it makes, and its errors wrap a syscall.Errno.
type Host interface {
	// Run runs a program with no shell. Unless cmd is Interruptible, the program is never killed, and it keeps the
	// locks of ctx even if this process dies.
	Run(ctx context.Context, cmd Command) (Output, error)
	// AcquireToolSlot waits until fewer than Config.MaxTools expensive programs run. tool names the program in the error.
	AcquireToolSlot(ctx context.Context, tool string) (release func(), err error)
	// Devices finds and waits for devices.
	Devices() *devwatch.Watcher
	// OpenDisk opens device for direct I/O and verifies its number and its Sequence or, without one, its ID. If the
	// node now refers to another disk, the error matches ErrNotFound.
	OpenDisk(device Device, mode blockdock.DiskMode) (blockdock.Disk, error)
	// Lock acquires a cross-process lock for a resource that volumes share, such as a session. Use the returned
	// context until unlock is called.
	Lock(ctx context.Context, name string) (locked context.Context, unlock func(), err error)
	// Namespace returns the Node's namespace, for the Config of other blockdock packages.
	Namespace() Namespace

	Sharing
	Sysfs
	Files
	DeviceInfo
	DeviceUsage
	DeviceMapper
	Loops
	Transports
}

// Sysfs reads and writes sysfs, by absolute path. A missing entry gives an error that matches fs.ErrNotExist.
type Sysfs interface {
	// ReadAttribute returns an attribute's value without its padding.
	ReadAttribute(path string) (string, error)
	// WriteAttribute writes value to an existing attribute in one system call.
	WriteAttribute(path, value string) error
	// ReadDir returns the sorted names in a directory.
	ReadDir(path string) ([]string, error)
	// Resolve follows every symlink in path.
	Resolve(path string) (string, error)
}

// Files accesses the host's files, by absolute path. No method is recursive.
type Files interface {
	ReadFile(path string) ([]byte, error)
	Stat(path string) (blockdock.FileInfo, error)
	Lstat(path string) (blockdock.FileInfo, error)
	// AppendFile appends data in one write. A file that it creates is readable only by its owner.
	AppendFile(path string, data []byte) error
	// Truncate sets the size of a regular file.
	Truncate(path string, size int64) error
	Rename(oldPath, newPath string) error
	// Remove removes one file, symlink or empty directory.
	Remove(path string) error
}

// DeviceInfo reads what sysfs has about a block device. If the device does not exist, the error satisfies
// IsGone.
type DeviceInfo interface {
	// Describe returns the device with a number.
	Describe(number blockdock.Number) (Device, error)
	// DescribeAt returns the device with a sysfs directory, such as /sys/block/sdb.
	DescribeAt(dir string) (Device, error)
	// Identity returns a device's serial number, WWIDs and other names.
	Identity(number blockdock.Number) (blockdock.Identity, error)
	// DeviceSize returns a device's size in bytes.
	DeviceSize(number blockdock.Number) (int64, error)
	// DeviceAttribute reads an attribute such as "dm/name". It is empty if the attribute or the device does not exist.
	DeviceAttribute(number blockdock.Number, name string) (string, error)
	// IsCurrent reports whether a device that was described earlier in this boot still exists under its number.
	IsCurrent(device Device) (bool, error)
	// Rescan makes the kernel reread the size of a loop device, a SCSI or NVMe disk, or a multipath map and its paths.
	// For other devices it does nothing.
	Rescan(ctx context.Context, device Device) error
}

// DeviceUsage finds the users of a block device.
type DeviceUsage interface {
	// IsClaimed reports whether device is mounted, in any namespace, or has another device stacked on it. A map of
	// multipathd or kpartx counts only if it is claimed itself. A device that no longer exists is not claimed.
	IsClaimed(device Device) (bool, error)
	// IsOpen reports whether one of the device nodes is in use without a claim: open in a visible process other than
	// udev, backing a loop device, or bind-mounted. It scans /proc, so it is slow.
	IsOpen(nodes []string) (bool, error)
	// NewBusyError returns a *blockdock.BusyError that lists the holders of device and wraps cause. It scans /proc.
	NewBusyError(device Device, cause error) error
}

// DeviceMapper finds device-mapper maps, including those without a table or a device node, which Devices skips.
type DeviceMapper interface {
	// ListMaps returns all maps.
	ListMaps() ([]blockdock.MapEntry, error)
	// FindMap returns the number of the map with a name, or zero. lower, the device that the map is expected on, is
	// a hint that avoids a scan; it may be zero.
	FindMap(name string, lower blockdock.Number) (blockdock.Number, error)
	// LowerDevices returns the devices that a map is built on.
	LowerDevices(number blockdock.Number) ([]blockdock.Number, error)
	// MultipathMap returns the multipath map that a disk is a path of or, for a partition, the map's partition, which
	// is zero if it does not exist.
	MultipathMap(number blockdock.Number) (mapped blockdock.Number, isPath bool, err error)
	// QueryMultipathd has the effect of running "multipathd words...", and returns the trimmed reply. A refusal, or a
	// daemon that is absent or does not reply, gives a *ToolError.
	QueryMultipathd(ctx context.Context, words ...string) (string, error)
}

// Loops manages loop devices. DeviceInfo.Rescan resizes one.
type Loops interface {
	// AttachLoop attaches a free loop device and returns it open.
	AttachLoop(request blockdock.LoopRequest) (blockdock.Disk, error)
	// LoopStatus describes the loop device with a node. It fails with ENXIO if that is not attached.
	LoopStatus(node string) (blockdock.LoopStatus, error)
	// FindLoop returns the first loop device that matches, or an error that matches ErrNotFound. It opens every
	// attached loop device.
	FindLoop(ctx context.Context, matches func(blockdock.LoopStatus) bool) (Device, blockdock.LoopStatus, error)
	// IsUnopened reports whether it is certain that nothing, and so no loop device, has a regular file open. It is
	// cheaper than FindLoop.
	IsUnopened(path string) bool
	// DetachLoop detaches device, unless its number has been reused, and waits until it is gone.
	DetachLoop(ctx context.Context, device Device) error
}

// Transports has the operations that network storage protocols need.
type Transports interface {
	// LookupHost resolves name as this process does, whatever the namespace.
	LookupHost(ctx context.Context, name string) ([]netip.Addr, error)
	// ProbeTCP connects to server, sends request, reads replyLength bytes and disconnects. The kernel's initiators
	// connect under a lock that all volumes share, so probe a server before passing it to them.
	ProbeTCP(ctx context.Context, server netip.AddrPort, request []byte, replyLength int) ([]byte, error)
	// WriteAttributeWithKey is WriteAttribute with key in the writer's kernel keyring for the duration of the write.
	WriteAttributeWithKey(path, value string, key blockdock.KernelKey) error
	// IdentifyNVMeNamespace returns the 4096-byte Identify Namespace structure of a disk from OpenDisk. It fails with
	// ENOTTY for any other type of disk.
	IdentifyNVMeNamespace(disk blockdock.Disk) ([]byte, error)
}

// IsAbsent reports whether an error from Host proves that a path does not exist (ENOENT or ENOTDIR).
func IsAbsent(err error) bool { return sys.IsAbsent(err) }

// IsGone reports whether an error from Host proves that a device, its node or its sysfs entry does not exist (IsAbsent,
// ENXIO or ENODEV).
func IsGone(err error) bool { return sys.IsGone(err) }
