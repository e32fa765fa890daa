package blockdev

import (
	"errors"
	"strings"
	"syscall"

	"github.com/blockdock/blockdock/internal/sys"
)

// attributeReader reads several attributes of one device and keeps the first error.
type attributeReader struct {
	files sys.Files
	dir   string
	err   error
}

// readBytes returns nil for an attribute that does not exist or has no value.
func (a *attributeReader) readBytes(name string) []byte {
	if a.err != nil {
		return nil
	}
	data, err := a.files.ReadFile(a.dir + name)
	switch {
	case err == nil && data == nil:
		return []byte{}
	case err == nil:
		return data
	case !sys.IsGone(err) && !errors.Is(err, syscall.EINVAL) && !errors.Is(err, syscall.EOPNOTSUPP):
		a.err = err
	}
	return nil
}

func (a *attributeReader) readString(name string) string { return trimPadding(a.readBytes(name)) }

func trimPadding(data []byte) string { return strings.Trim(string(data), " \t\n\x00") }
