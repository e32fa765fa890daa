package san

import "github.com/blockdock/blockdock/attach"

// IgnoreGone returns nil if err proves that a sysfs entry no longer exists, and err otherwise.
func IgnoreGone(err error) error {
	if attach.IsGone(err) {
		return nil
	}
	return err
}

// AttributeReader reads several sysfs attributes and keeps the first error in Err. A removed attribute reads as empty.
type AttributeReader struct {
	Host attach.Sysfs
	Err  error
}

// Read returns an attribute's value without surrounding whitespace.
func (a *AttributeReader) Read(path string) string {
	value, err := a.Host.ReadAttribute(path)
	a.RecordError(err)
	return value
}

// List returns the names in a directory.
func (a *AttributeReader) List(dir string) []string {
	names, err := a.Host.ReadDir(dir)
	a.RecordError(err)
	return names
}

// RecordError stores err in Err, unless Err is set or err reports a removed entry.
func (a *AttributeReader) RecordError(err error) {
	if a.Err == nil {
		a.Err = IgnoreGone(err)
	}
}
