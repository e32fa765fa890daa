//go:build guest

package iscsi_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/blockdock/blockdock/attach"
	"github.com/blockdock/blockdock/attach/attachtest"
	"github.com/blockdock/blockdock/attach/iscsi"
	"github.com/blockdock/blockdock/internal/sys/linux"
	"github.com/blockdock/blockdock/internal/testutil/guest"
	"github.com/blockdock/blockdock/internal/testutil/testenv"
)

var startDaemonsOnce sync.Once

// startDaemons starts iscsid and multipathd with the least favorable settings: login at boot and unlimited queueing.
func startDaemons(tb testing.TB) {
	startDaemonsOnce.Do(func() {
		guest.Shell(tb, `modprobe -a iscsi_tcp iscsi_target_mod target_core_iblock dm_multipath dm_service_time scsi_dh_alua
			echo InitiatorName=iqn.2027-01.test:node >/etc/iscsi/initiatorname.iscsi
			echo 'node.startup = automatic' >>/etc/iscsi/iscsid.conf
			printf 'overrides {\n no_path_retry queue\n}\n' >/etc/multipath.conf
			iscsid
			multipathd -d >>/var/log/multipathd 2>&1 &
			until multipathd show daemon | grep -q 'idle\|running'; do sleep 0.1; done`)
	})
}

// lio is the Linux kernel's iSCSI target. Each portal has its own portal group.
type lio struct {
	tb    testing.TB
	loops map[int]string
	// createdEntries lists the configfs entries, oldest first.
	createdEntries []string
}

const configfs = "/sys/kernel/config/target"

var lastDisk int

func newLIO(tb testing.TB) *lio {
	startDaemons(tb)
	target := &lio{tb: tb, loops: map[int]string{}}
	require.NoError(tb, os.MkdirAll(configfs+"/iscsi", 0o755))
	require.NoError(tb, os.MkdirAll(configfs+"/core/iblock_0", 0o755))
	tb.Cleanup(func() {
		if tb.Failed() { // The next test needs a clean node.
			tb.Log(guest.Shell(tb, `set +e; exec 2>&1; multipathd show paths; dmsetup table; iscsiadm -m session; dmesg | tail -8; tail -25 /var/log/multipathd
				ps -eLo stat=,tid=,args= | while read -r state id name; do [[ $state != D* ]] || { echo "$name"; cat /proc/$id/stack; }; done
				multipathd disablequeueing maps; dmsetup remove_all -f; iscsiadm -m session -u; rm -rf /etc/iscsi/nodes/*`))
		}
		target.remove(configfs)
	})
	target.mkdir(configfs + "/iscsi/" + targetName)
	for _, portal := range portals {
		target.mkdir(portalGroupDir(portal))
		target.writeAttributes(portalGroupDir(portal)+"/attrib/", "authentication", "0", "generate_node_acls", "1", "demo_mode_write_protect", "0")
		target.SetDown(portal, false)
	}
	return target
}

func portalGroupDir(portal string) string {
	return fmt.Sprintf("%s/iscsi/%s/tpgt_%d", configfs, targetName, slices.Index(portals, portal)+1)
}

func (l *lio) mkdir(dir string) {
	require.NoError(l.tb, os.Mkdir(dir, 0o755))
	l.createdEntries = append(l.createdEntries, dir)
}

func (l *lio) writeAttributes(dir string, namesAndValues ...string) {
	for pair := range slices.Chunk(namesAndValues, 2) {
		require.NoError(l.tb, linux.BackendFor(nil).WriteAttribute(dir+pair[0], pair[1]))
	}
}

func (l *lio) remove(dir string) {
	for i, entry := range slices.Backward(l.createdEntries) {
		if strings.HasPrefix(entry+"/", dir+"/") {
			require.NoError(l.tb, os.Remove(entry))
			l.createdEntries = slices.Delete(l.createdEntries, i, i+1)
		}
	}
}

func (l *lio) CreateAt(lun int, size int64, lunPortals ...string) iscsi.Volume {
	lastDisk++
	disk, serial := fmt.Sprintf("%s/core/iblock_0/disk%d", configfs, lastDisk), fmt.Sprintf("%025x", lastDisk)
	l.loops[lun] = testenv.NewLoop(l.tb, size)
	l.mkdir(disk)
	l.writeAttributes(disk+"/", "control", "udev_path="+l.loops[lun], "enable", "1", "wwn/vpd_unit_serial", serial)
	if len(lunPortals) == 0 {
		lunPortals = portals
	}
	for _, portal := range lunPortals {
		dir := portalGroupDir(portal) + "/lun/lun_" + strconv.Itoa(lun)
		l.remove(dir)
		l.mkdir(dir)
		require.NoError(l.tb, os.Symlink(disk, dir+"/disk"))
		l.createdEntries = append(l.createdEntries, dir+"/disk")
	}
	return iscsi.Volume{Target: targetName, Portals: portals, LUN: lun, WWID: "naa.6001405" + serial}
}

func (l *lio) Delete(volume iscsi.Volume) {
	for _, portal := range portals {
		l.remove(portalGroupDir(portal) + "/lun/lun_" + strconv.Itoa(volume.LUN))
	}
}

func (l *lio) Resize(volume iscsi.Volume, size int64) {
	image, err := os.ReadFile("/sys/block/" + filepath.Base(l.loops[volume.LUN]) + "/loop/backing_file")
	require.NoError(l.tb, err)
	require.NoError(l.tb, os.Truncate(strings.TrimSpace(string(image)), size))
	require.NoError(l.tb, linux.BackendFor(nil).ResizeLoop(l.loops[volume.LUN]))
}

func (l *lio) RequireCHAP(secrets attach.Secrets) {
	for _, portal := range portals {
		l.writeAttributes(portalGroupDir(portal)+"/", "attrib/authentication", "1",
			"auth/userid", secrets[iscsi.UserSecret], "auth/password", secrets[iscsi.PasswordSecret],
			"auth/userid_mutual", secrets[iscsi.TargetUserSecret], "auth/password_mutual", secrets[iscsi.TargetPasswordSecret])
	}
}

func (l *lio) SetDown(portal string, down bool) {
	if !down {
		l.mkdir(portalGroupDir(portal) + "/np/" + portal)
		l.writeAttributes(portalGroupDir(portal)+"/", "enable", "1")
		return
	}
	l.remove(portalGroupDir(portal) + "/np")
	l.writeAttributes(portalGroupDir(portal)+"/", "enable", "0")
}

func newGuestFixture(t *testing.T) *fixture {
	target := newLIO(t)
	l := newFixture(t, attachtest.Rig{Dir: testenv.NewTmpfsDir(t)}, target)
	l.stackMap = func(device, name string) func() {
		guest.Run(t, "dmsetup", "create", name, "--table", "0 2048 linear "+device+" 0")
		return func() { guest.Run(t, "dmsetup", "remove", "--retry", name) }
	}
	return l
}
