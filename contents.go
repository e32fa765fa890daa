package blockdock

import (
	"fmt"
	"slices"
	"strings"
)

// Verdict is the outcome of a probe.
type Verdict int

// The outcomes of a probe.
const (
	Unknown Verdict = iota
	Blank
	Occupied
)

func (v Verdict) String() string {
	switch v {
	case Blank:
		return "blank"
	case Occupied:
		return "occupied"
	}
	return "unknown"
}

// Contents is what a probe found on a device.
type Contents struct {
	Verdict Verdict
	// Type is blkid's name for what occupies the device, such as "ext4", "crypto_LUKS" or "gpt". It is empty for
	// data without a signature. Conflicting signatures are joined by "+".
	Type string
	// UUID and Label are set for ext2, ext3, ext4, xfs and btrfs.
	UUID, Label string
	// Backup indicates that the filesystem's primary superblock is lost, and a backup was found at Offset.
	Backup bool
	// Offset is where data without a signature, or a backup, was found.
	Offset int64
	// Unfinished indicates that the device holds only an interrupted format by blockdock, which a retry will finish.
	Unfinished bool
	// Noise indicates that the data without a signature all looks random. Encrypted data does, and so does space that
	// was never written on some encrypted storage.
	Noise bool
}

// Mountable reports whether the device holds a complete ext2, ext3, ext4, xfs or btrfs and nothing else.
func (c Contents) Mountable() bool {
	return slices.Contains([]string{"ext2", "ext3", "ext4", "xfs", "btrfs"}, c.Type) && !c.Backup
}

func (c Contents) String() string {
	switch {
	case c.Verdict != Occupied:
		return c.Verdict.String()
	case c.Unfinished:
		return "an unfinished format"
	case c.Backup:
		return fmt.Sprintf("a damaged %s filesystem (a backup superblock is at offset %d)", c.Type, c.Offset)
	case c.Noise:
		return fmt.Sprintf("random-looking data without a known signature (at offset %d)", c.Offset)
	case c.Type == "":
		return fmt.Sprintf("data without a known signature (at offset %d)", c.Offset)
	case c.Type == "dos" || c.Type == "gpt":
		return "a " + c.Type + " partition table"
	case strings.Contains(c.Type, "+"):
		return "signatures that contradict each other (" + c.Type + ")"
	}
	return c.Type
}
