package rbd_test

import (
	"maps"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/attach"
	"github.com/blockdock/blockdock/attach/attachtest"
	"github.com/blockdock/blockdock/attach/rbd"
	"github.com/blockdock/blockdock/blockdocktest"
	"github.com/blockdock/blockdock/internal/sys"
	"github.com/blockdock/blockdock/internal/testutil/contract"
	"github.com/blockdock/blockdock/internal/testutil/nodefixture"
)

const (
	imageSize = 32 * contract.MiB
	pool      = "pool"
	// otherKey is well formed, and belongs to no user.
	otherKey = "AQAAAAAAAAAAABAAAAECAwQFBgcICQoLDA0ODw=="
)

// cluster has one monitor, at 127.0.0.1: the fake, or Ceph.
type cluster interface {
	CreateIn(pool, namespace, name string, size int64) rbd.Image
	Resize(image rbd.Image, size int64)
	Rename(image rbd.Image, name string) rbd.Image
	Snapshot(image rbd.Image, name string) rbd.Image
	Mappings() []string
}

// storage is a cluster and a user of it.
type storage struct {
	cluster
	secrets attach.Secrets
}

var imageCount atomic.Int64

func newName() string { return "Image-" + strconv.FormatInt(imageCount.Add(1), 10) }

func (f storage) createImage(size int64) rbd.Image { return f.CreateIn(pool, "", newName(), size) }

func (f storage) newVolume(id string, image rbd.Image) attach.Volume {
	return attach.Volume{ID: id, Source: image, Secrets: f.secrets}
}

func (f storage) newBlockVolume(id string, image rbd.Image) attach.Volume {
	volume := f.newVolume(id, image)
	volume.Block = true
	return volume
}

func (f storage) newSourceRig(rig blockdocktest.Rig) attachtest.SourceRig {
	return attachtest.SourceRig{
		Rig: rig, Kinds: []attach.Source{rbd.Image{}}, Secrets: f.secrets,
		Missing: rbd.Image{Monitors: []string{"127.0.0.1"}, Pool: pool, Name: "missing"},
		Create:  func(_ string, size int64) attach.Source { return f.createImage(size) },
		Grow:    func(source attach.Source, size int64) { f.Resize(source.(rbd.Image), size) },
	}
}

type fixture struct {
	*nodefixture.Fixture
	storage
}

func newFixture(t *testing.T, rig blockdocktest.Rig, storage storage) fixture {
	f := fixture{nodefixture.New(t, rig, rbd.Image{}), storage}
	f.RequireCleanAtEnd(func() { require.Empty(t, f.Mappings()) })
	return f
}

// mapExternally maps an image as another program would. The host must have no other mapping.
func (f fixture) mapExternally(t *testing.T, image rbd.Image, options string) (node string) {
	request := "127.0.0.1:6789 name=" + f.secrets[rbd.UserSecret] + ",secret=" + f.secrets[rbd.KeySecret] + options + " " + image.Pool + " " + image.Name + " -"
	require.NoError(t, f.Backend.WriteAttribute("/sys/bus/rbd/add_single_major", request))
	require.Len(t, f.Mappings(), 1)
	return f.Mappings()[0]
}

func (f fixture) unmapExternally(t *testing.T, node string) {
	require.Eventually(t, func() bool {
		return f.Backend.WriteAttribute("/sys/bus/rbd/remove_single_major", strings.TrimPrefix(node, "/dev/rbd")) == nil
	}, time.Minute, 20*time.Millisecond)
}

func withSecret(secrets attach.Secrets, name, value string) attach.Secrets {
	secrets = maps.Clone(secrets)
	secrets[name] = value
	return secrets
}

// scenarios run on the fake and on Ceph.
var scenarios = map[string]func(*testing.T, fixture){
	"FailedFlush": func(t *testing.T, f fixture) { f.CheckFailedFlush(f.newBlockVolume("v", f.createImage(imageSize))) },
	"Credentials": func(t *testing.T, f fixture) {
		volume := f.newBlockVolume("v", f.createImage(imageSize))
		for name, secrets := range map[string]attach.Secrets{
			"wrong key": withSecret(f.secrets, rbd.KeySecret, otherKey), "wrong user": withSecret(f.secrets, rbd.UserSecret, "nobody"), "no key": nil,
		} {
			volume.Secrets = secrets
			err := f.TryStage(volume, time.Minute)
			require.ErrorIs(t, err, attach.ErrRefused, name)
			require.Equal(t, "PermissionDenied", attach.Code(err).String())
			require.Empty(t, f.Mappings())
			f.RequireClean()
		}
		key := f.secrets[rbd.KeySecret]
		volume.Secrets = attach.Secrets{rbd.UserSecret: " client." + f.secrets[rbd.UserSecret] + "\n", rbd.KeySecret: "\uFEFF" + key + "\r\n"}
		f.Stage(volume)
		f.RequireNoSecret(key, otherKey)
		require.NotContains(t, f.ReadFile("/sys/bus/rbd/devices/"+strings.TrimPrefix(f.Mappings()[0], "/dev/rbd")+"/config_info"), key)
		f.Unstage(volume)
	},
	"MissingResources": func(t *testing.T, f fixture) {
		image := f.createImage(imageSize)
		noPool, noImage, noSnapshot, noMonitor := image, image, image, image
		noPool.Pool, noImage.Name, noSnapshot.Snapshot, noMonitor.Monitors = "other", strings.ToLower(image.Name), "never", []string{"127.0.0.1:1"}
		for _, missing := range []rbd.Image{noPool, noImage, noSnapshot} {
			require.ErrorIs(t, f.TryStage(f.newBlockVolume("v", missing), time.Minute), attach.ErrNotFound, "%+v", missing)
		}
		err := f.TryStage(f.newBlockVolume("v", noMonitor), time.Minute)
		require.ErrorIs(t, err, attach.ErrUnreachable)
		require.ErrorContains(t, err, "127.0.0.1:1")
		image.Options = []string{"no_such_option"}
		require.ErrorIs(t, f.TryStage(f.newBlockVolume("v", image), time.Minute), attach.ErrNotSetUp)
	},
	"MessengerProtocols": func(t *testing.T, f fixture) {
		image := f.createImage(imageSize)
		for _, variant := range [][2]string{
			{"127.0.0.1:1, localhost", ""}, {"127.0.0.1:3300", ""}, {"[v2:127.0.0.1:3300/0,v1:127.0.0.1:6789/0]", " MS_Mode = secure, queue_depth=16"},
		} {
			image.Monitors, image.Options = variant[:1], variant[1:]
			f.Stage(f.newBlockVolume("v", image))
			require.Empty(t, f.ReadBlock(f.Mappings()[0], 0))
			f.Unstage(f.newBlockVolume("v", image))
		}
		image.Monitors = []string{"127.0.0.1:6789"}
		require.ErrorContains(t, f.TryStage(f.newBlockVolume("v", image), time.Minute), "matches ms_mode")
	},
	"ReadOnlyAndSnapshots": func(t *testing.T, f fixture) {
		image := f.createImage(imageSize)
		volume := f.newVolume("v", image)
		file := f.WriteFile(f.Stage(volume)+"/file", "old")
		f.Unstage(volume)
		snapshot := f.newVolume("snapshot", f.Snapshot(image, "first"))
		f.Stage(volume)
		f.WriteFile(file, "new")
		require.Equal(t, "old", f.ReadFile(f.Stage(snapshot)+"/file"))
		require.True(t, f.Find(snapshot).ReadOnly)
		f.Unstage(volume, snapshot)

		snapshot.Access = attach.SingleNodeWriter
		require.ErrorIs(t, f.TryStage(snapshot, time.Minute), attach.ErrAccess)
		volume.Access = attach.SingleNodeReaderOnly
		f.Stage(volume)
		require.Equal(t, "new", f.ReadFile(file))
		require.True(t, f.Find(volume).ReadOnly)
		f.Unstage(volume)
	},
	"NamespaceIsolation": func(t *testing.T, f fixture) {
		plain := f.createImage(imageSize)
		volumes := []attach.Volume{f.newBlockVolume("plain", plain), f.newBlockVolume("tenant", f.CreateIn(pool, "tenant", plain.Name, 2*imageSize))}
		for i, volume := range volumes {
			f.Stage(volume)
			require.Equal(t, int64(i+1)*imageSize, f.Find(volume).Size)
		}
		f.Unstage(volumes...)
	},
	"ReuseMapping": func(t *testing.T, f fixture) {
		image := f.createImage(imageSize)
		volume, node := f.newBlockVolume("v", image), f.mapExternally(t, image, "")
		reader, wrongKey := volume, volume
		reader.Access, wrongKey.Secrets = attach.SingleNodeReaderOnly, withSecret(f.secrets, rbd.KeySecret, otherKey)
		require.ErrorIs(t, f.TryStage(reader, time.Minute), attach.ErrConflict)
		require.ErrorIs(t, f.TryStage(wrongKey, time.Minute), attach.ErrRefused)
		require.Equal(t, []string{node}, f.Mappings())
		f.Stage(volume)
		require.ErrorIs(t, f.TryStage(f.newBlockVolume("twin", image), time.Minute), attach.ErrConflict)
		require.Equal(t, []string{node}, f.Mappings())
		require.ErrorIs(t, f.TryStage(f.newBlockVolume("v", f.createImage(imageSize)), time.Minute), attach.ErrConflict)
		f.Unstage(volume)
		require.Empty(t, f.Mappings())

		node = f.mapExternally(t, image, ",ro")
		require.ErrorIs(t, f.TryStage(volume, time.Minute), attach.ErrConflict)
		f.Stage(reader)
		require.Equal(t, []string{node}, f.Mappings())
		f.Unstage(reader)
	},
	"MatchByImageID": func(t *testing.T, f fixture) {
		old := f.createImage(imageSize)
		node := f.mapExternally(t, old, "")
		renamed := f.newBlockVolume("renamed", f.Rename(old, newName()))
		successor := f.newBlockVolume("successor", f.CreateIn(pool, "", old.Name, 2*imageSize))
		f.Stage(successor)
		require.Equal(t, 2*imageSize, f.Find(successor).Size)
		f.Unstage(successor)
		f.Stage(renamed)
		require.Equal(t, []string{node}, f.Mappings())
		f.Unstage(renamed)
	},
	"ProbeMappingRemovedAfterKill": func(t *testing.T, f fixture) {
		image := f.createImage(imageSize)
		volume, node := f.newBlockVolume("v", image), f.mapExternally(t, image, "")
		kill := func() {
			require.True(t, f.KillStage(volume, func(call sys.Call) bool { return call.Mutating && strings.Contains(call.Args[0], "rbd/remove") }))
			require.Len(t, f.Mappings(), 2)
		}
		kill()
		f.Unstage(volume)
		require.Equal(t, []string{node}, f.Mappings())
		kill()
		f.Stage(volume)
		require.Equal(t, []string{node}, f.Mappings())
		f.Unstage(volume)
	},
	"ClaimedMappingKept": func(t *testing.T, f fixture) {
		image := f.createImage(imageSize)
		volume := f.newVolume("v", image)
		f.Stage(volume)
		f.Unstage(volume)
		node := f.mapExternally(t, image, "")
		disk, err := f.Backend.OpenDisk(node, blockdock.DiskExclusive)
		require.NoError(t, err)
		require.ErrorIs(t, f.TryStage(volume, time.Minute), attach.ErrBusy)
		require.NoError(t, disk.Close())
		f.unmapExternally(t, node)
	},
	"BusyErrorNamesHolder": func(t *testing.T, f fixture) {
		volume := f.newBlockVolume("v", f.createImage(imageSize))
		f.Stage(volume)
		release := f.HoldOpen(f.Mappings()[0])
		err := f.TryUnstage(volume)
		require.ErrorIs(t, err, attach.ErrBusy)
		require.ErrorContains(t, err, "in use by process")
		release()
		f.Unstage(volume)
	},
	"Expand": func(t *testing.T, f fixture) {
		image := f.createImage(imageSize)
		volume := f.newVolume("v", image)
		file := f.WriteFile(f.Stage(volume)+"/file", "text")
		f.Resize(image, 3*imageSize)
		require.Equal(t, 3*imageSize, f.Expand(volume, 0))
		require.Greater(t, f.Capacity(volume), 2*imageSize)
		require.Equal(t, "text", f.ReadFile(file))
		f.Unstage(volume)
	},
	"KillAtEachStep": func(t *testing.T, f fixture) {
		f.KillAtEachStep(f.newVolume("v", f.createImage(imageSize)), func() { require.Empty(t, f.Mappings()) })
	},
}
