package lvm

import (
	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/internal/errdefs"
)

// Test errors against these with errors.Is.
var (
	// ErrInvalid reports an invalid name, tag, size or layout.
	ErrInvalid error = blockdock.ErrInvalid
	// ErrNotFound reports that lvm ran successfully and has no such volume, pool or device. A missing group gives it
	// only from Open: a group that disappears later gives ErrUnreadable, since its volumes may reappear.
	ErrNotFound error = blockdock.ErrNotFound
	// ErrConflict reports that an object with that name exists and differs from the request.
	ErrConflict error = blockdock.ErrConflict
	// ErrOutOfRange reports that LVM cannot allocate any size within the caller's bounds.
	ErrOutOfRange error = errdefs.NewKind(blockdock.CodeOutOfRange, "size out of range")
	// ErrNoSpace reports that the group or pool has too little free space. The message gives the sizes.
	ErrNoSpace error = blockdock.ErrNoSpace
	// ErrBusy reports that a volume is open, or a device is in use.
	ErrBusy error = blockdock.ErrBusy
	// ErrHasDependants reports that a removal would also remove snapshots, thin volumes or a group's volumes.
	ErrHasDependants error = errdefs.NewKind(blockdock.CodeFailedPrecondition, "has dependants")
	// ErrNotOwned reports that a volume or group lacks the tag Config.Owner.
	ErrNotOwned error = errdefs.NewKind(blockdock.CodeFailedPrecondition, "not owned")
	// ErrNotReady reports that a volume's creation or removal is incomplete.
	ErrNotReady error = errdefs.NewKind(blockdock.CodeAborted, "volume not ready")
	// ErrUnsafe reports that a pool's settings, or another program's use of it, could expose one volume's data to
	// another.
	ErrUnsafe error = errdefs.NewKind(blockdock.CodeFailedPrecondition, "unsafe setting")
	// ErrSharedGroup reports that a group is shared between hosts through lvmlockd.
	ErrSharedGroup error = errdefs.NewKind(blockdock.CodeFailedPrecondition, "shared volume group")
	// ErrOccupied reports that a device holds data.
	ErrOccupied error = blockdock.ErrOccupied
	// ErrUnreadable reports that a device or lvm's output could not be read, so the state is unknown.
	ErrUnreadable error = blockdock.ErrUnreadable
	// ErrInProgress reports that an operation is still running. Retry the call later.
	ErrInProgress error = blockdock.ErrInProgress
	// ErrToolMissing reports that lvm is not installed.
	ErrToolMissing error = blockdock.ErrToolMissing
)

// ToolError reports a failed run of lvm, with its command line and message.
type ToolError = blockdock.ToolError

// StatusCode is a gRPC status code. Convert it with codes.Code(c).
type StatusCode = blockdock.StatusCode

// Code returns the gRPC code that a CSI driver should return for err.
func Code(err error) StatusCode { return blockdock.Code(err) }
