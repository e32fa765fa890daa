package mount

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"

	mountutils "k8s.io/mount-utils"

	"github.com/blockdock/blockdock/internal/mountopt"
	"github.com/blockdock/blockdock/internal/sys"
	"github.com/blockdock/blockdock/internal/task"
)

// KubeMounter is a System with the methods of k8s.io/mount-utils: its Interface and MounterForceUnmounter, those of
// its SafeFormatAndMount, and its helpers. Errors work with os.IsNotExist and IsCorruptedMnt. Config.Timeout bounds
// each call.
//
// Do not put it in a SafeFormatAndMount, which would format any device that blkid does not recognize.
type KubeMounter struct{ system *System }

var _ mountutils.MounterForceUnmounter = (*KubeMounter)(nil)

// Kube returns the replacement for mount-utils' New(""):
//
//	var m mountutils.Interface = mount.Kube(mount.New(mount.Config{}))
func Kube(system *System) *KubeMounter { return &KubeMounter{system} }

// Mount is [System.Mount]: it succeeds if the same mount is there already, and never stacks another on it.
func (k *KubeMounter) Mount(source, target, fsType string, options []string) error {
	return k.MountSensitive(source, target, fsType, options, nil)
}

// MountSensitive is Mount with more options, which stay out of errors.
func (k *KubeMounter) MountSensitive(source, target, fsType string, options, sensitiveOptions []string) error {
	return k.MountSensitiveWithoutSystemdWithMountFlags(source, target, fsType, options, sensitiveOptions, nil)
}

// MountSensitiveWithoutSystemd is MountSensitive, since no call uses systemd.
func (k *KubeMounter) MountSensitiveWithoutSystemd(source, target, fsType string, options, sensitiveOptions []string) error {
	return k.MountSensitive(source, target, fsType, options, sensitiveOptions)
}

// MountSensitiveWithoutSystemdWithMountFlags is MountSensitive with flags for mount(8). mount(8) runs only if a flag
// requests something that the system calls do not imply.
func (k *KubeMounter) MountSensitiveWithoutSystemdWithMountFlags(source, target, fsType string, options, sensitiveOptions, mountFlags []string) error {
	ctx := context.Background()
	spec := Spec{Source: source, Target: target, FSType: fsType, Options: slices.Clone(options)}
	for _, option := range sensitiveOptions {
		// A flag such as "bind" or "ro" is not secret, and applies from either list.
		if parsed, err := mountopt.Parse([]string{option}); err == nil && len(parsed.KernelData()) == 0 && !strings.Contains(strings.Join(parsed.HelperTokens(), ","), "=") {
			spec.Options = append(spec.Options, option)
		} else {
			spec.Secrets = append(spec.Secrets, option)
		}
	}
	spec = spec.withoutFilesystemData()
	if slices.ContainsFunc(mountFlags, func(flag string) bool { return !slices.Contains(impliedFlags, flag) }) {
		return toOSError(k.mountWithFlags(ctx, spec, mountFlags))
	}
	err := k.system.Mount(ctx, spec)
	if remount := slices.Index(spec.Options, "remount"); errors.Is(err, ErrNotMounted) && remount >= 0 && slices.Contains(spec.Options, "bind") && source != "" {
		// To mount-utils, "bind" with "remount" makes the bind as well.
		spec.Options = slices.Delete(spec.Options, remount, remount+1)
		err = k.system.Mount(ctx, spec)
	}
	return toOSError(err)
}

// impliedFlags are the flags of mount(8) whose effect a system call already has.
var impliedFlags = []string{"--no-canonicalize", "-c", "--no-mtab", "-n"}

func (k *KubeMounter) mountWithFlags(ctx context.Context, spec Spec, flags []string) error {
	r, err := parseSpec(spec)
	if err != nil {
		return err
	}
	return task.Run(ctx, k.system.config.Timeout, r.String(), func(ctx context.Context) error {
		return k.system.mountWithArguments(ctx, r, flags)
	})
}

// Unmount is [System.Unmount]: it leaves nothing mounted at target, and succeeds if nothing was.
func (k *KubeMounter) Unmount(target string) error {
	return toOSError(k.system.Unmount(context.Background(), target))
}

// UnmountWithForce is Unmount, followed by [System.ForceUnmount] if Unmount has not returned after timeout.
func (k *KubeMounter) UnmountWithForce(target string, timeout time.Duration) error {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	err := k.system.Unmount(ctx, target)
	if errors.Is(err, context.DeadlineExceeded) {
		err = k.system.ForceUnmount(context.Background(), target)
	}
	return toOSError(err)
}

// CanSafelySkipMountPointCheck is true, since Unmount accepts a path that is not mounted.
func (*KubeMounter) CanSafelySkipMountPointCheck() bool { return true }

// IsMountPoint reports whether file is a mount point, binds included. A missing file gives false and an error for
// os.IsNotExist, and a broken mount gives true and one for IsCorruptedMnt.
func (k *KubeMounter) IsMountPoint(file string) (bool, error) {
	info, err := k.system.Inspect(context.Background(), file)
	if err != nil {
		return false, toOSError(err)
	}
	if info.State == Absent {
		return false, &fs.PathError{Op: "stat", Path: file, Err: syscall.ENOENT}
	}
	// Callers unmount a corrupted mount, so a server that is only slow must not be reported as one.
	if brokenErr := toOSError(info.Cause); mountutils.IsCorruptedMnt(brokenErr) {
		return true, brokenErr
	}
	return info.Mounted(), nil
}

// IsLikelyNotMountPoint is the exact opposite of IsMountPoint. With an error, it is true only for a missing file.
func (k *KubeMounter) IsLikelyNotMountPoint(file string) (bool, error) {
	mounted, err := k.IsMountPoint(file)
	return !mounted && (err == nil || os.IsNotExist(err)), err
}

// List returns the mount table as /proc/mounts has it, with escapes decoded.
func (k *KubeMounter) List() ([]mountutils.MountPoint, error) {
	table, err := k.system.List(context.Background())
	points := make([]mountutils.MountPoint, len(table))
	for i, entry := range table {
		points[i] = mountutils.MountPoint{Device: entry.Source, Path: entry.Target, Type: entry.FSType, Opts: mergeOptions(entry)}
	}
	return points, toOSError(err)
}

// mergeOptions returns ro or rw, then the filesystem's generic flags, the mount's flags and the filesystem's own
// options.
func mergeOptions(entry Entry) []string {
	mountOptions, filesystemOptions := strings.Split(entry.Options, ","), strings.Split(entry.FSOptions, ",")
	access := mountOptions[0]
	if filesystemOptions[0] == "ro" {
		access = "ro"
	}
	generic := 1
	for generic < len(filesystemOptions) && slices.Contains([]string{"sync", "dirsync", "mand", "lazytime"}, filesystemOptions[generic]) {
		generic++
	}
	return slices.Concat([]string{access}, filesystemOptions[1:generic], mountOptions[1:], filesystemOptions[generic:])
}

// toOSError converts err for os.IsNotExist, os.IsPermission and IsCorruptedMnt, which unwrap only the error types of
// package os.
func toOSError(err error) error {
	var errno syscall.Errno
	switch {
	case !errors.As(err, &errno):
		return err
	case errors.Is(errno, fs.ErrNotExist) || errors.Is(errno, fs.ErrPermission):
		return os.NewSyscallError(strings.Replace(err.Error(), ": "+errno.Error(), "", 1), errno)
	case isBrokenMountError(errno) && !errors.Is(err, ErrToolMissing) && !errors.Is(err, ErrUnreadable): // Those give ENODEV and EIO too.
		return os.NewSyscallError("mount point", err)
	}
	return err
}

// withoutFilesystemData removes a bind's filesystem-specific options, other than SELinux labels. Callers of mount-utils
// repeat the options of the source's mount for each bind, and the mount table omits or rewrites many of them.
func (spec Spec) withoutFilesystemData() Spec {
	options, err := mountopt.Parse(slices.Concat(spec.Options, spec.Secrets))
	if err == nil && options.Has(sys.Bind) {
		spec.Options, spec.Secrets = options.ForBind(mountopt.Options{Data: slices.DeleteFunc(slices.Clone(options.Data), mountopt.IsSELinux)}), nil
	}
	return spec
}
