package mounttest_test

import (
	"testing"

	mountutils "k8s.io/mount-utils"
	"k8s.io/utils/exec"

	"github.com/blockdock/blockdock/internal/testutil/rigs"
	"github.com/blockdock/blockdock/mount/mounttest"
)

func TestMountUtilsContract(t *testing.T) {
	mounttest.TestKubeMounter(t, rigs.Kernel, func(mounttest.Rig) mounttest.KubeMounter {
		return mountutils.NewSafeFormatAndMount(mountutils.NewWithoutSystemd(""), exec.New())
	})
}
