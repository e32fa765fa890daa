// Package mount mounts, inspects, probes, formats, checks and grows filesystems.
//
// It makes the system calls itself, and runs a program only for mkfs, for a check that has work to do, and for
// filesystems that need a mount helper, such as NFS. The main call mounts a device's filesystem on a directory, and
// formats the device first if, and only if, it is blank:
//
//	m := mount.New(mount.Config{})
//	_, err := m.MountDevice(ctx, mount.Filesystem{Device: "/dev/sdb", Target: "/mnt/data", FSType: "ext4"})
//
// Every call is idempotent and returns when its context ends, even if the kernel does not. Paths are absolute and
// follow symlinks. Options mean what they mean to mount(8), and an element may hold several, as in "ro,noatime".
//
// Drivers usually want package attach, which adds locks, records and rollback. Kube adapts a System to the interface
// of k8s.io/mount-utils, and package mounttest has a fake.
package mount
