// Package contract provides the fixture of the contract suites and the differential tests. It builds everything from
// backend primitives, so the same code works on the fake host, on the real kernel and in any namespace.
package contract

import (
	"context"
	"maps"
	"os"
	"path"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/blockdocktest"
	"github.com/blockdock/blockdock/internal/fake"
	"github.com/blockdock/blockdock/internal/sys"
	"github.com/blockdock/blockdock/internal/sys/linux"
	"github.com/blockdock/blockdock/internal/testutil/setup"
)

// NewFakeRig returns a rig on a new fake host, which must leak nothing by the end of the test.
func NewFakeRig(t testing.TB) blockdocktest.Rig {
	host := blockdocktest.New()
	t.Cleanup(func() { assert.NoError(t, host.CheckLeaks()) })
	dir := host.Mkdir("/tmp/contract")
	model := fake.ModelOf(host)
	require.NoError(t, model.Mount(sys.MountRequest{Source: "tmpfs", Target: dir, FSType: "tmpfs"}))
	t.Cleanup(func() { _ = model.Unmount(dir, 0) }) // This fails after a reboot. CheckLeaks reports any other failure.
	return blockdocktest.Rig{Namespace: host, Dir: dir}
}

// Sizes in bytes. DiskSize is large enough for every filesystem type.
const (
	MiB      = int64(1) << 20
	DiskSize = 320 * MiB
)

// Fixture is a Rig in use by one test. Its methods fail the test on an error. A parameter called name is relative to
// Dir, and other paths are absolute.
type Fixture struct {
	blockdocktest.Rig
	// FakeHost is the fake host of the Rig, or nil on the real kernel.
	FakeHost *blockdocktest.Host
	// Backend reaches the Rig's host. On a fake host it bypasses fault injection and the call log.
	Backend    sys.Backend
	t          testing.TB
	imageCount atomic.Int64
}

// New returns a fixture on rig. Mounts that remain below rig.Dir are unmounted when the test ends.
func New(t testing.TB, rig blockdocktest.Rig) *Fixture {
	t.Helper()
	require.True(t, path.IsAbs(rig.Dir) && path.Clean(rig.Dir) != "/", "Rig.Dir must be an absolute path other than /, got %q", rig.Dir)
	f := &Fixture{Rig: rig, FakeHost: fake.HostOf(rig.Namespace), Backend: linux.BackendFor(rig.Namespace), t: t}
	if f.FakeHost != nil {
		f.Backend = fake.ModelOf(f.FakeHost)
	}
	require.Empty(t, f.Mounts(), "Rig.Dir must be empty")
	t.Cleanup(f.UnmountAll)
	return f
}

// Run runs each of tests as a subtest with a new rig.
func Run[R any](t *testing.T, newRig func(*testing.T) R, tests map[string]func(*testing.T, R)) {
	for _, name := range slices.Sorted(maps.Keys(tests)) {
		t.Run(name, func(t *testing.T) { tests[name](t, newRig(t)) })
	}
}

// Path returns the absolute path of name in Dir.
func (f *Fixture) Path(name string) string { return f.Dir + "/" + name }

// Mkdir creates the directory name in Dir, with its parents, and returns its path.
func (f *Fixture) Mkdir(name string) string {
	f.t.Helper()
	return setup.Mkdir(f.t, f.Backend, f.Path(name))
}

// WriteFile creates or replaces a file, and returns its path.
func (f *Fixture) WriteFile(file, content string) string {
	f.t.Helper()
	require.NoError(f.t, f.Backend.WriteFile(file, []byte(content)))
	return file
}

// ReadFile returns a file's content.
func (f *Fixture) ReadFile(file string) string {
	f.t.Helper()
	data, err := f.Backend.ReadFile(file)
	require.NoError(f.t, err)
	return string(data)
}

// Symlink creates a symlink to target, and returns its path.
func (f *Fixture) Symlink(target, symlink string) string {
	f.t.Helper()
	require.NoError(f.t, f.Backend.Symlink(target, symlink))
	return symlink
}

// Exists reports whether file exists. It does not follow a symlink.
func (f *Fixture) Exists(file string) bool {
	f.t.Helper()
	_, err := f.Backend.Lstat(file)
	if !sys.IsAbsent(err) {
		require.NoError(f.t, err)
	}
	return err == nil
}

// Mounts returns the mounts below Dir.
func (f *Fixture) Mounts() (mounts []blockdock.MountEntry) {
	f.t.Helper()
	table, err := f.Backend.MountTable()
	require.NoError(f.t, err)
	for _, entry := range table {
		if strings.HasPrefix(entry.Target, f.Dir+"/") {
			mounts = append(mounts, entry)
		}
	}
	return mounts
}

// Targets returns the mount point of each of Mounts, relative to Dir.
func (f *Fixture) Targets() (targets []string) {
	f.t.Helper()
	for _, entry := range f.Mounts() {
		targets = append(targets, strings.TrimPrefix(entry.Target, f.Dir+"/"))
	}
	return targets
}

// Options returns the options of each of Mounts.
func (f *Fixture) Options() (options []string) {
	f.t.Helper()
	for _, entry := range f.Mounts() {
		options = append(options, entry.Options)
	}
	return options
}

// UnmountAll unmounts everything below Dir.
func (f *Fixture) UnmountAll() {
	f.t.Helper()
	for mounts := f.Mounts(); len(mounts) > 0; mounts = f.Mounts() {
		unmounted := false
		for _, entry := range mounts { // A covered mount can be unmounted only in a later pass.
			unmounted = f.Backend.Unmount(entry.Target, sys.UnmountLazy) == nil || unmounted
		}
		require.True(f.t, unmounted, "cannot unmount %v", mounts)
	}
}

// HoldOpen keeps a path open until release is called or the test ends.
func (f *Fixture) HoldOpen(file string) (release func()) {
	f.t.Helper()
	if f.FakeHost != nil {
		release = f.FakeHost.Hold(file)
	} else {
		var handle *os.File
		require.NoError(f.t, f.runInNamespace(func() (err error) {
			handle, err = os.Open(file)
			return err
		}))
		release = sync.OnceFunc(func() { assert.NoError(f.t, handle.Close()) })
	}
	f.t.Cleanup(release)
	return release
}

// ShutDown shuts down the ext4 or xfs filesystem at dir, as an I/O error does, but loses no write.
func (f *Fixture) ShutDown(dir string) {
	f.t.Helper()
	require.NoError(f.t, f.Backend.SyncFilesystem(dir))
	if f.FakeHost != nil {
		f.FakeHost.Break(dir, syscall.EIO)
		return
	}
	require.NoError(f.t, f.runInNamespace(func() error { return shutDownFilesystem(dir) }))
}

func (f *Fixture) runInNamespace(fn func() error) error {
	if f.Namespace == nil {
		return fn()
	}
	return f.Namespace.Do(context.Background(), fn)
}

// ShortContext returns a context for a call that is expected to time out.
func (f *Fixture) ShortContext() context.Context {
	ctx, cancel := context.WithTimeout(f.t.Context(), 50*time.Millisecond)
	f.t.Cleanup(cancel)
	return ctx
}
