// Package loop is the Source for a volume that is an image file.
//
//	node, err := attach.New(attach.Config{Kinds: []attach.Source{loop.Image{}}})
//	err = node.Stage(ctx, attach.Volume{ID: "v1", Source: loop.Image{Path: "/srv/v1.img"}}, staging)
package loop

import (
	"context"
	"errors"
	"fmt"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/attach"
	"github.com/blockdock/blockdock/internal/errdefs"
	"github.com/blockdock/blockdock/internal/validate"
)

// Image is an existing file, attached as a loop device.
//
// The file is identified by its inode, so its device is still found after the file is linked, renamed or deleted. A
// loop device that another program has attached to the whole file is used, and left attached. Expand extends the file
// sparsely.
type Image struct {
	Path string `json:"path"`
}

var (
	_ attach.Finder    = Image{}
	_ attach.Expander  = Image{}
	_ attach.Validator = Image{}
)

// Kind returns "loop".
func (Image) Kind() string { return "loop" }

// Validate checks that the path is absolute.
func (i Image) Validate() error { return validate.Path("Image.Path", i.Path) }

// formatTag returns the tag that identifies the volume's loop device, even if a crash kept the device out of the record
// and the file is deleted.
func formatTag(request attach.Request) string { return "blockdock " + validate.Digest(request.ID) }

func (i Image) statImage(host attach.Host) (blockdock.FileInfo, error) {
	file, err := host.Stat(i.Path)
	switch {
	case attach.IsAbsent(err):
		return file, errdefs.Errorf(attach.ErrNotFound, "image file %s does not exist: %w; create it first", i.Path, err)
	case err == nil && !file.Mode.IsRegular():
		return file, errdefs.Errorf(attach.ErrInvalid, "%s is not a regular file; for a device, use attach.Path", i.Path)
	}
	return file, err
}

func matchBackingFile(file blockdock.FileInfo) func(blockdock.LoopStatus) bool {
	return func(status blockdock.LoopStatus) bool {
		return status.Filesystem == file.Filesystem && status.Inode == file.Inode && status.Offset == 0 && status.SizeLimit == 0
	}
}

// findDevice scans all loop devices only if knownDevice is not backed by the file and the file may be open.
func (i Image) findDevice(ctx context.Context, host attach.Host, file blockdock.FileInfo, knownDevice attach.Device) (attach.Device, blockdock.LoopStatus, error) {
	if knownDevice.IsLoop() {
		if status, err := host.LoopStatus(knownDevice.Path); err == nil && matchBackingFile(file)(status) {
			return knownDevice, status, nil
		}
	}
	if host.IsUnopened(i.Path) {
		return attach.Device{}, blockdock.LoopStatus{}, errdefs.Errorf(attach.ErrNotFound, "no loop device is attached to %s", i.Path)
	}
	return host.FindLoop(ctx, matchBackingFile(file))
}

// Find returns the loop device that is backed by the file.
func (i Image) Find(ctx context.Context, host attach.Host, request attach.Request) (attach.Device, error) {
	file, err := i.statImage(host)
	if err != nil {
		return attach.Device{}, err
	}
	device, _, err := i.findDevice(ctx, host, file, request.Device)
	return device, err
}

// Attach reuses the loop device that is backed by the file, or attaches a new one.
func (i Image) Attach(ctx context.Context, host attach.Host, request attach.Request) (attach.Attachment, error) {
	file, err := i.statImage(host)
	if err != nil {
		return attach.Attachment{}, err
	}
	if file.Size < 512 {
		return attach.Attachment{}, errdefs.Errorf(attach.ErrInvalid, "image file %s has %d bytes, less than one sector; set its size first, for example with truncate -s 1G", i.Path, file.Size)
	}
	// Two loop devices on one file would have separate caches, and corrupt it.
	ctx, unlock, err := host.Lock(ctx, fmt.Sprintf("image %s:%d", file.Filesystem, file.Inode))
	if err != nil {
		return attach.Attachment{}, err
	}
	defer unlock()
	device, status, err := i.findDevice(ctx, host, file, request.Device)
	isOwned := status.Tag == formatTag(request)
	switch {
	case err == nil && isOwned && status.AutoClear: // An earlier Detach is waiting for a user to close it.
		if err := host.DetachLoop(ctx, device); err != nil {
			return attach.Attachment{}, err
		}
	case err == nil:
		return attach.Attachment{Device: device, Borrowed: !isOwned}, nil
	case !errors.Is(err, attach.ErrNotFound):
		return attach.Attachment{}, err
	}
	disk, err := host.AttachLoop(blockdock.LoopRequest{Backing: i.Path, Tag: formatTag(request), ReadOnly: request.ReadOnly})
	if err != nil {
		return attach.Attachment{}, err
	}
	defer disk.Close()
	device, err = host.Describe(disk.Info().Number)
	return attach.Attachment{Device: device}, err
}

// Detach detaches the loop device that Attach created.
func (i Image) Detach(ctx context.Context, host attach.Host, request attach.Request) error {
	isOwned := func(status blockdock.LoopStatus) bool { return status.Tag == formatTag(request) }
	if request.Device.IsLoop() {
		if status, err := host.LoopStatus(request.Device.Path); err == nil && isOwned(status) {
			return host.DetachLoop(ctx, request.Device)
		}
	}
	device, _, err := host.FindLoop(ctx, isOwned)
	if errors.Is(err, attach.ErrNotFound) {
		return nil
	} else if err != nil {
		return err
	}
	return host.DetachLoop(ctx, device)
}

// Expand extends the file if it is smaller than size, and resizes the loop device.
func (i Image) Expand(ctx context.Context, host attach.Host, request attach.Request, size int64) error {
	status, err := host.LoopStatus(request.Device.Path)
	if err != nil {
		return err
	}
	file, err := i.statImage(host)
	size = (size + 511) &^ 511
	switch {
	case err != nil:
		return err
	case !matchBackingFile(file)(status):
		return errdefs.Errorf(attach.ErrConflict, "%s is no longer the backing file of %s; unstage the volume first", i.Path, request.Device.Path)
	case file.Size < size:
		if err := host.Truncate(i.Path, size); err != nil {
			return err
		}
	}
	return host.Rescan(ctx, request.Device)
}
