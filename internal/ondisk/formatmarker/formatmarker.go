// Package formatmarker implements the protocol that makes an interrupted mkfs or luksFormat safe to retry:
//
//  1. Lock the disk.
//  2. Check that no mount or stacked device claims it.
//  3. Write the markers, which record the UUID of the new filesystem or header, and sync.
//  4. Run the tool.
//  5. Clear the markers, and sync.
//
// Package superblock defines a marker's bytes, and package probe decides what a marker permits.
package formatmarker

import (
	"context"
	"errors"
	"uuid"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/internal/errdefs"
	"github.com/blockdock/blockdock/internal/ondisk/blank"
	"github.com/blockdock/blockdock/internal/ondisk/superblock"
	"github.com/blockdock/blockdock/internal/sys"
	"github.com/blockdock/blockdock/internal/task/lock"
)

// Writer writes and clears the markers of a locked disk. It writes nothing until the disk is known to be unclaimed.
type Writer struct {
	disk           blockdock.Disk
	checkUnclaimed func() error
	isUnclaimed    bool
}

// WithLock calls change while it holds the advisory lock of disk, which must be open for writing. Tools that run under
// change's context inherit the lock. change must probe the disk again, since the previous holder may have formatted it.
//
// checkUnclaimed must fail if the disk is claimed, as an open with blockdock.DiskUnclaimed does.
func WithLock(ctx context.Context, disk blockdock.Disk, checkUnclaimed func() error, change func(context.Context, *Writer) error) error {
	held, err := lock.Wait(ctx, "device "+disk.Info().Path, disk.TryLock)
	if err != nil {
		return err
	}
	defer held.Unlock()
	return change(sys.WithLock(ctx, held), &Writer{disk: disk, checkUnclaimed: checkUnclaimed})
}

// Disk returns the locked disk.
func (w *Writer) Disk() blockdock.Disk { return w.disk }

// RequireUnclaimed calls checkUnclaimed, unless that has already succeeded. Format and Clear call it too.
func (w *Writer) RequireUnclaimed() error {
	if w.isUnclaimed {
		return nil
	}
	err := w.checkUnclaimed()
	w.isUnclaimed = err == nil
	return err
}

// Format writes a marker for id at each of offsets, calls runTool, and clears the markers that listObsolete returns. A retry
// must pass the id of the existing markers, which identifies what earlier attempts wrote.
//
// listObsolete receives the error so far. After a failure it must return nothing unless the disk is blank apart from
// its markers, since the retry needs them. It must never return a marker that the tool has overwritten.
func (w *Writer) Format(offsets []int64, id uuid.UUID, runTool func() error, listObsolete func(formatErr error) []int64) error {
	if err := w.RequireUnclaimed(); err != nil {
		return err
	}
	err := w.writeBlocks(offsets, func(offset int64) []byte { return superblock.Marker(id, offset) })
	if err == nil {
		err = runTool()
	}
	return errors.Join(err, w.Clear(listObsolete(err)))
}

// Clear zeroes the block at each of offsets, and syncs.
func (w *Writer) Clear(offsets []int64) error {
	return w.writeBlocks(offsets, func(int64) []byte { return make([]byte, blank.BlockSize) })
}

func (w *Writer) writeBlocks(offsets []int64, buildBlock func(offset int64) []byte) error {
	if len(offsets) == 0 {
		return nil
	}
	if err := w.RequireUnclaimed(); err != nil {
		return err
	}
	for _, offset := range offsets {
		if err := w.disk.WriteAt(buildBlock(offset), offset); err != nil {
			return errdefs.WithCode(blockdock.CodeUnavailable, err)
		}
	}
	return errdefs.WithCode(blockdock.CodeUnavailable, w.disk.Sync())
}
