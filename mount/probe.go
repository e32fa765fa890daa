package mount

import (
	"context"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/internal/ondisk/probe"
)

type (
	// Contents is what a probe found on a device.
	Contents = blockdock.Contents
	// Verdict is the outcome of a probe.
	Verdict = blockdock.Verdict
)

// The outcomes of a probe.
const (
	// Unknown means that the device could not be read. It comes with an error.
	Unknown = blockdock.Unknown
	// Blank means no signature, and zeros at both ends, at the backup superblocks, at samples throughout and in the
	// space that sparse storage has allocated. A device of up to 64 MiB is all zeros.
	Blank = blockdock.Blank
	// Occupied means anything else.
	Occupied = blockdock.Occupied
)

// Probe reads a device's own bytes, past every cache, and says what it holds.
func (s *System) Probe(ctx context.Context, device string) (Contents, error) {
	return s.withOpenDisk(ctx, "probe", device, func(ctx context.Context, disk blockdock.Disk) (Contents, error) {
		probed, err := probe.Disk(ctx, disk, false)
		return probed.Contents, err
	})
}
