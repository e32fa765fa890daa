package iscsi_test

import (
	"context"
	"path"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/blockdock/blockdock/attach"
	"github.com/blockdock/blockdock/attach/attachtest"
	"github.com/blockdock/blockdock/attach/iscsi"
	"github.com/blockdock/blockdock/attach/iscsi/iscsitest"
	"github.com/blockdock/blockdock/devwatch"
	"github.com/blockdock/blockdock/internal/sys"
)

func testFailedFlush(t *testing.T, f *fixture) {
	for pathCount := 1; pathCount <= 2; pathCount++ {
		volume := f.createBlockVolume("a", pathCount, pathCount)
		f.CheckFailedFlush(volume)
		f.CheckLostDevice(volume, func() { f.Delete(volume.Source.(iscsi.Volume)) })
		f.requireNoLeaks()
	}
}

func findCall(host *attachtest.Host, substring string) int {
	return slices.IndexFunc(host.Calls(), func(call string) bool { return strings.Contains(call, substring) })
}

// resolveSCSIDir returns the directory of the SCSI device behind a disk such as "sda".
func (f *fixture) resolveSCSIDir(name string) string {
	dir, err := f.Backend.Resolve("/sys/block/" + path.Base(name) + "/device")
	require.NoError(f.t, err)
	return dir
}

func TestIdentityChecks(t *testing.T) {
	runOnFake(t, "stale path is offline before deletion", func(t *testing.T, f *fixture, _ *attachtest.Host) {
		dir := f.resolveSCSIDir(f.stage(f.createBlockVolume("old", 1, 1)).Path)
		var stateAtDeletion string
		require.NoError(t, f.NewInterceptedNode(func(call sys.Call, next func() error) error {
			if call.Op == "WriteAttribute" && path.Base(call.Args[0]) == "delete" {
				stateAtDeletion = f.ReadFile(dir + "/state")
			}
			return next()
		}).Stage(t.Context(), f.createBlockVolume("new", 1, 1), f.Mkdir("new")))
		require.Contains(t, stateAtDeletion, "offline")
		f.unstage("old", "new")
	})
	runOnFake(t, "disconnected stale path is removed", func(t *testing.T, f *fixture, _ *attachtest.Host) {
		source := f.CreateAt(1, lunSize)
		f.stage(newBlockVolume("old", source, portals[1]))
		f.SetDown(portals[1], true)
		f.stage(f.createBlockVolume("new", 1, 2))
		require.Equal(t, 1, f.countResources().disks)
		f.unstage("old", "new")
	})
	runOnFake(t, "replacement is detected after external rescan", func(t *testing.T, f *fixture, _ *attachtest.Host) {
		for pathCount := 1; pathCount <= 2; pathCount++ {
			f.stage(f.createBlockVolume("a", 1, pathCount))
			f.CreateAt(1, lunSize)
			for _, name := range []string{"sda", "sdb"}[:pathCount] {
				require.NoError(t, f.Backend.WriteAttribute(f.resolveSCSIDir(name)+"/rescan", "1"))
			}
			_, err := f.node.Expand(t.Context(), attach.Expansion{ID: "a", Path: f.Path("a")})
			require.ErrorIs(t, err, attach.ErrConflict)
			f.unstage("a")
		}
	})
	runOnFake(t, "offline path of the volume is kept", func(t *testing.T, f *fixture, _ *attachtest.Host) {
		volume := f.createBlockVolume("a", 1, 2)
		f.stage(volume)
		state := f.resolveSCSIDir("sda") + "/state"
		require.NoError(t, f.Backend.WriteAttribute(state, "offline\n"))
		require.NoError(t, f.node.Stage(f.ContextWithTimeout(10*time.Second), volume, f.Path("a")))
		require.Equal(t, "offline", strings.TrimSpace(f.ReadFile(state)))
		f.unstage("a")
	})
	runOnFake(t, "map with a remaining path is kept", func(t *testing.T, f *fixture, _ *attachtest.Host) {
		volume := f.createBlockVolume("a", 1, 2)
		device := f.stage(volume)
		require.NoError(t, f.Backend.WriteAttribute(f.resolveSCSIDir("sda")+"/state", "offline\n"))
		attachment, err := volume.Source.Attach(t.Context(), f.node.Host(), attach.Request{ID: "a"})
		require.NoError(t, err)
		require.Equal(t, device, attachment.Device)
		f.unstage("a")
	})
	runOnFake(t, "path restored during Attach is verified", func(t *testing.T, f *fixture, _ *attachtest.Host) {
		old := f.stage(f.createBlockVolume("old", 1, 1))
		f.SetDown(portals[0], true)
		volume, stateReads := f.createBlockVolume("new", 1, 1), 0
		attachment, err := volume.Source.Attach(t.Context(), f.NewInterceptedNode(func(call sys.Call, next func() error) error {
			if call.Op == "ReadFile" && strings.HasSuffix(call.Args[0], "/session1/state") {
				if stateReads++; stateReads == 3 { // The first two belong to the check for stale paths.
					f.SetDown(portals[0], false)
				}
			}
			return next()
		}).Host(), attach.Request{ID: "new"})
		require.NoError(t, err)
		require.NotEqual(t, old.ID, attachment.Device.ID)
		require.NoError(t, volume.Source.Detach(t.Context(), f.node.Host(), attach.Request{ID: "new", Device: attachment.Device}))
		f.unstage("old")
	})
	runOnFake(t, "Find checks the WWID", func(t *testing.T, f *fixture, _ *attachtest.Host) {
		volume := f.createBlockVolume("a", 1, 1)
		f.stage(volume)
		other := volume.Source.(iscsi.Volume)
		other.WWID = "naa.6001405ffffffffffffffffffffffff0"
		_, err := other.Find(t.Context(), f.node.Host(), attach.Request{})
		require.ErrorIs(t, err, attach.ErrNotFound)
		f.unstage("a")
	})
	runOnFake(t, "same LUN number on another portal", func(t *testing.T, f *fixture, _ *attachtest.Host) {
		f.stage(newBlockVolume("a", f.CreateAt(1, lunSize, portals[0]), portals[0]))
		device := f.stage(newBlockVolume("b", f.CreateAt(1, 2*lunSize, portals[1]), portals[1]))
		require.Equal(t, 2*lunSize, device.Size)
		f.unstage("a", "b")
	})
	runOnFake(t, "another target's session is not used", func(t *testing.T, f *fixture, host *attachtest.Host) {
		f.stage(f.createBlockVolume("a", 1, 1))
		other := iscsitest.Serve(host, targetName+"-2", portals[0]).CreateAt(1, 2*lunSize)
		require.Equal(t, 2*lunSize, f.stage(newBlockVolume("b", other, portals[0])).Size)
		f.unstage("a", "b")
	})
	runOnFake(t, "a map with another WWID is refused", func(t *testing.T, f *fixture, host *attachtest.Host) {
		err := f.NewInterceptedNode(func(call sys.Call, next func() error) error {
			err := next()
			if strings.Contains(strings.Join(call.Args, " "), "add map") {
				host.SetAttribute(host.Disk("/dev/dm-0").Folder()+"/dm/uuid", attachtest.Attribute{Value: "mpath-36001405ffffffffffffffffffffffff0"})
			}
			return err
		}).Stage(t.Context(), f.createBlockVolume("a", 1, 2), f.Mkdir("a"))
		require.ErrorIs(t, err, attach.ErrConflict)
		f.unstage("a")
	})
	runOnFake(t, "paths of different sizes do not resize the map", func(t *testing.T, f *fixture, host *attachtest.Host) {
		f.stage(f.createBlockVolume("a", 1, 2))
		f.Resize(iscsi.Volume{LUN: 1}, 2*lunSize)
		host.SetAttribute(f.resolveSCSIDir("sda")+"/rescan", attachtest.Attribute{Write: func(string) error { return nil }})
		_, err := f.node.Expand(f.ContextWithTimeout(time.Second), attach.Expansion{ID: "a", Path: f.Path("a")})
		require.ErrorIs(t, err, devwatch.ErrTooSmall)
		require.Equal(t, -1, findCall(host, "resize map"))
		f.unstage("a")
	})
}

func TestDetachPostconditions(t *testing.T) {
	for name, ignored := range map[string]string{"a path's deletion": "/delete", "a logout": "--logout"} {
		runOnFake(t, name+" is verified", func(t *testing.T, f *fixture, _ *attachtest.Host) {
			f.stage(f.createBlockVolume("a", 1, 1))
			err := f.NewInterceptedNode(func(call sys.Call, next func() error) error {
				if strings.Contains(strings.Join(call.Args, " "), ignored) {
					return nil
				}
				return next()
			}).Unstage(t.Context(), "a", f.Path("a"))
			require.ErrorIs(t, err, attach.ErrInProgress)
			f.unstage("a")
		})
	}
	runOnFake(t, "claimed unrecorded disk is kept", func(t *testing.T, f *fixture, _ *attachtest.Host) {
		source, request := f.createBlockVolume("a", 1, 1).Source, attach.Request{ID: "a"}
		attachment, err := source.Attach(t.Context(), f.node.Host(), request)
		require.NoError(t, err)
		remove := f.stackMap(attachment.Device.Path, "other")
		require.ErrorIs(t, source.Detach(f.ContextWithTimeout(100*time.Millisecond), f.node.Host(), request), context.DeadlineExceeded)
		require.NoError(t, source.Detach(t.Context(), f.node.Host(), request))
		require.Equal(t, 1, f.countResources().disks)
		remove()
		require.NoError(t, source.Detach(t.Context(), f.node.Host(), attach.Request{ID: "a", Device: attachment.Device}))
	})
	runOnFake(t, "late map is removed only if its WWID matches", func(t *testing.T, f *fixture, host *attachtest.Host) {
		source := f.CreateAt(1, lunSize)
		f.stage(newBlockVolume("a", source, portals[0]))
		maps := map[string]*attachtest.Disk{}
		for _, wwid := range []string{"36001405ffffffffffffffffffffffff0", "3" + strings.TrimPrefix(source.WWID, "naa.")} {
			maps[wwid] = host.Plug(attachtest.DiskSpec{Prefix: "dm-", Attributes: map[string]string{"dm/name": wwid, "dm/uuid": "mpath-" + wwid}})
		}
		host.Install("multipath", func(p *attachtest.Process) int {
			if p.Args[0] == "-f" {
				maps[p.Args[1]].Unplug()
			}
			return 0
		})
		f.unstage("a")
		require.Equal(t, 1, f.countResources().maps)
		require.True(t, maps["36001405ffffffffffffffffffffffff0"].Plugged())
		maps["36001405ffffffffffffffffffffffff0"].Unplug()
	})
	runOnFake(t, "map with a reused device number is kept", func(t *testing.T, f *fixture, host *attachtest.Host) {
		gone := f.createBlockVolume("gone", 1, 2)
		device := f.stage(gone)
		f.unstage("gone")
		require.Equal(t, device.Number, f.stage(f.createBlockVolume("b", 2, 2)).Number)
		require.NoError(t, gone.Source.Detach(t.Context(), f.node.Host(), attach.Request{ID: "gone", Device: device}))
		require.Equal(t, 1, f.countResources().maps)
		f.unstage("b")
	})
	runOnFake(t, "Stage restores queueing after failed Unstage", func(t *testing.T, f *fixture, host *attachtest.Host) {
		volume := f.createBlockVolume("a", 1, 2)
		f.stage(volume)
		host.Fail(attachtest.Fault{Op: "DiskSync", Times: 1})
		require.ErrorIs(t, f.node.Unstage(t.Context(), "a", f.Path("a")), syscall.EIO)
		f.stage(volume)
		require.Greater(t, findCall(host, "restorequeueing"), findCall(host, "disablequeueing"))
		f.unstage("a")
	})
}
