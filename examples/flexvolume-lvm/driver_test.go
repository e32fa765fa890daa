package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/blockdock/blockdock/attach/attachtest"
	"github.com/blockdock/blockdock/lvm"
	"github.com/blockdock/blockdock/lvm/lvmtest"
)

const mib = 1 << 20

// podOptions returns the JSON that kubelet sends for pod.yaml. Each element of extra adds a member, or overrides one
// with the same key.
func podOptions(extra ...string) string {
	return "{" + strings.Join(append([]string{`"volumeID": "vol1", "size": "1000m", "volumegroup": "kube_vg", "kubernetes.io/fsType": "ext4",
		"kubernetes.io/readwrite": "rw", "kubernetes.io/pvOrVolumeName": "data", "kubernetes.io/pod.name": "web"`}, extra...), ", ") + "}"
}

const readOnly = `"kubernetes.io/readwrite": "ro"`

// decodeReply parses output as kubelet does: it must be exactly one JSON object.
func decodeReply(tb testing.TB, output []byte) (r reply) {
	tb.Helper()
	assert.NoError(tb, json.Unmarshal(output, &r), "%s", output)
	return r
}

// fakeKubelet calls the driver on a fake host.
type fakeKubelet struct {
	*lvmtest.Host
	t      *testing.T
	driver driver
	log    bytes.Buffer
}

func newFakeKubelet(t *testing.T) *fakeKubelet {
	k := &fakeKubelet{Host: lvmtest.NewHost(), t: t}
	lvmtest.AddGroup(k.Host, "kube_vg", 4096*mib)
	k.driver = driver{namespace: k.Host, stateDir: stateDir, timeout: callTimeout, log: slog.New(slog.NewTextHandler(&k.log, nil))}
	return k
}

func (k *fakeKubelet) call(args ...string) (r reply, status int) {
	var out bytes.Buffer
	status = k.driver.handleCall(k.t.Context(), args, &out)
	return decodeReply(k.t, out.Bytes()), status
}

func (k *fakeKubelet) mustSucceed(args ...string) {
	k.t.Helper()
	r, status := k.call(args...)
	require.Equal(k.t, reply{Status: statusSuccess}, r)
	require.Zero(k.t, status)
}

func (k *fakeKubelet) mustFail(args ...string) string {
	k.t.Helper()
	r, status := k.call(args...)
	require.Equal(k.t, statusFailure, r.Status)
	require.Equal(k.t, 1, status)
	return r.Message
}

func (k *fakeKubelet) readFile(path string) string {
	k.t.Helper()
	data, err := k.ReadFile(path)
	require.NoError(k.t, err)
	return string(data)
}

func (k *fakeKubelet) openGroup() *lvm.Group {
	group, err := lvm.Open(k.t.Context(), "kube_vg", lvm.Config{Namespace: k.Host})
	require.NoError(k.t, err)
	return group
}

// listSizes returns each volume's size in MiB.
func (k *fakeKubelet) listSizes() map[string]int64 {
	volumes, err := k.openGroup().List(k.t.Context())
	require.NoError(k.t, err)
	sizes := map[string]int64{}
	for _, v := range volumes {
		sizes[v.Name] = v.Size / mib
	}
	return sizes
}

func TestNewVolumeIsFilesystemOnly(t *testing.T) {
	k := newFakeKubelet(t)
	k.mustSucceed("mount", k.Mkdir("/pod"), podOptions())
	volume, err := k.openGroup().Volume(t.Context(), "vol1")
	require.NoError(t, err)
	assert.True(t, volume.FilesystemOnly)
}

func TestRemountKeepsData(t *testing.T) {
	k := newFakeKubelet(t)
	before := k.Mounts()
	k.mustSucceed("mount", k.Mkdir("/first"), podOptions())
	k.mustSucceed("mount", "/first", podOptions())
	require.NoError(t, k.WriteFile("/first/note", []byte("hello")))
	k.mustSucceed("unmount", "/first")
	k.mustSucceed("unmount", "/first")
	assert.Equal(t, before, k.Mounts())

	k.mustSucceed("mount", k.Mkdir("/second"), podOptions(`"size": "2g"`))
	assert.Equal(t, "hello", k.readFile("/second/note"))
	assert.Equal(t, map[string]int64{"vol1": 1000}, k.listSizes(), "an existing volume keeps its size")
}

func TestDataSurvivesReboot(t *testing.T) {
	k := newFakeKubelet(t)
	k.mustSucceed("mount", k.Mkdir("/pod"), podOptions())
	require.NoError(t, k.WriteFile("/pod/note", []byte("hello")))
	k.Reboot()
	k.mustSucceed("mount", "/pod", podOptions())
	assert.Equal(t, "hello", k.readFile("/pod/note"))
}

func TestSharedVolume(t *testing.T) {
	k := newFakeKubelet(t)
	before := k.Mounts()
	var pods sync.WaitGroup
	for _, dir := range []string{k.Mkdir("/a"), k.Mkdir("/b")} {
		pods.Go(func() {
			r, _ := k.call("mount", dir, podOptions())
			assert.Equal(t, reply{Status: statusSuccess}, r)
		})
	}
	pods.Wait()
	k.mustSucceed("mount", k.Mkdir("/reader"), podOptions(readOnly))
	require.NoError(t, k.WriteFile("/a/note", []byte("hello")))
	require.ErrorContains(t, k.WriteFile("/reader/note", nil), "read-only")

	k.mustSucceed("unmount", "/a")
	assert.Equal(t, "hello", k.readFile("/b/note"))
	k.mustSucceed("unmount", "/b")
	assert.Equal(t, "hello", k.readFile("/reader/note"))
	k.mustSucceed("unmount", "/reader")
	assert.Equal(t, before, k.Mounts())
}

func TestReadOnlyMountDoesNotWrite(t *testing.T) {
	k := newFakeKubelet(t)
	assert.Contains(t, k.mustFail("mount", k.Mkdir("/reader"), podOptions(readOnly)), "a read-only mount cannot create it")
	assert.Empty(t, k.listSizes())

	blank, err := k.openGroup().Create(t.Context(), lvm.Spec{Name: "vol1", Size: 64 * mib})
	require.NoError(t, err)
	assert.Contains(t, k.mustFail("mount", "/reader", podOptions(readOnly)), "blank")
	assert.Equal(t, make([]byte, 4096), k.Disk(blank.Path).Bytes(0, 4096))

	k.Disk(blank.Path).Format(attachtest.Filesystem{Type: "ext4"})
	k.mustSucceed("mount", k.Mkdir("/reader"), podOptions(readOnly))
	assert.Contains(t, k.mustFail("mount", k.Mkdir("/writer"), podOptions()), "read-only")
	k.mustSucceed("unmount", "/reader")
	k.mustSucceed("mount", k.Mkdir("/writer"), podOptions())
}

func TestFSTypeMismatchKeepsData(t *testing.T) {
	k := newFakeKubelet(t)
	k.mustSucceed("mount", k.Mkdir("/pod"), podOptions(`"kubernetes.io/fsType": "xfs"`))
	require.NoError(t, k.WriteFile("/pod/note", []byte("hello")))
	k.mustSucceed("unmount", "/pod")
	assert.Contains(t, k.mustFail("mount", k.Mkdir("/pod"), podOptions()), "xfs")
	k.mustSucceed("mount", k.Mkdir("/pod"), podOptions(`"kubernetes.io/fsType": ""`))
	assert.Equal(t, "hello", k.readFile("/pod/note"))
}

func TestFSGroup(t *testing.T) {
	k := newFakeKubelet(t)
	for i, key := range []string{"kubernetes.io/mounterArgs.FsGroup", "kubernetes.io/fsGroup"} {
		dir := k.Mkdir(fmt.Sprint("/pod", i))
		k.mustSucceed("mount", dir, podOptions(fmt.Sprintf(`%q: "%d"`, key, 2000+i)))
		group, err := k.Group(dir)
		require.NoError(t, err)
		assert.EqualValues(t, 2000+i, group, key)
	}
}

func TestExpandFSExtendsVolume(t *testing.T) {
	k := newFakeKubelet(t)
	k.mustSucceed("mount", k.Mkdir("/pod"), podOptions())
	expand := func(size int64) []string {
		return []string{"expandfs", podOptions(), "", "/pod", fmt.Sprint(size), "0"}
	}
	k.Calls()
	k.mustSucceed(expand(2048 * mib)...)
	assert.Contains(t, strings.Join(k.Calls(), "\n"), "ext4 2147483648", "the filesystem was not grown")
	k.mustSucceed(expand(500 * mib)...)
	assert.Contains(t, k.mustFail(expand(8192*mib)...), "2 GiB")
	assert.Contains(t, k.mustFail("expandfs", podOptions(), "", "/pod", "3g", "0"), "not a number of bytes")
	assert.Equal(t, map[string]int64{"vol1": 2048}, k.listSizes())
}

func TestMountRetryAfterFault(t *testing.T) {
	for _, fault := range []lvmtest.Fault{
		{Op: "lvm", Arg: "lvcreate", Times: 1},
		{Op: "lvm", Arg: "lvcreate", Times: 1, After: true},
		{Op: "mkfs.ext4", Times: 1},
		{Op: "bind", Times: 1},
	} {
		k := newFakeKubelet(t)
		before := k.Mounts()
		k.Fail(fault)
		k.mustFail("mount", k.Mkdir("/pod"), podOptions())
		assert.Equal(t, before, k.Mounts(), "%+v", fault)
		k.mustSucceed("mount", k.Mkdir("/pod"), podOptions())
		assert.Equal(t, map[string]int64{"vol1": 1000}, k.listSizes(), "%+v", fault)
	}
}

func TestMountCompletesPendingVolume(t *testing.T) {
	k := newFakeKubelet(t)
	stopTagFault := k.Fail(lvmtest.Fault{Op: "lvm", Arg: "lvchange"})
	stopRemoveFault := k.Fail(lvmtest.Fault{Op: "lvm", Arg: "lvremove"})
	k.mustFail("mount", k.Mkdir("/pod"), podOptions())
	stopTagFault()
	stopRemoveFault()
	volume, err := k.openGroup().Volume(t.Context(), "vol1")
	require.NoError(t, err)
	require.Equal(t, lvm.Pending, volume.State)
	k.mustSucceed("mount", "/pod", podOptions())
}

func TestCallTimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		k := newFakeKubelet(t)
		release, start := k.Hang(lvmtest.Fault{Op: "mkfs.ext4"}), time.Now()
		assert.Contains(t, k.mustFail("mount", k.Mkdir("/pod"), podOptions()), "format")
		assert.InDelta(t, callTimeout.Seconds(), time.Since(start).Seconds(), 1)
		release()
		k.mustSucceed("mount", "/pod", podOptions())
	})
}
