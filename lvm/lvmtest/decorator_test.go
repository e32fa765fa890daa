package lvmtest_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/blockdock/blockdock/lvm"
	"github.com/blockdock/blockdock/lvm/lvmtest"
)

func TestDecoratedNamespaceKeepsFakeHost(t *testing.T) {
	host, runDir := lvmtest.NewHost(), t.TempDir()+"/run"
	lvmtest.AddGroup(host, "vg", gib)
	group, err := lvm.Open(t.Context(), "vg", lvm.Config{Namespace: struct{ lvm.Namespace }{host}, RunDir: runDir})
	require.NoError(t, err)
	assert.NotNil(t, host.Disk(createVolume(t, group, lvm.Spec{Name: "v", Size: 1}).Path))
	assert.True(t, host.Exists(runDir+"/group-vg.json"))
	assert.NoDirExists(t, runDir)
}
