//go:build guest && full

package rbd_test

import (
	"os"
	"path"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/blockdock/blockdock/attach"
	"github.com/blockdock/blockdock/attach/attachtest"
	"github.com/blockdock/blockdock/attach/rbd"
	"github.com/blockdock/blockdock/blockdocktest"
	"github.com/blockdock/blockdock/internal/testutil/contract"
	"github.com/blockdock/blockdock/internal/testutil/guest"
	"github.com/blockdock/blockdock/internal/testutil/rigs"
	"github.com/blockdock/blockdock/internal/testutil/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

// startCephScript starts one monitor and one OSD in memory, with cephx, and prints the key of a user who may use the pool.
const startCephScript = `
	mkdir -p /var/tmp/ceph/{mon,osd} /run/ceph /var/log/ceph /etc/ceph; cd /var/tmp/ceph
	cat >/etc/ceph/ceph.conf <<-END
		[global]
		fsid = $(cat /proc/sys/kernel/random/uuid)
		mon_host = [v2:127.0.0.1:3300,v1:127.0.0.1:6789]
		public_addr = 127.0.0.1
		keyring = /etc/ceph/keyring
		mon_data = /var/tmp/ceph/mon
		osd_data = /var/tmp/ceph/osd
		osd_objectstore = memstore
		osd_op_queue = wpq
		osd_op_num_shards = 1
		osd_pool_default_size = 1
		osd_crush_chooseleaf_type = 0
		paxos_propose_interval = 0.05
		ms_async_op_threads = 1
	END
	ceph-authtool -C /etc/ceph/keyring -g -n mon. --cap mon 'allow *' >&2
	ceph-authtool /etc/ceph/keyring -g -n client.admin --cap mon 'allow *' --cap osd 'allow *'
	ceph-authtool /etc/ceph/keyring -g -n osd.0 --cap mon 'allow profile osd' --cap osd 'allow *'
	ceph-authtool /etc/ceph/keyring -g -n client.kubernetes --cap mon 'profile rbd' --cap osd 'profile rbd pool=pool'
	ceph-mon -i a --mkfs --keyring /etc/ceph/keyring >&2
	ceph-mon -i a --pid-file /run/ceph/mon.pid >&2
	printf '%s\n' 'osd create' 'osd pool create pool 1' 'osd pool create private 1' | ceph >&2
	ceph-osd -i 0 --mkfs >&2
	ceph-osd -i 0 --pid-file /run/ceph/osd.pid >&2
	rbd namespace create pool/tenant
	ceph-authtool /etc/ceph/keyring -p -n client.kubernetes`

// ceph is the cluster that the guest's tests share.
type ceph struct{ t testing.TB }

var (
	startCephOnce sync.Once
	userKey       string
)

func newCephStorage(t testing.TB) storage {
	startCephOnce.Do(func() { userKey = guest.Shell(t, startCephScript) })
	require.NotEmpty(t, userKey, "Ceph did not start")
	return storage{ceph{t}, attach.Secrets{rbd.UserSecret: "kubernetes", rbd.KeySecret: userKey}}
}

func newGuestFixture(t *testing.T) fixture { return newFixture(t, rigs.Kernel(t), newCephStorage(t)) }

func formatImageSpec(image rbd.Image) string {
	return path.Join(image.Pool, image.Namespace, image.Name)
}
func formatSizeFlag(size int64) string { return "--size=" + strconv.FormatInt(size, 10) + "B" }

func (c ceph) CreateIn(pool, namespace, name string, size int64) rbd.Image {
	image := rbd.Image{Monitors: []string{"127.0.0.1"}, Pool: pool, Namespace: namespace, Name: name}
	guest.Run(c.t, "rbd", "create", formatSizeFlag(size), formatImageSpec(image))
	return image
}

func (c ceph) Resize(image rbd.Image, size int64) {
	guest.Run(c.t, "rbd", "resize", formatSizeFlag(size), formatImageSpec(image))
}

func (c ceph) Rename(image rbd.Image, name string) rbd.Image {
	old := formatImageSpec(image)
	image.Name = name
	guest.Run(c.t, "rbd", "rename", old, formatImageSpec(image))
	return image
}

func (c ceph) Snapshot(image rbd.Image, name string) rbd.Image {
	guest.Run(c.t, "rbd", "snap", "create", formatImageSpec(image)+"@"+name)
	image.Snapshot = name
	return image
}

func (ceph) Mappings() (nodes []string) {
	dirs, _ := filepath.Glob("/sys/bus/rbd/devices/*") // The pattern is well formed.
	for _, dir := range dirs {
		nodes = append(nodes, "/dev/rbd"+path.Base(dir))
	}
	return nodes
}

// pauseDaemon stops a daemon until resume is called.
func pauseDaemon(t *testing.T, daemon string) (resume func()) {
	signal := func(name string) { guest.Shell(t, `kill -"$1" "$(cat /run/ceph/$2.pid)"`, name, daemon) }
	signal("STOP")
	resume = sync.OnceFunc(func() { signal("CONT") })
	t.Cleanup(resume)
	return resume
}

func TestGuestScenarios(t *testing.T) { contract.Run(t, newGuestFixture, scenarios) }

func TestGuestContract(t *testing.T) {
	attachtest.TestSource(t, func(t *testing.T) attachtest.SourceRig { return newCephStorage(t).newSourceRig(rigs.Kernel(t)) })
}

func TestGuestContractInNamespace(t *testing.T) {
	attachtest.TestSource(t, func(t *testing.T) attachtest.SourceRig {
		return newCephStorage(t).newSourceRig(blockdocktest.Rig{Dir: testenv.NewTmpfsDir(t), Namespace: testenv.OpenOwnNamespace(t)})
	})
}

func TestGuestKeyRemovedFromKeyring(t *testing.T) {
	f := newGuestFixture(t)
	volume := f.newBlockVolume("v", f.createImage(imageSize))
	f.Stage(volume)
	require.Eventually(t, func() bool {
		keys, err := os.ReadFile("/proc/keys")
		return err == nil && !strings.Contains(string(keys), "blockdock")
	}, time.Minute, 100*time.Millisecond)
	require.NotContains(t, guest.Run(t, "dmesg"), userKey)
	f.Unstage(volume)
}

func TestGuestReuseExclusiveMapping(t *testing.T) {
	f := newGuestFixture(t)
	image := f.createImage(imageSize)
	image.Options = []string{"exclusive"}
	node := guest.Run(t, "rbd", "map", "--exclusive", formatImageSpec(image))
	f.Stage(f.newBlockVolume("v", image))
	require.Equal(t, []string{node}, f.Mappings())
	f.Unstage(f.newBlockVolume("v", image))

	f.Stage(f.newBlockVolume("v", image))
	require.Contains(t, guest.Run(t, "rbd", "showmapped"), image.Name)
	require.Contains(t, guest.Run(t, "rbd", "lock", "list", formatImageSpec(image)), "1 exclusive lock")
	f.Unstage(f.newBlockVolume("v", image))
}

func TestGuestMapErrors(t *testing.T) {
	f := newGuestFixture(t)
	require.ErrorIs(t, f.TryStage(f.newBlockVolume("v", f.CreateIn("private", "", newName(), imageSize)), time.Minute), attach.ErrRefused)
	image := f.createImage(imageSize)
	guest.Run(t, "rbd", "feature", "enable", formatImageSpec(image), "journaling")
	err := f.TryStage(f.newBlockVolume("v", image), time.Minute)
	require.ErrorIs(t, err, attach.ErrNotSetUp)
	require.ErrorContains(t, err, "feature")
}

func TestGuestUnresponsiveCluster(t *testing.T) {
	f := newGuestFixture(t)
	volume := f.newBlockVolume("v", f.createImage(imageSize))
	resume := pauseDaemon(t, "mon")
	require.ErrorIs(t, f.TryStage(volume, time.Minute), attach.ErrUnreachable)
	f.RequireClean()
	resume()

	resume = pauseDaemon(t, "osd")
	err := f.TryStage(volume, 5*time.Second)
	require.ErrorIs(t, err, attach.ErrUnreachable)
	require.ErrorContains(t, err, "OSDs")
	resume()
	f.Unstage(volume)
}
