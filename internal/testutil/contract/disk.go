package contract

import (
	"errors"
	"slices"
	"strconv"
	"strings"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/internal/sys"
	"github.com/blockdock/blockdock/internal/testutil/setup"
)

// Disk is a loop device of a Fixture.
type Disk struct {
	// Path is its device node, and Image is its backing file.
	Path, Image string
	Number      blockdock.Number
	fixture     *Fixture
	handle      blockdock.Disk
}

// NewImage returns a new sparse file.
func (f *Fixture) NewImage(size int64) string {
	f.t.Helper()
	return setup.CreateImage(f.t, f.Backend, f.Mkdir("images")+"/"+strconv.FormatInt(f.imageCount.Add(1), 10), size)
}

// NewDisk returns a new blank disk.
func (f *Fixture) NewDisk(size int64) *Disk {
	f.t.Helper()
	return f.Attach(f.NewImage(size), false)
}

// Attach attaches a loop device to image, until the Disk is closed or the test or its process ends.
func (f *Fixture) Attach(image string, readOnly bool) *Disk {
	f.t.Helper()
	handle := setup.AttachLoop(f.t, f.Backend, image, readOnly)
	d := &Disk{Path: handle.Info().Path, Image: image, Number: handle.Info().Number, fixture: f, handle: handle}
	f.t.Cleanup(d.Close)
	return d
}

// Close releases the disk. The kernel detaches it once nothing else uses it.
func (d *Disk) Close() {
	if d.handle != nil {
		assert.NoError(d.fixture.t, d.handle.Close())
		d.handle = nil
	}
}

// NewFormattedDisk returns a new disk with an empty filesystem.
func (f *Fixture) NewFormattedDisk(fsType string, arguments ...string) *Disk {
	f.t.Helper()
	d := f.NewDisk(DiskSize)
	setup.RunTool(f.t, f.Backend, "mkfs."+fsType, append(arguments, "-q", d.Path)...)
	return d
}

// MountDisk mounts d on the directory name in Dir, which it creates if needed, and returns the mount point.
func (f *Fixture) MountDisk(d *Disk, fsType, name string) string {
	f.t.Helper()
	request := sys.MountRequest{Source: d.Path, Target: f.Mkdir(name), FSType: fsType}
	if d.handle.Info().ReadOnly {
		request.Flags = sys.ReadOnly
	}
	require.NoError(f.t, f.Backend.Mount(request))
	return request.Target
}

// OpenExclusive keeps a disk open exclusively until the test ends.
func (f *Fixture) OpenExclusive(d *Disk) {
	f.t.Helper()
	handle, err := f.Backend.OpenDisk(d.Path, blockdock.DiskExclusive)
	require.NoError(f.t, err)
	f.t.Cleanup(func() { assert.NoError(f.t, handle.Close()) })
}

// Resize changes the disk's size.
func (d *Disk) Resize(size int64) {
	f := d.fixture
	f.t.Helper()
	require.NoError(f.t, f.Backend.Truncate(d.Image, size))
	require.NoError(f.t, f.Backend.ResizeLoop(d.Path))
}

// Enlarge increases the disk's size by increment bytes.
func (d *Disk) Enlarge(increment int64) {
	d.fixture.t.Helper()
	image, err := d.fixture.Backend.Stat(d.Image)
	require.NoError(d.fixture.t, err)
	d.Resize(image.Size + increment)
}

// WriteBlock writes content at offset on device, and zeroes the rest of that block.
func (f *Fixture) WriteBlock(device string, offset int64, content string) {
	f.t.Helper()
	handle, err := f.Backend.OpenDisk(device, blockdock.DiskWrite)
	require.NoError(f.t, err)
	defer handle.Close()
	data := make([]byte, blockSize)
	copy(data[offset%blockSize:], content)
	require.NoError(f.t, errors.Join(handle.WriteAt(data, offset/blockSize*blockSize), handle.Sync()))
}

// ReadBlock returns the block of device that starts at offset, without trailing zeros.
func (f *Fixture) ReadBlock(device string, offset int64) (content string) {
	f.t.Helper()
	handle, err := f.Backend.OpenDisk(device, 0)
	require.NoError(f.t, err)
	defer handle.Close()
	require.NoError(f.t, handle.Read([]blockdock.Range{{Offset: offset, Length: blockSize}}, func(_ int, data []byte) {
		content = strings.TrimRight(string(data), "\x00")
	}))
	return content
}

const blockSize = 4096

// ReadBackingFile returns the backing file or device of the loop device node, or "" if there is none.
func (f *Fixture) ReadBackingFile(node string) string { return setup.ReadBackingFile(f.Backend, node) }

// FindLoops returns the nodes of the loop devices that are backed by any of files.
func (f *Fixture) FindLoops(files ...string) (nodes []string) {
	f.t.Helper()
	for _, name := range setup.FindLoops(f.t, f.Backend, func(file string) bool { return slices.Contains(files, file) }) {
		nodes = append(nodes, "/dev/"+name)
	}
	return nodes
}
