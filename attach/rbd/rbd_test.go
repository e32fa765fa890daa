package rbd_test

import (
	"encoding/base64"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/blockdock/blockdock/attach"
	"github.com/blockdock/blockdock/attach/attachtest"
	"github.com/blockdock/blockdock/attach/rbd"
	"github.com/blockdock/blockdock/attach/rbd/rbdtest"
	"github.com/blockdock/blockdock/blockdocktest"
	"github.com/blockdock/blockdock/internal/testutil/nodefixture"
)

func newFakeStorage(rig blockdocktest.Rig, monitor string) storage {
	cluster := rbdtest.Serve(rig.Namespace.(*rbdtest.Host), monitor)
	return storage{cluster, cluster.AddUser("kubernetes")}
}

func newFakeFixture(t *testing.T) fixture {
	rig := attachtest.FakeRig(t)
	return newFixture(t, rig, newFakeStorage(rig, "127.0.0.1"))
}

func TestContract(t *testing.T) {
	attachtest.TestSource(t, func(t *testing.T) attachtest.SourceRig {
		rig := attachtest.FakeRig(t)
		return newFakeStorage(rig, "127.0.0.1").newSourceRig(rig)
	})
}

func TestScenarios(t *testing.T) {
	for name, predicate := range scenarios {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			predicate(t, newFakeFixture(t))
		})
	}
}

func TestValidate(t *testing.T) {
	valid := rbd.Image{Monitors: []string{"[v2:[2001:db8::1]:3300,v1:[2001:db8::1]:6789];[2001:db8::2]", "mon.example.com"}, Pool: "pool", Name: "image"}
	nodefixture.CheckInvalidFields(t, valid, map[string][]func(*rbd.Image){
		"Monitors": {
			func(i *rbd.Image) { i.Monitors = []string{" "} },
			func(i *rbd.Image) { i.Monitors = []string{"192.0.2.1:0"} },
			func(i *rbd.Image) { i.Monitors = []string{"192.0.2.1 name=admin"} },
			func(i *rbd.Image) { i.Monitors = []string{strings.Repeat("[v2:", 1<<20)} },
		},
		"Pool":      {func(i *rbd.Image) { i.Pool = "" }, func(i *rbd.Image) { i.Pool = "a b" }},
		"Namespace": {func(i *rbd.Image) { i.Namespace = "a,rw" }},
		"Name": {
			func(i *rbd.Image) { i.Name = "pool/image" },
			func(i *rbd.Image) { i.Name = "image@snapshot" },
			func(i *rbd.Image) { i.Name = "a\nb" },
			func(i *rbd.Image) { i.Name = "voilà-1" },
			func(i *rbd.Image) { i.Name = strings.Repeat("a", 256) },
		},
		"Snapshot": {func(i *rbd.Image) { i.Snapshot = "-" }},
		"Options": {
			func(i *rbd.Image) { i.Options = []string{"noshare, Secret=" + otherKey} },
			func(i *rbd.Image) { i.Options = []string{otherKey} },
			func(i *rbd.Image) { i.Options = []string{"rw"} },
			func(i *rbd.Image) { i.Options = []string{"noshare pool image"} },
		},
	}, otherKey[:20])
}

func TestMalformedKey(t *testing.T) {
	f := newFakeFixture(t)
	volume := f.newBlockVolume("v", f.createImage(imageSize))
	for _, key := range []string{"", "not base64", "[client.a]\nkey = " + otherKey, base64.StdEncoding.EncodeToString([]byte(otherKey))} {
		volume.Secrets = withSecret(f.secrets, rbd.KeySecret, key)
		err := f.TryStage(volume, time.Minute)
		require.ErrorIs(t, err, attach.ErrInvalid)
		require.ErrorContains(t, err, rbd.KeySecret)
	}
}

func TestClusterIsolation(t *testing.T) {
	f := newFakeFixture(t)
	image, other := f.createImage(imageSize), newFakeStorage(f.Rig, "192.0.2.2")
	volumes := []attach.Volume{f.newBlockVolume("first", image), other.newBlockVolume("second", other.CreateIn(pool, "", image.Name, 2*imageSize))}
	for i, volume := range volumes {
		f.Stage(volume)
		require.Equal(t, int64(i+1)*imageSize, f.Find(volume).Size)
	}
	f.Unstage(volumes[1])
	require.Len(t, f.Mappings(), 1)
	f.Unstage(volumes[0])
}

func TestNoAuthentication(t *testing.T) {
	rig := attachtest.FakeRig(t)
	f := newFixture(t, rig, storage{cluster: rbdtest.Serve(rig.Namespace.(*rbdtest.Host), "192.0.2.1")})
	volume := f.newBlockVolume("v", f.createImage(imageSize))
	f.Stage(volume)
	f.cluster.(*rbdtest.Cluster).SetDown(true)
	f.Unstage(volume)
	require.ErrorIs(t, f.TryStage(volume, time.Minute), attach.ErrUnreachable)
}

func TestUnmapAfterMapTimeout(t *testing.T) {
	f := newFakeFixture(t)
	f.CheckAttachTimeout(f.newBlockVolume("v", f.createImage(imageSize)), attachtest.Fault{Op: "WriteAttribute", Arg: "rbd/add"})
}

func TestStageAfterReboot(t *testing.T) {
	host := attachtest.NewHost()
	rig := blockdocktest.Rig{Namespace: host, Dir: host.Mkdir("/var/lib/driver")}
	f := newFixture(t, rig, newFakeStorage(rig, "192.0.2.1"))
	volume := f.newBlockVolume("v", f.createImage(imageSize))
	f.Stage(volume)
	before := f.Find(volume)
	f.WriteBlock(before.Path, 0, "text")
	host.Reboot()
	f.Config.Namespace = host // The previous Namespace is bound to the previous boot.
	require.Empty(t, f.Mappings())
	f.Stage(volume)
	require.Regexp(t, "^rbd:", before.ID)
	require.Equal(t, before.ID, f.Find(volume).ID)
	require.Equal(t, "text", f.ReadBlock(f.Find(volume).Path, 0))
	f.Unstage(volume)
}
