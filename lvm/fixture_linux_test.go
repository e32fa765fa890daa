package lvm_test

import (
	"testing"

	"github.com/blockdock/blockdock/blockdocktest"
	"github.com/blockdock/blockdock/internal/testutil/contract"
	"github.com/blockdock/blockdock/internal/testutil/lvmfixture"
	"github.com/blockdock/blockdock/internal/testutil/testenv"
	"github.com/blockdock/blockdock/lvm"
)

const (
	mib    = int64(1) << 20
	extent = 4 * mib
)

// activationDisabled is the lvm.conf for a kernel without device-mapper.
const activationDisabled = "global { activation = 0 }\n"

func TestMain(m *testing.M) { testenv.Main(m) }

// fixture is real LVM on loop devices. The library reaches it through spy.
type fixture struct {
	*lvmfixture.Fixture
	host *lvm.Host
	spy  *lvmfixture.Spy
}

// newBlankFixture returns a fixture with one blank device for each of extentCounts, and no group.
func newBlankFixture(t testing.TB, settings string, extentCounts ...int64) *fixture {
	t.Helper()
	base := contract.New(t, blockdocktest.Rig{Dir: testenv.NewTmpfsDir(t)})
	options := lvmfixture.Options{ExtentSize: extent, Settings: settings, Disks: lvmfixture.NewDisks(base, extent, extentCounts...)}
	f := &fixture{Fixture: lvmfixture.NewWith(t, base, options), spy: lvmfixture.NewSpy(base.Backend)}
	f.Config.Namespace = f.spy
	f.host = f.NewHost()
	return f
}

// newFixture is newBlankFixture with a group on all of the devices.
func newFixture(t testing.TB, settings string, extentCounts ...int64) *fixture {
	t.Helper()
	return newBlankFixture(t, settings, extentCounts...).withGroup()
}

func (f *fixture) withGroup() *fixture {
	f.T.Helper()
	f.CreateGroup(len(f.DevicePaths))
	return f
}
