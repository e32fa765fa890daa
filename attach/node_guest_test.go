//go:build guest

package attach_test

import (
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/blockdock/blockdock/attach"
	"github.com/blockdock/blockdock/internal/sys"
	"github.com/blockdock/blockdock/internal/testutil/guest"
	"github.com/blockdock/blockdock/internal/testutil/testenv"
	"github.com/blockdock/blockdock/mount"
)

func newDeviceFixture(t *testing.T, device string, options ...func(*attach.Config)) *kernelFixture {
	f := newImageFixture(t, "", options...)
	f.Volume.Source = attach.Path(device)
	return f
}

func (f *kernelFixture) getTotalBytes() int64 {
	stats, err := f.Stats(f.t.Context(), f.Volume.ID, f.Target)
	require.NoError(f.t, err)
	return stats.TotalBytes
}

func TestGuestExtGrowsOnlineAndAtStage(t *testing.T) {
	for _, fsType := range []string{"ext2", "ext3", "ext4"} {
		t.Run(fsType, func(t *testing.T) {
			f := newBlankFixture(t, 32*mib)
			f.Volume.FSType = fsType
			f.StageAndPublish()
			f.writeData("text")
			// The second size ends in a block group that is too small to use.
			for _, size := range []int64{64 * mib, 64*mib + 8192, 100*mib + 512, 100*mib + 512} {
				got, err := f.Expand(t.Context(), attach.Expansion{ID: f.Volume.ID, Path: f.Target, Size: size})
				require.NoError(t, err)
				require.Equal(t, size, got)
				require.Greater(t, f.getTotalBytes(), size*8/10)
			}
			f.TearDown()

			require.NoError(t, os.Truncate(f.image, 300*mib))
			f.StageAndPublish()
			require.False(t, f.GetHealth(f.Target).Abnormal)
			require.Greater(t, f.getTotalBytes(), int64(240*mib))
			require.Equal(t, "text", f.readData())
			f.TearDown()
			guest.Run(t, "e2fsck", "-fn", f.image)
		})
	}
}

func TestGuestExpandRescansSCSIDisk(t *testing.T) {
	disk := guest.Plug(t, guest.SCSI{Serial: "silent", Silent: true}, 32*mib)
	guest.Shell(t, `for host in /sys/class/scsi_host/*; do echo "- - -" >"$host/scan"; done`)
	f := newDeviceFixture(t, disk.Path())
	f.StageAndPublish()
	disk.Resize(128 * mib)
	size, err := f.Expand(t.Context(), attach.Expansion{ID: f.Volume.ID, Path: f.Staging, Size: 128 * mib})
	require.NoError(t, err)
	require.EqualValues(t, 128*mib, size)
	require.Greater(t, f.getTotalBytes(), int64(100*mib))
	f.TearDown()
}

// mappedDevice is a device-mapper device over a loop device, whose table a test swaps.
type mappedDevice struct {
	t                  *testing.T
	name, image, lower string
}

const mappedSectors = 64 * mib / 512

func newMappedDevice(t *testing.T, name string) mappedDevice {
	image := testenv.NewImage(t, mappedSectors*512)
	m := mappedDevice{t, name, image, testenv.AttachLoop(t, image)}
	guest.Run(t, "modprobe", "dm_flakey")
	guest.Run(t, "dmsetup", "create", name, "--table", m.linearTable())
	t.Cleanup(func() { guest.Run(t, "dmsetup", "remove", "--retry", name) })
	return m
}

func (m mappedDevice) path() string { return "/dev/mapper/" + m.name }
func (m mappedDevice) linearTable() string {
	return fmt.Sprintf("0 %d linear %s 0", mappedSectors, m.lower)
}

func (m mappedDevice) loadTable(table string) {
	guest.Shell(m.t, `echo "$2" | dmsetup load "$1" && dmsetup resume --nolockfs --noudevsync "$1"`, m.name, table)
}

// tableFailingAt returns a table in which 1 MiB fails.
func (m mappedDevice) tableFailingAt(offset int64) string {
	start, length := offset/512, int64(mib/512)
	table := fmt.Sprintf("%d %d error\n%d %d linear %s %[3]d", start, length, start+length, mappedSectors-start-length, m.lower)
	if start > 0 {
		table = fmt.Sprintf("0 %d linear %s 0\n%s", start, m.lower, table)
	}
	return table
}

func TestGuestUnreadableDiskIsNotFormatted(t *testing.T) {
	m := newMappedDevice(t, "unreadable")
	f := newDeviceFixture(t, m.path())
	requireRefused := func(table string) {
		before := testenv.ComputeChecksum(t, m.image)
		m.loadTable(table)
		err := f.TryStage()
		requireCode(t, err, mount.ErrUnreadable, "Unavailable")
		require.ErrorIs(t, err, syscall.EIO)
		require.Equal(t, before, testenv.ComputeChecksum(t, m.image))
		m.loadTable(m.linearTable())
	}
	requireRefused(m.tableFailingAt(40 * mib))
	f.StageAndPublish()
	f.writeData("text")
	f.TearDown()
	requireRefused(fmt.Sprintf("0 %d error", mappedSectors))
	requireRefused(m.tableFailingAt(0))
	f.StageAndPublish()
	require.Equal(t, "text", f.readData())
	f.TearDown()
}

func TestGuestFormatRetryAfterWriteErrors(t *testing.T) {
	for _, op := range []string{"DiskWrite", "Run"} {
		t.Run(op, func(t *testing.T) {
			m, armed := newMappedDevice(t, "flakey"), true
			f := newDeviceFixture(t, m.path(), func(config *attach.Config) {
				config.Namespace = testenv.WithInterceptor(nil, func(call sys.Call, next func() error) error {
					if call.Op == op && armed {
						// Writes fail in the first 4 MiB, where mkfs puts its superblock, or everywhere, including the markers.
						failing := map[string]int{"Run": 4 * mib / 512, "DiskWrite": mappedSectors - 8}[op]
						m.loadTable(fmt.Sprintf("0 %d flakey %s 0 0 1000 1 error_writes\n%[1]d %[3]d linear %[2]s %[1]d", failing, m.lower, mappedSectors-failing))
						armed = false
					}
					return next()
				})
			})
			require.Error(t, f.TryStage())
			f.RequireClean()
			m.loadTable(m.linearTable())
			f.StageAndPublish()
			f.writeData("text")
			f.TearDown()
			guest.Run(t, "e2fsck", "-fn", m.path())
		})
	}
}

func TestGuestStageReportsHolder(t *testing.T) {
	m := newMappedDevice(t, "foreign")
	f := newDeviceFixture(t, m.lower)
	for _, prepare := range []string{"true", "mkfs.ext4 -q " + m.path()} {
		guest.Shell(t, prepare)
		before := testenv.ComputeChecksum(t, m.image)
		err := f.TryStage()
		requireCode(t, err, attach.ErrBusy, "FailedPrecondition")
		require.ErrorContains(t, err, "device-mapper map foreign (dm-")
		require.Equal(t, before, testenv.ComputeChecksum(t, m.image))
		f.RequireClean()
	}
}

func TestGuestStalledDiskDoesNotBlockOtherVolumes(t *testing.T) {
	m := newMappedDevice(t, "stalled")
	stalled, other := newDeviceFixture(t, m.path()), newBlankFixture(t, 16*mib)
	other.Node, *other.Config = stalled.Node, *stalled.Config
	guest.Run(t, "dmsetup", "suspend", m.name)
	for range 2 {
		requireCode(t, stalled.Stage(contextWithTimeout(t, time.Second), stalled.Volume, stalled.Staging), attach.ErrInProgress, "DeadlineExceeded")
	}
	other.StageAndPublish()
	require.NoError(t, other.TryUnpublish())
	require.NoError(t, other.TryUnstage())
	guest.Run(t, "dmsetup", "resume", m.name)
	stalled.StageAndPublish()
	stalled.TearDown()
}

func TestGuestUnplugWhilePublished(t *testing.T) {
	for _, kind := range []string{"ext4", "xfs", "btrfs", "raw"} {
		t.Run(kind, func(t *testing.T) {
			disk := guest.Plug(t, guest.SCSI{Serial: "unplugged"}, 320*mib)
			f := newDeviceFixture(t, disk.Path())
			f.Volume.FSType, f.Volume.Block = kind, kind == "raw"
			f.StageAndPublish()
			disk.Unplug()
			// Another disk may reuse its name and number, and must not be touched.
			otherVolume := newDeviceFixture(t, guest.Plug(t, guest.SCSI{Serial: "other"}, 16*mib).Path())
			otherVolume.Node, *otherVolume.Config = f.Node, *f.Config
			otherVolume.StageAndPublish()
			otherVolume.writeData("text")

			require.Contains(t, f.GetHealth(f.Target).Message, "is gone")
			second := f.Publication()
			second.Target = f.Dir + "/second"
			require.ErrorIs(t, f.Publish(t.Context(), second), mount.ErrBroken)
			requireCode(t, f.TryUnstage(), attach.ErrPublished, "FailedPrecondition")
			require.NoError(t, f.TryUnpublish())
			require.NoError(t, f.TryUnstage())
			require.Equal(t, "text", otherVolume.readData())
			otherVolume.TearDown()
			f.RequireClean()
		})
	}
}

// The kubelet directory and the records are on a disk that survives the power cut, as on a node.
func TestGuestPowerCut(t *testing.T) {
	system := guest.Plug(t, guest.Virtio{Serial: "system"}, 32*mib)
	guest.Plug(t, guest.Virtio{Serial: "recorded"}, 32*mib)
	guest.Plug(t, guest.Virtio{Serial: "late"}, 320*mib)
	guest.Plug(t, guest.Virtio{Serial: "half-formatted"}, 32*mib)
	const root = "/mnt" // The same in both boots.
	_, err := mount.New(mount.Config{}).MountDevice(t.Context(), mount.Filesystem{Device: system.Path(), Target: testenv.Mkdir(t, root, "var")})
	require.NoError(t, err)
	newPersistentFixture := func(serial string, options ...func(*attach.Config)) *kernelFixture {
		f := newDeviceFixture(t, "/dev/disk/by-id/virtio-"+serial, append(options, func(config *attach.Config) { config.StateDir = root + "/var/state" })...)
		dir := testenv.Mkdir(t, root, "var", serial)
		f.Volume.ID, f.Staging, f.Target = serial, testenv.Mkdir(t, dir, "staging"), filepath.Join(dir, "target")
		return f
	}
	recorded, late := newPersistentFixture("recorded"), newPersistentFixture("late")
	late.Volume.FSType = "xfs"
	if guest.Boot(t) == 1 {
		for _, f := range []*kernelFixture{recorded, late} {
			guest.Run(t, "sync", "-f", root+"/var") // As the kernel does within half a minute.
			f.StageAndPublish()
			f.writeData(f.Volume.ID)
			guest.Run(t, "sync", f.Target+"/file", f.Target)
		}
		require.NoError(t, newPersistentFixture("half-formatted", func(config *attach.Config) {
			config.Namespace = testenv.WithInterceptor(testenv.WithStubTool(t, nil, "mkfs.ext4", `mkfs.ext4 "$@"; for device; do :; done
				dd if=/dev/zero of="$device" bs=4096 count=1 conv=fsync`), func(call sys.Call, next func() error) error {
				if err := next(); call.Op != "Run" {
					return err
				}
				guest.PowerCut(t)
				return nil
			})
		}).TryStage())
	}

	require.True(t, recorded.GetHealth(recorded.Staging).Abnormal)
	require.NoError(t, recorded.TryPublish(), "kubelet may skip the stage")
	if err := late.TryPublish(); err != nil {
		require.ErrorIs(t, err, attach.ErrNotStaged, "the record may be lost, and then Publish must refuse")
	}
	halfFormatted := newPersistentFixture("half-formatted")
	halfFormatted.StageAndPublish()
	halfFormatted.writeData("half-formatted")
	late.StageAndPublish()
	for _, f := range []*kernelFixture{recorded, late, halfFormatted} {
		require.Equal(t, f.Volume.ID, f.readData())
		require.NoError(t, f.TryUnpublish())
		require.NoError(t, f.TryUnstage())
	}
	require.Empty(t, guest.Shell(t, `find "$1" -mindepth 2 -not -path "*/locks/?"`, root+"/var/state"))
}

// The loop devices are this guest's own, so the test may leave a flag on one.
func TestGuestLoopDeviceClearsStaleReadOnlyFlag(t *testing.T) {
	guest.Settle(t)
	guest.Shell(t, `for device in /dev/loop[0-9]*; do blockdev --setro "$device"; done`)
	defer guest.Shell(t, `for device in /dev/loop[0-9]*; do blockdev --setrw "$device"; done`)
	f := newBlankFixture(t, 16*mib)
	f.StageAndPublish()
	f.writeData("text")
	f.TearDown()
}
