// Package attachtest tests a driver's node service, without root and on any system.
//
// The real attach.Node runs on a Host, an in-memory model of Linux. Its disks store data, its mounts fail where
// the kernel's would, and its files persist across an unmount:
//
//	node, host := attachtest.New(t, attach.Config{})
//	disk := host.Plug(attachtest.DiskSpec{Size: 1 << 30})
//	err := node.Stage(ctx, attach.Volume{ID: "pvc-1", Source: attach.Path(disk.Path())}, "/staging")
//
// A test can then make a call fail or hang, unplug the disk, crash the driver or reboot the host. The Host is the
// same type as in the other fakes, and [blockdocktest.Host] has its methods.
//
// [TestSource] checks a Source of your own, and [TestNode] is the contract that holds for both the fake and the kernel.
package attachtest

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/blockdock/blockdock/attach"
	"github.com/blockdock/blockdock/blockdocktest"
	"github.com/blockdock/blockdock/internal/fake"
	"github.com/blockdock/blockdock/internal/testutil/contract"
)

type (
	// Host is a Linux host in memory, and a Namespace for any Config. "go doc blockdocktest.Host" lists its methods.
	Host = blockdocktest.Host
	// DiskSpec describes a disk for Host.Plug.
	DiskSpec = blockdocktest.DiskSpec
	// Disk is a disk of a Host. "go doc blockdocktest.Disk" lists its methods.
	Disk = blockdocktest.Disk
	// Filesystem describes what Disk.Format puts on a disk.
	Filesystem = blockdocktest.Filesystem
	// Mount is one line of Host.Mounts.
	Mount = blockdocktest.Mount
	// Fault describes calls for Host.Fail and Host.Hang.
	Fault = blockdocktest.Fault
	// Program simulates a tool that a Source runs, for Host.Install.
	Program = blockdocktest.Program
	// Process is one run of a Program.
	Process = blockdocktest.Process
	// Attribute is a file of sysfs, for Host.SetAttribute.
	Attribute = blockdocktest.Attribute
	// Rig specifies where one test of a contract suite runs.
	Rig = blockdocktest.Rig
)

// NewHost returns a host with no disks.
func NewHost() *Host { return blockdocktest.New() }

// New returns a Node on a new Host, or on config.Namespace if that is a Host. The Node is closed when the test ends,
// and calls that still hang then fail.
func New(t testing.TB, config attach.Config) (*attach.Node, *Host) {
	t.Helper()
	if config.Namespace == nil {
		config.Namespace = NewHost()
	}
	host := fake.HostOf(config.Namespace)
	require.NotNil(t, host, "Config.Namespace must be nil or a Host, not %T", config.Namespace)
	t.Cleanup(func() { fake.EndHangs(host) })
	node, err := attach.New(config)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, node.Close()) })
	return node, host
}

// FakeRig returns a rig on a new Host, which must leak nothing by the end of the test.
func FakeRig(t *testing.T) Rig { return contract.NewFakeRig(t) }

func errorOf[T any](_ T, err error) error { return err }
