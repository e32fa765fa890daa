package blockdocktest

import (
	"strconv"

	"github.com/blockdock/blockdock"
)

// RecordError makes the mounted filesystem at path count one error and keep working, as ext4 does with errors=continue.
func (h *Host) RecordError(path string) {
	defer h.model.lock()()
	p, err := h.model.openPath(path)
	panicOnError(pathError("record an error in", path, err))
	f := p.mount.fs
	f.errorCount++
	if isExt(f.fsType) && f.superblock.health == Healthy && !f.readOnly {
		f.superblock.health = Repairable
		f.disk.writeSuperblock(f.superblock)
	}
}

func (v *namespaceView) FilesystemErrors(path, _ string, _ blockdock.Number) (string, error) {
	defer v.m.lock()()
	p, err := v.openPath(path)
	switch {
	case err != nil:
		return "", pathError("read the error state of", path, err)
	case p.mount.fs.errorCount > 0:
		return "errors_count is " + strconv.Itoa(p.mount.fs.errorCount), nil
	case p.mount.fs.superblock.health != Healthy:
		return "the superblock has the error flag", nil
	}
	return "", nil
}

// UnwrittenPages returns zero, since the fake writes through.
func (v *namespaceView) UnwrittenPages(device string) (uint64, error) {
	defer v.m.lock()()
	_, _, err := v.findDisk(device)
	return 0, pathError("open", device, err)
}
