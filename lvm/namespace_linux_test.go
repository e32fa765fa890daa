package lvm_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/blockdock/blockdock/internal/testutil/testenv"
	"github.com/blockdock/blockdock/lvm"
	"github.com/blockdock/blockdock/nsenter"
)

// Both the host's and a bundled lvm must use the locks in the host's /run, not the caller's.
func TestNamespaceUsesHostLocks(t *testing.T) {
	for name, tools := range map[string]nsenter.Config{"the host's lvm": {}, "a bundled lvm": {OwnTools: []string{"lvm"}}} {
		t.Run(name, func(t *testing.T) {
			f, locks := newFixture(t, activationDisabled, 10), testenv.NewTmpfsDir(t)
			host := testenv.NewHost(t, testenv.Layout{Volumes: []testenv.Volume{
				{From: f.Config.SystemDir, To: f.Config.SystemDir}, {From: locks, To: "/run/lock"},
			}})
			host.Plug(t, f.DevicePaths[0])
			ns, err := nsenter.OpenWith(host.Proc, tools)
			require.NoError(t, err)
			defer ns.Close()
			f.Group = f.Reopen(func(c *lvm.Config) { c.Namespace, c.RunDir = ns, "" })

			defer f.holdGroupLock("/run/lock/lvm")()
			release := f.holdGroupLock(testenv.Mkdir(t, locks, "lvm"))
			spec := lvm.Spec{Name: "v", Size: 1}
			_, err = f.Create(newShortContext(t), spec)
			require.ErrorIs(t, err, lvm.ErrInProgress)
			assert.Empty(t, f.ListNames())
			release()
			assert.Equal(t, lvm.Ready, f.CreateVolume(spec).State)
		})
	}
}
