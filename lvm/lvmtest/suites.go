package lvmtest

import (
	"testing"

	"github.com/blockdock/blockdock/lvm"
)

// TestFinder runs TestFinderWith on lvm.Group itself.
func TestFinder(t *testing.T, newRig func(*testing.T) Rig) {
	TestFinderWith(t, newRig, func(group *lvm.Group, _ lvm.Config) lvm.Finder { return group })
}

// TestFinderWith checks the contract of lvm.Finder on the implementation that open returns.
func TestFinderWith(t *testing.T, newRig func(*testing.T) Rig, open Opener[lvm.Finder]) {
	install := func(g *routedGroup, config lvm.Config) { g.Finder = open(g.Group, config) }
	runSuite(t, newRig, suite{install: install}, map[string]func(*testing.T, suite){
		"Queries": testQueries,
	})
}

// TestProvisioner runs TestProvisionerWith on lvm.Group itself.
func TestProvisioner(t *testing.T, newRig func(*testing.T) Rig) {
	TestProvisionerWith(t, newRig, func(group *lvm.Group, _ lvm.Config) lvm.Provisioner { return group })
}

// TestProvisionerWith checks the contract of lvm.Provisioner on the implementation that open returns.
func TestProvisionerWith(t *testing.T, newRig func(*testing.T) Rig, open Opener[lvm.Provisioner]) {
	install := func(g *routedGroup, config lvm.Config) {
		g.Provisioner = open(g.Group, config)
		g.remove = g.Provisioner.Remove
	}
	runSuite(t, newRig, suite{install: install}, map[string]func(*testing.T, suite){
		"SizeRounding":              testSizeRounding,
		"DataRetentionAndErase":     testDataRetentionAndErase,
		"UnwrittenExtentsAreZero":   testUnwrittenExtentsAreZero,
		"FilesystemOnlyInheritance": testFilesystemOnlyInheritance,
	})
}

// TestActivator runs TestActivatorWith on lvm.Group itself.
func TestActivator(t *testing.T, newRig func(*testing.T) Rig) {
	TestActivatorWith(t, newRig, func(group *lvm.Group, _ lvm.Config) lvm.Activator { return group })
}

// TestActivatorWith checks the contract of lvm.Activator on the implementation that open returns.
func TestActivatorWith(t *testing.T, newRig func(*testing.T) Rig, open Opener[lvm.Activator]) {
	install := func(g *routedGroup, config lvm.Config) { g.Activator = open(g.Group, config) }
	runSuite(t, newRig, suite{install: install}, map[string]func(*testing.T, suite){
		"ActivateDeactivate": testActivateDeactivate,
	})
}

// TestNamer runs TestNamerWith on lvm.Group itself.
func TestNamer(t *testing.T, newRig func(*testing.T) Rig) {
	TestNamerWith(t, newRig, func(group *lvm.Group, _ lvm.Config) lvm.Namer { return group })
}

// TestNamerWith checks the contract of lvm.Namer on the implementation that open returns.
func TestNamerWith(t *testing.T, newRig func(*testing.T) Rig, open Opener[lvm.Namer]) {
	install := func(g *routedGroup, config lvm.Config) { g.Namer = open(g.Group, config) }
	runSuite(t, newRig, suite{install: install}, map[string]func(*testing.T, suite){
		"TagAndRename": testTagAndRename,
		"Labels":       testLabels,
		"OwnerCheck":   testOwnerCheck,
	})
}

// TestSnapshotter runs TestSnapshotterWith on lvm.Group itself.
func TestSnapshotter(t *testing.T, newRig func(*testing.T) Rig) {
	TestSnapshotterWith(t, newRig, func(group *lvm.Group, _ lvm.Config) lvm.Snapshotter { return group })
}

// TestSnapshotterWith checks the contract of lvm.Snapshotter on the implementation that open returns.
func TestSnapshotterWith(t *testing.T, newRig func(*testing.T) Rig, open Opener[lvm.Snapshotter]) {
	install := func(g *routedGroup, config lvm.Config) {
		g.Snapshotter = open(g.Group, config)
		g.remove = g.Snapshotter.Remove
	}
	runSuite(t, newRig, suite{install: install}, map[string]func(*testing.T, suite){
		"ThickSnapshots": testThickSnapshots,
		"ThinSnapshots":  testThinSnapshots,
	})
}

// TestPoolManager runs TestPoolManagerWith on lvm.Group itself.
func TestPoolManager(t *testing.T, newRig func(*testing.T) Rig) {
	TestPoolManagerWith(t, newRig, func(group *lvm.Group, _ lvm.Config) lvm.PoolManager { return group })
}

// TestPoolManagerWith checks the contract of lvm.PoolManager on the implementation that open returns.
func TestPoolManagerWith(t *testing.T, newRig func(*testing.T) Rig, open Opener[lvm.PoolManager]) {
	install := func(g *routedGroup, config lvm.Config) {
		g.PoolManager = open(g.Group, config)
		g.remove = g.PoolManager.Remove
	}
	runSuite(t, newRig, suite{install: install}, map[string]func(*testing.T, suite){
		"PoolLimits": testPoolLimits,
	})
}

// TestDeviceManager runs TestDeviceManagerWith on lvm.Group itself.
func TestDeviceManager(t *testing.T, newRig func(*testing.T) Rig) {
	TestDeviceManagerWith(t, newRig, func(group *lvm.Group, _ lvm.Config) lvm.DeviceManager { return group })
}

// TestDeviceManagerWith checks the contract of lvm.DeviceManager on the implementation that open returns.
func TestDeviceManagerWith(t *testing.T, newRig func(*testing.T) Rig, open Opener[lvm.DeviceManager]) {
	install := func(g *routedGroup, config lvm.Config) { g.DeviceManager = open(g.Group, config) }
	runSuite(t, newRig, suite{install: install}, map[string]func(*testing.T, suite){
		"AddResizeRemoveDevice": testAddResizeRemoveDevice,
	})
}

// TestGroupManager runs TestGroupManagerWith on lvm.Host itself.
func TestGroupManager(t *testing.T, newRig func(*testing.T) Rig) {
	TestGroupManagerWith(t, newRig, func(host *lvm.Host, _ lvm.Config) lvm.GroupManager { return host })
}

// TestGroupManagerWith checks the contract of lvm.GroupManager on the implementation that open returns. open is like an
// [Opener], but receives the lvm.Host that the suite has created with config.
func TestGroupManagerWith(t *testing.T, newRig func(*testing.T) Rig, open func(host *lvm.Host, config lvm.Config) lvm.GroupManager) {
	runSuite(t, newRig, suite{openGroupManager: open}, map[string]func(*testing.T, suite){
		"GroupLifeCycle":       testGroupLifeCycle,
		"RefuseOccupiedDevice": testRefuseOccupiedDevice,
	})
}
