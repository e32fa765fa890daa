package blockdocktest

import (
	"context"
	"io/fs"

	"github.com/blockdock/blockdock/internal/sys"
)

// Container is a privileged container on a [Host], and a [blockdock.Namespace]. Its /dev is a static copy made when it
// started, so it lacks udev's symlinks and the device nodes of later disks. The host's /dev is at /host/dev. All other
// paths are shared with the host.
type Container struct {
	host *Host
	view *namespaceView
}

// Container starts a [Container], whose /dev has the device nodes that exist now.
func (h *Host) Container() *Container {
	m := h.model
	defer m.lock()()
	root := m.root.rootRef()
	newRootMount := func(name string, f *filesystem) *mount {
		return &mount{fs: f, root: f.root, source: f.fsType, id: 1, mountPoint: pathRef{root.mount, &inode{name: name, parent: root.inode}}}
	}
	dev, hostDir := newRootMount("dev", m.newFilesystem("tmpfs")), newRootMount("host", m.newFilesystem("tmpfs"))
	// A container runtime copies the device nodes, but not udev's symlinks.
	for name, n := range m.dev.root.children {
		if n.mode&fs.ModeDevice != 0 {
			m.linkInode(dev.root, name, &inode{mode: n.mode, deviceNumber: n.deviceNumber})
		}
	}
	for name, f := range map[string]*filesystem{"dev": m.dev, "sys": m.sys} {
		mountPoint := pathRef{hostDir, m.linkInode(hostDir.root, name, newDirInode())}
		mountPoint.inode.mountCount++
		m.mountsByPoint[mountPoint] = &mount{fs: f, root: f.root, source: f.fsType, id: 1, mountPoint: mountPoint}
	}
	return &Container{h, &namespaceView{m: m, privateMounts: map[string]*mount{"dev": dev, "host": hostDir}}}
}

// Do calls fn, as [Host.Do] does.
func (c *Container) Do(ctx context.Context, fn func() error) error {
	return c.host.Do(ctx, sys.AnswerDiscovery(ctx, c, fn))
}

// Machine returns the backend through which blockdock's packages reach the container. Tests do not call it.
func (c *Container) Machine() sys.Backend { return c.host.newProcessBackend(c.view) }
