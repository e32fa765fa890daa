package mount

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/internal/errdefs"
	"github.com/blockdock/blockdock/internal/sys"
	"github.com/blockdock/blockdock/internal/task"
)

// Errors to test for with errors.Is. An error also wraps its errno, so a missing path matches fs.ErrNotExist.
var (
	// ErrInvalid is an invalid argument.
	ErrInvalid error = blockdock.ErrInvalid
	// ErrNotFound is a path or device that does not exist.
	ErrNotFound error = blockdock.ErrNotFound
	// ErrConflict is another mount, or another read-only state, at the target.
	ErrConflict error = blockdock.ErrConflict
	// ErrBusy is a device or mount that something holds. errors.As finds a *BusyError.
	ErrBusy error = blockdock.ErrBusy
	// ErrOccupied is a device that has contents other than those requested. errors.As finds an *OccupiedError.
	ErrOccupied error = blockdock.ErrOccupied
	// ErrUnreadable is a device whose contents are unknown, because a read failed.
	ErrUnreadable error = blockdock.ErrUnreadable
	// ErrInProgress is an operation of this call or an earlier one that is still running.
	ErrInProgress error = blockdock.ErrInProgress
	// ErrUnreachable is the server of a share that does not respond.
	ErrUnreachable error = blockdock.ErrUnreachable
	// ErrRefused is a server that denies access, or a lack of privilege. The latter also matches ErrNotPrivileged.
	ErrRefused error = blockdock.ErrDenied
	// ErrNotPrivileged is a process that lacks a capability or access to a device.
	ErrNotPrivileged error = blockdock.ErrNotPrivileged
	// ErrToolMissing is a program that is not installed.
	ErrToolMissing error = blockdock.ErrToolMissing
	// ErrToolKilled is a program that was killed by a signal.
	ErrToolKilled error = blockdock.ErrToolKilled
	// ErrNotMounted is a path that has to be a mount point and is not.
	ErrNotMounted error = errdefs.NewKind(blockdock.CodeFailedPrecondition, "not mounted")
	// ErrBroken is a mounted filesystem that returns errors or does not respond.
	ErrBroken error = errdefs.NewKind(blockdock.CodeUnavailable, "mount is broken")
	// ErrNoFilesystem is a device without a filesystem that may not be formatted.
	ErrNoFilesystem error = errdefs.NewKind(blockdock.CodeFailedPrecondition, "no filesystem")
	// ErrCorrupt is a filesystem with errors that require manual repair.
	ErrCorrupt error = errdefs.NewKind(blockdock.CodeFailedPrecondition, "filesystem needs manual repair")
	// ErrReplayRequired is a filesystem whose journal holds committed data that a read-only mount has nowhere to replay.
	ErrReplayRequired error = errdefs.NewKind(blockdock.CodeFailedPrecondition, "journal replay required")
	// ErrTruncated is a filesystem that is larger than its device.
	ErrTruncated error = errdefs.NewKind(blockdock.CodeFailedPrecondition, "filesystem is larger than its device")
	// ErrSectorSize is a filesystem whose block or sector size is below the device's logical sector size.
	ErrSectorSize error = errdefs.NewKind(blockdock.CodeFailedPrecondition, "filesystem does not support the device's sector size")
	// ErrUnsupportedFeature is a filesystem with a feature or a block size that this kernel does not support.
	ErrUnsupportedFeature error = errdefs.NewKind(blockdock.CodeFailedPrecondition, "filesystem feature not supported by the kernel")
	// ErrMissingMember is a filesystem whose external journal or other devices are not available.
	ErrMissingMember error = errdefs.NewKind(blockdock.CodeFailedPrecondition, "filesystem device missing")
	// ErrDuplicateUUID is a clone that the kernel does not mount while another filesystem with its UUID is mounted.
	ErrDuplicateUUID error = errdefs.NewKind(blockdock.CodeFailedPrecondition, "filesystem UUID already mounted")
	// ErrBadOption is a mount option that the filesystem rejects.
	ErrBadOption error = errdefs.NewKind(blockdock.CodeInvalidArgument, "mount option rejected")
	// ErrMountRejected is a filesystem that the kernel rejects for a reason that has no other kind, or is not logged.
	ErrMountRejected error = errdefs.NewKind(blockdock.CodeFailedPrecondition, "mount rejected by the kernel")
	// ErrTooSmall is a device below MinimumSize.
	ErrTooSmall error = errdefs.NewKind(blockdock.CodeOutOfRange, "device too small")
	// ErrReadOnly is a change to a write-protected device or a read-only mount.
	ErrReadOnly error = errdefs.NewKind(blockdock.CodeFailedPrecondition, "read-only")
)

type (
	// ToolError reports a program that exited with a non-zero status or was killed by a signal.
	ToolError = blockdock.ToolError
	// BusyError names what holds a device or a mount.
	BusyError = blockdock.BusyError
	// Holder is one user of a device or a mount.
	Holder = blockdock.Holder
)

// OccupiedError reports a device that was not modified because of its contents.
type OccupiedError struct {
	Device   string
	Contents Contents
	// Wanted describes the contents that the caller requested.
	Wanted string
}

func (e *OccupiedError) Error() string {
	remedy := "check that this is the right disk; to discard its data, erase it yourself"
	if e.Contents.Backup {
		remedy = "repair it from that backup (e2fsck, xfs_repair or btrfs rescue super-recover)"
	}
	if e.Contents.Noise {
		remedy = "if the driver provisioned this volume empty, on storage whose unwritten space reads as random bytes, " +
			"set FormatOptions.Noise (Volume.Format.Noise in package attach); otherwise the data may be encrypted, so " + remedy
	}
	return e.Device + " holds " + e.Contents.String() + ", not " + e.Wanted + ", and was left untouched; " + remedy
}

// Unwrap makes the error match ErrOccupied.
func (e *OccupiedError) Unwrap() error { return ErrOccupied }

// wrapSyscallError adds a kind and a remedy to the error of a system call. operation is a phrase such as "mount
// /dev/sdb on /mnt".
func wrapSyscallError(operation string, err error) error {
	switch {
	case err == nil:
		return nil
	case sys.IsAbsent(err):
		return errdefs.Errorf(ErrNotFound, "%s: %w", operation, err)
	case errors.Is(err, syscall.EPERM):
		return errdefs.Errorf(blockdock.ErrNotPrivileged, "%s: %w; this needs root with CAP_SYS_ADMIN (in a pod, securityContext.privileged: true)", operation, err)
	}
	return fmt.Errorf("%s: %w", operation, err)
}

// retryWhileBusy retries call while it fails with EBUSY, for up to busyRetryTimeout.
func retryWhileBusy(ctx context.Context, call func() error) (err error) {
	_, _ = task.Poll(ctx, busyRetryTimeout, func() (bool, error) {
		err = call()
		return !errors.Is(err, syscall.EBUSY), nil
	})
	return err
}

func containsAny(message string, phrases []string) bool {
	return slices.ContainsFunc(phrases, func(phrase string) bool { return strings.Contains(message, phrase) })
}

func isAnyOf(err error, errnos ...syscall.Errno) bool {
	return slices.ContainsFunc(errnos, func(errno syscall.Errno) bool { return errors.Is(err, errno) })
}

// busyRetryTimeout is how long a call that fails with EBUSY is retried. Between fork and exec, any child of this
// process holds copies of all its descriptors, which makes devices and mounts look busy for some milliseconds.
const busyRetryTimeout = 250 * time.Millisecond
