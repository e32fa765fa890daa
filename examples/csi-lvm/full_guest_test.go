//go:build guest && full

package main

import (
	"testing"

	"github.com/kubernetes-csi/csi-test/v5/pkg/sanity"

	"github.com/blockdock/blockdock/internal/testutil/guest"
)

func TestGuestSanity(t *testing.T) {
	program := guest.Build(t, ".")
	thin := startDriver(t, program, append(createGroup(t, "sanity-thin", true), "--host-proc", "/proc/1")...)
	thick := startDriver(t, program, createGroup(t, "sanity-thick", false)...)
	runSanity(t, map[string]*sanity.TestConfig{
		"thin filesystem": newSanityConfig(thin.endpoint, "mount"),
		"thick block":     newSanityConfig(thick.endpoint, "block"),
	})
}
