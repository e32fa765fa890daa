package lvm

import (
	"crypto/rand"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"syscall"

	"github.com/blockdock/blockdock/internal/sys"
	"github.com/blockdock/blockdock/internal/validate"
)

const localConfig = "lvmlocal.conf"

// systemDir is the directory that holds lvm's configuration, archives and devices file.
type systemDir struct {
	files        sys.Files
	path, runDir string
	// configuredPath equals path, but is empty if that is lvm's default.
	configuredPath string
}

// ensureMirror returns a directory that is equivalent to d.path, but disables asynchronous I/O. Its teardown takes three
// quarters of a command's time, and lvm reads that setting only from a file.
//
// Each entry is a symlink to the original, except for a copy of lvmlocal.conf with the setting appended. The directory
// is named after a hash of its content, so it is immutable, and an edit on the host applies to the next command.
func (d systemDir) ensureMirror() (string, error) {
	names, err := d.files.ReadDir(d.path)
	if err != nil {
		return "", err
	}
	if !slices.Contains(names, "lvm.conf") {
		return "", fmt.Errorf("%s has no lvm.conf, so this lvm may read another directory", d.path)
	}
	local, err := d.files.ReadFile(path.Join(d.path, localConfig))
	if err != nil && !sys.IsAbsent(err) {
		return "", err
	}
	// lvm creates these directories on demand, and must not create them in the mirror.
	onDemandDirs := []string{"archive", "backup", "cache", "devices", "profile"}
	names = slices.Compact(slices.Sorted(slices.Values(append(names, onDemandDirs...))))
	dir := path.Join(d.runDir, "config-"+validate.Digest(d.path+"\x00"+strings.Join(names, "/")+"\x00"+string(local)))

	_, err = d.files.Stat(path.Join(dir, localConfig))
	if sys.IsAbsent(err) {
		err = d.populateMirror(dir, names, local)
	}
	if err != nil {
		return "", err
	}
	// lvm cannot create a directory through a dangling symlink. If Mkdir fails, lvm would also fail without the mirror.
	_ = d.files.Mkdir(path.Join(d.path, "archive"), 0o700)
	_ = d.files.Mkdir(path.Join(d.path, "backup"), 0o700)
	return dir, nil
}

func (d systemDir) populateMirror(dir string, names []string, local []byte) error {
	if err := sys.MkdirAll(d.files, dir, 0o700); err != nil {
		return err
	}
	for _, name := range names {
		if name == localConfig {
			continue
		}
		if err := d.files.Symlink(path.Join(d.path, name), path.Join(dir, name)); err != nil && !errors.Is(err, syscall.EEXIST) {
			return err
		}
	}
	// This file is written last, and so marks the directory as complete.
	return writeAtomically(d.files, path.Join(dir, localConfig), append(local, "\nglobal {\n\tuse_aio = 0\n}\n"...))
}

// computeFingerprint changes after any edit to the files that determine which devices lvm may use.
func (d systemDir) computeFingerprint() string {
	names, _ := d.files.ReadDir(d.path) // lvm uses its defaults if the directory is missing.
	var summary strings.Builder
	devicesFiles, _ := d.files.ReadDir(path.Join(d.path, "devices"))
	for _, name := range devicesFiles {
		names = append(names, "devices/"+name)
	}
	for _, name := range names {
		if extension := path.Ext(name); extension == ".conf" || extension == ".devices" {
			info, err := d.files.Stat(path.Join(d.path, name))
			fmt.Fprintln(&summary, name, info.Inode, info.Size, info.ModTime.UnixNano(), err)
		}
	}
	return validate.Digest(d.path + "\x00" + summary.String())
}

func writeAtomically(files sys.Files, name string, data []byte) error {
	tempPath := name + "." + rand.Text()
	err := files.WriteFile(tempPath, data)
	if err == nil {
		err = files.Rename(tempPath, name)
	}
	if err != nil {
		return errors.Join(err, sys.RemoveIfPresent(files, tempPath))
	}
	return nil
}
