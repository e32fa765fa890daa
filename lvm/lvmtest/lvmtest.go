// Package lvmtest tests code that uses LVM, without root and on any system.
//
// The real package lvm runs on a Host, an in-memory Linux with a fake lvm program. So naming, rounding, capacity and
// erasing use the real code:
//
//	group, host := lvmtest.New(t, lvm.Config{})
//	volume, err := group.Create(ctx, lvm.Spec{Name: "data", Size: 1 << 30})
//
// An active volume is a disk of the Host: host.Disk(volume.Path) reads and writes it, and an attach.Node on the same
// Host formats and mounts it, which makes it busy. Freed extents keep their bytes for the next volume. Snapshots and
// clones carry data. host.Reboot deactivates every volume, and host.CheckLeaks lists each volume and snapshot that is
// left. Fault{Op: "lvm", Arg: "lvcreate"} makes a command fail or hang. The Host is the same type as in the other
// fakes, and [blockdocktest.Host] has its methods.
//
// The fake ignores lvm.conf, and each of its commands is atomic. A thin pool counts only non-zero blocks, and a full
// pool reports that but fails no write. A thick snapshot that overflows becomes invalid at the next command.
//
// There is one contract suite for each of package lvm's interfaces, and it holds for both the fake and real LVM.
// [TestProvisionerWith] and the other With functions check the caller's implementation, such as a driver's wrapper:
//
//	lvmtest.TestProvisionerWith(t, lvmtest.FakeRig, func(group *lvm.Group, _ lvm.Config) lvm.Provisioner {
//		return newMeteredProvisioner(group)
//	})
//
// Only the methods of that interface go to the implementation. The suite uses package lvm, the lvm program and the
// disks to set up each test and to verify its effects. [TestProvisioner] and the other functions without With check
// package lvm itself on a rig. Each test creates its own loop devices and group, under an lvm.conf that allows no
// other disk.
package lvmtest

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/blockdocktest"
	"github.com/blockdock/blockdock/internal/fake"
	"github.com/blockdock/blockdock/internal/fake/fakelvm"
	"github.com/blockdock/blockdock/lvm"
)

type (
	// Host is a Linux host in memory, and a Namespace for any Config. "go doc blockdocktest.Host" lists its methods.
	Host = blockdocktest.Host
	// DiskSpec describes a disk for Host.Plug.
	DiskSpec = blockdocktest.DiskSpec
	// Disk is a disk of a Host. "go doc blockdocktest.Disk" lists its methods.
	Disk = blockdocktest.Disk
	// Fault describes calls for Host.Fail and Host.Hang.
	Fault = blockdocktest.Fault
)

// The group that New creates.
const (
	GroupName       = "vg0"
	GroupSize int64 = 100 << 30
)

// New returns an empty group on a new Host, or on config.Namespace if that is a Host. Calls that still hang when the
// test ends then fail.
func New(t testing.TB, config lvm.Config) (*lvm.Group, *Host) {
	t.Helper()
	if config.Namespace == nil {
		config.Namespace = blockdocktest.New()
	}
	host, isFake := config.Namespace.(*Host)
	require.True(t, isFake, "Config.Namespace must be nil or a Host, not %T", config.Namespace)
	t.Cleanup(func() { fake.EndHangs(host) })
	AddGroup(host, GroupName, GroupSize)
	group, err := lvm.Open(t.Context(), GroupName, config)
	require.NoError(t, err)
	require.NoError(t, group.AdoptGroup(t.Context()))
	Calls(host)
	return group, host
}

// NewHost returns a host that has lvm, and no disks.
func NewHost() *Host {
	host := blockdocktest.New()
	Install(host)
	return host
}

// Install adds the fake lvm to a Host from another package.
func Install(host *Host) { fakelvm.On(host) }

// AddGroup installs lvm and creates a group with vgcreate, for code that opens it by name. Each size adds a disk with
// that much usable space, in extents of 4 MiB. It returns the disks, and panics if the group cannot be created.
func AddGroup(host *Host, name string, sizes ...int64) []*Disk {
	Install(host)
	var disks []*Disk
	args := []string{"vgcreate", name}
	for _, size := range sizes {
		disk := host.Plug(DiskSpec{Size: fakelvm.DataStart + size})
		disks, args = append(disks, disk), append(args, disk.Node())
	}
	_, err := fake.ModelOf(host).Run(context.Background(), blockdock.Command{Name: "lvm", Args: args})
	must(err)
	return disks
}

// SetPoolUse makes a thin pool report that its data and metadata are at least dataPercent and metadataPercent full,
// with nothing written. At 100 it also reports a problem. It panics if there is no such pool.
func SetPoolUse(host *Host, group, pool string, dataPercent, metadataPercent float64) {
	must(fakelvm.On(host).SetPoolUse(group+"/"+pool, dataPercent, metadataPercent))
}

// Calls returns the write commands attempted since it was last called, as lines such as "lvremove vg0/data". Host.Calls
// has every invocation of lvm, with all of its options.
func Calls(host *Host) []string { return fakelvm.On(host).Calls() }

func must(err error) {
	if err != nil {
		panic("lvmtest: " + err.Error())
	}
}
