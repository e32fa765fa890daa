// Package nsentertest tests a driver that runs in a container, without root and on any system.
//
// A Host is a fake of what nsenter.Open returns, and a Container a fake of the driver's own namespaces, whose /dev is
// a static copy:
//
//	host := nsentertest.NewHost()
//	container := host.Container()
//	disk := host.Plug(nsentertest.DiskSpec{})          // the container never sees it
//	node, err := attach.New(attach.Config{Namespace: host})
//
// Both serve blockdock's packages and nsenter.NewMounter. They cannot redirect a system call that the driver makes
// itself inside Do. The Host is the same type as in the other fakes, and [blockdocktest.Host] has its methods.
// [TestNamespace] is the contract of every Namespace.
package nsentertest

import "github.com/blockdock/blockdock/blockdocktest"

type (
	// Host is a Linux host in memory, and a Namespace for any Config. "go doc blockdocktest.Host" lists its methods.
	Host = blockdocktest.Host
	// Container is a container on a Host, and a Namespace too. The host's /dev is at /host/dev.
	Container = blockdocktest.Container
	// DiskSpec describes a disk for Host.Plug.
	DiskSpec = blockdocktest.DiskSpec
	// Disk is a disk of a Host. "go doc blockdocktest.Disk" lists its methods.
	Disk = blockdocktest.Disk
	// Fault describes calls for Host.Fail and Host.Hang.
	Fault = blockdocktest.Fault
	// Program is a fake tool, for Host.Install.
	Program = blockdocktest.Program
	// Process is one run of a Program.
	Process = blockdocktest.Process
)

// NewHost returns a host with no disks.
func NewHost() *Host { return blockdocktest.New() }
