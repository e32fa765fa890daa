package mount

import (
	"context"
	"errors"
	"slices"
	"strings"
	"syscall"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/internal/blockdev/holders"
	"github.com/blockdock/blockdock/internal/errdefs"
	"github.com/blockdock/blockdock/internal/mountopt"
	"github.com/blockdock/blockdock/internal/ondisk/superblock"
	"github.com/blockdock/blockdock/internal/sys"
	"github.com/blockdock/blockdock/internal/task"
)

// buildKernelOptions returns the filesystem's options. Like mount(8) it drops SELinux options if SELinux is disabled,
// but it queries the kernel instead of the container's files.
func (s *System) buildKernelOptions(r request) ([]string, error) {
	data := append(r.options.KernelData(), r.Secrets...)
	if !slices.ContainsFunc(data, mountopt.IsSELinux) {
		return data, nil
	}
	enabled, err := s.isSELinuxEnabled()
	if !enabled {
		data = slices.DeleteFunc(data, mountopt.IsSELinux)
	}
	return data, err
}

func (s *System) mountInKernel(ctx context.Context, r request, device Number) error {
	data, err := s.buildKernelOptions(r)
	if err != nil {
		return wrapSyscallError(r.String(), err)
	}
	call := sys.MountRequest{Source: s.findMapperPath(r.Source, device), Target: r.Target, FSType: r.FSType, Flags: r.options.Set, Data: data, Secrets: r.listSecrets()}
	mount := func() error { return retryWhileBusy(ctx, func() error { return s.backend.Mount(call) }) }
	err = task.RunStep(ctx, "mount", mount)
	if errors.Is(err, syscall.EBUSY) && !device.IsZero() && (s.removeOrphanedOverlay(ctx, r.Source, device) || s.thawUnreachable(r, device)) {
		err = task.RunStep(ctx, "mount", mount)
	}
	if err == nil {
		s.thawAfterMount(ctx, r)
	}
	if err != nil && !device.IsZero() && superblock.IsSupported(r.FSType) {
		if diagnosis := s.diagnoseMountFailure(r, device, err); diagnosis != nil {
			return diagnosis
		}
	}
	switch {
	case errors.Is(err, syscall.EBUSY) && !device.IsZero():
		return wrapSyscallError(r.String(), holders.NewDeviceBusyError(s.backend, r.Source, device, err))
	case errors.Is(err, syscall.ENODEV):
		return errdefs.Errorf(blockdock.ErrToolMissing, "%s: this kernel does not support filesystem type %s; load its module on the host: %w", r, r.FSType, err)
	case errors.Is(err, syscall.EINVAL):
		return errdefs.Errorf(ErrMountRejected, "%s as %s: %w; check the type and the options (%s)", r, r.FSType, err, strings.Join(r.options.WithoutSecrets(), ","))
	}
	return wrapSyscallError(r.String(), err)
}

// isSELinuxEnabled queries the kernel, since a container may lack SELinux's files.
func (s *System) isSELinuxEnabled() (bool, error) {
	filesystems, err := s.backend.ReadFile("/proc/filesystems")
	if err != nil || !strings.Contains(string(filesystems), "\tselinuxfs\n") {
		return false, err
	}
	// Until a policy is loaded, every process is labeled "kernel".
	label, _ := sys.ReadAttribute(s.backend, "/proc/1/attr/current")
	return label != "kernel", nil
}

// findMapperPath returns /dev/mapper/<name> for a /dev/dm-N that has one, and any other node unchanged. mount(8) puts
// that name in the mount table, where drivers and administrators look for it.
func (s *System) findMapperPath(node string, device Number) string {
	if !strings.HasPrefix(node, "/dev/dm-") {
		return node
	}
	name, _ := sys.ReadAttribute(s.backend, s.sysfs().Dir(device)+"/dm/name")
	if mapperNode, err := s.backend.Stat("/dev/mapper/" + name); err == nil && mapperNode.Node == device {
		return "/dev/mapper/" + name
	}
	return node
}
