//go:build guest && !full

package main

import (
	"testing"

	"github.com/kubernetes-csi/csi-test/v5/pkg/sanity"

	"github.com/blockdock/blockdock/internal/testutil/guest"
)

// The full suite runs every spec, and so does TestSanityOnFakeHost.
func TestGuestSanitySelection(t *testing.T) {
	thin := startDriver(t, guest.Build(t, "."), append(createGroup(t, "sanity-thin", true), "--host-proc", "/proc/1")...)
	runSanity(t, map[string]*sanity.TestConfig{"thin filesystem": newSanityConfig(thin.endpoint, "mount")},
		"Identity Service", "GetCapacity", "Node Service should work", "from an existing source snapshot")
}
