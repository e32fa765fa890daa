package linux

import (
	"os"
	"path"
	"path/filepath"
	"slices"

	"github.com/blockdock/blockdock/internal/sys"
)

// OwnToolPath returns the directories that hold this process's own programs: those of $PATH, then the usual ones.
func OwnToolPath() []string {
	dirs := slices.DeleteFunc(filepath.SplitList(os.Getenv("PATH")), func(dir string) bool { return !path.IsAbs(dir) })
	for _, dir := range sys.HostToolPath() {
		if !slices.Contains(dirs, dir) {
			dirs = append(dirs, dir)
		}
	}
	return dirs
}
