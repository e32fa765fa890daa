//go:build guest && full

package iscsi_test

import (
	"net"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/blockdock/blockdock/attach"
	"github.com/blockdock/blockdock/attach/attachtest"
	"github.com/blockdock/blockdock/attach/iscsi"
	"github.com/blockdock/blockdock/internal/testutil/contract"
	"github.com/blockdock/blockdock/internal/testutil/crash"
	"github.com/blockdock/blockdock/internal/testutil/guest"
	"github.com/blockdock/blockdock/internal/testutil/nodefixture"
	"github.com/blockdock/blockdock/internal/testutil/testenv"
)

func TestGuestExtendedScenarios(t *testing.T) { contract.Run(t, newGuestFixture, extendedScenarios) }

func TestGuestContract(t *testing.T) {
	for _, name := range []string{"host-lone", "namespace-map"} {
		t.Run(name, func(t *testing.T) {
			attachtest.TestSource(t, func(t *testing.T) attachtest.SourceRig {
				target, rig, paths := newLIO(t), attachtest.Rig{Dir: testenv.NewTmpfsDir(t)}, 1
				if strings.HasPrefix(name, "namespace") {
					rig.Namespace = testenv.OpenOwnNamespace(t)
				}
				if strings.HasSuffix(name, "map") {
					paths = 2
				}
				newFixture(t, rig, target) // It checks that nothing is left.
				return newSourceRig(rig, target, paths)
			})
		})
	}
}

func TestGuestUnusualPortals(t *testing.T) {
	f := newGuestFixture(t)
	source := f.CreateAt(1, lunSize)
	f.stage(newBlockVolume("name", source, "LocalHost"))
	f.unstage("name")
	f.requireNoLeaks()

	// The kernel completes the TCP handshake, but nothing reads from the connection.
	unresponsive, err := net.Listen("tcp", "127.0.0.3:3260")
	require.NoError(t, err)
	defer unresponsive.Close()
	require.Len(t, f.listMapPaths(f.stage(newBlockVolume("a", source, "127.0.0.3", portals[0]))), 1)
	f.unstage("a")
	require.ErrorIs(t, f.tryStage(newBlockVolume("a", source, "127.0.0.3")), attach.ErrUnreachable)
	f.requireNoLeaks()
	require.ErrorIs(t, f.node.Stage(f.ContextWithTimeout(2*time.Second), newBlockVolume("a", source, "127.0.0.3"), f.Path("a")), attach.ErrUnreachable)
	f.waitUntil("the cleanup", func() bool { return len(f.listDir(f.Path("state/volumes"))) == 0 })
	f.requireNoLeaks()

	source.Target += "-misspelled"
	err = f.tryStage(newBlockVolume("a", source, portals[0]))
	require.ErrorIs(t, err, attach.ErrUnreachable, "LIO reports that the service is unavailable")
	require.ErrorContains(t, err, "check the target's name")
	require.Empty(t, f.listDir("/etc/iscsi/nodes"))
}

func configureMultipathd(t *testing.T, findMultipaths string) {
	const apply = `multipathd reconfigure; until multipathd show daemon | grep -q idle; do sleep 0.1; done`
	guest.Shell(t, `mkdir -p /etc/multipath/conf.d
		printf 'defaults {\n find_multipaths %s\n user_friendly_names yes\n}\n' "$1" >/etc/multipath/conf.d/test.conf; `+apply, findMultipaths)
	t.Cleanup(func() { guest.Shell(t, `rm /etc/multipath/conf.d/test.conf; `+apply) })
}

func TestGuestHostConfigurations(t *testing.T) {
	contract.Run(t, newGuestFixture, map[string]func(*testing.T, *fixture){
		"GreedyMultipathd": func(t *testing.T, f *fixture) {
			configureMultipathd(t, "greedy")
			for paths := 1; paths <= 2; paths++ {
				volume := f.createBlockVolume("a", 1, paths)
				volume.Block = false
				require.Len(t, f.listMapPaths(f.stage(volume)), paths)
				f.unstage("a")
				f.requireNoLeaks()
			}
		},
		"UserFriendlyNames": func(t *testing.T, f *fixture) {
			configureMultipathd(t, "strict")
			device := f.stage(f.createBlockVolume("a", 1, 2))
			require.Len(t, f.listMapPaths(device), 2)
			wwid, _ := device.MultipathWWID()
			require.Contains(t, f.ReadFile("/etc/multipath/wwids"), "\n/"+wwid)
			f.Resize(iscsi.Volume{LUN: 1}, 2*lunSize)
			_, err := f.node.Expand(t.Context(), attach.Expansion{ID: "a", Path: f.Path("a"), Size: 2 * lunSize})
			require.NoError(t, err)
			f.unstage("a")
			require.NotContains(t, f.ReadFile("/etc/multipath/wwids"), "\n/"+wwid)
		},
		"DiscoveredNodeRecord": func(t *testing.T, f *fixture) {
			guest.Run(t, "iscsiadm", "-m", "discovery", "-t", "sendtargets", "-p", portals[0])
			require.Equal(t, resourceCounts{records: 3}, f.countResources())
			f.CreateAt(0, lunSize)
			f.stage(f.createBlockVolume("a", 1, 3))
			require.Equal(t, resourceCounts{sessions: 3, disks: 3, maps: 1, records: 3}, f.countResources())
			f.unstage("a")
			require.Empty(t, guest.Run(t, "find", "/etc/iscsi", "-xtype", "l"), "dangling symlinks")
		},
	})
}

// Deleting a SCSI disk writes its cache back to whichever disk is at its LUN by then.
func TestGuestStaleCacheNotWrittenToNewDisk(t *testing.T) {
	f := newGuestFixture(t)
	guest.Run(t, "sysctl", "vm.dirty_writeback_centisecs=360000")
	defer guest.Run(t, "sysctl", "vm.dirty_writeback_centisecs=500")
	for paths := 1; paths <= 2; paths++ {
		old, err := os.OpenFile(f.stage(f.createBlockVolume("old", 1, paths)).Path, os.O_WRONLY, 0)
		require.NoError(t, err)
		defer old.Close()
		guest.Settle(t) // udev's direct reads would write the cache out.
		_, err = old.WriteString(strings.Repeat("o", 4096))
		require.NoError(t, err)
		oldDisk := f.storageTarget.(*lio).loops[1]
		device := f.stage(f.createBlockVolume("new", 1, paths))
		require.Empty(t, f.ReadBlock(oldDisk, 0), "the write must have stayed in the cache")
		require.ErrorIs(t, old.Sync(), syscall.EIO)
		require.NoError(t, old.Close())
		require.Empty(t, f.ReadBlock(device.Path, 0))
		f.unstageDisconnected("old")
		f.unstage("new")
	}
}

// The map queues the filesystem's writes until a path returns, so discarding them would lose data.
func TestGuestUnstageWaitsForQueuedWrites(t *testing.T) {
	f := newGuestFixture(t)
	volume := f.createBlockVolume("a", 1, 2)
	volume.Block = false
	f.stage(volume)
	f.WriteFile(f.Path("a/file"), "text") // It stays in the cache.
	f.disconnectPortal(portals[0], 1)
	f.disconnectPortal(portals[1], 0)
	require.ErrorIs(t, f.node.Unstage(f.ContextWithTimeout(3*time.Second), "a", f.Path("a")), attach.ErrInProgress)
	f.SetDown(portals[0], false)
	f.SetDown(portals[1], false)
	f.unstage("a")
	f.requireNoLeaks()
	f.stage(volume)
	require.Equal(t, "text", f.ReadFile(f.Path("a/file")))
	f.unstage("a")
}

func TestGuestSecretsNotLeaked(t *testing.T) {
	f := newGuestFixture(t)
	f.RequireCHAP(chap)
	driver := nodefixture.New(t, f.Rig, kinds...)
	findFilesWithSecret := func() string {
		return guest.Shell(t, `grep -rls -D skip s3cr3t /etc/iscsi /etc/multipath /run/udev /var/log "$1" | sort || true`, f.Path("state"))
	}
	volume := f.createBlockVolume("a", 1, 2)
	volume.Secrets = attach.Secrets{iscsi.UserSecret: "node", iscsi.PasswordSecret: "s3cr3t-but-wrong"}
	require.ErrorIs(t, driver.TryStage(volume, time.Minute), attach.ErrRefused)
	require.Empty(t, findFilesWithSecret())
	volume.Secrets = chap
	driver.Stage(volume)
	driver.RequireNoSecret("s3cr3t")
	require.Equal(t, recordsDir+"/127.0.0.1,3260\n"+recordsDir+"/127.0.0.2,3260", findFilesWithSecret())
	driver.Unstage(volume)
	require.Empty(t, findFilesWithSecret())
	require.NotContains(t, guest.Run(t, "dmesg"), "s3cr3t")
}

func TestGuestNoLoginAfterReboot(t *testing.T) {
	const dir = "/var/tmp/reboot"
	f := newFixture(t, attachtest.Rig{Dir: testenv.Mkdir(t, dir)}, newLIO(t))
	volume := f.createBlockVolume("a", 1, 2)
	if guest.Boot(t) == 1 {
		f.stage(volume)
		guest.Run(t, "iscsiadm", "-m", "node", "-T", targetName, "-p", portals[2], "-o", "new")
		syscall.Sync()
		guest.PowerCut(t)
	}
	require.Equal(t, resourceCounts{records: 3}, f.countResources())
	guest.Run(t, "iscsiadm", "-m", "node", "--loginall=automatic") // What the boot scripts run.
	require.Regexp(t, `^tcp: \[\d+\] \[::1\].*$`, guest.Run(t, "iscsiadm", "-m", "session"), "only the externally created record may log in")
	guest.Shell(t, `iscsiadm -m session --logout; iscsiadm -m node -p "$1" -o delete`, portals[2])
	f.unstage("a")
}

func TestGuestKillAtEachStep(t *testing.T) {
	f := newGuestFixture(t)
	f.RequireCHAP(chap)
	f.CreateAt(1, lunSize)
	f.stage(killTestVolume)
	f.WriteFile(f.Path("a/file"), "text")
	runAndKill := func(operation string, step int) bool {
		killed := crash.Start(t, childRequest{operation, f.Dir, step}, crash.Options{Env: os.Environ()}).Wait()
		t.Logf("%s at step %d: killed=%t", operation, step, killed)
		return killed
	}
	restore := func() {
		require.Len(t, f.listMapPaths(f.stage(killTestVolume)), 2)
		require.Equal(t, "text", f.ReadFile(f.Path("a/file")))
	}
	remove := func() {
		f.unstage("a")
		f.requireNoLeaks()
	}
	// A retry follows each kill. Every fifth killed Stage is also followed by Unstage.
	// TestKillAtEachStep covers all combinations on the fake.
	step := 1
	for more := true; more; step++ {
		more = runAndKill("unstage", step)
		remove()
		if step%5 == 0 {
			runAndKill("stage", step)
			remove()
		}
		more = runAndKill("stage", step) || more
		restore()
	}
	require.Greater(t, step, 10)
	remove()
}
