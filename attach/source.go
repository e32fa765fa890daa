package attach

import (
	"context"
	"fmt"
	"log/slog"

	"github.com/blockdock/blockdock/devwatch"
)

// Device is a block device as the kernel describes it.
type Device = devwatch.Device

// Source defines how a volume becomes a block device on this node.
//
// A Source is a plain struct. The Node records its exported fields as JSON before it first calls Attach, and
// rebuilds it from that record for later calls, so it must hold no secret: those arrive in the Request. A rebuilt
// Source starts as a copy of the value in Config.Kinds, which therefore supplies unexported fields and those
// tagged `json:"-"`, such as an API client.
//
// The Node holds the volume's lock around each call, and does not release it until the call returns. A method
// should stop waiting when ctx ends, and report what it was waiting for.
//
// A Source may also be a Validator, Finder, Expander, ConnectionChecker or Layer. attachtest checks one against this
// contract.
type Source interface {
	// Kind names this type of Source in records. It must never change.
	Kind() string
	// Attach makes the device appear, or finds it if it has, and returns it once it is usable. After a failure,
	// the Node calls Detach.
	Attach(ctx context.Context, host Host, request Request) (Attachment, error)
	// Detach undoes all or any part of Attach, touches nothing that another volume uses, and succeeds if there is
	// nothing to undo. It gets no secrets. The Node has already checked that nothing has the device claimed, and
	// flushed it.
	Detach(ctx context.Context, host Host, request Request) error
}

// Validator is a Source that can check its fields. The Node calls Validate before it does anything.
type Validator interface {
	// Validate returns an error that names the invalid field. The Node makes it match ErrInvalid.
	Validate() error
}

// Finder is a Source that can look for its device without changing anything. It lets the Node distinguish another
// name for a staged device from a different device, and protect a device whose Attach was interrupted.
type Finder interface {
	// Find does not wait. If the device is not attached, the error matches ErrNotFound.
	Find(ctx context.Context, host Host, request Request) (Device, error)
}

// Expander is a Source that must act before its device shows a new size.
type Expander interface {
	// Expand rescans, extends or resizes so that the device gets at least size bytes, or all that is available if
	// size is zero. It never shrinks. The Node then waits for the size.
	Expand(ctx context.Context, host Host, request Request, size int64) error
}

// ConnectionChecker is a Source whose device queues I/O while its connection is down. The Node calls IsConnected before
// it flushes the device, since that flush would block and so prevent Detach.
type ConnectionChecker interface {
	// IsConnected reports whether request.Device has a working path now. It does no I/O on the device.
	IsConnected(ctx context.Context, host Host, request Request) (bool, error)
}

// Layer is a Source that is stacked on another, as encryption is. The Node attaches and expands a stack from the
// bottom and detaches it from the top, so a Layer never calls the Source below. Tag the field that holds that
// Source `json:"-"`: it has a record of its own, and Lower is not called on a rebuilt Layer.
type Layer interface {
	Lower() Source
	// Overhead returns how many bytes of the lower device the layer keeps for itself. A requested size is that of
	// the bottom device, and each layer above is expected to be smaller by its overhead.
	//
	// Expand calls it, with the call's secrets, before any layer changes. Fail here if the layer could not grow.
	Overhead(ctx context.Context, host Host, request Request) (int64, error)
}

// Aligner is a Layer that opens only on a lower device whose size is a multiple of some unit.
type Aligner interface {
	// Alignment returns that unit in bytes. The Node rounds a requested size up to it before any layer changes.
	Alignment(ctx context.Context, host Host, request Request) (int64, error)
}

// Request holds the parameters that the Node passes to a Source.
type Request struct {
	// ID is the volume's ID.
	ID      string
	Secrets Secrets
	// ReadOnly means that nothing may be written to the volume.
	ReadOnly bool
	// NeverFormat means that the volume must already hold its data, so no layer may write a new header.
	NeverFormat bool
	// Noise is the driver's Volume.Format.Noise: the driver provisioned the volume empty, and unwritten space may read as
	// random bytes. It is set only for Attach.
	Noise bool
	// Device is what Attach returned, if that disk is still present with the same number. Otherwise it is zero.
	Device Device
	// Lower is the attachment below a Layer. For Detach, its Device is zero if that disk is gone.
	Lower Attachment
	// Limit, unless zero, is the maximum size of the bottom device, if Expand rounds the size up.
	Limit int64
}

// Attachment is the result of attaching a Source.
type Attachment struct {
	// Device comes from the Host's Watcher.
	Device Device `json:"device"`
	// Noise means that the Source has proof, as in a header that it wrote, that random bytes on the device are unwritten
	// space. Otherwise only the driver can declare that, in Volume.Format.Noise.
	Noise bool `json:"noise,omitempty"`
	// Borrowed means that the Source only found the device, and has nothing to detach. If staging fails, the Node
	// then does not wait for the device's other users.
	Borrowed bool `json:"borrowed,omitempty"`
	// FilesystemOnly means that the device is reserved for a filesystem, and that its unwritten space may hold data of
	// other volumes. The Node refuses it as raw block, and grows the filesystem over that space.
	FilesystemOnly bool `json:"filesystemOnly,omitempty"`
}

// Secrets are the secrets of a CSI request. Each Source documents the keys that it reads. They print, log and
// marshal without their values.
type Secrets map[string]string

func (s Secrets) redacted() string { return fmt.Sprintf("<%d secrets>", len(s)) }

// Format hides the values from every verb of package fmt.
func (s Secrets) Format(state fmt.State, _ rune) { _, _ = fmt.Fprint(state, s.redacted()) }

// LogValue hides the values from package slog.
func (s Secrets) LogValue() slog.Value { return slog.StringValue(s.redacted()) }

// MarshalText hides the values from encoders.
func (s Secrets) MarshalText() ([]byte, error) { return []byte(s.redacted()), nil }
