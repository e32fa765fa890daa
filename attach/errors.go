package attach

import (
	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/internal/errdefs"
)

// Errors to test for with errors.Is. Those of packages mount and devwatch pass through.
var (
	// ErrInvalid is a bad argument.
	ErrInvalid error = blockdock.ErrInvalid
	// ErrNotFound is a device that is not there, or a volume that is not at the given path.
	ErrNotFound error = blockdock.ErrNotFound
	// ErrConflict is another device, access type or read-only state at the same path.
	ErrConflict error = blockdock.ErrConflict
	// ErrBusy is a device or mount that something else holds. errors.As finds a *mount.BusyError.
	ErrBusy error = blockdock.ErrBusy
	// ErrOccupied is a device that holds something other than the requested filesystem.
	ErrOccupied error = blockdock.ErrOccupied
	// ErrInProgress is work on the volume that has not ended yet.
	ErrInProgress error = blockdock.ErrInProgress
	// ErrUnreachable is a storage target that does not respond.
	ErrUnreachable error = blockdock.ErrUnreachable
	// ErrRefused is a target that denies access, or a wrong key.
	ErrRefused error = blockdock.ErrRefused
	// ErrNotPrivileged is a process that lacks a capability or access to a device.
	ErrNotPrivileged error = blockdock.ErrNotPrivileged
	// ErrNotSetUp is a host that lacks a daemon, a kernel module, a feature or a setting that a Source needs.
	ErrNotSetUp error = errdefs.NewKind(blockdock.CodeFailedPrecondition, "host is not set up")
	// ErrNotStaged is a staging path that does not hold the volume.
	ErrNotStaged error = errdefs.NewKind(blockdock.CodeFailedPrecondition, "volume is not staged")
	// ErrPublished is a volume that is in use at a target.
	ErrPublished error = errdefs.NewKind(blockdock.CodeFailedPrecondition, "volume is published")
	// ErrAccess is an access mode that the volume or its device cannot offer.
	ErrAccess error = errdefs.NewKind(blockdock.CodeFailedPrecondition, "access mode not possible")
)

// StatusCode is a gRPC status code.
type StatusCode = blockdock.StatusCode

// Code returns the gRPC code that the CSI specification asks for, for any error of blockdock:
//
//	status.Error(codes.Code(attach.Code(err)), err.Error())
//
// While work is running or state is left behind, the code is Aborted, Unavailable or DeadlineExceeded, after which kubelet
// still cleans up.
func Code(err error) StatusCode { return blockdock.Code(err) }
