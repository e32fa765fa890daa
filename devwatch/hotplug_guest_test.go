//go:build guest

package devwatch_test

import (
	"os"
	"path/filepath"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/blockdock/blockdock/devwatch"
	"github.com/blockdock/blockdock/internal/testutil/guest"
	"github.com/blockdock/blockdock/internal/testutil/testenv"
)

const (
	mebibyte  = 1 << 20
	wwnNumber = 0x5000c500a1b2c3d4
)

// requireUdevSymlinksAccepted checks that no symlink created by the real udev is rejected as stale.
func requireUdevSymlinksAccepted(t *testing.T, w *devwatch.Watcher) {
	t.Helper()
	guest.Settle(t)
	symlinks, err := filepath.Glob(byID + "*")
	require.NoError(t, err)
	require.NotEmpty(t, symlinks)
	for _, symlink := range symlinks {
		_, err := w.Find(t.Context(), devwatch.Path(symlink))
		assert.NoError(t, err)
	}
}

func TestGuestHotplugResizeUnplug(t *testing.T) {
	w := newWatcher(t, devwatch.Config{})
	for name, test := range map[string]struct {
		kind      guest.Kind
		id        string
		selectors []devwatch.Selector
	}{
		"virtio": {guest.Virtio{Serial: longSerial}, "serial:" + longSerial[:20], []devwatch.Selector{
			devwatch.Serial(longSerial), devwatch.Path(byID + "virtio-" + longSerial[:20]), devwatch.Glob(byID + "virtio-0a1b*-3"),
		}},
		"scsi": {guest.SCSI{Serial: "my disk", WWN: wwnNumber}, "wwid:naa." + wwn, []devwatch.Selector{
			devwatch.Serial("my disk"), devwatch.WWN(wwn), devwatch.Path(byID + "wwn-0x" + wwn),
		}},
		"scsi without a WWN": {guest.SCSI{Serial: longSerial}, "serial:" + longSerial, []devwatch.Selector{
			devwatch.Serial(longSerial), devwatch.Path(byID + "scsi-0QEMU_QEMU_HARDDISK_" + longSerial[:20]),
		}},
		"nvme": {guest.NVMe{Serial: "SN: 01", Model: "Some Model", NSID: 3, UUID: nvmeUUID, NGUID: wwn + wwn}, "wwid:uuid." + nvmeUUID, []devwatch.Selector{
			devwatch.Serial("SN: 01"), devwatch.WWID(nvmeUUID), devwatch.WWID("eui." + wwn + wwn), devwatch.Path(byID + "nvme-uuid." + nvmeUUID),
		}},
	} {
		t.Run(name, func(t *testing.T) {
			var waits []<-chan waitResult
			for _, selector := range test.selectors {
				waits = append(waits, startWait(t.Context(), w, selector))
			}
			disk := guest.Plug(t, test.kind, 16*mebibyte)
			var device devwatch.Device
			for _, done := range waits {
				device = requireWaitReturns(t, done, disk.Path())
				require.Equal(t, test.id, device.ID)
				require.EqualValues(t, 16*mebibyte, device.Size)
			}
			first := test.selectors[0]

			partition := startWait(t.Context(), w, first.Partition(1))
			guest.Shell(t, `echo , | sfdisk -q --lock "$1"`, disk.Path())
			result := <-partition
			require.NoError(t, result.err)
			require.Equal(t, test.id+"-part1", result.device.ID)
			requireUdevSymlinksAccepted(t, w)

			changed := make(chan error, 1)
			go func() {
				_, err := w.WaitSize(t.Context(), first, 32*mebibyte)
				changed <- err
			}()
			disk.Resize(32 * mebibyte)
			require.NoError(t, <-changed)

			go func() { changed <- w.WaitGone(t.Context(), devwatch.Same(device)) }()
			require.Never(t, func() bool { return len(changed) > 0 }, 100*time.Millisecond, 20*time.Millisecond)
			disk.Unplug()
			require.NoError(t, <-changed)
			require.NoError(t, w.WaitGone(t.Context(), devwatch.Any(test.selectors...)))
		})
	}
}

func TestGuestReturnedDiskIsOpenable(t *testing.T) {
	w := newWatcher(t, devwatch.Config{})
	for i := range 4 {
		serial, opened := "quick"+strconv.Itoa(i), make(chan error, 1)
		go func() {
			device, err := w.Wait(t.Context(), devwatch.Serial(serial))
			if err == nil {
				_, err = os.ReadFile(device.Path)
			}
			opened <- err
		}()
		guest.Plug(t, []guest.Kind{guest.Virtio{Serial: serial}, guest.SCSI{Serial: serial}, guest.NVMePCI{Serial: serial}}[i%3], 4096)
		require.NoError(t, <-opened)
	}
	requireUdevSymlinksAccepted(t, w)
}

func TestGuestStaleSymlinksWithoutUdev(t *testing.T) {
	w := newWatcher(t, devwatch.Config{})
	for _, test := range []struct {
		before, after guest.Kind
		symlink       string
	}{
		{guest.Virtio{Serial: "old"}, guest.Virtio{Serial: "new"}, "virtio-old"},
		{guest.SCSI{Serial: "old", WWN: wwnNumber}, guest.SCSI{Serial: "new", WWN: wwnNumber + 1}, "wwn-0x" + wwn},
		{guest.NVMe{Serial: "old", Model: "M"}, guest.NVMe{Serial: "new", Model: "M"}, "nvme-M_old"},
	} {
		t.Run(test.symlink, func(t *testing.T) {
			symlink := devwatch.Path(byID + test.symlink)
			old := guest.Plug(t, test.before, mebibyte)
			device := requireWaitReturns(t, startWait(t.Context(), w, symlink), old.Path())
			guest.Settle(t)
			guest.StopUdev(t)
			t.Cleanup(func() { guest.Shell(t, `find /dev/disk -xtype l -delete`) })
			old.Unplug()
			_, err := w.Find(t.Context(), symlink)
			requireErrorContains(t, err, devwatch.ErrNotFound, "dangling symlink", device.Path)

			done := startWait(t.Context(), w, devwatch.Serial("new"))
			require.Equal(t, device.Path, guest.Plug(t, test.after, mebibyte).Path(), "the kernel reuses the name")
			requireWaitReturns(t, done, device.Path)
			_, err = w.Wait(newTimeoutContext(t, time.Second), symlink)
			requireErrorContains(t, err, devwatch.ErrNotFound, "stale symlink", `serial "new"`)
			require.NoError(t, w.WaitGone(t.Context(), devwatch.Same(device)))
		})
	}
}

func TestGuestStaticDevCopy(t *testing.T) {
	staticCopy, hostDev := testenv.NewTmpfsDir(t), testenv.Mkdir(t, testenv.NewTmpfsDir(t), "dev")
	guest.Shell(t, `cp -a /dev/vda /dev/null "$1"; mount --bind /dev "$2"`, staticCopy, hostDev)
	symlink := devwatch.Path(byID + "virtio-late")
	done := startWait(t.Context(), newWatcher(t, devwatch.Config{Root: hostDev}), symlink)
	disk := guest.Plug(t, guest.Virtio{Serial: "late"}, mebibyte)
	requireWaitReturns(t, done, filepath.Join(hostDev, filepath.Base(disk.Path())))
	for _, selector := range []devwatch.Selector{symlink, devwatch.Serial("late")} {
		_, err := newWatcher(t, devwatch.Config{Root: staticCopy}).Find(t.Context(), selector)
		requireErrorContains(t, err, devwatch.ErrNotFound, filepath.Base(disk.Path()), "static copy")
	}
}

func TestGuestDuplicateSerial(t *testing.T) {
	first, second := guest.Plug(t, guest.Virtio{Serial: "twin"}, mebibyte), guest.Plug(t, guest.SCSI{Serial: "twin"}, mebibyte)
	_, err := newWatcher(t, devwatch.Config{}).Wait(t.Context(), devwatch.Serial("twin"))
	requireErrorContains(t, err, devwatch.ErrAmbiguous, first.Path(), second.Path())
}

func TestGuestMultipathMap(t *testing.T) {
	w := newWatcher(t, devwatch.Config{})
	paths := []string{guest.Plug(t, guest.SCSI{WWN: wwnNumber}, mebibyte).Path(), guest.Plug(t, guest.SCSI{WWN: wwnNumber}, mebibyte).Path()}
	_, err := w.Find(t.Context(), devwatch.WWN(wwn))
	requireErrorContains(t, err, devwatch.ErrAmbiguous, "multipathd")

	done := startWait(t.Context(), w, devwatch.MapperUUID("mpath-3"+wwn))
	guest.Settle(t)
	guest.Shell(t, `modprobe -a dm_multipath dm_round_robin
		dmsetup create joined --uuid "$3" --table "0 2048 multipath 0 0 1 1 round-robin 0 2 1 $1 1 $2 1"`, paths[0], paths[1], "mpath-3"+wwn)
	t.Cleanup(func() { guest.Run(t, "dmsetup", "remove", "--retry", "joined") })
	device := requireWaitReturns(t, done, "/dev/dm-0")
	for _, selector := range []devwatch.Selector{
		devwatch.WWN(wwn), devwatch.Path(paths[1]), devwatch.Path("/dev/mapper/joined"), devwatch.MapperName("joined"), devwatch.Path(byID + "wwn-0x" + wwn),
	} {
		require.Equal(t, device, requireWaitReturns(t, startWait(t.Context(), w, selector), device.Path))
	}
	requireUdevSymlinksAccepted(t, w)
}

func TestGuestNativeNVMeMultipath(t *testing.T) {
	disk := guest.Plug(t, guest.NVMe{Serial: "paths", UUID: nvmeUUID}, mebibyte)
	second := guest.Shell(t, `nqn=$(cat /sys/block/$1/device/subsysnqn)
		exec 3<>/dev/nvme-fabrics
		echo -n nqn=$nqn,transport=tcp,traddr=127.0.0.1,trsvcid=4499,nr_io_queues=1,duplicate_connect >&3
		IFS='=,' read -r _ instance _ <&3
		echo nvme$instance`, filepath.Base(disk.Path()))
	t.Cleanup(func() {
		assert.NoError(t, os.WriteFile("/sys/class/nvme/"+second+"/delete_controller", []byte("1"), 0))
	})
	require.Eventually(t, func() bool {
		paths, _ := filepath.Glob("/sys/block/nvme*c*n*")
		return len(paths) == 2
	}, timeout, 20*time.Millisecond)
	requireFinds(t, newWatcher(t, devwatch.Config{}), devwatch.Any(devwatch.WWID(nvmeUUID), devwatch.Serial("paths")), disk.Path())
}
