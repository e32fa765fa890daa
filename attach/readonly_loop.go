package attach

import (
	"context"
	"errors"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/internal/blockdev/loops"
	"github.com/blockdock/blockdock/internal/errdefs"
	"github.com/blockdock/blockdock/internal/validate"
)

// A read-only bind does not stop writes to a device node, and write-protecting the device would stop every user's.
// So the read-only publications of a raw volume share a read-only loop device over it.

func (v *volume) readOnlyLoopTag() string { return "blockdock ro " + validate.Digest(v.recordFile) }

// findReadOnlyLoop returns the volume's read-only loop device, or zero if it has none.
func (v *volume) findReadOnlyLoop(ctx context.Context) (Device, error) {
	recorded := v.record.ReadOnlyLoop
	switch {
	case recorded == nil || v.record.Boot != v.currentBoot:
		return Device{}, nil
	case recorded.Number.IsZero():
		device, _, err := loops.Find(ctx, v.config.Namespace, func(status blockdock.LoopStatus) bool { return status.Tag == v.readOnlyLoopTag() })
		if errors.Is(err, ErrNotFound) {
			err = nil
		}
		return device, err
	}
	if current, err := v.sysfs.IsCurrent(*recorded); !current {
		return Device{}, err
	}
	return *recorded, nil
}

// attachReadOnlyLoop returns the device node of the read-only loop device, which it attaches if necessary.
func (v *volume) attachReadOnlyLoop(ctx context.Context) (string, error) {
	device, err := v.findReadOnlyLoop(ctx)
	if err != nil {
		return "", err
	}
	if !device.Number.IsZero() {
		// A loop device with a deferred detach would disappear under the new publication.
		if status, err := v.backend.LoopStatus(device.Path); err != nil || status.AutoClear {
			if err := loops.Detach(ctx, v.backend, device); err != nil {
				return "", err
			}
			device = Device{}
		}
	}
	v.record.ReadOnlyLoop = &device
	if device.Number.IsZero() {
		if err := v.saveRecord(); err != nil {
			return "", err
		}
		disk, err := v.backend.AttachLoop(blockdock.LoopRequest{Backing: v.topDevice().Path, Tag: v.readOnlyLoopTag(), ReadOnly: true})
		if err != nil {
			return "", err
		}
		defer disk.Close()
		if device, err = v.sysfs.Describe(disk.Info().Number); err != nil {
			return "", err
		}
	}
	return device.Path, v.saveRecord()
}

func (v *volume) detachReadOnlyLoop(ctx context.Context) error {
	device, err := v.findReadOnlyLoop(ctx)
	if err != nil || device.Number.IsZero() {
		return err
	}
	return loops.Detach(ctx, v.backend, device)
}

// checkCacheCoherence refuses a raw publication that would let a reader see stale data. The read-only loop device
// has its own page cache, which no write invalidates and which lasts while any reader has it open. So a buffered
// reader shares a writable volume only with other buffered readers.
func (v *volume) checkCacheCoherence(requested publicationRecord, others []publicationRecord) error {
	if !v.record.Block || !v.record.isWritable() {
		return nil
	}
	isBuffered := func(p publicationRecord) bool { return p.ReadOnly && !p.DirectIO }
	for _, other := range others {
		if isBuffered(other) != isBuffered(requested) {
			return errdefs.Errorf(ErrPublished, "the raw volume is published at %s, and a read-only target without DirectIO would serve stale cached data "+
				"beside a writer; unpublish that target, or set DirectIO on each read-only target if its readers use O_DIRECT", other.Target)
		}
	}
	return nil
}
