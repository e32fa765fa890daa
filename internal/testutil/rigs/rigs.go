// Package rigs lists the environments in which this repository runs each contract suite.
package rigs

import (
	"testing"

	"github.com/blockdock/blockdock/blockdocktest"
	"github.com/blockdock/blockdock/internal/testutil/contract"
)

// Each calls suite once for the fake host and, on Linux, for each way of reaching the real kernel. The package's
// TestMain must call testenv.Main.
func Each(t *testing.T, suite func(t *testing.T, newRig func(*testing.T) blockdocktest.Rig)) {
	t.Run("fake", func(t *testing.T) { suite(t, func(t *testing.T) blockdocktest.Rig { return contract.NewFakeRig(t) }) })
	runOnKernel(t, suite)
}
