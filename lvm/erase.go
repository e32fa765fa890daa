package lvm

import (
	"context"
	"errors"
	"time"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/internal/errdefs"
	"github.com/blockdock/blockdock/internal/ondisk/blank"
	"github.com/blockdock/blockdock/internal/task"
)

const (
	// eraseChunkSize is the size of one zeroing request, which cannot be interrupted.
	eraseChunkSize = 256 * mib
	// checkpointInterval bounds the work that an erase must repeat after a crash.
	checkpointInterval = 30 * time.Second

	writeExclusive = blockdock.DiskWrite | blockdock.DiskExclusive
)

// Erase zeroes an entire block device, with the device's offload if it has one. It fails with ErrBusy if the device is
// mounted or held by another device. If ctx ends first, the erase continues and a retry waits for it.
func Erase(ctx context.Context, device string, config Config) error {
	h, err := NewHost(config)
	if err != nil {
		return err
	}
	return h.withDeviceLock(ctx, "erase", device, func(ctx context.Context, target blockdock.Device) error {
		disk, err := h.openDevice(ctx, target, writeExclusive)
		if err != nil {
			return err
		}
		return errors.Join(h.zeroFrom(disk, target.Path, 0, nil), disk.Close())
	})
}

// zeroFrom zeroes disk from offset to its end. Every checkpointInterval it syncs, and passes the durable offset to
// checkpoint.
func (h *Host) zeroFrom(disk blockdock.Disk, subject string, offset int64, checkpoint func(int64) error) error {
	size, lastCheckpoint := disk.Info().Size, time.Now()
	for offset = offset / blank.BlockSize * blank.BlockSize; offset < size; {
		chunk := blockdock.Range{Offset: offset, Length: min(eraseChunkSize, size-offset)}
		if err := disk.Zero(chunk); err != nil {
			return err
		}
		offset = chunk.End()
		h.config.Progress(Progress{Work: "erase", Subject: subject, Done: offset, Total: size})
		if checkpoint != nil && time.Since(lastCheckpoint) >= checkpointInterval {
			if err := disk.Sync(); err != nil {
				return err
			}
			if err := checkpoint(offset); err != nil {
				return err
			}
			lastCheckpoint = time.Now()
		}
	}
	return disk.Sync()
}

// zeroBlankRanges zeroes the ranges of the blank check at or after the offset from.
func zeroBlankRanges(ctx context.Context, disk blockdock.Disk, from int64) error {
	return task.RunStep(ctx, "wipe", func() error {
		ranges := blank.Ranges(disk.Info().Size)
		if from > 0 {
			ranges = blank.GainedRanges(from, disk.Info().Size)
		}
		for _, r := range ranges {
			if start := max(r.Offset, from); start < r.End() {
				if err := disk.Zero(blockdock.Range{Offset: start, Length: r.End() - start}); err != nil {
					return err
				}
			}
		}
		return disk.Sync()
	})
}

// isDiskBlank reports whether a device of the given size would pass the blank check.
func isDiskBlank(disk blockdock.Disk, size int64) (bool, error) {
	zero := true
	if err := disk.Read(blank.Ranges(size), func(_ int, data []byte) { zero = zero && blank.IsZero(data) }); err != nil {
		return false, errdefs.Errorf(ErrUnreadable, "cannot determine whether %s is blank: %w", disk.Info().Path, err)
	}
	return zero, nil
}
