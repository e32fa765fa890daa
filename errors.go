package blockdock

// The kinds of error that several packages return, for errors.Is. A package exports those that it returns under the
// same name and with the same value.
var (
	// ErrInvalid is an invalid argument.
	ErrInvalid = newKind(CodeInvalidArgument, "invalid argument")
	// ErrNotFound is a device, volume or path that does not exist.
	ErrNotFound = newKind(CodeNotFound, "not found")
	// ErrConflict is a request that contradicts what exists under the same name or path.
	ErrConflict = newKind(CodeAlreadyExists, "conflicts with what exists")
	// ErrBusy is a device or mount that is in use. errors.As finds a *BusyError.
	ErrBusy = newKind(CodeFailedPrecondition, "in use")
	// ErrOccupied is a device or directory that holds unexpected data.
	ErrOccupied = newKind(CodeFailedPrecondition, "device holds data")
	// ErrUnreadable is a device whose contents are unknown because a read failed.
	ErrUnreadable = newKind(CodeUnavailable, "device cannot be read")
	// ErrInProgress is an operation that outlasted its context and continues in the background.
	ErrInProgress = newKind(CodeAborted, "operation in progress")
	// ErrUnreachable is a storage target or file server that does not respond.
	ErrUnreachable = newKind(CodeUnavailable, "target unreachable")
	// ErrNoSpace is a volume group or pool with too little free space.
	ErrNoSpace = newKind(CodeResourceExhausted, "not enough space")
	// ErrToolMissing is a program or kernel module that is not installed.
	ErrToolMissing = newKind(CodeFailedPrecondition, "tool not found")
	// ErrToolKilled is a program that a signal terminated.
	ErrToolKilled = newKind(CodeUnavailable, "tool ended by a signal")
	// ErrDenied matches both ErrRefused and ErrNotPrivileged.
	ErrDenied = newKind(CodePermissionDenied, "access denied")
	// ErrRefused is a target that denies access, or a wrong key.
	ErrRefused error = &kind{message: "access refused", code: CodePermissionDenied, parent: ErrDenied}
	// ErrNotPrivileged is a capability that this process lacks.
	ErrNotPrivileged error = &kind{message: "not privileged", code: CodePermissionDenied, parent: ErrDenied}
)

// kind is a sentinel error with a status code.
type kind struct {
	message string
	code    StatusCode
	// parent, if set, is a broader kind that errors of this kind also match.
	parent error
}

func newKind(code StatusCode, message string) error { return &kind{message: message, code: code} }

func (k *kind) Error() string    { return k.message }
func (k *kind) Unwrap() error    { return k.parent }
func (k *kind) Code() StatusCode { return k.code }
