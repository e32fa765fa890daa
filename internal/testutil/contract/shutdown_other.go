//go:build !linux

package contract

import "errors"

func shutDownFilesystem(string) error { return errors.ErrUnsupported }
