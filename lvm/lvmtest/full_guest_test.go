//go:build guest && full

package lvmtest_test

import (
	"testing"

	"github.com/blockdock/blockdock/internal/testutil/guest"
	"github.com/blockdock/blockdock/internal/testutil/rigs"
)

func TestGuestOtherContractsInNamespace(t *testing.T) { runInNamespace(t, otherSuites) }

func TestGuestContractsWithUdev(t *testing.T) {
	guest.Run(t, "modprobe", "-a", "dm_snapshot", "dm_thin_pool")
	runContracts(t, rigs.Kernel, dataSuites, otherSuites)
}
