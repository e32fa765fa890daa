// Package probe decides from a device's own bytes whether it is blank, and what it holds if not.
package probe

import (
	"bytes"
	"context"
	"slices"
	"strings"
	"uuid"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/internal/errdefs"
	"github.com/blockdock/blockdock/internal/ondisk/blank"
	"github.com/blockdock/blockdock/internal/ondisk/superblock"
	"github.com/blockdock/blockdock/internal/task"
)

// Result is Contents with the details that formatting, checking and growing need.
type Result struct {
	blockdock.Contents
	// Filesystem is set if the contents are Mountable.
	Filesystem superblock.Filesystem
	// Markers holds the offset of each format marker, and PlannedUUID the UUID that they record.
	Markers     []int64
	PlannedUUID uuid.UUID
	// HasOnlyMarkers indicates that an Unfinished device is blank except for its markers.
	HasOnlyMarkers bool

	// fallbackCount is how many of Markers are not at blank.Markers.
	fallbackCount int
}

// Formattable reports whether formatting can destroy nothing.
func (s Result) Formattable() bool { return s.Verdict == blockdock.Blank || s.Unfinished }

// Disk probes an open device. With allowNoise, random-looking sectors count as blank too. After an error the verdict is
// Unknown.
func Disk(ctx context.Context, disk blockdock.Disk, allowNoise bool) (Result, error) {
	return runProbeStep(ctx, disk, func(result *Result) error {
		head, err := result.identify(disk)
		if err != nil || result.Verdict != blockdock.Unknown {
			return err
		}
		if err := result.readFallbackMarkers(disk); err != nil {
			return err
		}
		return result.scan(disk, head, allowNoise)
	})
}

// Identify is the first, fast stage of Disk. It leaves the verdict Unknown unless it finds a complete filesystem.
func Identify(ctx context.Context, disk blockdock.Disk) (Result, error) {
	return runProbeStep(ctx, disk, func(result *Result) error {
		_, err := result.identify(disk)
		return err
	})
}

func runProbeStep(ctx context.Context, disk blockdock.Disk, probe func(*Result) error) (result Result, err error) {
	if err := task.RunStep(ctx, "probe", func() error { return wrapReadError(disk, probe(&result)) }); err != nil {
		return Result{}, err
	}
	return result, nil
}

// Markers reads only the format markers.
func Markers(disk blockdock.Disk) (Result, error) {
	var result Result
	err := result.readMarkers(disk, nil, nil)
	if err == nil {
		err = result.readFallbackMarkers(disk)
	}
	return result, wrapReadError(disk, err)
}

func wrapReadError(disk blockdock.Disk, err error) error {
	if err == nil {
		return nil
	}
	return errdefs.Errorf(blockdock.ErrUnreadable, "cannot tell what %s holds, so it was left untouched: %w; check the disk's connection and retry", disk.Info().Path, err)
}

// readMarkers reads the markers. In the same batch it reads extraRanges, and passes their bytes to visit.
func (s *Result) readMarkers(disk blockdock.Disk, extraRanges []blockdock.Range, visit func([]byte)) error {
	ranges := extraRanges
	for _, offset := range blank.Markers(disk.Info().Size) {
		ranges = append(ranges, blockdock.Range{Offset: offset, Length: blank.BlockSize})
	}
	err := disk.Read(ranges, func(i int, data []byte) {
		if i < len(extraRanges) {
			visit(data)
		} else if id, found := superblock.ParseMarker(data, ranges[i].Offset); found {
			s.Markers, s.PlannedUUID = append(s.Markers, ranges[i].Offset), id
		}
	})
	slices.Sort(s.Markers)
	return err
}

// readFallbackMarkers must be called after readMarkers, whose UUID takes precedence.
func (s *Result) readFallbackMarkers(disk blockdock.Disk) error {
	return readBlocks(disk, toBlockRanges(blank.FallbackMarkers(disk.Info().Size)), func(block []byte, offset int64) {
		id, found := superblock.ParseMarker(block, offset)
		if !found || slices.Contains(s.Markers, offset) {
			return
		}
		if len(s.Markers) == 0 {
			s.PlannedUUID = id
		}
		s.Markers = append(s.Markers, offset)
		s.fallbackCount++
	})
}

// diskHead holds the signatures in the first bytes of a device.
type diskHead struct {
	filesystems []superblock.Filesystem
	// signature is one in the first two blocks, where no filesystem keeps a user's data.
	signature string
}

// identify detects the common case, a complete filesystem, in few reads. Otherwise it leaves the verdict Unknown.
func (s *Result) identify(disk blockdock.Disk) (head diskHead, err error) {
	size := disk.Info().Size
	err = s.readMarkers(disk, []blockdock.Range{{Length: min(size, superblock.HeadSize)}}, func(data []byte) {
		head = diskHead{superblock.Parse(data), superblock.Signature(data[:min(len(data), 2*int(blank.BlockSize))])}
	})
	complete := slices.DeleteFunc(slices.Clone(head.filesystems), func(f superblock.Filesystem) bool { return f.Unfinished })
	if err != nil || len(complete) == 0 {
		return head, err
	}
	f := complete[0]
	types := []string{head.signature}
	for _, f := range complete {
		types = append(types, f.Type)
	}
	// A RAID member or DRBD disk exposes its filesystem at the start, and must not be mounted by itself.
	if size-f.Size >= blank.BlockSize {
		container, err := readTailSignature(disk, f.Size)
		if err != nil {
			return head, err
		}
		if container != "" && container != "gpt" { // A stale backup table is harmless.
			types = []string{container}
		}
	}
	s.Contents = blockdock.Contents{Verdict: blockdock.Occupied, Type: strings.TrimPrefix(strings.Join(types, "+"), "+")}
	if s.Mountable() {
		s.Filesystem, s.UUID, s.Label = f, f.UUID.String(), f.Label
	}
	// Markers are cleared before the first mount, so these reads are skipped for a filesystem that has been mounted.
	if len(s.Markers) > 0 || f.NeverMounted {
		return head, s.readFallbackMarkers(disk)
	}
	return head, nil
}

func readTailSignature(disk blockdock.Disk, from int64) (string, error) {
	size := disk.Info().Size
	offset := (max(0, size-superblock.TailSize) + blank.BlockSize - 1) / blank.BlockSize * blank.BlockSize
	tail, err := ReadRange(disk, blockdock.Range{Offset: offset, Length: size - offset})
	return superblock.TailSignature(tail, size, from), err
}

// ReadSuperblock returns the filesystem that the kernel's driver for fsType would mount. Its Type is empty if there is none.
func ReadSuperblock(disk blockdock.Disk, fsType string) (superblock.Filesystem, error) {
	head, err := ReadRange(disk, blockdock.Range{Length: min(superblock.HeadSize, disk.Info().Size)})
	if err != nil {
		return superblock.Filesystem{}, err
	}
	for _, filesystem := range superblock.Parse(head) {
		if filesystem.Type == fsType || superblock.IsExt(filesystem.Type) && superblock.IsExt(fsType) {
			return filesystem, nil
		}
	}
	return superblock.Filesystem{}, nil
}

// ReadRange returns a copy of the bytes in r. It may return nil if they are all zero.
func ReadRange(disk blockdock.Disk, r blockdock.Range) (data []byte, err error) {
	err = disk.Read([]blockdock.Range{r}, func(_ int, chunk []byte) { data = bytes.Clone(chunk) })
	return data, err
}
