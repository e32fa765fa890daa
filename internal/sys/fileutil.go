package sys

import (
	"cmp"
	"errors"
	"io/fs"
	"path"
	"strings"
	"syscall"
)

// IsAbsent reports whether err proves that a path does not exist.
func IsAbsent(err error) bool {
	return errors.Is(err, syscall.ENOENT) || errors.Is(err, syscall.ENOTDIR)
}

// IsGone reports whether err proves that a device, or its node or sysfs entry, does not exist.
func IsGone(err error) bool {
	return IsAbsent(err) || errors.Is(err, syscall.ENXIO) || errors.Is(err, syscall.ENODEV)
}

// ReadAttribute returns the value of a sysfs attribute with padding trimmed.
func ReadAttribute(files Files, path string) (string, error) {
	data, err := files.ReadFile(path)
	return strings.Trim(string(data), " \t\n\x00"), err
}

// MkdirAll creates a directory and its missing parents.
func MkdirAll(files Files, dir string, mode fs.FileMode) error {
	err := files.Mkdir(dir, mode)
	if parent := path.Dir(dir); errors.Is(err, syscall.ENOENT) && parent != dir {
		if err = MkdirAll(files, parent, mode); err == nil {
			err = files.Mkdir(dir, mode)
		}
	}
	if errors.Is(err, syscall.EEXIST) {
		return nil
	}
	return err
}

// RemoveIfPresent is Remove, but succeeds if path does not exist.
func RemoveIfPresent(files Files, path string) error {
	if err := files.Remove(path); !IsAbsent(err) {
		return err
	}
	return nil
}

// Canonicalize resolves the symlinks in the part of an absolute path that exists, and keeps the rest.
func Canonicalize(files Files, name string) (string, error) {
	resolved, err := files.Resolve(name)
	if !IsAbsent(err) {
		return resolved, err
	}
	parent, base := path.Split(strings.TrimRight(name, "/"))
	if parent == "" {
		return "", err
	}
	if parent, err = Canonicalize(files, cmp.Or(strings.TrimRight(parent, "/"), "/")); err != nil {
		return "", err
	}
	return path.Join(parent, base), nil
}

// BootID returns a string that differs after every boot.
func BootID(files Files) (string, error) {
	return ReadAttribute(files, "/proc/sys/kernel/random/boot_id")
}
