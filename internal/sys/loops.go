package sys

import "github.com/blockdock/blockdock"

// Loops manages loop devices, which are named by the path of their node.
type Loops interface {
	// AttachLoop attaches a free loop device to a file or a block device, and returns it open.
	AttachLoop(request blockdock.LoopRequest) (blockdock.Disk, error)
	// LoopStatus fails with ENXIO if nothing is attached.
	LoopStatus(path string) (blockdock.LoopStatus, error)
	// DetachLoop detaches now or, if the device is open elsewhere, when its last user closes it.
	DetachLoop(path string) error
	// ResizeLoop makes the device as large as its backing file is now.
	ResizeLoop(path string) error
	// IsUnopened reports whether it is certain that no process or loop device has a regular file open.
	IsUnopened(path string) bool
}

func (m interceptedBackend) AttachLoop(r blockdock.LoopRequest) (blockdock.Disk, error) {
	return m.interceptDisk(newMutatingCall("AttachLoop", r.Backing), func() (blockdock.Disk, error) { return m.inner.AttachLoop(r) })
}

func (m interceptedBackend) LoopStatus(path string) (blockdock.LoopStatus, error) {
	return interceptResult(m.interceptor, newReadCall("LoopStatus", path), func() (blockdock.LoopStatus, error) { return m.inner.LoopStatus(path) })
}

func (m interceptedBackend) DetachLoop(path string) error {
	return m.interceptor(newMutatingCall("DetachLoop", path), func() error { return m.inner.DetachLoop(path) })
}

func (m interceptedBackend) ResizeLoop(path string) error {
	return m.interceptor(newMutatingCall("ResizeLoop", path), func() error { return m.inner.ResizeLoop(path) })
}

func (m interceptedBackend) IsUnopened(path string) bool {
	unopened, err := interceptResult(m.interceptor, newReadCall("IsUnopened", path), func() (bool, error) { return m.inner.IsUnopened(path), nil })
	return unopened && err == nil
}
