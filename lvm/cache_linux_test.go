package lvm_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/internal/integration/bench"
	"github.com/blockdock/blockdock/internal/sys"
	"github.com/blockdock/blockdock/internal/testutil/lvmfixture"
	"github.com/blockdock/blockdock/lvm"
)

func TestCacheSeesExternalChanges(t *testing.T) {
	f, ctx := newBlankFixture(t, activationDisabled, 10, 10, 10), t.Context()
	spare := f.DevicePaths[2]
	// The first device holds no metadata, and the second holds it at both ends.
	f.RunLVM("pvcreate", "--pvmetadatacopies", "0", f.DevicePaths[0])
	f.RunLVM("pvcreate", "--pvmetadatacopies", "2", f.DevicePaths[1])
	f.DevicePaths = f.DevicePaths[:2]
	f.withGroup()
	free := f.LargestSize(lvm.Layout{})

	for _, step := range []struct {
		change []string
		names  []string
		free   int64
	}{
		{[]string{"lvcreate", "-n", "a", "-l", "1", "--addtag", "x", f.Name()}, []string{"a"}, free - extent},
		{[]string{"lvextend", "-l", "3", f.QualifiedName("a")}, []string{"a"}, free - 3*extent},
		{[]string{"lvrename", f.Name(), "a", "b"}, []string{"b"}, free - 3*extent},
		{[]string{"vgextend", f.Name(), spare}, []string{"b"}, free + 7*extent},
		{[]string{"pvchange", "--metadataignore", "y", f.DevicePaths[1]}, []string{"b"}, free + 7*extent},
		{[]string{"lvchange", "--deltag", "x", f.QualifiedName("b")}, nil, free + 7*extent},
		{[]string{"pvchange", "--allocatable", "n", spare}, nil, free - 3*extent},
		{[]string{"lvremove", "-y", f.QualifiedName("b")}, nil, free},
	} {
		f.RunLVM(step.change...)
		assert.Equal(t, step.names, f.ListNames("x"), step.change)
		f.spy.TakeCommands()
		assert.Equal(t, step.free, f.LargestSize(lvm.Layout{}), step.change)
		assert.Empty(t, f.spy.TakeCommands(), "a second query must not run lvm")
	}

	f.RunLVM("vgremove", f.Name())
	_, err := f.Volume(ctx, "b")
	f.RequireError(err, lvm.ErrUnreadable, "Unavailable")
	require.NotErrorIs(t, err, lvm.ErrNotFound)
	f.RunLVM("vgcreate", f.Name(), spare)
	assert.Equal(t, 10*extent, f.LargestSize(lvm.Layout{}))
}

func TestCacheSeesChangeDuringReport(t *testing.T) {
	f := newFixture(t, activationDisabled, 10)
	f.RunLVM("lvcreate", "-n", "a", "-l", "1", f.Name())
	f.spy.Intercept(func(call sys.Call, do func() error) error {
		err := do()
		if slices.Contains(call.Args, "fullreport") {
			f.spy.Intercept(nil)
			f.RunLVM("lvcreate", "-n", "b", "-l", "1", f.Name())
		}
		return err
	})
	assert.Equal(t, []string{"a"}, f.ListNames())
	assert.Equal(t, []string{"a", "b"}, f.ListNames())
}

func TestTagUpdatesCache(t *testing.T) {
	f, ctx := newFixture(t, activationDisabled, 10, 10), t.Context()
	f.CreateVolume(lvm.Spec{Name: "v", Size: 1, Tags: []string{"b", "old"}})
	f.spy.TakeCommands()
	require.NoError(t, f.Tag(ctx, "v", lvm.TagChange{Add: []string{"c", "a", "b", "a"}, Remove: []string{"old"}}))
	cached := f.FindVolume("v")
	assert.Equal(t, []string{"lvchange"}, f.spy.TakeCommands())
	reported, err := f.Reopen(nil).Volume(ctx, "v")
	require.NoError(t, err)
	assert.Equal(t, reported, cached)

	for _, early := range []bool{true, false} {
		name := fmt.Sprint("early-", early)
		other := func() error { return discardResult(f.TryLVM("lvcreate", "-n", name, "-l", "1", f.Name())) }
		f.spy.Intercept(func(call sys.Call, do func() error) error {
			switch {
			case !slices.Contains(call.Args, "lvchange"):
				return do()
			case early:
				return bench.RunInOrder(other, do)
			}
			return bench.RunInOrder(do, other)
		})
		require.NoError(t, f.Tag(ctx, "v", lvm.TagChange{Add: []string{name}}))
		assert.Contains(t, f.ListNames(), name)
	}
}

func TestUnreadableHeadersBypassCache(t *testing.T) {
	f := newFixture(t, activationDisabled, 10)
	f.spy.Intercept(func(call sys.Call, do func() error) error {
		if call.Op == "DiskRead" {
			return syscall.EIO
		}
		return do()
	})
	assert.Empty(t, f.ListNames())
	f.RunLVM("lvcreate", "-n", "a", "-l", "1", f.Name())
	assert.Equal(t, []string{"a"}, f.ListNames())
}

func TestRemoveBypassesCache(t *testing.T) {
	f := newFixture(t, activationDisabled, 10)
	f.CreateVolume(lvm.Spec{Name: "v", Size: 1})
	f.spy.TakeCommands()
	require.NoError(t, f.Remove(t.Context(), "v"))
	assert.Equal(t, []string{"fullreport", "lvremove"}, f.spy.TakeCommands())
}

func runConcurrently(n int, work func(i int)) {
	var all sync.WaitGroup
	for i := range n {
		all.Go(func() { work(i) })
	}
	all.Wait()
}

func TestConcurrentQueriesShareReport(t *testing.T) {
	f := newFixture(t, activationDisabled, 100)
	f.populateGroup(100)
	f.spy.TakeCommands()
	runConcurrently(20, func(i int) {
		_, err := f.Volume(t.Context(), fmt.Sprint("v", i))
		assert.NoError(t, err)
	})
	assert.Equal(t, []string{"fullreport"}, f.spy.TakeCommands())
}

func TestConcurrentChangesAreBatched(t *testing.T) {
	f, ctx := newFixture(t, activationDisabled, 100), t.Context()
	f.populateGroup(20)
	// The first commands block, so that the rest are queued. One volume is removed externally.
	queued := make(chan struct{})
	var once sync.Once
	f.spy.Intercept(func(call sys.Call, do func() error) error {
		if slices.Contains(call.Args, "lvchange") {
			<-queued
			if slices.Contains(call.Args, f.QualifiedName("v7")) {
				once.Do(func() { f.RunLVM("lvremove", "-y", f.QualifiedName("v7")) })
			}
		}
		return do()
	})
	time.AfterFunc(time.Second, func() { close(queued) })
	runConcurrently(20, func(i int) {
		err := f.Tag(ctx, fmt.Sprint("v", i), lvm.TagChange{Add: []string{"x"}})
		assert.Equal(t, i == 7, err != nil, "v%d: %v", i, err)
	})
	assert.Len(t, f.ListNames("x"), 19)

	queued = make(chan struct{})
	time.AfterFunc(time.Second, func() { close(queued) })
	f.spy.TakeCommands()
	f.spy.BeforeRun = func(ctx context.Context, cmd blockdock.Command) {
		if cmd.Args[0] == "lvchange" {
			assert.Len(t, sys.HeldLocks(ctx), strings.Count(strings.Join(cmd.Args, " "), f.QualifiedName("")), "lvm keeps the lock of each volume")
		}
	}
	names := f.ListNames()
	runConcurrently(len(names), func(i int) { assert.NoError(t, f.Tag(ctx, names[i], lvm.TagChange{Add: []string{"y"}})) })
	assert.Less(t, len(f.spy.TakeCommands()), 10)
	assert.Len(t, f.ListNames("y"), 19)

	g := f.Reopen(func(c *lvm.Config) { c.NoErase = true })
	runConcurrently(len(names), func(i int) { assert.NoError(t, g.Remove(ctx, names[i])) })
	assert.Empty(t, f.ListNames())
}

func TestConcurrentCreateExhaustsGroup(t *testing.T) {
	f := newFixture(t, activationDisabled, 5)
	groups := []lvmfixture.Group{f.Group, f.Reopen(nil)}
	runConcurrently(16, func(i int) {
		// Each name is requested twice, through two Groups.
		if _, err := groups[i%2].Create(t.Context(), lvm.Spec{Name: fmt.Sprint("v", i/2), Size: 1}); err != nil {
			assert.Equal(t, "ResourceExhausted", lvm.Code(err).String(), "%v", err)
			assert.ErrorContains(t, err, "0 bytes of 20 MiB is free")
		}
	})
	volumes, err := f.List(t.Context())
	require.NoError(t, err)
	require.Len(t, volumes, 5)
	for _, v := range volumes {
		assert.Equal(t, lvm.Ready, v.State)
	}
}

func TestHostReportSettingsIgnored(t *testing.T) {
	f := newFixture(t, activationDisabled, 10, 10)
	expected := f.CreateVolume(lvm.Spec{Name: "v", Size: 1, Tags: []string{"a", "b"}, Layout: lvm.Layout{Stripes: 2}})
	f.Configure(`global { activation = 0 units = "H" suffix = 1 si_unit_consistency = 0 }
		report { output_format = "json" compact_output = 1 columns_as_rows = 1 aligned = 1 buffered = 0 headings = 1 quoted = 1
			separator = ";" list_item_separator = " " time_format = "%c" mark_hidden_devices = 0 binary_values_as_numeric = 1
			compact_output_cols = "origin" lvs_sort_full = "-lv_size" lvs_cols_full = "lv_name" }
		log { report_command_log = 1 command_log_selection = "all" command_names = 1 prefix = "lvm says " verbose = 1 silent = 1 indent = 1 }
		unknown { setting = 1 }`)
	t.Setenv("LC_ALL", "de_DE.UTF-8")
	t.Setenv("LVM_VG_NAME", "another")
	// A device that is smaller than its label says causes a warning.
	f.RunLVM("pvresize", "-y", "--setphysicalvolumesize", "100m", f.DevicePaths[0])

	f.Group = f.Reopen(nil)
	assert.Equal(t, expected, f.FindVolume("v"))
	status, err := f.Status(t.Context(), "v")
	require.NoError(t, err)
	assert.Equal(t, lvm.Status{DataPercent: -1, MetadataPercent: -1}, status)
}

func TestFailedQueryIsNotErrNotFound(t *testing.T) {
	f, ctx := newFixture(t, activationDisabled, 10), t.Context()
	f.CreateVolume(lvm.Spec{Name: "v", Size: 1})
	dropLines := func(content string) func(out []byte) []byte {
		return func(out []byte) []byte {
			return slices.Concat(slices.DeleteFunc(slices.Collect(bytes.Lines(out)), func(line []byte) bool { return bytes.Contains(line, []byte(content)) })...)
		}
	}
	for name, corrupt := range map[string]func([]byte) []byte{
		"empty":       func([]byte) []byte { return nil },
		"truncated":   func(out []byte) []byte { return out[:len(out)-2] },
		"no volumes":  dropLines("LV_NAME"),
		"no segments": dropLines("STRIPES"),
		"no free run": dropLines("PVSEG"),
		"human units": func(out []byte) []byte { return bytes.ReplaceAll(out, []byte("=4194304"), []byte("=4,00m")) },
	} {
		f.RunLVM("vgchange", "--addtag", "x", f.Name())
		f.spy.EditOutput = func(cmd blockdock.Command, out *blockdock.Output) {
			if cmd.Args[0] == "fullreport" {
				out.Stdout = corrupt(out.Stdout)
			}
		}
		_, err := f.Volume(ctx, "v")
		assert.ErrorIs(t, err, lvm.ErrUnreadable, name)
		assert.ErrorIs(t, f.Remove(ctx, "v"), lvm.ErrUnreadable, name)
	}

	f.spy.EditOutput = func(_ blockdock.Command, out *blockdock.Output) {
		out.Stdout = slices.Concat([]byte("WARNING: stray text \\x20\n"), out.Stdout)
	}
	assert.Equal(t, []string{"v"}, f.ListNames())

	f.Configure("this is no configuration {")
	_, err := lvm.Open(ctx, f.Name(), f.Config)
	_, isToolError := errors.AsType[*lvm.ToolError](err)
	assert.True(t, isToolError, "%v", err)
	assert.NotErrorIs(t, err, lvm.ErrNotFound)
	assert.Error(t, f.host.RemoveGroup(ctx, f.Name()))
}

func TestLVMWithoutDevicesOption(t *testing.T) {
	f := newFixture(t, activationDisabled, 10, 10)
	f.spy.Intercept(func(call sys.Call, do func() error) error {
		if slices.Contains(call.Args, "--devices") {
			return &lvm.ToolError{Status: 3, Message: call.Args[1] + ": unrecognized option '--devices'"}
		}
		return do()
	})
	assert.Equal(t, 20*extent, f.CreateVolume(lvm.Spec{Name: "v", Size: 20 * extent}).Size)
}

func TestHostFiltersApply(t *testing.T) {
	f, ctx := newFixture(t, activationDisabled, 10), t.Context()
	f.WriteConfigFile("lvmlocal.conf", `devices { filter = ["r|.*|"] }`)
	_, err := f.Create(ctx, lvm.Spec{Name: "v", Size: 1})
	require.ErrorIs(t, err, lvm.ErrUnreadable)
	_, err = lvm.Open(ctx, f.Name(), f.Config)
	f.RequireError(err, lvm.ErrNotFound, "NotFound")

	f.WriteConfigFile("lvmlocal.conf", `devices { use_devicesfile = 1 }`)
	require.NoError(t, os.Mkdir(filepath.Join(f.Config.SystemDir, "devices"), 0o700))
	f.WriteConfigFile("devices/system.devices", "")
	_, err = lvm.Open(ctx, f.Name(), f.Config)
	require.ErrorIs(t, err, lvm.ErrNotFound)
	f.RunLVM("lvmdevices", "--adddev", f.DevicePaths[0])
	f.CreateVolume(lvm.Spec{Name: "v", Size: 1})
}

func TestHostArchiveSettingsApply(t *testing.T) {
	f := newFixture(t, activationDisabled, 10)
	var environments [][]string
	f.spy.EditOutput = func(cmd blockdock.Command, _ *blockdock.Output) {
		if cmd.Args[0] == "lvcreate" {
			environments = append(environments, cmd.Env)
		}
	}
	archive := filepath.Join(f.Config.SystemDir, "archive")
	require.NoError(t, os.RemoveAll(archive))
	f.CreateVolume(lvm.Spec{Name: "first", Size: 1})
	archived, err := os.ReadDir(archive)
	require.NoError(t, err)
	assert.Len(t, archived, 2)
	backup, err := os.ReadFile(filepath.Join(f.Config.SystemDir, "backup", f.Name()))
	require.NoError(t, err)
	assert.Contains(t, string(backup), "first {")
	assert.NotContains(t, environments[0], "LVM_SYSTEM_DIR="+f.Config.SystemDir, "lvcreate must use the mirror")

	// An edit applies immediately, and a deleted mirror is recreated.
	otherArchive := filepath.Join(f.Config.SystemDir, "elsewhere")
	f.WriteConfigFile("lvmlocal.conf", fmt.Sprintf("backup { archive_dir = %q }\nglobal { use_lvmpolld = 0 }", otherArchive))
	f.CreateVolume(lvm.Spec{Name: "second", Size: 1})
	require.NoError(t, os.RemoveAll(f.Config.RunDir))
	f.CreateVolume(lvm.Spec{Name: "third", Size: 1})
	archived, err = os.ReadDir(otherArchive)
	require.NoError(t, err)
	assert.Len(t, archived, 4)
}

// holdGroupLock takes LVM's own group lock, as another lvm does, and returns a function that releases it.
func (f *fixture) holdGroupLock(dir string) func() {
	file, err := os.Create(dir + "/V_" + f.Name())
	require.NoError(f.T, err)
	require.NoError(f.T, syscall.Flock(int(file.Fd()), syscall.LOCK_EX))
	return func() {
		require.NoError(f.T, errors.Join(syscall.Flock(int(file.Fd()), syscall.LOCK_UN), file.Close()))
	}
}

func newShortContext(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), 500*time.Millisecond)
	t.Cleanup(cancel)
	return ctx
}

func TestTimeoutOnLVMLockKeepsCommandRunning(t *testing.T) {
	f := newFixture(t, activationDisabled, 10)
	other, release := f.Reopen(nil), f.holdGroupLock("/run/lock/lvm")
	spec := lvm.Spec{Name: "v", Size: 1}
	f.spy.TakeCommands()
	for _, g := range []lvmfixture.Group{f.Group, f.Group, other} {
		_, err := g.Create(newShortContext(t), spec)
		f.RequireError(err, lvm.ErrInProgress, "DeadlineExceeded")
	}
	assert.Empty(t, f.ListNames(), "queries must not block")

	release()
	assert.Equal(t, lvm.Ready, f.CreateVolume(spec).State)
	commands := f.spy.TakeCommands()
	assert.Equal(t, "lvcreate", commands[0])
	assert.NotContains(t, commands[1:], "lvcreate", "the first call's work was completed, not repeated")
}
