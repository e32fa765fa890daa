package mount

import (
	"context"
	"errors"
	"strconv"
	"syscall"

	"github.com/blockdock/blockdock/internal/errdefs"
	"github.com/blockdock/blockdock/internal/sys"
	"github.com/blockdock/blockdock/internal/task"
	"github.com/blockdock/blockdock/internal/validate"
)

// Group specifies the group that owns a volume's files, as a pod's fsGroup does.
type Group struct {
	ID int64
	// Always visits every file even if the root already has the group and mode. The default is Kubernetes'
	// OnRootMismatch.
	Always bool
}

// SetGroup sets the group of every file in the mount at path and grants that group read and write access, as kubelet
// does. It works in parallel, skips files that already match, and neither follows symlinks nor crosses mounts. The root
// changes last, so the next call resumes an interrupted one.
//
// Like kubelet, it continues past a file that refuses the change, such as an immutable or append-only one.
// Config.Logger gets a warning with their count and the first few paths.
func (s *System) SetGroup(ctx context.Context, path string, group Group) error {
	if err := errors.Join(validate.Path("the path", path), group.Validate()); err != nil {
		return err
	}
	operation := "set the group of " + path
	return task.Run(ctx, s.config.Timeout, operation, func(ctx context.Context) error {
		// Each walk that started on a hung mount would block a thread.
		stat, err := s.statMount(path)
		if err != nil {
			return wrapSyscallError(operation, err)
		}
		if !stat.IsLocal() {
			if _, err := s.statFSWithTimeout(ctx, path, stat); err != nil {
				return err
			}
		}
		var result sys.GroupResult
		err = task.RunStep(ctx, "ownership", func() (err error) {
			result, err = s.backend.SetGroup(ctx, path, sys.GroupChange{GID: uint32(group.ID), Always: group.Always}, func(files int64) {
				s.config.Progress(Progress{Work: "ownership", Subject: path, Done: files})
			})
			return err
		})
		if result.SkippedCount > 0 {
			s.config.Logger.WarnContext(ctx, "could not set the group of some files", "path", path, "count", result.SkippedCount, "reason", errors.Join(result.Skipped...))
		}
		if errors.Is(err, syscall.EROFS) {
			return errdefs.Errorf(ErrReadOnly, "%s: %w", operation, err)
		}
		return wrapSyscallError(operation, err)
	})
}

// Validate checks that ID is a valid group ID.
func (g Group) Validate() error {
	if g.ID < 0 || g.ID >= 1<<32-1 {
		return errdefs.Errorf(ErrInvalid, "group ID %d is not between 0 and 4294967294", g.ID)
	}
	return nil
}

// ParseGroup parses a group ID, such as CSI's volume_mount_group. An empty string returns nil.
func ParseGroup(value string) (*Group, error) {
	if value = validate.Trim(value); value == "" {
		return nil, nil
	}
	id, err := strconv.ParseInt(value, 10, 64)
	if err != nil {
		return nil, errdefs.Errorf(ErrInvalid, "group %.40q is not a number; give the group's ID, not its name", value)
	}
	group := &Group{ID: id}
	if err := group.Validate(); err != nil {
		return nil, err
	}
	return group, nil
}
