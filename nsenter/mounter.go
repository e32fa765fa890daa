package nsenter

import "github.com/blockdock/blockdock/mount"

// NewMounter returns a k8s.io/mount-utils Interface that works in ns, for a kubelet or a driver in a container. It is
// [mount.Kube] on that namespace, so it behaves identically. Paths are host paths.
func NewMounter(ns mount.Namespace) *mount.KubeMounter {
	return mount.Kube(mount.New(mount.Config{Namespace: ns}))
}
