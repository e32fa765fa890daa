package testenv

import (
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/internal/sys"
)

// CommittedFileCount is the number of files that WriteCommittedFiles and DirtyImage write.
const CommittedFileCount = 20

// NewDirtyImage returns a copy of a mounted filesystem's image, whose files are fsynced but exist only in its journal.
func NewDirtyImage(t testing.TB, fsType string) string {
	t.Helper()
	image, dir := NewImage(t, 320<<20), Mkdir(t, NewTmpfsDir(t), "origin")
	RunTool(t, "mkfs."+fsType, "-q", image)
	RunTool(t, "mount", "-t", fsType, AttachLoop(t, image), dir)
	defer RunTool(t, "umount", dir)
	WriteCommittedFiles(t, dir)
	return CopyImage(t, image)
}

// WriteCommittedFiles writes and fsyncs CommittedFileCount files.
func WriteCommittedFiles(t testing.TB, dir string) {
	t.Helper()
	for i := range CommittedFileCount {
		file, err := os.Create(dir + "/file" + strconv.Itoa(i))
		require.NoError(t, err)
		_, err = file.WriteString(strconv.Itoa(i))
		require.NoError(t, errors.Join(err, file.Sync(), file.Close()))
	}
}

// CountCommittedFiles returns how many files of WriteCommittedFiles are in directory with their contents.
func CountCommittedFiles(dir string) (count int) {
	for i := range CommittedFileCount {
		if content, err := os.ReadFile(dir + "/file" + strconv.Itoa(i)); err == nil && string(content) == strconv.Itoa(i) {
			count++
		}
	}
	return count
}

// WithoutMapper returns ns as it would be on a kernel without device-mapper.
func WithoutMapper(ns blockdock.Namespace) blockdock.Namespace {
	return WithInterceptor(ns, func(call sys.Call, do func() error) error {
		if call.Op == "MapStatus" {
			return errors.ErrUnsupported
		}
		return do()
	})
}

// ListOverlayDevices returns the names of the device-mapper maps and loop devices of journal replay overlays.
func ListOverlayDevices(t testing.TB) []string {
	t.Helper()
	const prefix = "blockdock-replay-"
	names := FindLoops(t, func(file string) bool { return strings.Contains(filepath.Base(file), prefix) })
	for line := range strings.Lines(RunTool(t, "dmsetup", "ls")) {
		if strings.HasPrefix(line, prefix) {
			names = append(names, line)
		}
	}
	return names
}
