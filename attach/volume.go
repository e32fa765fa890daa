package attach

import (
	"cmp"
	"strings"
	"unicode/utf8"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/internal/errdefs"
	"github.com/blockdock/blockdock/internal/mountopt"
	"github.com/blockdock/blockdock/internal/sys"
	"github.com/blockdock/blockdock/internal/validate"
	"github.com/blockdock/blockdock/mount"
)

// Volume describes a volume to stage.
type Volume struct {
	// ID is any string of at most 1024 bytes that names the volume on this node.
	ID     string
	Source Source
	// Block makes the volume a raw device, for which the fields about filesystems are ignored.
	Block  bool
	Access Access
	// Secrets go to the Source.
	Secrets Secrets
	// ReadOnlyTarget is CSI's readonly flag, for Mount alone. Unlike a reader-only mode or "ro", it leaves the volume
	// itself writable, so that a writer can come later.
	ReadOnlyTarget bool
	// DirectIO is Publication.DirectIO, for Mount alone.
	DirectIO bool

	// FSType is ext2, ext3, ext4, xfs or btrfs. Empty accepts any of them, and formats a blank device as ext4.
	FSType string
	// Options are mount options. With "ro", the volume is treated as reader-only.
	Options []string
	// Format applies if the device is blank, and its Noise also to the device below a Layer. With NeverFormat, a blank
	// device is an error: set it for a volume that must already hold data.
	Format      mount.FormatOptions
	NeverFormat bool
	Check       mount.CheckPolicy
	// FSGroup, if set, becomes the group of the volume's files. mount.ParseGroup reads it from CSI's volume_mount_group.
	FSGroup *mount.Group
}

// Publication describes one use of a staged volume.
type Publication struct {
	ID string
	// Staging is the path that the volume was staged at.
	Staging string
	// Target is created, as a directory or for Block as a file. Its parent must exist.
	Target   string
	Block    bool
	ReadOnly bool
	// DirectIO states that the users of a read-only raw target open it with O_DIRECT. Such a target has a page cache
	// of its own, so without DirectIO it cannot share the volume with a writer on this node (ErrPublished).
	DirectIO bool
	// Options add restrictions such as "noexec". The filesystem's own must be among those of Stage.
	Options []string
	FSGroup *mount.Group
	// Secrets go to the Source if a reboot has left the volume to be attached again.
	Secrets Secrets
}

// Access is a CSI access mode, with CSI's numbers: attach.Access(capability.GetAccessMode().GetMode()).
type Access int32

// The access modes. The zero value allows any number of targets on this node, and is read-only if the device is.
const (
	// SingleNodeWriter is Kubernetes' ReadWriteOnce, which allows several pods on one node.
	SingleNodeWriter Access = iota + 1
	// SingleNodeReaderOnly and MultiNodeReaderOnly are never formatted, repaired or grown. A journal is replayed into a
	// temporary overlay. Without device-mapper, the first replays it in place and the second fails.
	SingleNodeReaderOnly
	MultiNodeReaderOnly
	// MultiNodeSingleWriter and MultiNodeMultiWriter are for raw block only.
	MultiNodeSingleWriter
	MultiNodeMultiWriter
	// SingleNodeSingleWriter is Kubernetes' ReadWriteOncePod. It refuses a second target.
	SingleNodeSingleWriter
	SingleNodeMultiWriter
)

// ReaderOnly reports whether the mode allows no writes.
func (a Access) ReaderOnly() bool { return a == SingleNodeReaderOnly || a == MultiNodeReaderOnly }

// Validate reports whether a volume can have this mode. A controller can use it to check capabilities.
func (a Access) Validate(block bool) error {
	switch {
	case a < 0 || a > SingleNodeMultiWriter:
		return errdefs.Errorf(ErrInvalid, "access mode %d does not exist", a)
	case !block && (a == MultiNodeSingleWriter || a == MultiNodeMultiWriter):
		return errdefs.Errorf(ErrAccess, "access mode %d needs raw block: writing a filesystem that another node has mounted corrupts it; use raw block, or a single-node mode", a)
	}
	return nil
}

const maxIDBytes = 1024

func validateID(id string) error {
	switch {
	case validate.Trim(id) == "":
		return errdefs.Errorf(ErrInvalid, "the volume ID is empty")
	case len(id) > maxIDBytes:
		return errdefs.Errorf(ErrInvalid, "the volume ID has %d bytes; the limit is %d", len(id), maxIDBytes)
	case strings.ContainsRune(id, 0) || !utf8.ValidString(id):
		return errdefs.Errorf(ErrInvalid, "volume ID %q contains a NUL byte or is not UTF-8", id)
	}
	return nil
}

// validatePath checks a path that will be recorded. JSON needs it to be UTF-8.
func validatePath(parameter, mountPoint string) error {
	if err := validate.Path(parameter, mountPoint); err != nil || utf8.ValidString(mountPoint) {
		return err
	}
	return errdefs.Errorf(ErrInvalid, "%s %q is not UTF-8", parameter, mountPoint)
}

func validateGroup(group *mount.Group) error {
	if group == nil {
		return nil
	}
	return group.Validate()
}

// normalize validates a publication, and sets ReadOnly if its options include "ro".
func (p Publication) normalize() (Publication, error) {
	options, err := mountopt.Parse(p.Options)
	stagingErr := validatePath("the staging path", p.Staging)
	if p.Staging == "" { // The CSI specification's "staging target path not set".
		stagingErr = errdefs.WithCode(blockdock.CodeFailedPrecondition, stagingErr)
	}
	if err := cmp.Or(validateID(p.ID), validatePath("the target", p.Target), validateGroup(p.FSGroup), err, stagingErr); err != nil {
		return p, err
	}
	if options.Has(sys.Remount | sys.Move) {
		return p, errdefs.Errorf(ErrInvalid, "Publication.Options must not contain remount or move")
	}
	p.ReadOnly = p.ReadOnly || options.Has(sys.ReadOnly)
	return p, nil
}

// bindOptions returns a new slice with the options for the bind at the target.
func (p Publication) bindOptions(staged []string) []string {
	var options []string
	if !p.Block {
		options = mountopt.ParseTable(strings.Join(p.Options, ",")).ForBind(mountopt.ParseTable(strings.Join(staged, ",")))
	}
	if p.ReadOnly {
		options = append(options, "ro")
	}
	return options
}

// toRecord returns the recorded form of a publication.
func (p Publication) toRecord() publicationRecord {
	if p.Block {
		return publicationRecord{Target: p.Target, ReadOnly: p.ReadOnly, DirectIO: p.ReadOnly && p.DirectIO}
	}
	flags, _ := formatRestrictions(p.Options)
	return publicationRecord{Target: p.Target, ReadOnly: p.ReadOnly, Restrictions: flags}
}
