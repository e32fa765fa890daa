package bench

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
	mountutils "k8s.io/mount-utils"

	"github.com/blockdock/blockdock/attach"
	"github.com/blockdock/blockdock/internal/testutil/testenv"
	"github.com/blockdock/blockdock/mount"
)

func newMountedVolume(b *testing.B, size int64, mkfsArgs ...string) Volume {
	v := NewImage(b, testenv.NewTmpfsDir(b), size)
	v.Device = testenv.AttachLoop(b, v.Image)
	testenv.RunTool(b, "mkfs.ext4", append(mkfsArgs, "-q", v.Device)...)
	require.NoError(b, unix.Mount(v.Device, v.Staging, "ext4", 0, ""))
	return v
}

// BenchmarkBindAndRemove makes a directory, binds a volume on it read-only, and removes both.
func BenchmarkBindAndRemove(b *testing.B) {
	forEachMountCount(b, func(b *testing.B) {
		ctx, m, peer, v := context.Background(), mount.New(mount.Config{}), NewPeer(), newMountedVolume(b, GiB)
		mkdir := func() error { return unix.Mkdir(v.Target, 0o750) }
		Repeat(b, "blockdock", func() error {
			return RunInOrder(mkdir, func() error { return m.Bind(ctx, v.Staging, v.Target, "ro") }, func() error { return m.Remove(ctx, v.Target) })
		})
		kube := mount.Kube(m)
		Repeat(b, "blockdock-adapter", func() error {
			return RunInOrder(mkdir,
				func() error { return kube.Mount(v.Staging, v.Target, "", []string{"bind", "ro"}) },
				func() error { return mountutils.CleanupMountPoint(v.Target, kube, true) })
		})
		Repeat(b, "mount-utils", func() error {
			return RunInOrder(mkdir,
				func() error { return peer.Mount(v.Staging, v.Target, "", []string{"bind", "ro"}) },
				func() error { return mountutils.CleanupMountPoint(v.Target, peer, true) })
		})
		Repeat(b, "floor", func() error {
			return RunInOrder(mkdir,
				func() error { return unix.Mount(v.Staging, v.Target, "", unix.MS_BIND, "") },
				func() error { return unix.Mount("", v.Target, "", unix.MS_BIND|unix.MS_REMOUNT|unix.MS_RDONLY, "") },
				func() error { return unix.Unmount(v.Target, 0) }, func() error { return unix.Rmdir(v.Target) })
		})
	})
}

func BenchmarkDeviceOfAMount(b *testing.B) {
	forEachMountCount(b, func(b *testing.B) {
		m, peer, v := mount.New(mount.Config{}), NewPeer(), newMountedVolume(b, GiB)
		Repeat(b, "blockdock", func() error { return ErrorOf(m.Inspect(context.Background(), v.Staging)) })
		Repeat(b, "mount-utils", func() error {
			_, _, err := mountutils.GetDeviceNameFromMount(peer, v.Staging)
			return err
		})
		Repeat(b, "floor", func() error { return unix.Statx(unix.AT_FDCWD, v.Staging, 0, unix.STATX_MNT_ID, new(unix.Statx_t)) })
	})
}

// BenchmarkMountCalls times the calls of mount.System that no life cycle makes. The peer is the mount program.
func BenchmarkMountCalls(b *testing.B) {
	forEachMountCount(b, func(b *testing.B) {
		ctx, v := context.Background(), NewVolume(b, testenv.NewTmpfsDir(b), "ext4", GiB)
		forEachNamespace(b, func(variant string, ns attach.Namespace) {
			m := mount.New(mount.Config{Namespace: ns})
			RunScript(b, variant, []Step{
				Timed("mount", func() error { return m.Mount(ctx, mount.Spec{Source: v.Device, Target: v.Staging, FSType: v.FSType}) }),
				Timed("remount", func() error { return m.Remount(ctx, v.Staging, "noatime") }),
				Timed("remount-bind", func() error { return m.Remount(ctx, v.Staging, "bind", "nosuid") }),
				Timed("propagate", func() error { return m.Propagate(ctx, v.Staging, mount.Private) }),
				Timed("usage", func() error { return ErrorOf(m.Usage(ctx, v.Staging)) }),
				Timed("list", func() error { return ErrorOf(m.List(ctx)) }),
				Timed("force-unmount", func() error { return m.ForceUnmount(ctx, v.Staging) }),
			})
		})
		RunScript(b, "programs", []Step{
			Timed("mount", ProgramFunc("mount", "-t", v.FSType, v.Device, v.Staging)),
			Timed("remount", ProgramFunc("mount", "-o", "remount,noatime", v.Staging)),
			Timed("remount-bind", ProgramFunc("mount", "-o", "remount,bind,nosuid", v.Staging)),
			Timed("propagate", ProgramFunc("mount", "--make-private", v.Staging)),
			Timed("force-unmount", ProgramFunc("umount", "--force", v.Staging)),
		})
		call := func(source string, flags uintptr) func() error {
			return func() error { return unix.Mount(source, v.Staging, v.FSType, flags, "") }
		}
		RunScript(b, "floor", []Step{
			Timed("mount", call(v.Device, 0)), Timed("remount", call("", unix.MS_REMOUNT|unix.MS_NOATIME)),
			Timed("remount-bind", call("", unix.MS_REMOUNT|unix.MS_BIND|unix.MS_NOSUID)), Timed("propagate", call("", unix.MS_PRIVATE)),
			Timed("usage", func() error { return unix.Statfs(v.Staging, new(unix.Statfs_t)) }),
			Timed("list", func() error { return ErrorOf(os.ReadFile("/proc/self/mountinfo")) }),
			Timed("force-unmount", func() error { return unix.Unmount(v.Staging, unix.MNT_FORCE) }),
		})
	})
}

// BenchmarkAdapterQuestions times the read-only methods of mount-utils' interface.
func BenchmarkAdapterQuestions(b *testing.B) {
	forEachMountCount(b, func(b *testing.B) {
		v := newMountedVolume(b, GiB)
		runQueries := func(variant string, m mountutils.Interface, device func(string) (string, int, error), exists func(string) (bool, error)) {
			RunScript(b, variant, []Step{
				Timed("IsMountPoint", func() error { return ErrorOf(m.IsMountPoint(v.Staging)) }),
				Timed("IsLikelyNotMountPoint", func() error { return ErrorOf(m.IsLikelyNotMountPoint(v.Staging)) }),
				Timed("PathExists", func() error { return ErrorOf(exists(v.Staging)) }),
				Timed("List", func() error { return ErrorOf(m.List()) }),
				Timed("GetMountRefs", func() error { return ErrorOf(m.GetMountRefs(v.Staging)) }),
				Timed("GetDeviceNameFromMount", func() error {
					_, _, err := device(v.Staging)
					return err
				}),
			})
		}
		forEachNamespace(b, func(variant string, ns attach.Namespace) {
			kube := mount.Kube(mount.New(mount.Config{Namespace: ns}))
			runQueries(variant, kube, kube.GetDeviceNameFromMount, kube.PathExists)
		})
		peer := NewPeer()
		runQueries("mount-utils", peer, func(path string) (string, int, error) { return mountutils.GetDeviceNameFromMount(peer, path) }, mountutils.PathExists)
	})
}

// BenchmarkDiskCalls times the calls that take a device which is not mounted.
func BenchmarkDiskCalls(b *testing.B) {
	ForEachFilesystem(b, func(b *testing.B, fsType string, size int64) {
		ctx, peer, v := context.Background(), NewPeer(), NewVolume(b, testenv.NewTmpfsDir(b), fsType, size)
		forEachNamespace(b, func(variant string, ns attach.Namespace) {
			m := mount.New(mount.Config{Namespace: ns})
			probe := func() error { return ErrorOf(m.Probe(ctx, v.Device)) }
			RunScript(b, variant, []Step{
				Untimed(v.erase), Timed("probe-blank", probe), Timed("abandon-format", func() error { return m.AbandonFormat(ctx, v.Device) }),
				Timed("format", func() error { return m.Format(ctx, v.Device, fsType, mount.FormatOptions{}) }), Timed("probe", probe),
				Timed("check", func() error { return m.Check(ctx, v.Device, mount.CheckIfNeeded) }),
			})
		})
		probe := func() error { return ErrorOf(peer.GetDiskFormat(v.Device)) }
		RunScript(b, "programs", []Step{
			Untimed(v.erase), Timed("probe-blank", probe), Timed("format", ProgramFunc("mkfs."+fsType, "-q", "-K", v.Device)), Timed("probe", probe),
			Timed("check", ProgramFunc("fsck", "-a", v.Device)),
		})
	})
}

// BenchmarkFSGroup changes the group of 200,000 cached files, with kubelet's algorithm and with blockdock's. "fresh"
// files also need a new mode.
func BenchmarkFSGroup(b *testing.B) {
	testenv.NeedRoot(b)
	v := newMountedVolume(b, 4*GiB, "-N", "210000")
	for i := range 200 {
		dir := testenv.Mkdir(b, v.Staging, fmt.Sprint(i%20), fmt.Sprint(i))
		for j := range 1000 {
			require.NoError(b, unix.Mknod(fmt.Sprint(dir, "/", j), unix.S_IFREG|0o644, 0))
		}
	}
	group := 1000
	walk := func(change func(string, fs.FileInfo) error) error {
		return filepath.Walk(v.Staging, func(path string, info fs.FileInfo, err error) error {
			return RunInOrder(func() error { return err }, func() error { return change(path, info) })
		})
	}
	m := mount.New(mount.Config{})
	for _, files := range []string{"fresh", "regrouped"} {
		run := func(name string, apply func() error) {
			b.Run(files+"/"+name, func(b *testing.B) {
				for b.Loop() {
					b.StopTimer()
					group++
					if files == "fresh" {
						require.NoError(b, walk(func(path string, info fs.FileInfo) error { return os.Chmod(path, info.Mode()&0o755) }))
					}
					unix.Sync()
					b.StartTimer()
					require.NoError(b, apply())
				}
			})
		}
		run("blockdock", func() error { return m.SetGroup(context.Background(), v.Staging, mount.Group{ID: int64(group)}) })
		run("sequential-walk", func() error {
			return walk(func(path string, info fs.FileInfo) error {
				mode := info.Mode() | 0o660
				if info.IsDir() {
					mode |= fs.ModeSetgid | 0o110
				}
				return RunInOrder(func() error { return os.Lchown(path, -1, group) }, func() error { return os.Chmod(path, mode) })
			})
		})
	}
}
