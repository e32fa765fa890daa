//go:build guest

package luks_test

import (
	"testing"

	"github.com/blockdock/blockdock/internal/testutil/contract"
	"github.com/blockdock/blockdock/internal/testutil/rigs"
	"github.com/blockdock/blockdock/internal/testutil/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func newGuestFixture(t *testing.T) fixture { return newFixture(t, rigs.Kernel(t)) }

func TestGuestBehavior(t *testing.T) { contract.Run(t, newGuestFixture, behaviorTests) }

func TestGuestSafetyChecks(t *testing.T) { contract.Run(t, newGuestFixture, safetyTests) }
