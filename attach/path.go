package attach

import (
	"context"

	"github.com/blockdock/blockdock/devwatch"
)

// Path is the Source for a device that something else attaches, given by its node or a symlink. Prefer a symlink in
// /dev/disk/by-id, since the kernel reuses names such as /dev/sdb.
type Path string

// Kind returns "path".
func (Path) Kind() string { return "path" }

// Validate checks that the path is absolute.
func (p Path) Validate() error { return devwatch.Path(string(p)).Err() }

// Attach waits for the device.
func (p Path) Attach(ctx context.Context, host Host, _ Request) (Attachment, error) {
	device, err := host.Devices().Wait(ctx, devwatch.Path(string(p)))
	return Attachment{Device: device, Borrowed: true}, err
}

// Find returns the device without waiting.
func (p Path) Find(ctx context.Context, host Host, _ Request) (Device, error) {
	return host.Devices().Find(ctx, devwatch.Path(string(p)))
}

// Detach does nothing: the device stays attached.
func (Path) Detach(context.Context, Host, Request) error { return nil }

// Expand rescans the device, unless it already has size bytes.
func (Path) Expand(ctx context.Context, host Host, request Request, size int64) error {
	if size > 0 && request.Device.Size >= size {
		return nil
	}
	return host.Rescan(ctx, request.Device)
}
