//go:build guest

package lvmtest_test

import (
	"testing"

	"github.com/blockdock/blockdock/internal/testutil/guest"
	"github.com/blockdock/blockdock/internal/testutil/rigs"
	"github.com/blockdock/blockdock/internal/testutil/testenv"
	"github.com/blockdock/blockdock/lvm/lvmtest"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func runInNamespace(t *testing.T, set suites) {
	guest.Run(t, "modprobe", "-a", "dm_snapshot", "dm_thin_pool")
	guest.StopUdev(t) // The rig's host has a /run of its own, and so no udev.
	runContracts(t, func(t *testing.T) lvmtest.Rig { return rigs.Namespace(t)(t) }, set)
}

func TestGuestDataContractsInNamespace(t *testing.T) { runInNamespace(t, dataSuites) }
