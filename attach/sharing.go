package attach

import (
	"path"
	"strings"

	"github.com/blockdock/blockdock/internal/sys"
	"github.com/blockdock/blockdock/internal/validate"
)

// Sharing records which volumes use a shared resource, such as a connection. The kernel cannot report that: a raw block
// volume is in use even while nothing has it open. The entries survive a restart of the driver, but not a reboot. Hold
// Host.Lock around these calls and whatever depends on their result.
type Sharing interface {
	// AddUser records that the volume id uses the resource name. Call it before the first side effect.
	AddUser(name, id string) error
	// Users reports whether the volume id is recorded as a user of name, and whether any other volume is.
	Users(name, id string) (self, others bool, err error)
	// RemoveUser removes the entry, if there is one. Call it after the last side effect.
	RemoveUser(name, id string) error
}

// usersDir is the subdirectory of StateDir with one symlink per entry. The symlink's target is the boot ID.
const usersDir = "users"

type sharing struct{ node *Node }

func (s sharing) userPath(name, id string) string {
	return s.node.stateFile(usersDir, validate.Digest(name)+"-"+validate.Digest(id))
}

func (s sharing) isFromCurrentBoot(entryPath string) (bool, error) {
	boot, err := s.node.bootID()
	if err != nil {
		return false, err
	}
	entryBootID, err := s.node.readIndex(entryPath)
	return entryBootID == boot, err
}

func (s sharing) AddUser(name, id string) error {
	entryPath := s.userPath(name, id)
	if current, err := s.isFromCurrentBoot(entryPath); current || err != nil {
		return err
	}
	if err := s.RemoveUser(name, id); err != nil {
		return err
	}
	boot, err := s.node.bootID()
	if err != nil {
		return err
	}
	return s.node.createInStateDir(entryPath, func() error { return s.node.backend.Symlink(boot, entryPath) })
}

func (s sharing) RemoveUser(name, id string) error {
	return sys.RemoveIfPresent(s.node.backend, s.userPath(name, id))
}

func (s sharing) Users(name, id string) (self, others bool, err error) {
	selfPath := s.userPath(name, id)
	err = s.forEachUser(strings.HasPrefix, validate.Digest(name), func(entryPath string) error {
		current, err := s.isFromCurrentBoot(entryPath)
		self, others = self || current && entryPath == selfPath, others || current && entryPath != selfPath
		return err
	})
	return self, others, err
}

// removeFromAll removes every entry of a volume. It is used when the Source's Detach is not called.
func (s sharing) removeFromAll(id string) error {
	return s.forEachUser(strings.HasSuffix, validate.Digest(id), func(entryPath string) error { return sys.RemoveIfPresent(s.node.backend, entryPath) })
}

func (s sharing) forEachUser(matches func(name, digest string) bool, digest string, visit func(entryPath string) error) error {
	dir := s.node.stateFile(usersDir, "")
	names, err := s.node.backend.ReadDir(dir)
	if err != nil && !sys.IsAbsent(err) {
		return err
	}
	for _, name := range names {
		if matches(name, digest) {
			if err := visit(path.Join(dir, name)); err != nil {
				return err
			}
		}
	}
	return nil
}
