package mount

import (
	"context"
	"fmt"
	"syscall"

	"github.com/blockdock/blockdock/internal/mounttable"
	"github.com/blockdock/blockdock/internal/sys"
	"github.com/blockdock/blockdock/internal/task"
)

func (s *System) findEntry(target string) (Entry, error) {
	resolved, err := s.backend.Resolve(target)
	if err != nil {
		return Entry{}, err
	}
	entry, found, err := s.findTopEntry(resolved)
	if err == nil && !found {
		err = fmt.Errorf("%s is no longer in the mount table: %w", resolved, syscall.ESTALE)
	}
	return entry, err
}

// findTopEntry returns the top mount at target, a path without symlinks.
func (s *System) findTopEntry(target string) (Entry, bool, error) {
	table, err := s.backend.MountTable()
	entry, found := mounttable.FindTopMount(table, target)
	return entry, found, err
}

// List returns the mount table. It takes time in proportion to the table: to query one path, use Inspect.
func (s *System) List(ctx context.Context) ([]Entry, error) {
	return task.Call(ctx, s.config.Timeout, "list mounts", func(context.Context) ([]Entry, error) {
		table, err := s.backend.MountTable()
		return table, wrapSyscallError("list mounts", err)
	})
}

// findContainingMount returns the entry of the mount that contains path, and the mount table.
func (s *System) findContainingMount(path string) (Entry, []Entry, error) {
	resolved, err := s.backend.Resolve(path)
	if err != nil {
		return Entry{}, nil, err
	}
	table, err := s.backend.MountTable()
	owner, _ := sys.Holder(table, resolved)
	return owner, table, err
}
