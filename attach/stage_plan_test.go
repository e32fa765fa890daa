package attach

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/blockdock/blockdock/mount"
)

func TestPlanStage(t *testing.T) {
	layers := []layerRecord{{Kind: "path", Spec: []byte(`"/dev/sda"`)}}
	base := stageRequest{staging: "/staging", layers: layers}
	otherPath := base.withStaging("/other")
	restricted := base
	restricted.Options = []string{"noexec"}

	staged := &record{Staging: "/staging", Layers: layers, Staged: true, UUID: "uuid"}
	devices, expected := make([]Device, 1), identity{UUID: "uuid"}
	mounted := volumeState{record: staged, devices: devices, isMounted: true, isStaged: true}
	unused := volumeState{record: staged, devices: devices}
	broken := volumeState{record: staged, devices: devices, isMounted: true, healthErr: mount.ErrBroken}
	brokenAndPublished := broken
	brokenAndPublished.targets = []string{"/target"}

	for name, test := range map[string]struct {
		request stageRequest
		state   volumeState
		plan    stagePlan
		err     error
	}{
		"no record":                   {request: base},
		"mounted":                     {base, mounted, stagePlan{alreadyMounted: true, inUse: true}, nil},
		"mounted, other path":         {otherPath, mounted, stagePlan{}, ErrConflict},
		"mounted, other restrictions": {restricted, mounted, stagePlan{}, ErrConflict},
		"unused":                      {base, unused, stagePlan{neverFormat: true, expected: expected}, nil},
		"unused, other path":          {otherPath, unused, stagePlan{replaceRecord: true, neverFormat: true, expected: expected}, nil},
		"broken":                      {base, broken, stagePlan{removeBroken: true, neverFormat: true, expected: expected}, nil},
		"broken and published":        {base, brokenAndPublished, stagePlan{}, mount.ErrBroken},
	} {
		t.Run(name, func(t *testing.T) {
			plan, err := planStage(test.request, test.state)
			require.ErrorIs(t, err, test.err)
			require.Equal(t, test.plan, plan)
		})
	}
}
