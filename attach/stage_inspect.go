package attach

import (
	"context"
	"slices"

	"github.com/blockdock/blockdock/internal/task"
	"github.com/blockdock/blockdock/mount"
)

// volumeState describes a volume's record and what the kernel has of it. It is zero if there is no record.
type volumeState struct {
	// record is a copy, which later actions do not change.
	record *record
	// devices has each layer's device, or zero where that is absent.
	devices []Device
	// isMounted is true if the recorded staging path has a mount of this volume, healthy or not.
	isMounted bool
	// healthErr is why the volume is broken, or nil.
	healthErr error
	// isStaged is true if the volume is healthy and either mounted or, for raw block, attached.
	isStaged bool
	// targets lists the active publications. It is filled in only if isStaged is false.
	targets []string
	// requestedDevice is the device to which the request's Sources resolve now, or zero if that is unknown.
	requestedDevice Device
}

// inspectVolume reads the volume's state, and changes nothing.
func (v *volume) inspectVolume(ctx context.Context) (state volumeState, err error) {
	if v.record == nil {
		return state, nil
	}
	state.record = new(*v.record)
	state.record.Layers = slices.Clone(v.record.Layers)
	info, err := task.CallInNamespace(ctx, v.config.Namespace, func(ctx context.Context) (_ mount.Info, err error) {
		state.devices, err = v.listPresentDevices()
		if err != nil {
			return mount.Info{}, err
		}
		return v.mounts.Inspect(ctx, v.record.Staging)
	})
	if err != nil {
		return volumeState{}, err
	}
	isAttached := allPresent(state.devices)
	state.isMounted = v.isVolumeMount(info)
	if state.isMounted && !isAttached { // Another disk may have reused the device number.
		foreign, err := v.isForeignMount(info)
		if err != nil {
			return volumeState{}, err
		}
		state.isMounted = !foreign
	}
	if !state.isMounted {
		info = mount.Info{}
	}
	state.healthErr = v.diagnoseMount(info, v.record.Staged && v.record.isWritable(), state.devices)
	state.isStaged = state.healthErr == nil && (state.isMounted || v.record.Block && v.record.Staged && isAttached)
	if state.isStaged {
		return state, nil
	}
	active, err := v.listActivePublications(ctx, "")
	state.targets = listTargets(active)
	return state, err
}

// inspectForStage is inspectVolume, and also resolves the request's Sources if the volume is attached and healthy.
func (v *volume) inspectForStage(ctx context.Context, request stageRequest) (volumeState, error) {
	state, err := v.inspectVolume(ctx)
	if err == nil && state.healthErr == nil && allPresent(state.devices) {
		found := v.findLayerDevices(ctx, request.sources, state.devices)
		state.requestedDevice = found[len(found)-1]
	}
	return state, err
}
