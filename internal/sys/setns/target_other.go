//go:build !linux

package setns

import (
	"errors"
	"fmt"
)

type target struct{}

func openTarget(proc string) (*target, error) {
	return nil, fmt.Errorf("entering %s needs Linux; test with nsentertest here: %w", proc, errors.ErrUnsupported)
}

func (*target) enter() error { return errors.ErrUnsupported }
func (*target) close() error { return nil }
func threadID() int          { return 0 }

func (*Namespace) bindHostDirs([]string) error { return errors.ErrUnsupported }
