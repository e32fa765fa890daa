// Package lvmfixture is the test fixture for code that uses package lvm. It works in the same way on the fake host and
// on a real one. Its helpers fail the test on an error, unless they return one.
package lvmfixture

import (
	"cmp"
	"context"
	"crypto/rand"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/internal/fake/fakelvm"
	"github.com/blockdock/blockdock/internal/testutil/contract"
	"github.com/blockdock/blockdock/lvm"
)

// Extent is the extent size that New uses. It is small, so that erasing is fast.
const Extent = contract.MiB

// NoMonitoring is an lvm.conf section that avoids the startup of dmeventd, and the locking of lvm's memory, which is
// slow under emulation.
const NoMonitoring = `activation { monitoring = 0 reserved_memory = 64 mlock_filter = ["/"] }` + "\n"

// fastSettings disable the slow features of lvm that do not affect package lvm.
const fastSettings = NoMonitoring + `backup { archive = 0 backup = 0 }
global { thin_check_executable = "" notify_dbus = 0 }
`

// Fixture is a set of disks, with an lvm.conf that allows no other device.
type Fixture struct {
	*contract.Fixture
	// Group is the group under test. It is nil until CreateGroup is called or the test sets it.
	Group
	T      testing.TB
	Config lvm.Config
	Disks  []*contract.Disk
	// DevicePaths are the devices that Configure allows. They start as the paths of Disks.
	DevicePaths []string
	GroupName   string
	ExtentSize  int64
}

// Options are the parameters of NewWith.
type Options struct {
	// GroupName defaults to a random name, since all groups share the kernel's device-mapper names.
	GroupName  string
	ExtentSize int64
	// Settings is appended to lvm.conf.
	Settings string
	Disks    []*contract.Disk
}

// New creates one blank disk for each of extentCounts, with that many usable extents. Config has an Owner. When the
// test ends, the group is removed with all of its volumes.
func New(t testing.TB, base *contract.Fixture, extentCounts ...int64) *Fixture {
	t.Helper()
	return NewOnDisks(t, base, "", NewDisks(base, Extent, extentCounts...)...)
}

// NewOnDisks is New for the caller's own group name and disks.
func NewOnDisks(t testing.TB, base *contract.Fixture, groupName string, disks ...*contract.Disk) *Fixture {
	t.Helper()
	f := NewWith(t, base, Options{GroupName: groupName, ExtentSize: Extent, Settings: fastSettings, Disks: disks})
	f.Config.Owner = "owner"
	t.Cleanup(func() {
		f.UnmountAll()
		if _, err := f.TryLVM("vgremove", "--force", "--yes", f.GroupName); err != nil {
			assert.ErrorContains(t, err, "not found")
		}
	})
	return f
}

// NewWith returns a fixture without an Owner or a cleanup, for tests that damage the group or its configuration.
func NewWith(t testing.TB, base *contract.Fixture, options Options) *Fixture {
	t.Helper()
	if base.FakeHost != nil {
		fakelvm.On(base.FakeHost)
	}
	f := &Fixture{
		Fixture: base, T: t, Disks: options.Disks, ExtentSize: options.ExtentSize,
		GroupName: cmp.Or(options.GroupName, "bd-"+rand.Text()[:8]),
		Config:    lvm.Config{Namespace: base.Namespace, SystemDir: base.Mkdir("lvm/etc"), RunDir: base.Path("lvm/run")},
	}
	for _, disk := range f.Disks {
		f.DevicePaths = append(f.DevicePaths, disk.Path)
	}
	f.Configure(options.Settings)
	return f
}

// NewDisks creates one blank disk for each of extentCounts, with that many usable extents of extentSize bytes.
func NewDisks(base *contract.Fixture, extentSize int64, extentCounts ...int64) (disks []*contract.Disk) {
	for _, count := range extentCounts {
		disks = append(disks, base.NewDisk(fakelvm.DataStart+count*extentSize))
	}
	return disks
}

// DiskSize returns the size of a disk with extentCount usable extents of Extent bytes.
func DiskSize(extentCount int64) int64 { return fakelvm.DataStart + extentCount*Extent }

// Configure replaces lvm.conf with a filter that allows only DevicePaths, followed by settings.
func (f *Fixture) Configure(settings string) {
	f.T.Helper()
	var filter strings.Builder
	for _, path := range f.DevicePaths {
		filter.WriteString(strconv.Quote("a|^"+path+"$|") + ", ")
	}
	f.WriteConfigFile("lvm.conf", "devices { global_filter = ["+filter.String()+`"r|.*|"] use_devicesfile = 0 }`+"\n"+settings)
}

// WriteConfigFile creates or replaces a file in Config.SystemDir.
func (f *Fixture) WriteConfigFile(name, content string) {
	f.T.Helper()
	f.WriteFile(f.Config.SystemDir+"/"+name, content)
}

// TryLVM runs lvm directly, as an administrator would, and returns its trimmed output.
func (f *Fixture) TryLVM(args ...string) (string, error) {
	out, err := f.Backend.Run(context.Background(), blockdock.Command{
		Name: "lvm", Args: args, Env: []string{"LVM_SYSTEM_DIR=" + f.Config.SystemDir, "LVM_SUPPRESS_FD_WARNINGS=1"},
	})
	return strings.TrimSpace(string(out.Stdout)), err
}

// RunLVM is TryLVM for a command that must succeed.
func (f *Fixture) RunLVM(args ...string) string {
	f.T.Helper()
	out, err := f.TryLVM(args...)
	require.NoError(f.T, err)
	return out
}

// RequireError checks that err matches kind, and has the gRPC code named code.
func (f *Fixture) RequireError(err, kind error, code string) {
	f.T.Helper()
	require.ErrorIs(f.T, err, kind)
	require.Equal(f.T, code, lvm.Code(err).String(), "%v", err)
}
