package linux

import "golang.org/x/sys/unix"

// maxOpenDepth is the depth down to which a walk keeps each ancestor open. Below it, walkDeep needs one descriptor.
const maxOpenDepth = 16

const directoryFlags = unix.O_RDONLY | unix.O_DIRECTORY | unix.O_NOFOLLOW

// groupPath is a path as a list of names, so that a tree needs memory linear in its depth.
type groupPath struct {
	parent *groupPath
	name   string
	depth  int
}

func (p *groupPath) join(name string) *groupPath { return &groupPath{p, name, p.depth + 1} }

// String returns the path, without its middle if it is long.
func (p *groupPath) String() string {
	const maxSuffixBytes = 1024
	var suffix string
	for ; p.parent != nil; p = p.parent {
		if len(suffix) < maxSuffixBytes {
			suffix = "/" + p.name + suffix
		} else if p.parent.parent == nil {
			suffix = "/..." + suffix
		}
	}
	return p.name + suffix
}

// deepLevel is one directory between the start of walkDeep and its position.
type deepLevel struct {
	path *groupPath
	id   fileID
	// subdirectories holds the names that are still to be visited.
	subdirectories []string
}

type fileID struct{ device, inode uint64 }

func getFileID(fd int) (fileID, error) {
	var st unix.Stat_t
	err := unix.Fstat(fd, &st)
	return fileID{st.Dev, st.Ino}, err
}

// walkDeep visits everything below the directory start without recursion.
func (w *groupWalk) walkDeep(start int, path *groupPath) {
	fd, err := open(start, ".", directoryFlags, 0)
	if err != nil {
		w.recordError(path, err)
		return
	}
	defer func() { _ = unix.Close(fd) }()
	levels := []deepLevel{w.scanLevel(fd, path)}
	for w.ctx.Err() == nil {
		level := &levels[len(levels)-1]
		if len(level.subdirectories) == 0 {
			if len(levels) == 1 {
				return
			}
			var parent int
			parent, levels = w.openLastLevel(start, fd, levels[:len(levels)-1])
			_ = unix.Close(fd)
			fd = parent
			continue
		}
		childPath := level.path.join(level.subdirectories[0])
		level.subdirectories = level.subdirectories[1:]
		child, err := open(fd, childPath.name, directoryFlags, 0)
		if err != nil {
			w.recordError(childPath, err)
			continue
		}
		var st unix.Statx_t
		if err = unix.Statx(child, "", unix.AT_EMPTY_PATH, groupStatxMask, &st); err == nil {
			err = w.applyToFD(child, &st)
		}
		w.recordError(childPath, err)
		_ = unix.Close(fd)
		fd, levels = child, append(levels, w.scanLevel(child, childPath))
	}
}

// scanLevel changes a directory's entries, except for its subdirectories, which it lists.
func (w *groupWalk) scanLevel(fd int, path *groupPath) deepLevel {
	id, err := getFileID(fd)
	w.recordError(path, err)
	level := deepLevel{path: path, id: id}
	w.readBatches(fd, path, func(names []string) {
		w.applyToEntries(fd, path, names, func(name string, _ *unix.Statx_t) error {
			level.subdirectories = append(level.subdirectories, name)
			return nil
		})
	})
	return level
}

// openLastLevel opens the last of levels, which was the parent of child. If a running pod has moved child, ".." is
// another directory, so it descends from start by name and drops the levels that are gone.
func (w *groupWalk) openLastLevel(start, child int, levels []deepLevel) (int, []deepLevel) {
	openLevel := func(dir int, name string, level deepLevel) int {
		fd, err := open(dir, name, directoryFlags, 0)
		if err != nil {
			w.recordError(level.path, err)
			return -1
		}
		if id, err := getFileID(fd); err != nil || id != level.id {
			w.recordError(level.path, err)
			_ = unix.Close(fd)
			return -1
		}
		return fd
	}
	if fd := openLevel(child, "..", levels[len(levels)-1]); fd >= 0 {
		return fd, levels
	}
	fd := openLevel(start, ".", levels[0])
	for index, level := range levels[1:] {
		next := openLevel(fd, level.path.name, level)
		if next < 0 {
			return fd, levels[:index+1]
		}
		_ = unix.Close(fd)
		fd = next
	}
	return fd, levels
}
