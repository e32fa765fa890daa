package blockdock

import (
	"context"
	"errors"
	"strconv"
)

// StatusCode is a gRPC status code. Convert it with codes.Code(c).
type StatusCode uint32

// The codes that blockdock returns, with gRPC's numbers.
const (
	CodeOK                 StatusCode = 0
	CodeCanceled           StatusCode = 1
	CodeInvalidArgument    StatusCode = 3
	CodeDeadlineExceeded   StatusCode = 4
	CodeNotFound           StatusCode = 5
	CodeAlreadyExists      StatusCode = 6
	CodePermissionDenied   StatusCode = 7
	CodeResourceExhausted  StatusCode = 8
	CodeFailedPrecondition StatusCode = 9
	CodeAborted            StatusCode = 10
	CodeOutOfRange         StatusCode = 11
	CodeUnimplemented      StatusCode = 12
	CodeInternal           StatusCode = 13
	CodeUnavailable        StatusCode = 14
)

var codeNames = [...]string{
	"OK", "Canceled", "Unknown", "InvalidArgument", "DeadlineExceeded", "NotFound", "AlreadyExists",
	"PermissionDenied", "ResourceExhausted", "FailedPrecondition", "Aborted", "OutOfRange", "Unimplemented",
	"Internal", "Unavailable",
}

// String returns gRPC's name for the code.
func (c StatusCode) String() string {
	if int(c) < len(codeNames) {
		return codeNames[c]
	}
	return "Code(" + strconv.Itoa(int(c)) + ")"
}

// Code returns the code of the outermost error in err's chain that has one, and CodeInternal if none has.
func Code(err error) StatusCode {
	var coded interface{ Code() StatusCode }
	switch {
	case err == nil:
		return CodeOK
	case errors.As(err, &coded):
		return coded.Code()
	case errors.Is(err, context.DeadlineExceeded):
		return CodeDeadlineExceeded
	case errors.Is(err, context.Canceled):
		return CodeCanceled
	case errors.Is(err, errors.ErrUnsupported):
		return CodeUnimplemented
	}
	return CodeInternal
}
