package lvmtest_test

import (
	"testing"

	"github.com/blockdock/blockdock/internal/testutil/contract"
	"github.com/blockdock/blockdock/lvm/lvmtest"
)

type (
	rigFactory = func(*testing.T) lvmtest.Rig
	suites     = map[string]func(*testing.T, rigFactory)
)

// A quick run in the guest has time only for the suites that guard data.
var (
	dataSuites = suites{
		"Provisioner": lvmtest.TestProvisioner, "Snapshotter": lvmtest.TestSnapshotter, "GroupManager": lvmtest.TestGroupManager,
	}
	otherSuites = suites{
		"Finder": lvmtest.TestFinder, "Activator": lvmtest.TestActivator, "Namer": lvmtest.TestNamer,
		"PoolManager": lvmtest.TestPoolManager, "DeviceManager": lvmtest.TestDeviceManager,
	}
)

func runContracts(t *testing.T, newRig rigFactory, sets ...suites) {
	for _, set := range sets {
		contract.Run(t, func(t *testing.T) rigFactory {
			t.Parallel()
			return newRig
		}, set)
	}
}

func TestContracts(t *testing.T) { runContracts(t, lvmtest.FakeRig, dataSuites, otherSuites) }
