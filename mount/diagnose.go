package mount

import (
	"errors"
	"fmt"
	"strings"
	"syscall"

	"github.com/blockdock/blockdock/internal/errdefs"
	"github.com/blockdock/blockdock/internal/ondisk/probe"
	"github.com/blockdock/blockdock/internal/sys"
)

// Linux's EBADMSG and EUCLEAN, which filesystems return for a bad checksum and for bad metadata.
const (
	errBadChecksum = syscall.Errno(74)
	errBadMetadata = syscall.Errno(117)
)

// diagnoseMountFailure adds a kind and a cause to the failed mount of an ext, xfs or btrfs device. It returns nil if
// the cause is not in the filesystem or its options. The superblock takes precedence over the kernel's log, which may
// be unreadable.
func (s *System) diagnoseMountFailure(r request, device Number, cause error) error {
	if isAnyOf(cause, syscall.EBUSY, syscall.ENODEV, syscall.EACCES, syscall.ENOTDIR, syscall.ENOMEM) {
		return nil
	}
	disk, err := s.openExpected(r.Source, device)
	if err != nil {
		return errdefs.Prefix(fmt.Sprintf("%s: %v", r, cause), err)
	}
	defer disk.Close()
	fail := func(kind error, format string, args ...any) error {
		return errdefs.Errorf(kind, "%s as %s: %w; %s", r, r.FSType, cause, fmt.Sprintf(format, args...))
	}
	_, kernelMessage, _ := strings.Cut(strings.ToLower(cause.Error()), "the kernel says: ")
	logContains := func(phrases ...string) bool {
		return containsAny(kernelMessage, phrases)
	}
	info, options := disk.Info(), strings.Join(r.options.WithoutSecrets(), ",")
	filesystem, err := probe.ReadSuperblock(disk, r.FSType)
	switch {
	case errors.Is(cause, syscall.EPERM) && !logContains("quota"):
		return nil
	case err != nil:
		return fail(ErrUnreadable, "%v; check the disk's connection and retry", err)
	case filesystem.Type == "":
		return fail(ErrNoFilesystem, "the device has no valid %s superblock; check the type and the device", r.FSType)
	case filesystem.Size > info.Size:
		return fail(ErrTruncated, "the filesystem has %d bytes and the device only %d; restore it to a device of at least that size", filesystem.Size, info.Size)
	case filesystem.IOUnit != 0 && filesystem.IOUnit < int64(info.SectorSize):
		return fail(ErrSectorSize, "the filesystem does I/O in units of %d bytes and the device has %d-byte sectors; attach it with %d-byte sectors or smaller",
			filesystem.IOUnit, info.SectorSize, filesystem.IOUnit)
	case errors.Is(cause, syscall.EEXIST) || logContains("duplicate uuid"):
		return fail(ErrDuplicateUUID, "another device with filesystem UUID %s is mounted; unmount it, or %s", filesystem.UUID, describeDuplicateUUIDRemedy(r.FSType))
	case info.ReadOnly && r.options.Has(sys.ReadOnly) && (errors.Is(cause, syscall.EROFS) && !logContains("feature") || filesystem.Dirty && logContains("replay required")):
		return fail(ErrReplayRequired, "the journal must be replayed and the device is write-protected; attach it writable")
	case filesystem.BadChecksum:
	case errors.Is(cause, syscall.ENOSYS) || logContains("feature", "deprecated v4", "pagesize", "page size", "bad block size", "unsupported checksum", "without config_"):
		return fail(ErrUnsupportedFeature, "this kernel does not support a feature or the block size of the filesystem; mount it on a node whose kernel does")
	case filesystem.MultiDevice && (errors.Is(cause, syscall.ENOENT) || logContains("is missing", "external", "journal device", "no rtdev", "no rt device")):
		return fail(ErrMissingMember, "the filesystem has an external journal or more devices; attach them, and name them in the options (%s)", options)
	case errors.Is(cause, syscall.ENOENT) && strings.Contains(options, "subvol"), errors.Is(cause, syscall.EPERM),
		isAnyOf(cause, syscall.EINVAL, syscall.ERANGE) && logContains(badOptionPhrases...):
		return fail(ErrBadOption, "check the options (%s)", options)
	}
	switch {
	case filesystem.BadChecksum || isAnyOf(cause, errBadChecksum, errBadMetadata) || logContains(corruptionPhrases...) && !logContains("i/o error", "io failure"):
		return fail(ErrCorrupt, "the filesystem's metadata is corrupt; snapshot the device, then run %s on it", selectRepairCommand(r.FSType))
	case errors.Is(cause, syscall.EIO):
		return fail(ErrUnreadable, "check the disk's connection and the kernel's log, and retry")
	case isAnyOf(cause, syscall.EINVAL, syscall.ERANGE, syscall.EFBIG, syscall.EOPNOTSUPP):
		return fail(ErrMountRejected, "check the type, the options (%s) and the kernel's log", options)
	}
	return nil
}

// Substrings of the kernel log messages of ext, xfs and btrfs, in lower case.
var (
	badOptionPhrases = []string{
		"parameter", "option", "bad value", "unrecognized", "must be read-only", "must be used with", "must be specified together",
		"can't mount with", "invalid logbuf", "invalid log iosize", "invalid value", "quota support not available",
	}
	corruptionPhrases = []string{
		"corrupt", "checksum", "bad tree block", "transid verify failed", "bad geometry", "magic", "no valid journal superblock",
		"journal inode", "error loading journal", "no journal found", "sanity check failed", "superblock contains fatal errors",
	}
)

func describeDuplicateUUIDRemedy(fsType string) string {
	if fsType == "xfs" {
		return "add the option nouuid"
	}
	return "change this clone's UUID with btrfstune -m (a single-device btrfs mounts beside its clone only from Linux 6.7)"
}

func selectRepairCommand(fsType string) string {
	switch fsType {
	case "xfs":
		return "xfs_repair"
	case "btrfs":
		return "btrfs check"
	}
	return "e2fsck -f"
}
