//go:build !linux

package linux

import (
	"errors"
	"fmt"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/internal/sys"
)

func newBackend(blockdock.Namespace, sys.ToolLocator) sys.Backend {
	return sys.Intercept(nil, func(call sys.Call, _ func() error) error {
		return fmt.Errorf("%s needs Linux; use blockdocktest on this system: %w", call.Op, errors.ErrUnsupported)
	})
}

// OpenProc does nothing on this system.
func OpenProc() {}
