package iscsi_test

import (
	"maps"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/blockdock/blockdock/attach"
	"github.com/blockdock/blockdock/attach/iscsi"
	"github.com/blockdock/blockdock/attach/luks"
	"github.com/blockdock/blockdock/internal/testutil/contract"
)

// The scenarios run on the fake and in the guest. Each ends with a check for leaked resources.
var (
	basicScenarios = map[string]func(*testing.T, *fixture){
		"PortalsFormOneMap":   testPortalsFormOneMap,
		"SharedSession":       testSharedSession,
		"CHAP":                testMutualCHAP,
		"ReusedLUNSinglePath": func(t *testing.T, f *fixture) { testReusedLUN(t, f, 1) },
	}
	extendedScenarios = map[string]func(*testing.T, *fixture){
		"ReusedLUNMultipath":     func(t *testing.T, f *fixture) { testReusedLUN(t, f, 2) },
		"LUNReplacedWhileStaged": testLUNReplacedWhileStaged,
		"DeletedLUN":             testDeletedLUN,
		"PathIdentityMismatch":   testPathIdentityMismatch,
		"PortalDown":             testPortalDown,
		"FailedFlush":            testFailedFlush,
		"TargetOutage":           testTargetOutage,
		"MissingTargetOrLUN":     testMissingTargetOrLUN,
		"BusyDevice":             testBusyDevice,
		"ConcurrentLifeCycles":   testConcurrentLifeCycles,
		"ExpandXFSOnLUKSOnMap":   testExpandXFSOnLUKSOnMap,
	}
)

func testPortalsFormOneMap(t *testing.T, f *fixture) {
	f.CreateAt(0, lunSize)
	source := f.CreateAt(7, lunSize)
	source.Portals = []string{"\ufeff 127.0.0.1\n", "127.0.0.2:3260,1", "[0:0::1]", "::1"}
	device := f.stage(attach.Volume{ID: "a", Source: source, Block: true})
	require.Len(t, f.listMapPaths(device), 3)
	require.Equal(t, resourceCounts{sessions: 3, disks: 3, maps: 1, records: 3}, f.countResources(), "LUN 0 must not be scanned")
	f.restart()
	f.unstage("a")
}

// The second volume is raw block and not open, so no mount or descriptor shows that it needs the session.
func testSharedSession(t *testing.T, f *fixture) {
	f.stage(f.createBlockVolume("a", 1, 2))
	neighbor := f.stage(f.createBlockVolume("b", 2, 1))
	require.Equal(t, resourceCounts{sessions: 2, disks: 3, maps: 1, records: 2}, f.countResources())
	f.WriteBlock(neighbor.Path, 0, "b")
	f.unstage("a")
	require.Equal(t, resourceCounts{sessions: 1, disks: 1, records: 1}, f.countResources())
	require.Equal(t, "b", f.ReadBlock(neighbor.Path, 0))
	f.unstage("b")
}

func testMutualCHAP(t *testing.T, f *fixture) {
	f.RequireCHAP(chap)
	volume := f.createBlockVolume("a", 1, 1)
	require.ErrorIs(t, f.tryStage(volume), attach.ErrRefused, "without secrets")
	for _, key := range []string{iscsi.PasswordSecret, iscsi.TargetPasswordSecret} {
		volume.Secrets = maps.Clone(chap)
		volume.Secrets[key] = "s3cr3t-but-wrong"
		err := f.tryStage(volume)
		require.ErrorIs(t, err, attach.ErrRefused, "with a wrong %s", key)
		require.NotContains(t, err.Error(), "s3cr3t")
		f.requireNoLeaks()
	}
	volume.Secrets = chap
	f.stage(volume)
	record, err := f.Backend.Stat(recordsDir + "/127.0.0.1,3260")
	require.NoError(t, err)
	require.Zero(t, record.Mode&0o077, "group and other permission bits of the node record")
	f.unstage("a")
}

// The first volume is not unstaged before its LUN is reused, as after a network partition, so its paths stay in the
// kernel.
func testReusedLUN(t *testing.T, f *fixture, paths int) {
	old := f.stage(f.createBlockVolume("old", 1, paths))
	f.WriteBlock(old.Path, 0, "old")
	device := f.stage(f.createBlockVolume("new", 1, paths))
	require.NotEqual(t, old.ID, device.ID)
	require.Empty(t, f.ReadBlock(device.Path, 0))
	f.WriteBlock(device.Path, 0, "new")
	f.unstage("old")
	require.Equal(t, resourceCounts{sessions: paths, disks: paths, maps: paths - 1, records: paths}, f.countResources())
	require.Equal(t, "new", f.ReadBlock(device.Path, 0))
	f.unstage("new")
}

func testDeletedLUN(t *testing.T, f *fixture) {
	source := f.CreateAt(1, lunSize)
	f.stage(newBlockVolume("old", source, portals[0]))
	f.Delete(source)
	require.ErrorIs(t, f.node.Stage(f.ContextWithTimeout(10*time.Second), newBlockVolume("new", source, portals[0]), f.Mkdir("new")), attach.ErrNotFound)
	f.unstage("new", "old")
}

func testLUNReplacedWhileStaged(t *testing.T, f *fixture) {
	source := f.CreateAt(1, lunSize)
	source.Portals = portals[:1]
	volume := attach.Volume{ID: "a", Source: source}
	f.stage(volume)
	replacement := newBlockVolume("b", f.CreateAt(1, 2*lunSize), portals[0])
	_, err := f.node.Expand(t.Context(), attach.Expansion{ID: "a", Path: f.Path("a")})
	require.ErrorIs(t, err, attach.ErrConflict)
	f.unstage("a")
	err = f.tryStage(volume)
	require.ErrorIs(t, err, attach.ErrConflict)
	require.ErrorContains(t, err, source.WWID)
	f.requireNoLeaks()
	require.Empty(t, f.ReadBlock(f.stage(replacement).Path, 0))
	f.unstage("b")
}

func testPathIdentityMismatch(t *testing.T, f *fixture) {
	volume := f.createBlockVolume("a", 1, 2)
	f.CreateAt(1, lunSize, portals[1])
	err := f.tryStage(volume)
	require.ErrorIs(t, err, attach.ErrConflict)
	require.ErrorContains(t, err, "two different disks")
}

func testPortalDown(t *testing.T, f *fixture) {
	volume := f.createBlockVolume("a", 1, 2)
	f.SetDown(portals[0], true)
	device := f.stage(volume)
	require.Len(t, f.listMapPaths(device), 1, "the device must be a map even with one path")
	f.WriteBlock(device.Path, 0, "a")

	f.SetDown(portals[0], false)
	require.Equal(t, device, f.stage(volume))
	require.Len(t, f.listMapPaths(device), 2, "a repeated Stage adds the missing path")

	f.disconnectPortal(portals[1], 1)
	require.Equal(t, "a", f.ReadBlock(device.Path, 0))
	require.Len(t, f.listMapPaths(f.stage(f.createBlockVolume("b", 2, 2))), 1)
	f.unstage("a", "b")
}

// A map without paths queues I/O indefinitely, so a flush would never return.
func testTargetOutage(t *testing.T, f *fixture) {
	device := f.stage(f.createBlockVolume("map", 1, 2))
	f.stage(f.createBlockVolume("lone", 2, 1))
	healthy := newBlockVolume("healthy", f.CreateAt(3, lunSize), portals[2])
	f.disconnectPortal(portals[0], 1)
	f.disconnectPortal(portals[1], 0)
	go func() { _, _ = f.Backend.ReadFile(device.Path) }() // This read blocks, as udev's read of such a map does.
	require.ErrorIs(t, f.tryStage(f.createBlockVolume("late", 4, 2)), attach.ErrUnreachable)
	_, err := f.node.Expand(t.Context(), attach.Expansion{ID: "map", Path: f.Path("map"), Size: 2 * lunSize})
	require.ErrorIs(t, err, attach.ErrUnreachable)
	f.stage(healthy)
	f.unstage("healthy")
	f.unstageDisconnected("map")
	f.unstageDisconnected("lone")
}

func testMissingTargetOrLUN(t *testing.T, f *fixture) {
	source := f.CreateAt(1, lunSize)
	f.SetDown(portals[0], true)
	f.SetDown(portals[1], true)
	err := f.tryStage(newBlockVolume("a", source, portals[:2]...))
	require.ErrorIs(t, err, attach.ErrUnreachable)
	require.ErrorContains(t, err, portals[0])
	require.ErrorContains(t, err, portals[1])
	f.requireNoLeaks()

	f.stage(newBlockVolume("a", source, portals[2]))
	for _, source.LUN = range []int{0, 9} {
		require.ErrorIs(t, f.node.Stage(f.ContextWithTimeout(3*time.Second), newBlockVolume("b", source, portals[2]), f.Mkdir("b")), attach.ErrNotFound)
		f.unstage("b")
	}
	require.Equal(t, resourceCounts{sessions: 1, disks: 1, records: 1}, f.countResources())
	f.unstage("a")
}

func testBusyDevice(t *testing.T, f *fixture) {
	volume := f.createBlockVolume("a", 1, 2)
	volume.Block = false
	device, staged := f.stage(volume), f.countResources()
	requireBusy := func(holder string) {
		t.Helper()
		err := f.node.Unstage(f.ContextWithTimeout(10*time.Second), "a", f.Path("a"))
		require.ErrorIs(t, err, attach.ErrBusy)
		require.ErrorContains(t, err, holder)
		require.Equal(t, staged, f.countResources())
	}
	require.NoError(t, f.Backend.Bind(f.Path("a"), f.Mkdir("copy"), false, 0))
	requireBusy(f.Path("copy"))
	f.WriteFile(f.Path("copy/file"), "text")
	require.NoError(t, f.Backend.Unmount(f.Path("copy"), 0))

	remove := f.stackMap(device.Path, "theirs")
	requireBusy("theirs")
	remove()

	release := f.HoldOpen(device.Path)
	requireBusy("process")
	release()
	f.unstage("a")
}

// Each new disk reuses the kernel name of a deleted disk whose removal multipathd has not processed yet.
func testConcurrentLifeCycles(t *testing.T, f *fixture) {
	var calls sync.WaitGroup
	for lun := range 3 {
		id := strconv.Itoa(lun)
		volume := f.createBlockVolume(id, lun, 2)
		volume.Block = false
		calls.Go(func() {
			for round := range 3 {
				if !assert.NoError(t, f.tryStage(volume)) {
					return
				}
				assert.NoError(t, f.Backend.AppendFile(f.Path(id+"/file"), []byte(id)))
				content, err := f.Backend.ReadFile(f.Path(id + "/file"))
				assert.NoError(t, err)
				assert.Equal(t, (id + id + id)[:round+1], string(content))
				assert.NoError(t, f.node.Unstage(t.Context(), id, f.Path(id)))
			}
		})
	}
	calls.Wait()
}

func testExpandXFSOnLUKSOnMap(t *testing.T, f *fixture) {
	const size = contract.DiskSize + luks.HeaderSize
	source := f.CreateAt(1, size)
	source.Portals = portals[:2]
	secrets := attach.Secrets{luks.PassphraseSecret: "correct horse"}
	volume := attach.Volume{ID: "a", Source: luks.Encrypted{Source: source, RandomKey: true}, FSType: "xfs", Secrets: secrets}
	f.stage(volume)
	f.WriteFile(f.Path("a/file"), "text")
	f.Resize(source, 3*size)
	f.restart()
	grown, err := f.node.Expand(t.Context(), attach.Expansion{ID: "a", Path: f.Path("a"), Size: 3 * size, Secrets: secrets})
	require.NoError(t, err)
	require.Equal(t, 3*size, grown)
	stats, err := f.node.Stats(t.Context(), "a", f.Path("a"))
	require.NoError(t, err)
	require.Greater(t, stats.TotalBytes, 2*size)
	f.unstage("a")
	f.stage(volume)
	require.Equal(t, "text", f.ReadFile(f.Path("a/file")))
	f.unstage("a")
}
