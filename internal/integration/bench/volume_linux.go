package bench

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/blockdock/blockdock/attach"
	"github.com/blockdock/blockdock/internal/sys/linux"
	"github.com/blockdock/blockdock/internal/testutil/testenv"
)

// GiB is the usual size of a volume.
const GiB = 1 << 30

// Volume is a loop device and the directories that kubelet would give it.
type Volume struct {
	ID, Image, Device, FSType, Staging, Target string
	Size                                       int64
}

// NewImage returns a volume in dir that has no device yet.
func NewImage(b *testing.B, dir string, size int64) Volume {
	v := Volume{ID: dir, Image: filepath.Join(dir, "image"), Staging: testenv.Mkdir(b, dir, "staging"), Target: filepath.Join(dir, "target"), Size: size}
	testenv.CreateImage(b, v.Image, size)
	// Mounts left by a failure must be detached before the directory is deleted.
	b.Cleanup(func() { _, _ = unix.Unmount(v.Target, unix.MNT_DETACH), unix.Unmount(v.Staging, unix.MNT_DETACH) })
	return v
}

// NewVolume returns a formatted volume in dir.
func NewVolume(b *testing.B, dir, fsType string, size int64) Volume {
	v := NewImage(b, dir, size)
	v.Device, v.FSType = testenv.AttachLoop(b, v.Image), fsType
	testenv.RunTool(b, "mkfs."+fsType, "-q", v.Device)
	return v
}

// ForEachFilesystem runs body for each filesystem, at the usual size and at ten times that.
func ForEachFilesystem(b *testing.B, body func(b *testing.B, fsType string, size int64)) {
	for _, fsType := range []string{"ext4", "xfs", "btrfs"} {
		for _, size := range []int64{GiB, 10 * GiB} {
			b.Run(fmt.Sprint(fsType, "/", size/GiB, "GiB"), func(b *testing.B) { body(b, fsType, size) })
		}
	}
}

// Spec returns the argument of Node.Stage.
func (v Volume) Spec() attach.Volume {
	return attach.Volume{ID: v.ID, Source: attach.Path(v.Device), FSType: v.FSType}
}

// Publication returns the argument of Node.Publish.
func (v Volume) Publication() attach.Publication {
	return attach.Publication{ID: v.ID, Staging: v.Staging, Target: v.Target}
}

func (v Volume) resize(size int64) error {
	return errors.Join(os.Truncate(v.Image, size), linux.BackendFor(nil).ResizeLoop(v.Device))
}

// erase makes the volume blank again, at its original size.
func (v Volume) erase() error {
	defer unix.Sync()
	return errors.Join(v.resize(v.Size), ProgramFunc("blkdiscard", "-f", v.Device)())
}
