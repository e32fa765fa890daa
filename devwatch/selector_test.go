package devwatch_test

import (
	"context"
	"errors"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/blockdock/blockdock/blockdocktest"
	"github.com/blockdock/blockdock/devwatch"
	"github.com/blockdock/blockdock/internal/fake"
)

const (
	longSerial = "0a1b2c3d-1111-2222-3333-444455556666"
	wwn        = "5000c500a1b2c3d4"
	nvmeUUID   = "7f3e2a10-aaaa-4bbb-8ccc-0123456789ab"
)

func TestSelectorNormalization(t *testing.T) {
	runOnFake(t, func(t *testing.T, host *blockdocktest.Host, w *devwatch.Watcher) {
		sda := host.Plug(newSCSISpec("ATA", "  WD-1234", "", wwn))
		host.Plug(spec{Over: sda, Partition: 1})
		host.Plug(spec{Prefix: "vd", Serial: longSerial[:20], Links: []string{byID + "virtio-" + longSerial[:20]}})
		host.Plug(newNVMeSpec("vol0123456789abcdef0", "uuid."+nvmeUUID))
		host.Plug(newMapperSpec("vg0-data", "LVM-abc"))
		lookup := func(context.Context) ([]string, error) { return []string{"/dev/sda"}, nil }
		for path, selectors := range map[string][]devwatch.Selector{
			"/dev/sda": {
				devwatch.Serial("WD-1234"), devwatch.Serial("\uFEFF wd-1234\n"), devwatch.WWN("0x" + wwn), devwatch.WWID("naa." + strings.ToUpper(wwn)),
				devwatch.WWID("3" + wwn), devwatch.WWID("wwn-0x" + wwn), devwatch.WWID("wwid:naa." + wwn), devwatch.WWN("50:00:C5:00:A1:B2:C3:D4"),
				devwatch.Path("/dev//disk/../sda\n"), devwatch.Func("a disk", lookup), devwatch.Serial("WD-1234").Partition(0),
				devwatch.Any(devwatch.Serial("absent"), devwatch.WWN(wwn), devwatch.Path("/dev/sda")),
			},
			"/dev/sda1": {devwatch.WWN(wwn).Partition(1), devwatch.Path("/dev/sda").Partition(1), devwatch.Glob("/dev/sd?[0-9]")},
			"/dev/vda":  {devwatch.Serial(longSerial), devwatch.Serial(longSerial[:20]), devwatch.Glob("/dev/*/by-id/virtio-*")},
			"/dev/nvme0n1": {
				devwatch.Serial("vol0123456789abcdef0"), devwatch.WWID(nvmeUUID), devwatch.WWID("uuid." + strings.ToUpper(nvmeUUID)),
				devwatch.WWID("eui.00112233445566778899aabbccddeeff"),
			},
			"/dev/dm-0": {devwatch.MapperName("vg0-data"), devwatch.MapperUUID("LVM-abc")},
		} {
			for _, selector := range selectors {
				requireFinds(t, w, selector, path)
			}
		}
		for _, selector := range []devwatch.Selector{
			devwatch.Serial("WD-123"), devwatch.Serial("WD-12345"), devwatch.Serial(longSerial[:19]), devwatch.Serial("vol0123456789abcdef01"),
			devwatch.WWN("5000000000000099"), devwatch.WWN(wwn[:15]), devwatch.WWN(wwn + "00"), devwatch.WWN("0x"), devwatch.WWN(wwn).Partition(2),
			devwatch.MapperName("VG0-data"), devwatch.Path("/dev/sda").Where(func(id devwatch.Identity) bool { return id.Virtio }),
		} {
			_, err := w.Find(t.Context(), selector)
			assert.ErrorIs(t, err, devwatch.ErrNotFound, "%s", selector)
		}
	})
}

func TestMalformedSelectors(t *testing.T) {
	runOnFake(t, func(t *testing.T, host *blockdocktest.Host, w *devwatch.Watcher) {
		require.NoError(t, host.WriteFile("/data/image", nil))
		host.Symlink("loop", "/data/loop")
		for expectedMessage, selector := range map[string]devwatch.Selector{
			"selector is empty": {}, "path is empty": devwatch.Path(" "), "not an absolute path": devwatch.Path("sdb"),
			"NUL": devwatch.Path("/dev/a\x00"), "limit is 4095": devwatch.Path(strings.Repeat("/a", 3000)), "malformed": devwatch.Glob("/dev/sd["),
			"serial is empty": devwatch.Any(devwatch.Path("/dev/sda"), devwatch.Serial("")), "limit is 1024": devwatch.WWID(strings.Repeat("a", 2000)),
			"no selector": devwatch.Any(), "negative": devwatch.All().Partition(-1), "no number": devwatch.Same(devwatch.Device{}),
			"Match is nil": devwatch.Match("", nil), "Func is nil": devwatch.Func("", nil), "Where is nil": devwatch.All().Where(nil),
			"create one with": devwatch.Selector{}.Partition(1).Advise("x"), "regular file": devwatch.Path("/data/image"),
			"is a directory": devwatch.Path("/data"), "/data/image is not a directory": devwatch.Path("/data/image/x"), "too many levels": devwatch.Path("/data/loop"),
		} {
			_, err := w.Wait(t.Context(), selector)
			requireErrorContains(t, err, devwatch.ErrInvalid, expectedMessage)
			require.NotErrorIs(t, err, context.DeadlineExceeded)
		}
		broken := errors.New("no session")
		_, err := w.Wait(t.Context(), devwatch.Func("x", func(context.Context) ([]string, error) { return nil, broken }))
		require.ErrorIs(t, err, broken)
	})
	for _, config := range []devwatch.Config{{Root: "dev"}, {Root: "/"}, {SysRoot: "sys"}} {
		_, err := devwatch.New(config)
		require.ErrorIs(t, err, devwatch.ErrInvalid)
	}
}

func TestSymlinkIdentityCheck(t *testing.T) {
	for name, test := range map[string]struct {
		disk         spec
		valid, stale []string
	}{
		"virtio": {
			spec{Prefix: "vd", Serial: longSerial[:20]},
			[]string{"virtio-" + longSerial[:20], "virtio-" + longSerial, "lvm-pv-uuid-abc"},
			[]string{"virtio-other", "virtio-" + longSerial[:19], "virtio-" + longSerial[:20] + "-part1", "wwn-0x" + wwn, "dm-name-a", "google-a"},
		},
		"virtio without a serial": {spec{Prefix: "vd", Attributes: attributes{"serial": ""}}, nil, []string{"virtio-a"}},
		"scsi": {
			newSCSISpec("QEMU", "my disk/1", "pvc-1", wwn),
			[]string{"wwn-0x" + wwn, "scsi-3" + wwn, "scsi-0QEMU_QEMU_HARDDISK_pvc-1", "scsi-SQEMU_QEMU_HARDDISK_my_disk_1", "google-pvc-1", "ata-X_my_disk_1"},
			[]string{"wwn-0x5000000000000099", "scsi-35000c500a1b2c3d5", "scsi-0QEMU_QEMU_HARDDISK_old-pvc-1", "google-pvc-11", "virtio-x", "ata-X_2"},
		},
		"nvme": {
			newNVMeSpec("vol01", "uuid."+nvmeUUID),
			[]string{"nvme-Amazon_EBS_vol01", "nvme-Amazon_EBS_vol01_2", "nvme-Amazon_EBS_vol01-ns-2", "nvme-uuid." + nvmeUUID, "nvme-eui.00112233445566778899aabbccddeeff"},
			[]string{"nvme-Amazon_EBS_vol02", "nvme-Amazon_EBS_vol01_1", "nvme-eui.0011223344556677"},
		},
		"map": {
			newMapperSpec("mpatha", "mpath-3"+wwn),
			[]string{"dm-name-mpatha", "dm-uuid-mpath-3" + wwn, "wwn-0x" + wwn, "scsi-3" + wwn, "../../mapper/mpatha"},
			[]string{"dm-name-mpathb", "dm-uuid-mpath-31", "wwn-0x5000c500a1b2c3d5", "scsi-35000c500a1b2c3d5", "../../mapper/mpathb"},
		},
		"no names": {spec{Prefix: "xvd"}, []string{"virtio-a", "wwn-0x" + wwn}, nil},
	} {
		t.Run(name, func(t *testing.T) {
			runOnFake(t, func(t *testing.T, host *blockdocktest.Host, w *devwatch.Watcher) {
				node := host.Plug(test.disk).Node()
				host.Mkdir(byID)
				host.Mkdir("/dev/mapper")
				for _, symlink := range test.valid {
					require.NoError(t, fake.ModelOf(host).Symlink(node, byID+symlink))
					requireFinds(t, w, devwatch.Path(byID+symlink), node)
				}
				for _, symlink := range test.stale {
					require.NoError(t, fake.ModelOf(host).Symlink(node, byID+symlink))
					host.Symlink(byID+symlink, "/mnt/disks/chained")
					for _, selector := range []devwatch.Selector{devwatch.Path(byID + symlink), devwatch.Glob("/mnt/disks/*")} {
						_, err := w.Find(t.Context(), selector)
						require.ErrorContains(t, err, "stale symlink", symlink)
					}
				}
			})
		})
	}
}

func TestPartitionSymlinkIdentityCheck(t *testing.T) {
	runOnFake(t, func(t *testing.T, host *blockdocktest.Host, w *devwatch.Watcher) {
		disk := host.Plug(spec{Prefix: "vd", Serial: "a"})
		host.Plug(spec{Over: disk, Partition: 2, Links: []string{byID + "virtio-a-part2", byID + "virtio-a-part1", byID + "virtio-a"}})
		require.Equal(t, "serial:a-part2", requireFinds(t, w, devwatch.Path(byID+"virtio-a-part2"), "/dev/vda2").ID)
		for _, symlink := range []string{"virtio-a-part1", "virtio-a"} {
			_, err := w.Find(t.Context(), devwatch.Path(byID+symlink))
			requireErrorContains(t, err, devwatch.ErrNotFound, "stale symlink")
		}
	})
}

func TestMapperSymlinkFastPath(t *testing.T) {
	runOnFake(t, func(t *testing.T, host *blockdocktest.Host, w *devwatch.Watcher) {
		host.Plug(newMapperSpec("a", "uuid-a"))
		host.Plug(newMapperSpec("b", "uuid-b"))
		for _, symlink := range []string{"/dev/mapper/a", "/dev/mapper/b", byID + "dm-uuid-uuid-a", byID + "dm-uuid-uuid-b"} {
			host.Symlink("/dev/dm-0", symlink)
		}
		requireFinds(t, w, devwatch.Any(devwatch.MapperName("b"), devwatch.MapperUUID("uuid-b")), "/dev/dm-1")
		host.Fail(blockdocktest.Fault{Op: "ReadDir", Arg: "/sys/dev/block"})
		requireFinds(t, w, devwatch.Any(devwatch.MapperName("a"), devwatch.MapperUUID("uuid-a")), "/dev/dm-0")
	})
}
