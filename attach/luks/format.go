package luks

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"
	"uuid"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/attach"
	"github.com/blockdock/blockdock/internal/errdefs"
	"github.com/blockdock/blockdock/internal/ondisk/blank"
	"github.com/blockdock/blockdock/internal/ondisk/formatmarker"
	"github.com/blockdock/blockdock/internal/ondisk/luksheader"
	"github.com/blockdock/blockdock/internal/ondisk/probe"
	"github.com/blockdock/blockdock/internal/ondisk/superblock"
	"github.com/blockdock/blockdock/internal/task"
	"github.com/blockdock/blockdock/mount"
)

const (
	// markerOffset is the offset of the format marker: the first block that luksFormat does not write.
	markerOffset = HeaderSize
	minimumSize  = HeaderSize + 1<<20
	sectorBytes  = 512
	// maxSectorSize is the largest encryption sector of LUKS2.
	maxSectorSize = 4096
)

// formatState is the LUKS header and format marker of the lower device.
type formatState struct {
	header luksheader.Header
	// hasMarker means that a luksFormat with plannedUUID has started and not been completed.
	hasMarker   bool
	plannedUUID uuid.UUID
}

func readFormatState(disk blockdock.Disk) (s formatState, err error) {
	s.header, err = luksheader.Read(disk, 0)
	if err == nil && disk.Info().Size >= minimumSize {
		err = disk.Read([]blockdock.Range{{Offset: markerOffset, Length: blank.BlockSize}}, func(_ int, block []byte) {
			s.plannedUUID, s.hasMarker = superblock.ParseMarker(block, markerOffset)
		})
	}
	if err != nil {
		err = errdefs.Errorf(blockdock.ErrUnreadable, "read the LUKS header and format marker of %s (the device was not modified): %w", disk.Info().Path, err)
	}
	return s, err
}

// formatIfBlank formats the lower device if it is blank. On success, the device has a LUKS header.
func (e Encrypted) formatIfBlank(ctx context.Context, v volume, key []byte) error {
	return v.withDisk(v.lower, 0, func(disk blockdock.Disk) error {
		if needed, _, err := v.needsHeader(ctx, disk); err != nil || !needed {
			return err
		}
		return v.withDisk(v.lower, blockdock.DiskWrite, func(disk blockdock.Disk) error {
			return formatmarker.WithLock(ctx, disk, v.requireUnclaimed, func(ctx context.Context, writer *formatmarker.Writer) error {
				// The previous holder of the lock may have formatted the device.
				needed, s, err := v.needsHeader(ctx, disk)
				if err != nil || !needed {
					return err
				}
				return task.RunStep(ctx, "encrypt", func() error { return e.formatDevice(ctx, v, writer, s, key) })
			})
		})
	})
}

// needsHeader returns true for a device that may be formatted, false for one with a LUKS header, and otherwise an
// error.
func (v volume) needsHeader(ctx context.Context, disk blockdock.Disk) (bool, formatState, error) {
	s, err := readFormatState(disk)
	if err != nil || s.header.Version != 0 && !s.hasMarker {
		return false, s, err
	}
	if s.hasMarker {
		if disk, err = maskInterruptedFormat(disk, s.plannedUUID); err != nil {
			return false, s, err
		}
	}
	result, err := probe.Disk(ctx, disk, v.allowsNoise())
	switch info := disk.Info(); {
	case err != nil:
	case result.Verdict != blockdock.Blank && (s.header.Version != 0 || result.Type == "crypto_LUKS"):
	case result.Verdict != blockdock.Blank:
		err = &mount.OccupiedError{Device: info.Path, Contents: result.Contents, Wanted: "a LUKS header"}
	case v.request.NeverFormat || v.request.ReadOnly || info.ReadOnly:
		err = errdefs.Errorf(mount.ErrNoFilesystem, "%s is blank, but is read-only or has NeverFormat set; check that this is the right disk", info.Path)
	case info.Size < minimumSize:
		err = errdefs.Errorf(mount.ErrTooSmall, "%s has %d bytes, but LUKS needs at least %d; increase the volume size", info.Path, info.Size, minimumSize)
	default:
		return true, s, nil
	}
	return false, s, err
}

// allowsNoise reports whether random bytes on the lower device may be treated as unwritten space.
func (v volume) allowsNoise() bool { return v.request.Noise || v.request.Lower.Noise }

// maskInterruptedFormat masks what a killed luksFormat leaves: the marker, headers with plannedUUID, and random bytes
// in the key slot area. All other data stays visible, since a host that ignores the marker may have used the device.
func maskInterruptedFormat(disk blockdock.Disk, plannedUUID uuid.UUID) (blockdock.Disk, error) {
	var isPlannedHeader [2]bool
	for i := range isPlannedHeader {
		header, err := luksheader.Read(disk, int64(i)*luksheader.Size)
		if err != nil {
			return nil, err
		}
		isPlannedHeader[i] = header.UUID == plannedUUID.String()
	}
	return maskedDisk{disk, func(offset int64, data []byte) bool {
		if headerIndex := offset / luksheader.Size; headerIndex < int64(len(isPlannedHeader)) {
			return isPlannedHeader[headerIndex]
		}
		return isMarker(offset, data) || offset < HeaderSize && superblock.IsNoise(data)
	}}, nil
}

func isMarker(offset int64, _ []byte) bool {
	return offset >= markerOffset && offset < markerOffset+blank.BlockSize
}

func (e Encrypted) formatDevice(ctx context.Context, v volume, writer *formatmarker.Writer, s formatState, key []byte) error {
	if !s.hasMarker { // A retry keeps the UUID, which identifies what earlier attempts wrote.
		s.plannedUUID = uuid.NewV4()
	}
	disk, offsets := writer.Disk(), []int64{markerOffset}
	runTool := func() error { return e.writeHeader(ctx, v, disk.Info(), s.plannedUUID, key) }
	return writer.Format(offsets, s.plannedUUID, runTool, func(formatErr error) []int64 {
		if formatErr != nil { // If anything was written, the retry needs the marker.
			if result, _ := probe.Disk(ctx, maskedDisk{disk, isMarker}, v.allowsNoise()); result.Verdict != blockdock.Blank {
				return nil
			}
		}
		return offsets
	})
}

func (e Encrypted) writeHeader(ctx context.Context, v volume, lower blockdock.DiskInfo, id uuid.UUID, key []byte) error {
	// A sector larger than the disk's could be torn by a power failure. A volume with either size opens on a disk with
	// the other.
	sectorSize := int64(min(lower.SectorSize, maxSectorSize))
	if lower.Size%sectorSize != 0 { // luksFormat rejects a partial last sector.
		sectorSize = sectorBytes
	}
	runFormat := func(pbkdfArgs ...string) error {
		return v.runCryptsetup(ctx, key, slices.Concat([]string{
			"luksFormat", "--batch-mode", "--type=luks2", "--key-file=-", "--cipher=aes-xts-plain64", "--key-size=512",
			"--uuid=" + id.String(), "--subsystem=" + labelNew, "--offset=" + strconv.Itoa(HeaderSize/sectorBytes),
			"--sector-size=" + strconv.FormatInt(sectorSize, 10),
		}, pbkdfArgs, []string{v.lower.Path})...)
	}
	if e.RandomKey {
		return runFormat("--pbkdf=pbkdf2", "--pbkdf-force-iterations=1000")
	}
	// A fixed cost avoids cryptsetup's benchmark and its default of 1 GiB, which gets a driver's pod OOM-killed.
	err := runFormat("--pbkdf=argon2id", "--pbkdf-memory=65536", "--pbkdf-force-iterations=4")
	// FIPS mode depends on cryptsetup's crypto library as well as the kernel, so it is detected from the error.
	if toolErr, ok := errors.AsType[*attach.ToolError](err); ok && strings.Contains(toolErr.Message, "FIPS") {
		return runFormat("--pbkdf=pbkdf2", "--hash=sha256", "--pbkdf-force-iterations=600000")
	}
	return err
}

// maskedDisk is a disk on which some sectors read as zeros.
type maskedDisk struct {
	blockdock.Disk
	isMasked func(offset int64, sector []byte) bool
}

func (m maskedDisk) Read(ranges []blockdock.Range, visit func(int, []byte)) error {
	return m.Disk.Read(ranges, func(i int, data []byte) {
		data = bytes.Clone(data)
		offset := ranges[i].Offset
		for part := range slices.Chunk(data, sectorBytes) {
			if !blank.IsZero(part) && m.isMasked(offset, part) {
				clear(part)
			}
			offset += sectorBytes
		}
		visit(i, data)
	})
}
