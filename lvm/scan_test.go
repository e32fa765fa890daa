package lvm

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestIsConflictingInsideGroup(t *testing.T) {
	member := device{PhysicalVolume: PhysicalVolume{UUID: "pv", Group: "vg"}, groupUUID: "vg-uuid"}
	missing, orphan := member, device{PhysicalVolume: PhysicalVolume{UUID: "pv"}}
	missing.Missing = true
	for name, c := range map[string]struct {
		device   device
		lowerMap string
		accepted []device
		expected bool
	}{
		"inside its own group":                {member, "vg-raw", nil, true},
		"inside another group":                {member, "other-raw", nil, false},
		"inside a group with a longer name":   {member, "vg--2-raw", nil, false},
		"missing member inside its group":     {orphan, "vg-raw", []device{missing}, true},
		"missing member inside another group": {orphan, "other-raw", []device{missing}, false},
	} {
		assert.Equal(t, c.expected, isConflicting(c.device, stacking{depth: 1, volumeMaps: []string{c.lowerMap}}, c.accepted), name)
	}
}
