package blockdocktest

import (
	"context"
	"io/fs"

	"github.com/blockdock/blockdock/internal/sys"
)

func (v *namespaceView) SetGroup(ctx context.Context, path string, change sys.GroupChange, progress func(int64)) (sys.GroupResult, error) {
	visited, walked, err := v.setGroup(ctx, path, change)
	if walked {
		progress(visited)
	}
	return sys.GroupResult{}, pathError("set the group of", path, err)
}

func (v *namespaceView) setGroup(ctx context.Context, path string, change sys.GroupChange) (visited int64, walked bool, err error) {
	expectedMode := func(n *inode) fs.FileMode {
		if n.mode.IsDir() {
			return n.mode | fs.ModeSetgid | 0o770
		}
		return n.mode | 0o660
	}
	defer v.m.lock()()
	p, err := v.openDir(path)
	if err != nil || p.inode.gid == change.GID && p.inode.mode == expectedMode(p.inode) && !change.Always {
		return 0, false, err
	}
	if ctx.Err() != nil {
		return 0, false, ctx.Err()
	}
	p.inode.walk(func(n *inode) {
		visited++
		if n.gid == change.GID && n.mode == expectedMode(n) {
			return
		}
		if err = p.checkWritable(); err == nil {
			n.gid, n.mode = change.GID, expectedMode(n)
		}
	})
	if p.checkWritable() == nil {
		v.m.markUnsaved(p.inode.fs)
	}
	return visited - 1, err == nil, err
}
