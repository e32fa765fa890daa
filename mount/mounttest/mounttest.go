// Package mounttest tests code that formats and mounts, without root and on any system.
//
// The real mount.System runs on a Host, an in-memory model of Linux. It refuses what the kernel would: a wrong type,
// an unknown option, a busy device, a write to a read-only mount.
//
//	host := mounttest.NewHost()
//	disk := host.Plug(mounttest.DiskSpec{Size: 1 << 30})
//	m := mount.New(mount.Config{Namespace: host})
//	_, err := m.MountDevice(ctx, mount.Filesystem{Device: disk.Node(), Target: host.Mkdir("/mnt")})
//
// mount.Kube(m) replaces mount-utils' FakeMounter. The types and constants here are aliases of those in package
// [blockdocktest], which documents their fields and methods and is shared by all the fakes. The Test functions are the
// contracts that hold for both the fake and the kernel.
package mounttest

import (
	"testing"

	"github.com/blockdock/blockdock/blockdocktest"
	"github.com/blockdock/blockdock/internal/testutil/contract"
	"github.com/blockdock/blockdock/mount"
)

type (
	// Host is [blockdocktest.Host], an in-memory Linux host and a Namespace for any Config.
	Host = blockdocktest.Host
	// DiskSpec is [blockdocktest.DiskSpec], which describes a disk for Host.Plug.
	DiskSpec = blockdocktest.DiskSpec
	// Disk is [blockdocktest.Disk], a disk of a Host.
	Disk = blockdocktest.Disk
	// Filesystem is [blockdocktest.Filesystem], the argument of Disk.Format.
	Filesystem = blockdocktest.Filesystem
	// Mount is [blockdocktest.Mount], one entry of Host.Mounts.
	Mount = blockdocktest.Mount
	// Fault is [blockdocktest.Fault], which selects the calls for Host.Fail and Host.Hang.
	Fault = blockdocktest.Fault
	// Rig is [blockdocktest.Rig], the environment of one test of a contract suite.
	Rig = blockdocktest.Rig
)

// The values of Filesystem.Health, from package [blockdocktest].
const (
	// Healthy has no errors.
	Healthy = blockdocktest.Healthy
	// Repairable has errors that e2fsck -p repairs.
	Repairable = blockdocktest.Repairable
	// Corrupt has errors that e2fsck -p refuses, or that stop xfs and btrfs from mounting.
	Corrupt = blockdocktest.Corrupt
)

// NewHost returns a host with no disks.
func NewHost() *Host { return blockdocktest.New() }

// FakeRig returns a rig on a new Host, which must leak nothing by the end of the test.
func FakeRig(t *testing.T) Rig { return contract.NewFakeRig(t) }

// TestInterface runs the contracts of all four parts of mount.Interface. open returns the implementation to test on a
// rig.
func TestInterface(t *testing.T, newRig func(*testing.T) Rig, open func(Rig) mount.Interface) {
	t.Run("Mounter", func(t *testing.T) { TestMounter(t, newRig, func(r Rig) mount.Mounter { return open(r) }) })
	t.Run("Inspector", func(t *testing.T) { TestInspector(t, newRig, func(r Rig) mount.Inspector { return open(r) }) })
	t.Run("Formatter", func(t *testing.T) { TestFormatter(t, newRig, func(r Rig) mount.Formatter { return open(r) }) })
	t.Run("Filesystems", func(t *testing.T) { TestFilesystems(t, newRig, func(r Rig) mount.Filesystems { return open(r) }) })
}

// fixture holds the implementation under test as subject. The embedded helpers access the host directly.
type fixture[M any] struct {
	*contract.Fixture
	subject M
}

func runCases[M any](t *testing.T, newRig func(*testing.T) Rig, open func(Rig) M, tests map[string]func(*testing.T, fixture[M])) {
	contract.Run(t, func(t *testing.T) fixture[M] {
		rig := newRig(t)
		return fixture[M]{contract.New(t, rig), open(rig)}
	}, tests)
}

func discardValue[T any](_ T, err error) error { return err }
