package nvmeof_test

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/attach"
	"github.com/blockdock/blockdock/attach/attachtest"
	"github.com/blockdock/blockdock/attach/nvmeof"
	"github.com/blockdock/blockdock/blockdocktest"
	"github.com/blockdock/blockdock/internal/sys"
	"github.com/blockdock/blockdock/internal/testutil/contract"
	"github.com/blockdock/blockdock/internal/testutil/nodefixture"
)

const volumeSize = 32 * contract.MiB

// target is a subsystem with two portals, on the fake or on the kernel's nvmet.
type target interface {
	Create(size int64) nvmeof.Volume
	Resize(volume nvmeof.Volume, size int64)
	Delete(volume nvmeof.Volume)
	Admit(hostNQNs ...string)
	SetDown(portal string, down bool)
	Connections() []string
}

type fixture struct {
	*nodefixture.Fixture
	target target
}

func newFixture(t *testing.T, rig blockdocktest.Rig, target target) fixture {
	f := fixture{nodefixture.New(t, rig, nvmeof.Volume{}), target}
	f.RequireCleanAtEnd(func() { require.Empty(t, target.Connections()) })
	return f
}

func newSourceRig(rig blockdocktest.Rig, target target) attachtest.SourceRig {
	missing := target.Create(volumeSize)
	target.Delete(missing)
	return attachtest.SourceRig{
		Rig: rig, Kinds: []attach.Source{nvmeof.Volume{}}, Missing: missing,
		Create: func(_ string, size int64) attach.Source { return target.Create(size) },
		Grow:   func(source attach.Source, size int64) { target.Resize(source.(nvmeof.Volume), size) },
	}
}

func newBlockVolume(id string, source nvmeof.Volume) attach.Volume {
	return attach.Volume{ID: id, Source: source, Block: true}
}

// shortTimeout is the timeout for calls that are expected to time out.
func (f fixture) shortTimeout() time.Duration {
	if f.FakeHost != nil {
		return 300 * time.Millisecond
	}
	return 5 * time.Second
}

func (f fixture) connectExternally(t *testing.T, source nvmeof.Volume) {
	host, port, _ := strings.Cut(source.Portals[0], ":")
	require.NoError(t, f.Backend.WriteAttribute("/dev/nvme-fabrics", "transport=tcp,traddr="+host+",trsvcid="+port+",nqn="+source.Subsystem))
}

func (f fixture) forEachController(t *testing.T, visit func(dir string)) {
	names, err := f.Backend.ReadDir("/sys/class/nvme")
	require.NoError(t, err)
	require.NotEmpty(t, names)
	for _, name := range names {
		visit("/sys/class/nvme/" + name)
	}
}

// scenarios run on the fake and on the kernel.
var scenarios = map[string]func(*testing.T, fixture){
	"SelectByIdentifier": func(t *testing.T, f fixture) {
		first, second := f.target.Create(volumeSize), f.target.Create(2*volumeSize)
		unnormalized, byNumber, mismatched := second, second, first
		unnormalized.ID, unnormalized.Subsystem = "\uFEFF "+strings.ToUpper(strings.ReplaceAll(second.ID, "-", ""))+"\n", " "+second.Subsystem+"\n"
		byNumber.ID, byNumber.NSID = "", 2
		mismatched.NSID = 2
		for _, source := range []nvmeof.Volume{second, unnormalized, byNumber} {
			f.Stage(newBlockVolume("v", source))
			device := f.Find(newBlockVolume("v", source))
			require.Equal(t, 2*volumeSize, device.Size)
			require.Equal(t, "wwid:uuid."+second.ID, device.ID)
		}
		require.ErrorIs(t, f.TryStage(newBlockVolume("v", first), time.Minute), attach.ErrConflict)
		require.ErrorIs(t, f.TryStage(newBlockVolume("twin", second), time.Minute), attach.ErrConflict)
		require.Len(t, f.target.Connections(), 2)
		f.Unstage(newBlockVolume("v", second))

		err := f.TryStage(newBlockVolume("v", mismatched), f.shortTimeout())
		require.ErrorIs(t, err, attach.ErrNotFound)
		require.ErrorContains(t, err, "2 (uuid."+second.ID+")")
		f.Unstage(newBlockVolume("v", mismatched))
	},
	"ConnectionKeptForStagedVolume": func(t *testing.T, f fixture) {
		first := newBlockVolume("first", f.target.Create(volumeSize))
		f.Stage(first)
		secondSource := f.target.Create(volumeSize)
		secondSource.Portals = secondSource.Portals[:1]
		second := newBlockVolume("second", secondSource)
		f.Stage(second)
		f.Unstage(first)
		require.Len(t, f.target.Connections(), 2)
		f.WriteBlock(f.Find(second).Path, 0, "still there")
		f.Unstage(second)
	},
	"ConnectionKeptForExternalUser": func(t *testing.T, f fixture) {
		owned, external := newBlockVolume("ours", f.target.Create(volumeSize)), newBlockVolume("theirs", f.target.Create(volumeSize))
		for name, use := range map[string]func(node string) (release func()){
			"open": f.HoldOpen,
			"claimed": func(node string) func() {
				disk, err := f.Backend.OpenDisk(node, blockdock.DiskExclusive)
				require.NoError(t, err)
				return func() { require.NoError(t, disk.Close()) }
			},
			"bound": func(node string) func() {
				target := f.WriteFile(f.Path("bound"), "")
				require.NoError(t, f.Backend.Bind(node, target, false, 0))
				return func() { require.NoError(t, f.Backend.Unmount(target, 0)) }
			},
			"under a loop": func(node string) func() { return f.Attach(node, false).Close },
		} {
			f.Stage(owned)
			device, err := external.Source.Attach(t.Context(), f.NewNode().Host(), attach.Request{ID: owned.ID})
			require.NoError(t, err)
			release := use(device.Device.Path)
			f.Unstage(owned)
			require.Len(t, f.target.Connections(), 2, name)
			require.Empty(t, f.ReadBlock(device.Device.Path, 0))
			release()
		}
		f.Stage(owned)
		f.Unstage(owned)
	},
	"ExternalConnectionKept": func(t *testing.T, f fixture) {
		source := f.target.Create(volumeSize)
		f.connectExternally(t, source)
		f.Stage(newBlockVolume("v", source))
		require.Len(t, f.target.Connections(), 2)
		f.Unstage(newBlockVolume("v", source))
		require.Equal(t, source.Portals[:1], f.target.Connections())
		f.forEachController(t, func(dir string) { require.NoError(t, f.Backend.WriteAttribute(dir+"/delete_controller", "1")) })
	},
	"FailedFlush": func(t *testing.T, f fixture) { f.CheckFailedFlush(newBlockVolume("v", f.target.Create(volumeSize))) },
	"UnstageDeletedNamespace": func(t *testing.T, f fixture) {
		source := f.target.Create(volumeSize)
		f.CheckLostDevice(newBlockVolume("v", source), func() { f.target.Delete(source) })
	},
	"PathLoss": func(t *testing.T, f fixture) {
		source := f.target.Create(volumeSize)
		volume := newBlockVolume("v", source)
		f.target.SetDown(source.Portals[0], true)
		f.Stage(volume)
		require.Equal(t, source.Portals[1:], f.target.Connections())
		f.Unstage(volume)

		f.target.SetDown(source.Portals[0], false)
		f.Stage(volume)
		node := f.Find(volume).Path
		f.WriteBlock(node, 0, "before")
		f.target.SetDown(source.Portals[0], true)
		require.Equal(t, "before", f.ReadBlock(node, 0))
		f.WriteBlock(node, 0, "after")
		if f.FakeHost == nil { // udev reads a disk after each write. If that read is queued, it blocks opens of the disk.
			_, err := f.Backend.Run(t.Context(), blockdock.Command{Name: "udevadm", Args: []string{"trigger", "--settle", node}})
			require.NoError(t, err)
		}
		f.target.SetDown(source.Portals[1], true)
		require.ErrorIs(t, f.TryStage(newBlockVolume("other", f.target.Create(volumeSize)), time.Minute), attach.ErrUnreachable)
		_, err := f.NewNode().Expand(t.Context(), attach.Expansion{ID: volume.ID, Path: f.Staging(volume), Size: 2 * volumeSize})
		require.Error(t, err)
		f.UnstageUnreachable(volume)
	},
	"UnreachableTarget": func(t *testing.T, f fixture) {
		source := f.target.Create(volumeSize)
		for _, portal := range source.Portals {
			f.target.SetDown(portal, true)
		}
		err := f.TryStage(newBlockVolume("v", source), time.Minute)
		require.ErrorIs(t, err, attach.ErrUnreachable)
		require.Equal(t, "Unavailable", attach.Code(err).String())
		require.ErrorContains(t, err, source.Portals[0])
		require.ErrorContains(t, err, source.Portals[1])
	},
	"HostIdentity": func(t *testing.T, f fixture) {
		const admitted, configured = "nqn.2027-01.test:admitted", "nqn.2027-01.test:configured"
		source := f.target.Create(volumeSize)
		f.target.Admit(admitted, configured)
		denied, unknown, named := source, source, source
		denied.HostNQN, named.HostNQN = "nqn.2027-01.test:unlisted", admitted
		unknown.HostNQN, unknown.Subsystem = admitted, strings.ToUpper(source.Subsystem)
		for _, refused := range []nvmeof.Volume{source, denied, unknown} {
			err := f.TryStage(newBlockVolume("v", refused), time.Minute)
			require.ErrorIs(t, err, attach.ErrRefused)
			require.Equal(t, "PermissionDenied", attach.Code(err).String())
			f.RequireClean()
		}
		_, err := nvmeof.HostNQN(t.Context(), f.NewNode().Host())
		require.ErrorIs(t, err, attach.ErrNotSetUp)

		const id = "0f0e0d0c-0b0a-4908-8706-050403020100"
		require.NoError(t, sys.MkdirAll(f.Backend, "/etc/nvme", 0o755))
		for file, content := range map[string]string{"/etc/nvme/hostnqn": configured + "\r\n", "/etc/nvme/hostid": id + "\n"} {
			f.WriteFile(file, content)
			t.Cleanup(func() { require.NoError(t, f.Backend.Remove(file)) })
		}
		nqn, err := nvmeof.HostNQN(t.Context(), f.NewNode().Host())
		require.NoError(t, err)
		require.Equal(t, configured, nqn)
		f.Stage(newBlockVolume("v", source))
		f.forEachController(t, func(dir string) {
			require.Equal(t, configured+"\n"+id+"\n", f.ReadFile(dir+"/hostnqn")+f.ReadFile(dir+"/hostid"))
		})
		f.Unstage(newBlockVolume("v", source))
		f.Stage(newBlockVolume("v", named))
		f.forEachController(t, func(dir string) { require.Equal(t, admitted+"\n", f.ReadFile(dir+"/hostnqn")) })
		f.Unstage(newBlockVolume("v", named))
	},
	"PortalHostName": func(t *testing.T, f fixture) {
		source := f.target.Create(volumeSize)
		source.Portals = []string{strings.Replace(source.Portals[0], "127.0.0.1", "LocalHost", 1)}
		f.Stage(newBlockVolume("v", source))
		require.Len(t, f.target.Connections(), 1)
		f.Unstage(newBlockVolume("v", source))
	},
	"ReusedNSID": func(t *testing.T, f fixture) {
		old, neighbor := f.target.Create(volumeSize), newBlockVolume("neighbour", f.target.Create(volumeSize))
		f.Stage(neighbor)
		f.Stage(newBlockVolume("old", old))
		f.WriteBlock(f.Find(newBlockVolume("old", old)).Path, 0, "old")
		f.Unstage(newBlockVolume("old", old))
		f.target.Delete(old)
		reused := f.target.Create(2 * volumeSize)
		reused.NSID = 1
		f.Stage(newBlockVolume("new", reused))
		device := f.Find(newBlockVolume("new", reused))
		require.Equal(t, 2*volumeSize, device.Size)
		require.Empty(t, f.ReadBlock(device.Path, 0))
		f.Unstage(newBlockVolume("new", reused), neighbor)
	},
	"BusyDevice": func(t *testing.T, f fixture) {
		volume := newBlockVolume("v", f.target.Create(volumeSize))
		f.Stage(volume)
		disk, err := f.Backend.OpenDisk(f.Find(volume).Path, blockdock.DiskExclusive)
		require.NoError(t, err)
		require.ErrorIs(t, f.TryUnstage(volume), attach.ErrBusy)
		require.Len(t, f.target.Connections(), 2)
		require.NoError(t, disk.Close())
		f.Unstage(volume)
	},
	"ExpandToTargetSize": func(t *testing.T, f fixture) {
		source := f.target.Create(volumeSize)
		volume := attach.Volume{ID: "v", Source: source}
		file := f.WriteFile(f.Stage(volume)+"/file", "text")
		f.target.Resize(source, 3*volumeSize)
		require.Equal(t, 3*volumeSize, f.Expand(volume, 0))
		require.Greater(t, f.Capacity(volume), 2*volumeSize)
		require.Equal(t, "text", f.ReadFile(file))
		f.Unstage(volume)
	},
}

func testKillAtEachStep(t *testing.T, f fixture) {
	f.KillAtEachStep(attach.Volume{ID: "v", Source: f.target.Create(volumeSize)}, func() { require.Empty(t, f.target.Connections()) })
}
