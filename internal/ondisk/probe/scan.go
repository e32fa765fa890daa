package probe

import (
	"errors"
	"math"
	"slices"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/internal/ondisk/blank"
	"github.com/blockdock/blockdock/internal/ondisk/superblock"
)

const (
	sectorSize = 512
	// maxReadSize bounds one read, so that the large ranges at both ends are read in parallel too.
	maxReadSize = 128 << 10
	// signatureRegionSize is the size of the region at the start of a device that is searched for signatures.
	signatureRegionSize = 1 << 20
	// bootRegionSize is the start of a device, which each mkfs leaves zero or fills with its superblock.
	bootRegionSize = 1024
	noOffset       = math.MaxInt64
)

// scanFindings holds what a scan found. Each offset is the lowest of its kind.
type scanFindings struct {
	noiseOffset, dataOffset, backupOffset int64
	backup                                superblock.Filesystem
}

// scan reads every range that must be blank, and sets the verdict for a device without a complete filesystem.
func (s *Result) scan(disk blockdock.Disk, head diskHead, allowNoise bool) error {
	size := disk.Info().Size
	findings := scanFindings{noiseOffset: noOffset, dataOffset: noOffset, backupOffset: noOffset}
	scanRanges := func(ranges []blockdock.Range, mustBeBlank bool) error {
		return readBlocks(disk, ranges, func(block []byte, offset int64) {
			if !slices.Contains(s.Markers, offset) {
				s.classifyBlock(&findings, block, offset, mustBeBlank)
			}
		})
	}
	samples := blank.Samples(size)
	// This comes first, because a preallocated file reports whatever has been read into its cache as data.
	remaining, allocationErr := listRemainingRanges(disk, 0, samples, blank.Ranges(size))
	// Where xfs keeps its backup depends on the size, so those blocks need not be zero: only a superblock counts.
	if err := scanRanges(toBlockRanges(superblock.XFSBackups(size)), false); err != nil {
		return err
	}
	if err := scanRanges(samples, true); err != nil {
		return err
	}
	signature := ""
	if min(findings.noiseOffset, findings.dataOffset) != noOffset {
		var err error
		if signature, err = findSignature(disk); err != nil {
			return err
		}
	}
	s.Contents = s.decideContents(findings, head, signature, allowNoise)
	if s.Formattable() {
		if allocationErr != nil {
			return allocationErr
		}
		if err := scanRanges(remaining, true); err != nil {
			return err
		}
		s.Contents = s.decideContents(findings, head, signature, allowNoise)
	}
	s.HasOnlyMarkers = s.Unfinished && findings.dataOffset == noOffset
	return nil
}

// listRemainingRanges returns what must be blank at or after from, apart from samples: the allocated space, or
// required on storage that does not report its allocation.
func listRemainingRanges(disk blockdock.Disk, from int64, samples, required []blockdock.Range) ([]blockdock.Range, error) {
	allocation, err := disk.Allocation(from)
	if err == nil {
		required = blank.AllocatedRanges(allocation, disk.Info().Size)
	} else if !errors.Is(err, errors.ErrUnsupported) {
		return nil, err
	}
	return blank.Subtract(required, samples), nil
}

func toBlockRanges(offsets []int64) (ranges []blockdock.Range) {
	for _, offset := range offsets {
		ranges = append(ranges, blockdock.Range{Offset: offset, Length: blank.BlockSize})
	}
	return ranges
}

// readBlocks calls visit with each block in ranges that is not all zeros.
func readBlocks(disk blockdock.Disk, ranges []blockdock.Range, visit func(block []byte, offset int64)) error {
	var chunks []blockdock.Range
	for _, r := range ranges {
		for offset := r.Offset; offset < r.End(); offset += maxReadSize {
			chunks = append(chunks, blockdock.Range{Offset: offset, Length: min(maxReadSize, r.End()-offset)})
		}
	}
	if len(chunks) == 0 {
		return nil
	}
	return disk.Read(chunks, func(i int, data []byte) {
		offset := chunks[i].Offset
		for block := range slices.Chunk(data, int(blank.BlockSize)) {
			if !blank.IsZero(block) {
				visit(block, offset)
			}
			offset += blank.BlockSize
		}
	})
}

func (s *Result) classifyBlock(findings *scanFindings, block []byte, offset int64, mustBeBlank bool) {
	if f, found := superblock.ParseBackup(block); found && offset > 0 && offset < findings.backupOffset && !s.matchesMarkers(f) {
		findings.backup, findings.backupOffset = f, offset
	}
	for data := range slices.Chunk(block, sectorSize) {
		switch {
		case !mustBeBlank || blank.IsZero(data):
		case superblock.IsNoise(data):
			findings.noiseOffset = min(findings.noiseOffset, offset)
		default:
			findings.dataOffset = min(findings.dataOffset, offset)
		}
		offset += sectorSize
	}
}

// matchesMarkers reports whether a superblock was written by the format that the markers record. mkfs.btrfs is not
// given the UUID, but flags each of its superblocks as temporary. A fallback marker alone matches no superblock: only
// the first mount clears it, so it may remain after the format has finished.
func (s *Result) matchesMarkers(f superblock.Filesystem) bool {
	return len(s.Markers) > s.fallbackCount && (f.UUID == s.PlannedUUID || f.Type == "btrfs" && f.Unfinished)
}

func findSignature(disk blockdock.Disk) (string, error) {
	head, err := ReadRange(disk, blockdock.Range{Length: min(disk.Info().Size, signatureRegionSize)})
	if signature := superblock.Signature(head); signature != "" || err != nil {
		return signature, err
	}
	return readTailSignature(disk, 0)
}

// decideContents accepts a marker only if the other findings are consistent with it, since a node that ignores markers
// may have written to the device: mkfs writes no foreign signature, no noise, and nothing but its superblock in the
// boot region.
func (s *Result) decideContents(findings scanFindings, head diskHead, signature string, allowNoise bool) blockdock.Contents {
	foreign := slices.IndexFunc(head.filesystems, func(f superblock.Filesystem) bool { return !s.matchesMarkers(f) })
	startsWithPlannedXFS := slices.ContainsFunc(head.filesystems, func(f superblock.Filesystem) bool { return f.Type == "xfs" })
	switch {
	case signature != "":
		return blockdock.Contents{Verdict: blockdock.Occupied, Type: signature}
	case foreign >= 0:
		return blockdock.Contents{Verdict: blockdock.Occupied, Type: "unfinished " + head.filesystems[foreign].Type}
	case findings.backupOffset != noOffset:
		f := findings.backup
		return blockdock.Contents{Verdict: blockdock.Occupied, Type: f.Type, UUID: f.UUID.String(), Label: f.Label, Backup: true, Offset: findings.backupOffset}
	case findings.noiseOffset != noOffset && !allowNoise:
		return blockdock.Contents{Verdict: blockdock.Occupied, Offset: min(findings.noiseOffset, findings.dataOffset), Noise: findings.dataOffset == noOffset}
	case len(s.Markers) > 0 && (findings.dataOffset >= bootRegionSize || startsWithPlannedXFS):
		return blockdock.Contents{Verdict: blockdock.Occupied, Unfinished: true}
	case findings.dataOffset != noOffset:
		return blockdock.Contents{Verdict: blockdock.Occupied, Offset: findings.dataOffset}
	}
	return blockdock.Contents{Verdict: blockdock.Blank}
}
