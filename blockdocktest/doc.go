// Package blockdocktest provides a fake Linux host in memory, so that a storage driver's unit tests can format, mount
// and publish volumes without root, on Linux and macOS.
//
// A [Host] has disks, files, mounts, sysfs and programs, and fails with the kernel's errnos. Pass it to any blockdock
// package as Config.Namespace. The real attach.Node, mount.System or devwatch.Watcher then runs on it, so the test
// covers the same validation and decisions as production:
//
//	host := blockdocktest.New()
//	disk := host.Plug(blockdocktest.DiskSpec{Size: 1 << 30})
//	node, err := attach.New(attach.Config{Namespace: host})
//	...
//	err = node.Stage(ctx, attach.Volume{ID: "pvc-1", Source: attach.Path(disk.Path())}, host.Mkdir("/staging"))
//
// A test typically does four things:
//
//   - It sets up disks and files with [Host.Plug], [Disk.Format] and [Host.Mkdir].
//   - It acts as a pod with [Host.WriteFile], [Host.ReadFile] and [Host.Hold].
//   - It injects failures with [Host.Fail], [Host.Hang], [Host.Break], [Disk.Unplug], [Host.Crash] and [Host.Reboot].
//   - It checks the result with [Host.Mounts], [Host.Calls] and [Host.CheckLeaks].
//
// A setup method panics if it fails, since the test is then wrong. A method that acts as a pod returns an error.
//
// Inside [testing/synctest], timeouts take no real time. Create the Host inside the bubble.
//
// # Related packages
//
// Packages attachtest, mounttest, devwatchtest, nsentertest and lvmtest create a Host together with the type under
// test, and provide contract suites, which take a [Rig]. Packages lvmtest, iscsitest, nvmeoftest, rbdtest and lukstest
// add fake tools and storage servers. Their Host types are aliases of this one, so one Host works with all of them.
// Fake any other tool with [Host.Install].
//
// # Differences from Linux
//
//   - Mounts do not propagate. The mount table shows "shared" and "master", but a mount appears only where it was made.
//   - No write is lost in a crash, a filesystem shutdown or a reboot.
//   - A filesystem's overhead is a fixed fraction of its size, so free space is approximate.
//   - The names of mount options are validated, but not their values. mkfs applies the label and the UUID, and ignores
//     options that tune the filesystem.
//   - Every call has root privileges. Every NFS, CIFS, Ceph or FUSE share exists.
//   - A system call that your own code makes, for example through package os, reaches the real machine.
package blockdocktest
