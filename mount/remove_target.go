package mount

import (
	"context"
	"errors"
	"path"
	"regexp"
	"strconv"
	"syscall"

	"github.com/blockdock/blockdock/internal/sys"
	"github.com/blockdock/blockdock/internal/task"
)

// kubeletTargetPattern matches a pod's volume below any kubelet root. Its groups are the root, the pod's UID and the volume's name.
var kubeletTargetPattern = regexp.MustCompile(`^(.*)/pods/([^/]+)/volumes/[^/~]+~[^/]+/([^/]+)(?:/mount)?$`)

const recoveredDirName = "blockdock-recovered"

// RemoveTarget is Remove for a pod's target: files that were written there while nothing was mounted do not fail it,
// and are never deleted. Config.Logger gets a warning with their path.
//
// kubelet keeps a pod until its target can be removed, so files in a kubelet volume directory move to
// blockdock-recovered in the kubelet root. Anywhere else they stay, and so does the target.
func (s *System) RemoveTarget(ctx context.Context, target string) error {
	err := s.Remove(ctx, target)
	if !errors.Is(err, ErrOccupied) {
		return err
	}
	operation := "remove " + target
	return task.Run(ctx, s.config.Timeout, operation, func(ctx context.Context) error {
		resolved, err := s.backend.Resolve(target)
		if err != nil {
			return wrapSyscallError(operation, err)
		}
		names, err := s.backend.ReadDir(resolved)
		match := kubeletTargetPattern.FindStringSubmatch(resolved)
		if match == nil || errors.Is(err, syscall.ENOTDIR) {
			s.config.Logger.WarnContext(ctx, "target is not empty and was not removed", "target", target)
			return nil
		}
		if err != nil {
			return wrapSyscallError(operation, err)
		}
		destination, err := s.moveEntries(ctx, resolved, names, match[1], match[2], match[3])
		if err != nil {
			return wrapSyscallError(operation+": move the files in it", err)
		}
		s.config.Logger.WarnContext(ctx, "moved files out of a target", "target", target, "destination", destination)
		return s.Remove(ctx, target)
	})
}

// moveEntries renames the named entries of a kubelet target into a new directory, and returns that.
func (s *System) moveEntries(ctx context.Context, target string, names []string, kubeletRoot, podUID, volumeName string) (string, error) {
	owner, _, err := s.findContainingMount(target)
	if err != nil {
		return "", err
	}
	if owner.Target == target {
		return "", syscall.EBUSY // It was mounted again, and the entries are a volume's.
	}
	if _, err := s.unmountDescendants(ctx, owner.ID, target); err != nil {
		return "", err
	}
	parent := path.Join("/", kubeletRoot, recoveredDirName)
	if !sys.IsWithin(parent, owner.Target) {
		// A rename cannot leave the mount. kubelet deletes files anywhere in pods except below volumes.
		parent = path.Join("/", kubeletRoot, "pods", podUID, "volumes", recoveredDirName)
	}
	if err := sys.MkdirAll(s.backend, parent, 0o700); err != nil {
		return "", err
	}
	var destination string
	for index := 1; destination == "" || errors.Is(err, syscall.EEXIST); index++ {
		destination = path.Join(parent, podUID+"-"+volumeName[:min(len(volumeName), 128)]+"-"+strconv.Itoa(index))
		err = s.backend.Mkdir(destination, 0o700)
	}
	for _, name := range names {
		if err == nil {
			err = s.backend.Rename(path.Join(target, name), path.Join(destination, name))
		}
	}
	return destination, err
}
