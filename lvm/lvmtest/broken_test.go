package lvmtest_test

import (
	"context"
	"os"
	"os/exec"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/blockdock/blockdock/lvm"
	"github.com/blockdock/blockdock/lvm/lvmtest"
)

// brokenGroup breaks one method of each interface of lvm.Group.
type brokenGroup struct{ *lvm.Group }

func (g brokenGroup) List(ctx context.Context, _ ...string) ([]lvm.Volume, error) {
	return g.Group.List(ctx)
}
func (brokenGroup) Remove(context.Context, string) error             { return nil }
func (brokenGroup) Deactivate(context.Context, string) error         { return nil }
func (brokenGroup) Tag(context.Context, string, lvm.TagChange) error { return nil }
func (brokenGroup) ResizeDevice(context.Context, string) error       { return nil }

type brokenHost struct{ *lvm.Host }

func (brokenHost) RemoveGroup(context.Context, string) error { return nil }

func openBroken[T any](group *lvm.Group, _ lvm.Config) T { return any(brokenGroup{group}).(T) }

var brokenSuites = map[string]func(*testing.T){
	"Finder":        func(t *testing.T) { lvmtest.TestFinderWith(t, lvmtest.FakeRig, openBroken) },
	"Provisioner":   func(t *testing.T) { lvmtest.TestProvisionerWith(t, lvmtest.FakeRig, openBroken) },
	"Activator":     func(t *testing.T) { lvmtest.TestActivatorWith(t, lvmtest.FakeRig, openBroken) },
	"Namer":         func(t *testing.T) { lvmtest.TestNamerWith(t, lvmtest.FakeRig, openBroken) },
	"Snapshotter":   func(t *testing.T) { lvmtest.TestSnapshotterWith(t, lvmtest.FakeRig, openBroken) },
	"PoolManager":   func(t *testing.T) { lvmtest.TestPoolManagerWith(t, lvmtest.FakeRig, openBroken) },
	"DeviceManager": func(t *testing.T) { lvmtest.TestDeviceManagerWith(t, lvmtest.FakeRig, openBroken) },
	"GroupManager": func(t *testing.T) {
		lvmtest.TestGroupManagerWith(t, lvmtest.FakeRig, func(host *lvm.Host, _ lvm.Config) lvm.GroupManager { return brokenHost{host} })
	},
}

// The suites run in a child process, since a failing subtest would fail this test.
func TestSuitesFailBrokenImplementations(t *testing.T) {
	const childVariable = "BLOCKDOCK_TEST_BROKEN_SUITES"
	if os.Getenv(childVariable) != "" {
		for name, run := range brokenSuites {
			t.Run(name, run)
		}
		return
	}
	executable, err := os.Executable()
	require.NoError(t, err)
	child := exec.CommandContext(t.Context(), executable, "-test.run=^"+t.Name()+"$")
	child.Env = append(os.Environ(), childVariable+"=1")
	output, err := child.CombinedOutput()
	require.Error(t, err)
	for name := range brokenSuites {
		assert.Contains(t, string(output), "--- FAIL: "+t.Name()+"/"+name+" ")
	}
	assert.NotContains(t, string(output), "panic:")
}

// A suite sends only the methods of its own interface to the implementation.
func TestSuiteIgnoresOtherInterfaces(t *testing.T) {
	lvmtest.TestProvisionerWith(t, lvmtest.FakeRig, func(group *lvm.Group, _ lvm.Config) lvm.Provisioner { return brokenFinder{group} })
}

type brokenFinder struct{ *lvm.Group }

func (brokenFinder) Volume(context.Context, string) (lvm.Volume, error) {
	return lvm.Volume{}, lvm.ErrNotFound
}
