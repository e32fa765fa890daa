package lvm_test

import (
	"bytes"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/internal/sys"
	"github.com/blockdock/blockdock/internal/testutil/lvmfixture"
	"github.com/blockdock/blockdock/internal/testutil/testenv"
	"github.com/blockdock/blockdock/lvm"
)

// allowDevices edits lvm.conf so that its filter accepts more devices.
func (f *fixture) allowDevices(settings string, devices ...string) {
	f.DevicePaths = append(f.DevicePaths, devices...)
	f.Configure(settings)
}

// writeTenantLabels are the ways in which the content of device can claim to be the fixture's group.
var writeTenantLabels = map[string]func(f *fixture, device string){
	"same name": func(f *fixture, device string) { f.RunLVM("vgcreate", "--devices", device, f.Name(), device) },
	"copied UUIDs and newer metadata": func(f *fixture, device string) {
		f.WriteDevice(device, f.ReadDevice(f.DevicePaths[0], blockdock.Range{Length: mib}), 0)
		for _, tag := range []string{"a", "b", "c"} {
			f.RunLVM("vgchange", "--devices", device, "--addtag", tag, f.Name())
		}
	},
	"copied device UUID in another group": func(f *fixture, device string) {
		f.WriteDevice(device, f.ReadDevice(f.DevicePaths[0], blockdock.Range{Length: mib}), 0)
		f.RunLVM("vgchange", "--devices", device, "--uuid", f.Name())
		f.RunLVM("vgrename", "--devices", device, f.Name(), f.Name()+"x")
	},
	"copied UUIDs under another name": func(f *fixture, device string) {
		f.WriteDevice(device, f.ReadDevice(f.DevicePaths[0], blockdock.Range{Length: mib}), 0)
		f.RunLVM("vgrename", "--devices", device, "--config", "global/activation=0", f.Name(), f.Name()+"x")
	},
}

// requireMembers verifies that the group consists of devices, both as opened and after a restart.
func (f *fixture) requireMembers(devices ...string) {
	f.T.Helper()
	require.NoError(f.T, os.RemoveAll(f.Config.RunDir))
	for _, g := range []lvmfixture.Group{f.Reopen(nil), f.Group} {
		members, err := g.Devices(f.T.Context())
		require.NoError(f.T, err)
		var paths []string
		for _, d := range members {
			paths = append(paths, d.Path)
		}
		require.ElementsMatch(f.T, devices, paths)
		require.NoError(f.T, discardResult(g.Create(f.T.Context(), lvm.Spec{Name: "new", Size: 1})))
		require.NoError(f.T, g.Remove(f.T.Context(), "new"))
	}
}

// The raw volume is another driver's disk here, since this kernel may lack device-mapper.
func TestIgnoreLabelsInRawVolume(t *testing.T) {
	for name, writeLabels := range writeTenantLabels {
		t.Run(name, func(t *testing.T) {
			raw := testenv.NewLoop(t, 4*extent+mib) // Among duplicates, lvm uses the device that it finds first.
			f, ctx := newFixture(t, activationDisabled, 4), t.Context()
			hostDevice, spare := f.DevicePaths[0], testenv.NewLoop(t, 4*extent+mib)
			writeLabels(f, raw)
			f.allowDevices(activationDisabled, raw, testenv.AttachLoop(t, raw), spare)
			tenantBytes := f.ReadDevice(raw)

			f.requireMembers(hostDevice)
			require.NoError(t, f.AddDevice(ctx, spare))
			f.requireMembers(hostDevice, spare)
			require.NoError(t, f.RemoveDevice(ctx, spare))
			groups, err := f.host.Groups(ctx)
			require.NoError(t, err)
			assert.Len(t, groups, 1)
			require.NoError(t, f.host.RemoveGroup(ctx, f.Name()))
			assert.True(t, string(tenantBytes) == string(f.ReadDevice(raw)), "the raw volume was written")
		})
	}
}

func TestGroupOnStackedDevices(t *testing.T) {
	f := newBlankFixture(t, activationDisabled, 4)
	plain, stacked := f.DevicePaths[0], testenv.AttachLoop(t, testenv.NewLoop(t, 4*extent+mib))
	f.DevicePaths = []string{stacked}
	f.Configure(activationDisabled)
	f.withGroup().requireMembers(stacked)

	f.allowDevices(activationDisabled, plain)
	require.NoError(t, f.AddDevice(t.Context(), plain))
	f.requireMembers(stacked, plain)
}

func TestDuplicateGroupName(t *testing.T) {
	f, ctx := newFixture(t, activationDisabled, 4), t.Context()
	other := testenv.NewLoop(t, 8*extent+mib)
	writeTenantLabels["same name"](f, other)
	f.allowDevices(activationDisabled, other)
	assert.Equal(t, 4*extent, f.LargestSize(lvm.Layout{}), "the known UUID decides")
	f.RequireError(f.host.RemoveGroup(ctx, f.Name()), lvm.ErrConflict, "FailedPrecondition")

	require.NoError(t, os.RemoveAll(f.Config.RunDir))
	f.RequireError(discardResult(lvm.Open(ctx, f.Name(), f.Config)), lvm.ErrConflict, "FailedPrecondition")
}

func TestScanExcludesFailingVolume(t *testing.T) {
	f := newFixture(t, activationDisabled, 4)
	hostDevice, raw := f.DevicePaths[0], testenv.NewLoop(t, 4*extent+mib)
	f.RunLVM("vgcreate", "--devices", raw, "tenant", raw)
	loop := testenv.AttachLoop(t, raw)
	f.allowDevices(activationDisabled, loop)
	f.spy.Intercept(func(call sys.Call, do func() error) error {
		if slices.Contains(call.Args, "--shared") && (!slices.Contains(call.Args, "--devices") || slices.Contains(call.Args, loop)) {
			return &lvm.ToolError{Status: 5, Message: "Cannot process volume group tenant"}
		}
		return do()
	})
	f.requireMembers(hostDevice)
	require.ErrorIs(t, discardResult(lvm.Open(t.Context(), "tenant", f.Config)), lvm.ErrUnreadable)
}

func TestSharedGroupIsRefused(t *testing.T) {
	f, ctx := newFixture(t, activationDisabled, 4), t.Context()
	file := filepath.Join(t.TempDir(), "metadata")
	f.RunLVM("vgcfgbackup", "--file", file, f.Name())
	metadata, err := os.ReadFile(file)
	require.NoError(t, err)
	metadata = regexp.MustCompile(`extent_size`).ReplaceAll(metadata, []byte("lock_type = \"dlm\"\nlock_args = \"1.0.0:cluster\"\n$0"))
	require.NoError(t, os.WriteFile(file, metadata, 0o600))
	f.RunLVM("vgcfgrestore", "--yes", "--file", file, f.Name())

	f.RequireError(discardResult(f.Create(ctx, lvm.Spec{Name: "v", Size: 1})), lvm.ErrSharedGroup, "FailedPrecondition")
	require.NoError(t, os.RemoveAll(f.Config.RunDir))
	_, err = lvm.Open(ctx, f.Name(), f.Config)
	f.RequireError(err, lvm.ErrSharedGroup, "FailedPrecondition")
	assert.ErrorContains(t, err, "lvmlockd (lock type dlm)")
	require.ErrorIs(t, f.host.RemoveGroup(ctx, f.Name()), lvm.ErrSharedGroup)
	require.ErrorIs(t, discardResult(f.host.CreateGroup(ctx, lvm.GroupSpec{Name: "other", Devices: f.DevicePaths})), lvm.ErrOccupied)
}

func TestCopiedLabelIsNotMember(t *testing.T) {
	f := newFixture(t, activationDisabled, 4, 4)
	raw := testenv.NewLoop(t, 4*extent+mib)
	f.WriteDevice(raw, f.ReadDevice(f.DevicePaths[1], blockdock.Range{Length: mib}), 0)
	f.RunLVM("vgreduce", "--devices", raw, "--removemissing", f.Name())
	f.RunLVM("vgchange", "--devices", raw, "--uuid", f.Name())
	f.DevicePaths = f.DevicePaths[:1]
	f.allowDevices(activationDisabled, raw, testenv.AttachLoop(t, raw))
	require.NoError(t, os.RemoveAll(f.Config.RunDir))
	members, err := f.Reopen(nil).Devices(t.Context())
	require.NoError(t, err)
	assert.True(t, slices.ContainsFunc(members, func(d lvm.PhysicalVolume) bool { return d.Missing }))
}

func TestRejectReportOfOtherGroup(t *testing.T) {
	f := newFixture(t, activationDisabled, 4)
	f.spy.EditOutput = func(cmd blockdock.Command, out *blockdock.Output) {
		if cmd.Args[0] == "fullreport" {
			out.Stdout = bytes.ReplaceAll(out.Stdout, []byte(f.Name()), []byte("other"))
		}
	}
	require.ErrorIs(t, discardResult(lvm.Open(t.Context(), f.Name(), f.Config)), lvm.ErrUnreadable)
}
