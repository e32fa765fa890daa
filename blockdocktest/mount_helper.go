package blockdocktest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"syscall"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/internal/mountopt"
	"github.com/blockdock/blockdock/internal/sys"
)

// MountWithHelper simulates mount(8). It mounts network shares, image files, and disks by device node, UUID or label.
func (v *namespaceView) MountWithHelper(ctx context.Context, r sys.HelperRequest) error {
	if ctx.Err() != nil {
		return newKilledError(ctx, "mount")
	}
	defer v.m.lock()()
	options, err := mountopt.Parse(r.Options)
	if err == nil {
		request := sys.MountRequest{
			Source: r.Source, Target: r.Target, FSType: r.FSType, Flags: options.Set, Data: options.KernelData(), Secrets: r.Secrets,
		}
		if isShare(r.FSType) || r.FSType == "" && strings.Contains(r.Source, ":/") {
			err = v.mountShare(request)
		} else {
			err = v.mountLocal(request)
		}
	}
	if err == nil {
		return nil
	}
	const mountFailure = 32
	cmd := blockdock.Command{Name: "mount", Args: []string{"-t", r.FSType, r.Source, r.Target}, Secrets: r.Secrets}
	return sys.NewToolError(cmd, blockdock.Output{Stderr: fmt.Appendf(nil, "mount: %s: %v", r.Target, err)}, mountFailure, 0)
}

func isShare(fsType string) bool {
	return strings.HasPrefix(fsType, "fuse") ||
		slices.Contains([]string{"nfs", "nfs4", "cifs", "smb3", "ceph", "glusterfs", "lustre", "9p", "virtiofs"}, fsType)
}

// mountShare treats every source as an existing share. The share's files persist for the lifetime of the host.
func (v *namespaceView) mountShare(r sys.MountRequest) error {
	mountPoint, err := v.resolvePath(r.Target)
	if err != nil {
		return err
	}
	share := v.m.shares[r.Source]
	if share == nil {
		share = v.m.newFilesystem(cmp.Or(r.FSType, "nfs"))
		v.m.shares[r.Source] = share
	}
	if share.mountCount == 0 {
		share.failure = nil
	}
	return v.m.mountFilesystem(share, r.Source, mountPoint, r.Flags)
}

func (v *namespaceView) mountLocal(r sys.MountRequest) error {
	d, _, err := v.findDisk(r.Source)
	if tag, value, tagged := strings.Cut(r.Source, "="); tagged && err != nil {
		value = strings.Trim(value, `"`)
		for _, other := range v.m.disks {
			if s, found := other.probeSuperblock(); found && !other.unplugged && (tag == "UUID" && s.id.String() == value || tag == "LABEL" && s.label == value) {
				d, err = other, nil
			}
		}
	} else if errors.Is(err, syscall.ENOTBLK) {
		if d, err = v.attachLoop(blockdock.LoopRequest{Backing: r.Source, ReadOnly: r.Flags&sys.ReadOnly != 0, AutoClear: true}); err == nil {
			d.useCount++
			defer d.release()
		}
	}
	if err != nil {
		return err
	}
	s, found := d.probeSuperblock()
	if !found {
		return fmt.Errorf("wrong fs type, bad option or bad superblock on %s", r.Source)
	}
	r.Source, r.FSType = d.Node(), cmp.Or(r.FSType, s.fsType)
	return v.mount(r)
}
