//go:build guest

package cloud_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/blockdock/blockdock/attach"
	"github.com/blockdock/blockdock/attach/cloud"
	"github.com/blockdock/blockdock/internal/testutil/guest"
	"github.com/blockdock/blockdock/internal/testutil/nodefixture"
	"github.com/blockdock/blockdock/internal/testutil/rigs"
)

func TestGuestEBSPreservesPlainDMCrypt(t *testing.T) {
	const open = `printf passphrase | cryptsetup open --type plain --cipher aes-xts-plain64 --hash sha256 --key-file - "$1" plain`
	disk := guest.Plug(t, guest.NVMePCI{Serial: "vol0123456789abcdef0"}, 16<<20)
	guest.Shell(t, open+` && mkfs.ext4 -q /dev/mapper/plain && cryptsetup close plain`, disk.Path())
	driver := nodefixture.New(t, rigs.Kernel(t), cloud.EBS{})
	err := driver.TryStage(attach.Volume{ID: "v", Source: cloud.EBS{VolumeID: ebsID}}, time.Minute)
	require.ErrorIs(t, err, attach.ErrOccupied)
	require.ErrorContains(t, err, "Noise")
	guest.Shell(t, open+` && e2fsck -fn /dev/mapper/plain && cryptsetup close plain`, disk.Path())
}
