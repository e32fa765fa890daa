package attach

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/blockdock/blockdock/internal/errdefs"
	"github.com/blockdock/blockdock/internal/task"
)

// recordedDevice returns the device that a layer had in this boot, present or not. It is zero if there was none.
func (v *volume) recordedDevice(layer int) Device {
	if attachment := v.record.Layers[layer].Attachment; attachment != nil && v.record.Boot == v.currentBoot {
		return attachment.Device
	}
	return Device{}
}

// topDevice returns the recorded device of the top layer, which is the one that is mounted or published.
func (v *volume) topDevice() Device {
	if v.record == nil {
		return Device{}
	}
	return v.recordedDevice(len(v.record.Layers) - 1)
}

// listPresentDevices returns each layer's recorded device, or zero where that disk is no longer present.
func (v *volume) listPresentDevices() ([]Device, error) {
	if v.record == nil {
		return nil, nil
	}
	devices := make([]Device, len(v.record.Layers))
	for i := range devices {
		if device := v.recordedDevice(i); !device.Number.IsZero() {
			if current, err := v.sysfs.IsCurrent(device); err != nil {
				return nil, err
			} else if current {
				devices[i] = device
			}
		}
	}
	return devices, nil
}

func allPresent(devices []Device) bool {
	return len(devices) > 0 && !slices.Contains(devices, Device{})
}

// newSourceRequest builds the Request for a layer, given the devices that are present.
func (v *volume) newSourceRequest(layer int, devices []Device) Request {
	request := Request{ID: v.id, Secrets: v.secrets, ReadOnly: v.record.ReadOnly, NeverFormat: true, Device: devices[layer]}
	if layer > 0 {
		if lower := v.record.Layers[layer-1].Attachment; lower != nil {
			request.Lower = *lower
		}
		request.Lower.Device = devices[layer-1]
	}
	return request
}

// redactedError removes a secret that a Source has included in its error.
type redactedError struct {
	error
	message string
}

func (e redactedError) Error() string { return e.message }
func (e redactedError) Unwrap() error { return e.error }

// callSource runs one method of a Source as a step, and redacts secrets in its error.
func (v *volume) callSource(ctx context.Context, step string, source Source, method func() error) error {
	err := task.RunStep(ctx, step, method)
	if err == nil {
		return nil
	}
	const shortestSecret = 4 // Redacting a shorter string would garble the message.
	message := err.Error()
	for _, secret := range v.secrets {
		if secret = strings.TrimSpace(secret); len(secret) >= shortestSecret {
			message = errdefs.Redact(message, []string{secret})
		}
	}
	return redactedError{err, step + " the " + source.Kind() + " source: " + message}
}

// attachLayers attaches, records and claims each layer from the bottom up. The record must already name sources.
func (v *volume) attachLayers(ctx context.Context, request stageRequest, plan stagePlan, sources []Source) error {
	devices, err := v.listPresentDevices()
	if err != nil || plan.previous != nil && allPresent(devices) {
		return err
	}
	for i, source := range sources {
		sourceRequest := v.newSourceRequest(i, devices)
		sourceRequest.NeverFormat = request.neverFormat || plan.neverFormat || request.ReadOnly
		sourceRequest.Noise = request.format.Noise
		var attachment Attachment
		if err := v.callSource(ctx, "attach", source, func() (err error) {
			attachRequest := sourceRequest
			attachRequest.ReadOnly = sourceRequest.ReadOnly && !plan.attachWritable
			attachment, err = source.Attach(ctx, v.host, attachRequest)
			if err == nil && (attachment.Device.Number.IsZero() || attachment.Device.Path == "") {
				err = errors.New("Attachment.Device is empty; return a device from Host.Devices")
			}
			return err
		}); err != nil {
			return err
		}
		device := attachment.Device
		if known := devices[i]; !known.Number.IsZero() && known.Number != device.Number {
			return errdefs.Errorf(ErrConflict, "the volume is attached as %s, but its source now returns %s; unstage it first", known.Path, device.Path)
		}
		if plan.previous != nil && devices[i].Number.IsZero() {
			if err := verifySameDevice(plan.previous, i, device); err != nil {
				return errors.Join(err, v.detachMismatchedDevice(ctx, source, sourceRequest, attachment))
			}
		}
		devices[i], v.record.Layers[i].Attachment, v.record.Layers[i].FlushFailures = device, &attachment, 0
		if err := v.runInNamespace(ctx, func(ctx context.Context) error {
			if err := v.saveRecord(); err != nil {
				return err
			}
			return v.claimDevice(ctx, device)
		}); err != nil {
			return err
		}
	}
	return nil
}

// findLayerDevices returns the current device of each of sources. Entries are zero from the first Source that is not a
// Finder or finds none.
func (v *volume) findLayerDevices(ctx context.Context, sources []Source, known []Device) []Device {
	found := make([]Device, len(sources))
	for i, source := range sources {
		finder, ok := source.(Finder)
		if !ok {
			break
		}
		request := Request{ID: v.id, ReadOnly: v.record.ReadOnly, NeverFormat: true}
		if i < len(known) {
			request.Device = known[i]
		}
		if i > 0 {
			request.Lower.Device = found[i-1]
		}
		device, err := finder.Find(ctx, v.host, request)
		if err != nil {
			break
		}
		found[i] = device
	}
	return found
}
