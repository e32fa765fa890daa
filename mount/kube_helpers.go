package mount

import (
	"context"
	"errors"
	"os"
	"path"
	"strings"
	"time"

	mountutils "k8s.io/mount-utils"

	"github.com/blockdock/blockdock/internal/mounttable"
	"github.com/blockdock/blockdock/internal/sys"
	"github.com/blockdock/blockdock/internal/task"
	"github.com/blockdock/blockdock/internal/validate"
)

// The mount-utils functions with these names resolve paths in the caller's namespace. These methods use the mounter's.

// CleanupMountPoint is [System.Remove]: it unmounts mountPath and removes it, unless that would delete data.
func (k *KubeMounter) CleanupMountPoint(mountPath string) error {
	return toOSError(k.system.Remove(context.Background(), mountPath))
}

// CleanupMountWithForce is UnmountWithForce followed by CleanupMountPoint.
func (k *KubeMounter) CleanupMountWithForce(mountPath string, timeout time.Duration) error {
	if err := k.UnmountWithForce(mountPath, timeout); err != nil {
		return err
	}
	return k.CleanupMountPoint(mountPath)
}

// PathExists reports whether name exists. On a broken mount it gives true and an error for IsCorruptedMnt.
func (k *KubeMounter) PathExists(name string) (bool, error) {
	_, err := k.IsMountPoint(name)
	if os.IsNotExist(err) {
		return false, nil
	}
	return err == nil || mountutils.IsCorruptedMnt(err), err
}

// GetDeviceNameFromMount returns the source of the mount at mountPath and how many mounts have that source. A path
// that is not mounted gives "" and 0.
func (k *KubeMounter) GetDeviceNameFromMount(mountPath string) (device string, mounts int, err error) {
	lookup, err := k.lookUpPath(mountPath)
	if err != nil || lookup.containingMount.Target != lookup.path {
		return "", 0, err
	}
	for _, entry := range lookup.table {
		if entry.Source == lookup.containingMount.Source {
			mounts++
		}
	}
	return lookup.containingMount.Source, mounts, nil
}

// GetMountRefs returns the other mount points that expose the same directory or file as name. A missing path has none.
func (k *KubeMounter) GetMountRefs(name string) ([]string, error) {
	lookup, err := k.lookUpPath(name)
	if err != nil {
		return nil, err
	}
	var refs []string
	root := path.Join(lookup.containingMount.Root, strings.TrimPrefix(lookup.path, lookup.containingMount.Target))
	for _, entry := range lookup.table {
		if entry.ID != lookup.containingMount.ID && entry.Filesystem == lookup.containingMount.Filesystem && entry.Root == root {
			refs = append(refs, entry.Target)
		}
	}
	return refs, nil
}

// pathLookup is a path without symlinks, the mount that contains it, and the mount table.
type pathLookup struct {
	path            string
	containingMount Entry
	table           []Entry
}

func (k *KubeMounter) lookUpPath(name string) (pathLookup, error) {
	if err := validate.Path("the path", name); err != nil {
		return pathLookup{}, err
	}
	operation, host := "find the mount of "+name, k.system.backend
	lookup, err := task.Call(context.Background(), k.system.config.Timeout, operation, func(context.Context) (lookup pathLookup, err error) {
		resolved, err := sys.Canonicalize(host, name)
		if isBrokenMountError(err) {
			resolved, err = mounttable.ResolveParent(host, name)
		}
		lookup.path = resolved
		var tableErr error
		lookup.table, tableErr = host.MountTable()
		lookup.containingMount, _ = sys.Holder(lookup.table, lookup.path)
		return lookup, wrapSyscallError(operation, errors.Join(err, tableErr))
	})
	return lookup, toOSError(err)
}
