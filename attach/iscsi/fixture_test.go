package iscsi_test

import (
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/blockdock/blockdock/attach"
	"github.com/blockdock/blockdock/attach/attachtest"
	"github.com/blockdock/blockdock/attach/iscsi"
	"github.com/blockdock/blockdock/attach/luks"
	"github.com/blockdock/blockdock/internal/sys"
	"github.com/blockdock/blockdock/internal/testutil/contract"
	"github.com/blockdock/blockdock/internal/testutil/nodefixture"
)

const (
	targetName = "iqn.2027-01.test:array"
	lunSize    = 64 * contract.MiB
)

var (
	portals = []string{"127.0.0.1:3260", "127.0.0.2:3260", "[::1]:3260"}
	kinds   = []attach.Source{iscsi.Volume{}, luks.Encrypted{}}
	chap    = attach.Secrets{
		iscsi.UserSecret: "node-1", iscsi.PasswordSecret: "s3cr3t = #1 $(of) 'node'",
		iscsi.TargetUserSecret: "array-1", iscsi.TargetPasswordSecret: "s3cr3t-of-the-array",
	}
)

// storageTarget is a fake or real target that listens on all portals.
type storageTarget interface {
	CreateAt(lun int, size int64, through ...string) iscsi.Volume
	Resize(volume iscsi.Volume, size int64)
	Delete(volume iscsi.Volume)
	RequireCHAP(secrets attach.Secrets)
	SetDown(portal string, down bool)
}

// fixture is a Node and its target. It inspects the host only through sysfs, so each scenario runs on both the fake and
// the kernel.
type fixture struct {
	*nodefixture.Fixture
	storageTarget
	t *testing.T
	// node is kept between calls, because per-portal work can continue after the call that started it.
	node *attach.Node
	// stackMap creates a foreign device-mapper map on a device.
	stackMap func(device, name string) (remove func())
}

func newFixture(t *testing.T, rig attachtest.Rig, target storageTarget) *fixture {
	config := attach.Config{Kinds: kinds, ReleaseTimeout: time.Second}
	f := &fixture{Fixture: nodefixture.NewWithConfig(t, rig, config), storageTarget: target, t: t}
	f.restart()
	t.Cleanup(func() {
		if !t.Failed() {
			f.requireNoLeaks()
		}
	})
	return f
}

func (f *fixture) restart() { f.node = f.NewNode() }

// createBlockVolume exports a new disk, and returns it as a block volume with the first paths portals.
func (f *fixture) createBlockVolume(id string, lun, paths int) attach.Volume {
	return newBlockVolume(id, f.CreateAt(lun, lunSize), portals[:paths]...)
}

func newBlockVolume(id string, source iscsi.Volume, portals ...string) attach.Volume {
	source.Portals, source.WWID = portals, ""
	return attach.Volume{ID: id, Source: source, Block: true}
}

func (f *fixture) tryStage(volume attach.Volume) error {
	return f.node.Stage(f.t.Context(), volume, f.Mkdir(volume.ID))
}

func (f *fixture) stage(volume attach.Volume) attach.Device {
	f.t.Helper()
	require.NoError(f.t, f.tryStage(volume))
	return f.StagedDevice(volume)
}

func (f *fixture) unstage(ids ...string) {
	f.t.Helper()
	for _, id := range ids {
		require.NoError(f.t, f.node.Unstage(f.t.Context(), id, f.Path(id)))
	}
}

// unstageDisconnected unstages a raw volume that has no path. Before Linux 6.5, dirty pages cannot be counted, so the
// first call reports that writes can be lost.
func (f *fixture) unstageDisconnected(id string) {
	f.t.Helper()
	if err := f.node.Unstage(f.t.Context(), id, f.Path(id)); err != nil {
		require.ErrorIs(f.t, err, attach.ErrUnreachable)
		f.unstage(id)
	}
}

func (f *fixture) listDir(dir string) []string {
	names, err := f.Backend.ReadDir(dir)
	if !sys.IsAbsent(err) {
		require.NoError(f.t, err)
	}
	return names
}

func (f *fixture) listMapPaths(device attach.Device) []string {
	return f.listDir("/sys/dev/block/" + device.Number.String() + "/slaves")
}

// resourceCounts counts the iSCSI resources on the host.
type resourceCounts struct{ sessions, disks, maps, records int }

const recordsDir = "/etc/iscsi/nodes/" + targetName

func (f *fixture) countResources() resourceCounts {
	c := resourceCounts{sessions: len(f.listDir("/sys/class/iscsi_session")), records: len(f.listDir(recordsDir))}
	for _, name := range f.listDir("/sys/block") {
		if strings.HasPrefix(name, "sd") {
			c.disks++
		} else if uuid, _ := sys.ReadAttribute(f.Backend, "/sys/block/"+name+"/dm/uuid"); strings.HasPrefix(uuid, "mpath-") {
			c.maps++
		}
	}
	return c
}

func (f *fixture) requireNoLeaks() {
	f.t.Helper()
	require.Zero(f.t, f.countResources())
	require.False(f.t, f.Exists(recordsDir))
	require.Empty(f.t, f.listDir(f.Path("state/users")))
}

func (f *fixture) waitUntil(description string, done func() bool) {
	f.t.Helper()
	for deadline := time.Now().Add(time.Minute); !done(); time.Sleep(50 * time.Millisecond) {
		require.True(f.t, time.Now().Before(deadline), "timed out after 1m waiting for %s", description)
	}
}

// disconnectPortal takes a portal down, and waits until the initiator has detected it.
func (f *fixture) disconnectPortal(portal string, remainingSessions int) {
	f.SetDown(portal, true)
	f.waitForSessions(remainingSessions)
}

func (f *fixture) waitForSessions(up int) {
	f.waitUntil(strconv.Itoa(up)+" working sessions", func() bool {
		return up == len(slices.DeleteFunc(f.listDir("/sys/class/iscsi_session"), func(name string) bool {
			state, _ := sys.ReadAttribute(f.Backend, "/sys/class/iscsi_session/"+name+"/state")
			return state != "LOGGED_IN"
		}))
	})
}

// newSourceRig returns the rig for attachtest.TestSource.
func newSourceRig(rig attachtest.Rig, target storageTarget, paths int) attachtest.SourceRig {
	target.RequireCHAP(chap)
	lun := 0
	return attachtest.SourceRig{
		Rig: rig, Kinds: kinds, Secrets: chap,
		Create: func(_ string, size int64) attach.Source {
			volume := target.CreateAt(lun, size)
			volume.Portals = portals[:paths]
			lun++
			return volume
		},
		Grow:    func(source attach.Source, size int64) { target.Resize(source.(iscsi.Volume), size) },
		Missing: iscsi.Volume{Target: targetName, Portals: portals[:paths], LUN: 99},
	}
}
