package testenv

import (
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/blockdock/blockdock/internal/sys/linux"
	"github.com/blockdock/blockdock/internal/testutil/setup"
)

// WriteAt writes to a file or a device, and flushes it.
func WriteAt(t testing.TB, path string, offset int64, data []byte) {
	t.Helper()
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	require.NoError(t, err)
	defer file.Close()
	_, err = file.WriteAt(data, offset)
	require.NoError(t, err)
	require.NoError(t, file.Sync())
}

// ComputeChecksum returns a digest of a file's contents, and skips its holes.
func ComputeChecksum(t testing.TB, path string) string {
	t.Helper()
	file, err := os.Open(path)
	require.NoError(t, err)
	defer file.Close()
	digest := sha256.New()
	for end := int64(0); ; {
		start, err := file.Seek(end, unix.SEEK_DATA)
		if err != nil {
			require.ErrorIs(t, err, unix.ENXIO)
			return fmt.Sprintf("%x", digest.Sum(nil))
		}
		end, err = file.Seek(start, unix.SEEK_HOLE)
		require.NoError(t, err)
		_, _ = fmt.Fprint(digest, start)
		_, err = io.Copy(digest, io.NewSectionReader(file, start, end-start))
		require.NoError(t, err)
	}
}

// CopyImage returns a copy of an image, such as a snapshot of one that is mounted.
func CopyImage(t testing.TB, image string) string {
	t.Helper()
	clone := filepath.Join(NewTmpfsDir(t), "clone")
	RunTool(t, "cp", "--sparse=always", image, clone)
	return clone
}

// NewImage returns a new sparse file.
func NewImage(t testing.TB, size int64) string {
	t.Helper()
	return CreateImage(t, filepath.Join(NewTmpfsDir(t), "image"), size)
}

// CreateImage creates a sparse file of size bytes at the path image, and returns that path.
func CreateImage(t testing.TB, image string, size int64) string {
	t.Helper()
	return setup.CreateImage(t, linux.BackendFor(nil), image, size)
}

// AttachLoop attaches a loop device to image until the test or its process ends, and returns the device's path.
func AttachLoop(t testing.TB, image string) string {
	t.Helper()
	return attachLoop(t, image, false)
}

// AttachReadOnlyLoop is Attach for a write-protected device.
func AttachReadOnlyLoop(t testing.TB, image string) string {
	t.Helper()
	return attachLoop(t, image, true)
}

func attachLoop(t testing.TB, image string, readOnly bool) string {
	t.Helper()
	NeedRoot(t)
	disk := setup.AttachLoop(t, linux.BackendFor(nil), image, readOnly)
	t.Cleanup(func() { require.NoError(t, disk.Close()) })
	if _, benchmark := t.(*testing.B); benchmark {
		recordBenchmarkLoop(disk.Info().Path)
	}
	return disk.Info().Path
}

// NewLoop returns a new blank loop device.
func NewLoop(t testing.TB, size int64) string {
	t.Helper()
	return AttachLoop(t, NewImage(t, size))
}

// FindLoops returns the names of the loop devices whose backing file, deleted or not, satisfies matches.
func FindLoops(t testing.TB, matches func(file string) bool) (names []string) {
	t.Helper()
	return setup.FindLoops(t, linux.BackendFor(nil), matches)
}
