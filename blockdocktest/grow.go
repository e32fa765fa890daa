package blockdocktest

import (
	"syscall"

	"github.com/blockdock/blockdock/internal/sys"
)

func (v *namespaceView) GrowFilesystem(path string, request sys.GrowRequest) error {
	fsType, size := request.FSType, request.Size
	defer v.m.lock()()
	p, err := v.openDir(path)
	if err != nil {
		return pathError("open", path, err)
	}
	f := p.mount.fs
	size -= size % pageSize
	switch {
	case f.disk == nil || f.fsType != fsType && (!isExt(f.fsType) || !isExt(fsType)):
		err = syscall.ENOTTY
	case p.checkWritable() != nil:
		err = p.checkWritable()
	case size > f.disk.spec.Size:
		err = syscall.EINVAL
	case size > f.superblock.size:
		f.superblock.size = size
		f.disk.writeSuperblock(f.superblock)
	}
	return pathError("grow", path, err)
}
