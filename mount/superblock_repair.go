package mount

import (
	"context"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/internal/errdefs"
	"github.com/blockdock/blockdock/internal/ondisk/blank"
	"github.com/blockdock/blockdock/internal/ondisk/probe"
	"github.com/blockdock/blockdock/internal/ondisk/superblock"
)

// repairTornSuperblock repairs the superblock after e2fsck was killed. e2fsck rewrites the superblock a few bytes at a
// time and with -p tries no backup. This function changes nothing unless a backup confirms every field that describes
// the layout.
func (s *System) repairTornSuperblock(ctx context.Context, disk blockdock.Disk) error {
	readBlock := func(offset int64) ([]byte, error) {
		block, err := probe.ReadRange(disk, blockdock.Range{Offset: offset, Length: blank.BlockSize})
		if err != nil {
			return nil, errdefs.Errorf(ErrUnreadable, "cannot read a superblock: %w; check the disk's connection and retry", err)
		}
		return block, nil
	}
	first, err := readBlock(0)
	if err != nil {
		return err
	}
	offset := superblock.GetExtBackupOffset(first)
	start := offset / blank.BlockSize * blank.BlockSize
	if offset <= 0 || start+blank.BlockSize > disk.Info().Size {
		return nil
	}
	backup, err := readBlock(start)
	if err != nil || backup == nil || !superblock.RepairExtChecksum(first, backup[offset-start:]) {
		return err
	}
	s.config.Logger.WarnContext(ctx, "corrected the checksum of the superblock, and forced a full check", "device", disk.Info().Path)
	if err := disk.WriteAt(first, 0); err != nil {
		return errdefs.WithCode(blockdock.CodeUnavailable, err)
	}
	return errdefs.WithCode(blockdock.CodeUnavailable, disk.Sync())
}
