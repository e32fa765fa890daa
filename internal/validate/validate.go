// Package validate normalizes and validates user input.
package validate

import (
	"crypto/sha256"
	"encoding/hex"
	"path"
	"strings"
	"unicode"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/internal/errdefs"
)

// MaxPath is the kernel's limit on a path, in bytes.
const MaxPath = 4095

// Trim removes white space and byte-order marks from both ends.
func Trim(value string) string {
	return strings.TrimFunc(value, func(r rune) bool { return unicode.IsSpace(r) || r == '\uFEFF' })
}

// Normalize is Trim for case-insensitive names. The result is in lower case.
func Normalize(value string) string { return strings.ToLower(Trim(value)) }

// Path checks that value is an absolute path. value is not trimmed, since a name may end in a space, and not cleaned,
// since only the kernel can resolve ".." after a symlink. parameter names the argument in the error.
func Path(parameter, value string) error {
	switch {
	case value == "":
		return errdefs.Errorf(blockdock.ErrInvalid, "%s is empty", parameter)
	case len(value) > MaxPath:
		return errdefs.Errorf(blockdock.ErrInvalid, "%s has %d bytes; the limit is %d", parameter, len(value), MaxPath)
	case strings.ContainsRune(value, 0):
		return errdefs.Errorf(blockdock.ErrInvalid, "%s %q contains a NUL byte", parameter, value)
	case !path.IsAbs(value):
		return errdefs.Errorf(blockdock.ErrInvalid, "%s %q is not an absolute path (no leading /)", parameter, value)
	}
	return nil
}

// Digest returns a short, stable hash of value that is safe as a file name.
func Digest(value string) string {
	sum := sha256.Sum256([]byte(value))
	return hex.EncodeToString(sum[:16])
}
