// Package fake gives the fake tools and the test harnesses the parts of a blockdocktest.Host that are not public.
package fake

import (
	"context"
	"net/netip"
	"sync"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/blockdocktest"
	"github.com/blockdock/blockdock/internal/sys"
)

// Model is the state of a fake host, as a backend without fault injection or a call log. Programs, attribute handlers
// and hooks run with nothing locked, so they may call any method.
type Model interface {
	sys.Backend

	// AddDisk plugs in a disk. It fails with EEXIST for a name in use, with ENXIO if a lower disk is unplugged, and
	// with EBUSY if a lower disk is mounted or open exclusively.
	AddDisk(spec blockdocktest.DiskSpec) (*blockdocktest.Disk, error)
	// DiskAt returns the disk that a device node or a symlink refers to.
	DiskAt(path string) (*blockdocktest.Disk, error)
	// Disks returns the disks that are plugged in, oldest first.
	Disks() []*blockdocktest.Disk
	// SetHolds replaces the lower disks of disk, as when a map gains or loses a path.
	SetHolds(disk *blockdocktest.Disk, holds []*blockdocktest.Disk) error
	// SaveFiles writes the files of mounted filesystems to their disks.
	SaveFiles()

	// SetAttribute, SetSymlink and CreateDir create an entry with its parent directories, in sysfs too.
	SetAttribute(path string, attribute blockdocktest.Attribute)
	SetSymlink(path, target string)
	CreateDir(path string)
	// RemoveAll removes path and its children, in sysfs too.
	RemoveAll(path string)

	// Install adds or replaces a program. Nil removes it.
	Install(name string, program blockdocktest.Program)
	// Listen sets the handler that answers the first bytes of a TCP connection. Nil removes it.
	Listen(address netip.AddrPort, handler func(ctx context.Context, request []byte) ([]byte, error))
	// Key returns the payload of a kernel key of a write in progress, or nil.
	Key(keyType, description string) []byte

	// OnReboot adds a hook that runs after each reboot.
	OnReboot(hook func())
	// OnLeakCheck adds a check to Host.CheckLeaks, which returns one phrase per leak.
	OnLeakCheck(check func() []string)
	// Extension returns the loader registered under name. Call it through the generic function [Extension].
	Extension(name string, load func() any) func() any
}

// processBackend is the backend that a blockdocktest.Host provides.
type processBackend interface {
	Model() sys.Backend
	ChangeCount() int
	EndHangs()
}

// HostOf returns the fake host that ns is or decorates, or nil for any other namespace.
func HostOf(ns blockdock.Namespace) *blockdocktest.Host {
	if ns == nil {
		return nil
	}
	inner, _ := sys.Discover(ns) // On an error, every call through ns fails with it.
	host, _ := inner.(*blockdocktest.Host)
	return host
}

// ModelOf returns the state of host.
func ModelOf(host *blockdocktest.Host) Model { return host.Machine().(processBackend).Model().(Model) }

// CountChanges returns how many calls that can modify host have been made.
func CountChanges(host *blockdocktest.Host) int { return host.Machine().(processBackend).ChangeCount() }

// EndHangs crashes host if Host.Hang is in effect, so that no goroutine outlives the test.
func EndHangs(host *blockdocktest.Host) { host.Machine().(processBackend).EndHangs() }

// Extension returns the host's value for name, such as the state of a fake tool. It calls create on first use.
func Extension[T any](model Model, name string, create func() T) T {
	return model.Extension(name, sync.OnceValue(func() any { return create() }))().(T)
}
