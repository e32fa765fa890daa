package attach

import (
	"fmt"
	"strings"

	"github.com/blockdock/blockdock/internal/errdefs"
)

// The functions of this file are pure: they make no system call and change no record.

// stagePlan lists the actions that stage a volume, and their constraints. The zero value attaches and mounts a volume
// that has no record.
type stagePlan struct {
	// alreadyMounted means that only the recorded options and the fsGroup remain to be applied.
	alreadyMounted bool
	// removeBroken unmounts and detaches a broken volume first.
	removeBroken bool
	// replaceRecord detaches an unused volume whose record differs from the request, and starts a new record.
	replaceRecord bool
	// inUse means that the volume is staged or published, so a failure must not detach it.
	inUse bool
	// useRecordedSources ignores the request's Sources: the Source that attached a device must also detach it.
	useRecordedSources bool
	// neverFormat forbids a format even if the request allows one.
	neverFormat bool
	// expected is the identity that the device must match, from the record of an earlier Stage.
	expected identity
	// previous is set when Publish stages again. Each device must then be provably the one that it names.
	previous *record
	// attachWritable attaches a reader's devices writable, to replay a journal in place.
	attachWritable bool
}

// planStage decides how to satisfy request. It fails if the volume is in use, and is broken or differs from request.
func planStage(request stageRequest, state volumeState) (stagePlan, error) {
	recorded := state.record
	if recorded == nil {
		return stagePlan{}, nil
	}
	if err := checkReplaceable(state); err != nil {
		return stagePlan{}, err
	}
	difference := describeDifference(request, state)
	specsDiffer := !equalSpecs(recorded.Layers, request.layers)
	if !state.isStaged && len(state.targets) == 0 {
		expected := recorded.expectedIdentity(request.layers)
		return stagePlan{
			removeBroken:  state.healthErr != nil,
			replaceRecord: difference != "" || specsDiffer,
			neverFormat:   expected.UUID != "" || request.Block && expected.DeviceID != "",
			expected:      expected,
		}, nil
	}

	if difference != "" {
		return stagePlan{}, errdefs.Errorf(ErrConflict, "the volume is already staged %s; unstage it first", difference)
	}
	plan := stagePlan{inUse: true, useRecordedSources: specsDiffer}
	if state.isMounted && recorded.Staged {
		if err := recorded.checkRestrictions(request); err != nil {
			return stagePlan{}, err
		}
		plan.alreadyMounted = recorded.isFilesystemReady(request.FSType)
	}
	return plan, nil
}

// planRestage decides how Publish stages a volume that has a record and is no longer staged.
func planRestage(state volumeState) (stagePlan, error) {
	plan := stagePlan{removeBroken: state.healthErr != nil, inUse: true, useRecordedSources: true, neverFormat: true, previous: state.record}
	return plan, checkReplaceable(state)
}

// checkReplaceable fails for a broken volume that is still published.
func checkReplaceable(state volumeState) error {
	if state.healthErr == nil || len(state.targets) == 0 {
		return nil
	}
	return fmt.Errorf("%w; the volume is still published at %s: restart those pods", state.healthErr, strings.Join(state.targets, ", "))
}

// describeDifference returns how the recorded volume differs from request, or "".
func describeDifference(request stageRequest, state volumeState) string {
	recorded, top := state.record, state.devices[len(state.devices)-1]
	isSameDevice := equalSpecs(recorded.Layers, request.layers)
	if !state.requestedDevice.Number.IsZero() {
		isSameDevice = state.requestedDevice.Number == top.Number
	}
	switch {
	case recorded.Direct && !request.direct:
		return "by Mount"
	case recorded.Staging != request.staging || recorded.Direct != request.direct:
		return "at " + recorded.Staging
	case recorded.Block != request.Block:
		return "as " + describeAccessType(recorded.Block)
	case recorded.ReadOnly != request.ReadOnly:
		return describeReadOnly(recorded.ReadOnly)
	case !isSameDevice:
		return "from another device, " + top.Path
	}
	return ""
}

// isFilesystemReady reports whether the recorded filesystem needs no growth and satisfies a request for fsType.
func (r *record) isFilesystemReady(fsType string) bool {
	return r.GrowError == "" && (fsType == "" || fsType == r.FSType)
}

func describeAccessType(block bool) string {
	if block {
		return "raw block"
	}
	return "a filesystem"
}

func describeReadOnly(readOnly bool) string {
	if readOnly {
		return "read-only"
	}
	return "writable"
}
