package blockdocktest

import (
	"encoding/binary"
	"encoding/json"
	"io/fs"
	"maps"
	"slices"
	"syscall"
)

// filesOffset is the offset, past every primary superblock, at which a filesystem's files are serialized: a length, the
// tree as JSON, then the data pages in tree order. Because the files are bytes on the disk, they follow every copy, map
// and move of those bytes.
const filesOffset = 132 << 10

type savedFile struct {
	// Name and Target are bytes, since a name need not be UTF-8.
	Name, Target []byte      `json:",omitempty"`
	Mode         fs.FileMode `json:",omitempty"`
	GID          uint32      `json:",omitempty"`
	Inode        uint64
	Size         int64       `json:",omitempty"`
	Pages        []savedPage `json:",omitempty"`
	Children     []savedFile `json:",omitempty"`
}

type savedPage struct{ Offset, Length int64 }

func (m *model) markUnsaved(f *filesystem) {
	if f.disk != nil && !slices.Contains(m.unsaved, f) {
		m.unsaved = append(m.unsaved, f)
	}
}

// SaveFiles writes the files of mounted filesystems to their disks. A fake tool calls it before it reads a Store
// directly.
func (m *model) SaveFiles() {
	defer m.lock()()
	m.saveFiles()
}

func (m *model) saveFiles() {
	// Saving to a loop device changes a file of another filesystem, which is then appended to m.unsaved.
	for len(m.unsaved) > 0 {
		f := m.unsaved[0]
		m.unsaved = m.unsaved[1:]
		if f.failure == nil {
			f.saveFiles()
		}
	}
}

func (f *filesystem) saveFiles() {
	var pages []byte
	encoded, err := json.Marshal(serializeInode(f.root, &pages))
	panicOnError(err)
	f.disk.write(filesOffset, slices.Concat(binary.LittleEndian.AppendUint64(nil, uint64(len(encoded))), encoded, pages))
}

func serializeInode(n *inode, pages *[]byte) savedFile {
	saved := savedFile{Name: []byte(n.name), Target: []byte(n.value), Mode: n.mode, GID: n.gid, Inode: n.number, Size: n.size}
	if n.content != nil {
		for _, p := range n.content.Copy(0, n.size).pages {
			saved.Pages, *pages = append(saved.Pages, savedPage{p.Offset, int64(len(p.Data))}), append(*pages, p.Data...)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(n.children)) {
		saved.Children = append(saved.Children, serializeInode(n.children[name], pages))
	}
	return saved
}

func (f *filesystem) loadFiles() error {
	length := int64(binary.LittleEndian.Uint64(f.disk.read(filesOffset, 8)))
	if length == 0 {
		if isExt(f.fsType) {
			f.disk.m.linkInode(f.root, "lost+found", &inode{mode: fs.ModeDir | 0o700, fs: f, number: 1})
			f.disk.m.unsaved = removeItem(f.disk.m.unsaved, f)
		}
		return nil
	}
	if length < 0 || length > f.disk.spec.Store.Allocated(f.disk.spec.Offset, f.disk.spec.Size) {
		return syscall.EINVAL
	}
	var saved savedFile
	err := json.Unmarshal(f.disk.read(filesOffset+8, length), &saved)
	next := filesOffset + 8 + length
	f.root = f.restoreInode(saved, nil, &next)
	return err
}

// restoreInode deserializes saved. It reads the data pages at the disk offset *next, and advances that.
func (f *filesystem) restoreInode(saved savedFile, parent *inode, next *int64) *inode {
	n := &inode{
		fs: f, parent: parent, name: string(saved.Name), value: string(saved.Target),
		mode: saved.Mode, gid: saved.GID, number: saved.Inode, size: saved.Size,
	}
	f.lastInode = max(f.lastInode, n.number)
	if n.mode.IsRegular() {
		n.content = new(Store)
		for _, p := range saved.Pages {
			n.content.Put(p.Offset, f.disk.read(*next, p.Length))
			*next += p.Length
		}
	} else {
		n.children = make(map[string]*inode, len(saved.Children))
	}
	for _, child := range saved.Children {
		n.children[string(child.Name)] = f.restoreInode(child, n, next)
	}
	return n
}
