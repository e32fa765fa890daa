package nvmeof_test

import (
	"math"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/blockdock/blockdock/attach"
	"github.com/blockdock/blockdock/attach/attachtest"
	"github.com/blockdock/blockdock/attach/nvmeof"
	"github.com/blockdock/blockdock/attach/nvmeof/nvmeoftest"
	"github.com/blockdock/blockdock/blockdocktest"
	"github.com/blockdock/blockdock/internal/testutil/contract"
	"github.com/blockdock/blockdock/internal/testutil/nodefixture"
)

func newFakeTarget(t *testing.T) (blockdocktest.Rig, target) {
	rig := attachtest.FakeRig(t)
	return rig, nvmeoftest.Serve(rig.Namespace.(*nvmeoftest.Host), "nqn.2027-01.test:array", "127.0.0.1", "::1")
}

func newFakeFixture(t *testing.T) fixture {
	rig, target := newFakeTarget(t)
	return newFixture(t, rig, target)
}

func TestContract(t *testing.T) {
	attachtest.TestSource(t, func(t *testing.T) attachtest.SourceRig { return newSourceRig(newFakeTarget(t)) })
}

func TestScenarios(t *testing.T) { contract.Run(t, newFakeFixture, scenarios) }

func TestKillAtEachStep(t *testing.T) { testKillAtEachStep(t, newFakeFixture(t)) }

func TestValidate(t *testing.T) {
	valid := nvmeof.Volume{Subsystem: "nqn.2027-01.test:a", Portals: []string{"192.0.2.1"}, ID: "eui.0025385B71B07E2F"}
	nodefixture.CheckInvalidFields(t, valid, map[string][]func(*nvmeof.Volume){
		"Subsystem": {
			func(v *nvmeof.Volume) { v.Subsystem = " " },
			func(v *nvmeof.Volume) { v.Subsystem += ",hostnqn=other" },
			func(v *nvmeof.Volume) { v.Subsystem += "\nduplicate_connect" },
			func(v *nvmeof.Volume) { v.Subsystem += "\x00" },
			func(v *nvmeof.Volume) { v.Subsystem += strings.Repeat("a", 222) },
			func(v *nvmeof.Volume) { v.Subsystem = "nqn.2014-08.org.nvmexpress.discovery" },
		},
		"HostNQN": {func(v *nvmeof.Volume) { v.HostNQN = "nqn.a,b" }},
		"Portals": {
			func(v *nvmeof.Volume) { v.Portals = nil },
			func(v *nvmeof.Volume) { v.Portals = []string{"192.0.2.1,nqn=other"} },
		},
		"ID": {
			func(v *nvmeof.Volume) { v.ID = "" },
			func(v *nvmeof.Volume) { v.ID = "1" },
			func(v *nvmeof.Volume) { v.ID, v.NSID = "uuid.", 1 },
			func(v *nvmeof.Volume) { v.ID = strings.Repeat("0", 32) },
		},
		"NSID": {func(v *nvmeof.Volume) { v.NSID = math.MaxUint32 }},
	})
}

func TestMissingKernelSupport(t *testing.T) {
	f := newFakeFixture(t)
	source := f.target.Create(volumeSize)
	f.FakeHost.SetAttribute("/sys/module/nvme_core/parameters/multipath", attachtest.Attribute{Value: "N"})
	err := f.TryStage(newBlockVolume("v", source), time.Minute)
	require.ErrorIs(t, err, attach.ErrNotSetUp)
	require.ErrorContains(t, err, "nvme_core.multipath=Y")

	require.NoError(t, f.FakeHost.Remove("/dev/nvme-fabrics"))
	err = f.TryStage(newBlockVolume("v", source), time.Minute)
	require.ErrorIs(t, err, attach.ErrNotSetUp)
	require.ErrorContains(t, err, "nvme_tcp")
}

func TestDisconnectAfterConnectTimeout(t *testing.T) {
	f := newFakeFixture(t)
	f.CheckAttachTimeout(newBlockVolume("v", f.target.Create(volumeSize)), attachtest.Fault{Op: "WriteAttribute", Arg: "nvme-fabrics"})
}

func TestDisconnectFailure(t *testing.T) {
	f := newFakeFixture(t)
	volume := newBlockVolume("v", f.target.Create(volumeSize))
	f.Stage(volume)
	stop := f.FakeHost.Fail(attachtest.Fault{Op: "WriteAttribute", Arg: "delete_controller"})
	require.ErrorContains(t, f.TryUnstage(volume), "disconnect from")
	stop()
	f.Unstage(volume)
}

func TestStageAfterReboot(t *testing.T) {
	host := attachtest.NewHost()
	target := nvmeoftest.Serve(host, "nqn.2027-01.test:array", "192.0.2.1")
	f := newFixture(t, blockdocktest.Rig{Namespace: host, Dir: host.Mkdir("/var/lib/driver")}, target)
	volume := attach.Volume{ID: "v", Source: target.Create(volumeSize)}
	file := f.WriteFile(f.Stage(volume)+"/file", "text")
	host.Reboot()
	f.Config.Namespace = host // The previous Namespace is bound to the previous boot.
	require.Empty(t, target.Connections())
	f.Stage(volume)
	require.Equal(t, "text", f.ReadFile(file))
	f.Unstage(volume)
}
