package mount

import (
	"context"
	"errors"
	"syscall"

	"github.com/blockdock/blockdock/internal/errdefs"
	"github.com/blockdock/blockdock/internal/mountopt"
	"github.com/blockdock/blockdock/internal/sys"
	"github.com/blockdock/blockdock/internal/validate"
)

// Propagation determines which mounts below a mount are copied to and from its peers. See mount_namespaces(7).
type Propagation string

// The kinds of propagation. Those that start with R apply to the mounts below as well.
const (
	Shared      Propagation = "shared"
	Slave       Propagation = "slave"
	Private     Propagation = "private"
	Unbindable  Propagation = "unbindable"
	RShared     Propagation = "rshared"
	RSlave      Propagation = "rslave"
	RPrivate    Propagation = "rprivate"
	RUnbindable Propagation = "runbindable"
)

// Propagate sets the propagation of the mount at target.
func (s *System) Propagate(ctx context.Context, target string, propagation Propagation) error {
	if _, isKnown := mountopt.PropagationNamed(validate.Normalize(string(propagation))); !isKnown {
		return errdefs.Errorf(ErrInvalid, "propagation %q is not shared, slave, private or unbindable, with or without a leading r", propagation)
	}
	return s.Mount(ctx, Spec{Target: target, Options: []string{string(propagation)}})
}

func (s *System) propagate(target string, propagation sys.Flags) error {
	err := s.backend.Propagate(target, propagation)
	if errors.Is(err, syscall.EINVAL) {
		return errdefs.Errorf(ErrNotMounted, "set the propagation of %s: the target is not a mount point: %w", target, err)
	}
	return wrapSyscallError("set the propagation of "+target, err)
}
