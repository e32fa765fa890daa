package luks

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/attach"
	"github.com/blockdock/blockdock/internal/ondisk/luksheader"
)

// geometry is the layout of the encrypted data on the lower device, in bytes.
type geometry struct{ offset, sectorSize, lowerSize int64 }

// dataSize returns the size of the mapping, which dm-crypt requires to be whole sectors.
func (g geometry) dataSize() int64 { return (g.lowerSize - g.offset) / g.sectorSize * g.sectorSize }
func (g geometry) isAligned() bool { return g.offset+g.dataSize() == g.lowerSize }

func (v volume) readGeometry() (g geometry, err error) {
	err = v.withDisk(v.lower, 0, func(disk blockdock.Disk) error {
		segment, err := luksheader.ReadSegment(disk)
		g = geometry{segment.Offset, max(segment.SectorSize, int64(disk.Info().SectorSize)), disk.Info().Size}
		return err
	})
	return g, err
}

// openWholeSectors opens a LUKS2 volume whose lower device ends in a partial sector. cryptsetup rejects such a device
// and has no size option for LUKS, so this loads the equivalent table without the partial sector.
func (v volume) openWholeSectors(ctx context.Context, key []byte, g geometry, allowDiscards bool) error {
	var (
		header   luksheader.Header
		metadata luksheader.Metadata
	)
	if err := v.withDisk(v.lower, 0, func(disk blockdock.Disk) (err error) {
		header, metadata, err = luksheader.ReadVerified(disk)
		return err
	}); err != nil {
		return err
	}
	segment := metadata.Segments["0"]
	if segment.Type != "crypt" || segment.Size != "dynamic" || segment.Integrity != nil || metadata.Config.Requirements != nil ||
		strings.ContainsFunc(segment.Encryption, func(r rune) bool { return r <= ' ' }) {
		return fmt.Errorf("the LUKS header of %s uses a feature that only cryptsetup can map", v.lower.Path)
	}
	volumeKey, err := v.readVolumeKey(ctx, key)
	if err != nil {
		return err
	}
	options := []string{"sector_size:" + strconv.FormatInt(segment.SectorSize, 10)}
	if allowDiscards || slices.Contains(metadata.Config.Flags, "allow-discards") {
		options = append(options, "allow_discards")
	}
	table := fmt.Appendf(nil, "0 %d crypt %s %s %d %s %d %d %s\n", g.dataSize()/sectorBytes, segment.Encryption, volumeKey, segment.IVTweak,
		v.lower.Number, segment.Offset/sectorBytes, len(options), strings.Join(options, " "))
	// cryptsetup recognizes its mappings by this UUID format.
	args := []string{"create", v.mapName, "--uuid=CRYPT-LUKS2-" + strings.ReplaceAll(header.UUID, "-", "") + "-" + v.mapName}
	if v.isReadOnly() {
		args = append(args, "--readonly")
	}
	return v.runTool(ctx, blockdock.Command{Name: "dmsetup", Args: args, Stdin: table, Secrets: []string{volumeKey}})
}

// readVolumeKey returns the key that encrypts the data, in hexadecimal.
func (v volume) readVolumeKey(ctx context.Context, key []byte) (string, error) {
	out, err := v.captureOutput(ctx, blockdock.Command{
		Name: "cryptsetup", Args: []string{"luksDump", "--batch-mode", "--dump-master-key", "--key-file=-", v.lower.Path}, Stdin: key,
	})
	if toolErr, ok := errors.AsType[*attach.ToolError](err); ok && len(out.Stdout) > 0 {
		toolErr.Message = strings.TrimSpace(string(out.Stderr)) // Standard output may hold the volume key.
	}
	if err != nil {
		return "", err
	}
	_, dump, _ := strings.Cut(string(out.Stdout), "MK dump:")
	digits := strings.Join(strings.Fields(dump), "")
	decoded, err := hex.DecodeString(digits)
	if err != nil || len(decoded) == 0 {
		return "", fmt.Errorf("cryptsetup luksDump %s printed no volume key", v.lower.Path)
	}
	return digits, nil
}
