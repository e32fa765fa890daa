package cloud_test

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/attach"
	"github.com/blockdock/blockdock/attach/attachtest"
	"github.com/blockdock/blockdock/attach/cloud"
	"github.com/blockdock/blockdock/blockdocktest"
	"github.com/blockdock/blockdock/internal/sys"
)

type (
	spec       = blockdocktest.DiskSpec
	attributes = map[string]string
)

func newHost(t *testing.T, namespace attach.Namespace) attach.Host {
	t.Helper()
	node, err := attach.New(attach.Config{Namespace: namespace, Kinds: kinds})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, node.Close()) })
	return node.Host()
}

func runOnFake(t *testing.T, test func(t *testing.T, fake *blockdocktest.Host, host attach.Host)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		fake := blockdocktest.New()
		test(t, fake, newHost(t, fake))
	})
}

func newSCSISpec(vendor, model, serial string) spec {
	return spec{Attributes: attributes{"device/vendor": vendor, "device/model": model, "device/vpd_pg80": "\x00\x80\x00\x20" + serial}}
}

func newNVMeSpec(model, serial, nsid string) spec {
	return spec{Prefix: "nvme0n", Attributes: attributes{"device/model": model, "device/serial": serial, "nsid": nsid}}
}

const (
	vmbus           = "/sys/devices/LNXSYSTM:00/VMBUS:01/"
	generation1OS   = vmbus + "00000000-0000-8899-0000-000000000000/host0"
	generation2OS   = vmbus + "f8b3781a-1e82-4818-a1c3-63d806ec15bb/host1"
	azureController = vmbus + "f8b3781b-1e82-4818-a1c3-63d806ec15bb/host2"
)

func newHyperVSpec(controller string, lun int) spec {
	disk := newSCSISpec("Msft    ", "Virtual Disk    ", "")
	disk.Parent = fmt.Sprintf("%s/target2:0:0/2:0:0:%d", controller, lun)
	return disk
}

func TestFindSelectsMatchingDisk(t *testing.T) {
	cinder := []cloudSource{
		cloud.Cinder{VolumeID: cinderID}, cloud.Cinder{VolumeID: "\uFEFF" + strings.ToUpper(cinderID) + "\n"},
		cloud.Cinder{VolumeID: strings.ReplaceAll(cinderID, "-", "")}, cloud.Cinder{VolumeID: "volume-" + cinderID},
	}
	vSphere := []cloudSource{
		cloud.VSphere{DiskUUID: vSphereID}, cloud.VSphere{DiskUUID: "6000C29a-1b2c-3d4e-5f60-718293a4b5c6"},
		cloud.VSphere{DiskUUID: "60 00 C2 9a 1b 2c 3d 4e-5f 60 71 82 93 a4 b5 c6"}, cloud.VSphere{DiskUUID: "wwn-0x" + vSphereID},
	}
	for name, test := range map[string]struct {
		disk       spec
		otherDisks []spec
		sources    []cloudSource
	}{
		"Cinder on virtio": {spec{Prefix: "vd", Serial: cinderID[:20]}, []spec{{Prefix: "vd", Serial: cinderID[:19]}}, cinder},
		"Cinder on SCSI":   {newSCSISpec("QEMU", "QEMU HARDDISK", cinderID), []spec{newSCSISpec("QEMU", "QEMU HARDDISK", cinderID[:35]+"7")}, cinder},
		"Cinder on ESXi":   {spec{WWID: "naa." + strings.ReplaceAll(cinderID, "-", "")}, []spec{{WWID: "naa." + vSphereID}}, cinder},
		"EBS on NVMe": {
			newNVMeSpec("Amazon Elastic Block Store", "vol0123456789abcdef0", "1"),
			[]spec{{Prefix: "nvme1n", Attributes: attributes{"device/serial": "vol0123456789abcdef1"}, Links: []string{"/dev/xvdba"}}},
			[]cloudSource{cloud.EBS{VolumeID: ebsID, DevicePath: "/dev/xvdba"}, cloud.EBS{VolumeID: " VOL0123456789ABCDEF0"}, cloud.EBS{VolumeID: "aws://us-east-1a/" + ebsID}},
		},
		"EBS on Xen": {spec{Name: "xvdf"}, []spec{{Name: "sdf"}}, []cloudSource{cloud.EBS{VolumeID: ebsID, DevicePath: "/dev/sdf"}, cloud.EBS{VolumeID: ebsID, DevicePath: "xvdf"}}},
		"GCE": {
			newSCSISpec("Google", "PersistentDisk", "pvc-1"), []spec{newSCSISpec("Google", "PersistentDisk", "pvc-11"), newSCSISpec("QEMU", "QEMU HARDDISK", "pvc-1")},
			[]cloudSource{cloud.GCE{DeviceName: "PVC-1 "}, cloud.GCE{DeviceName: "projects/p/zones/z/disks/pvc-1"}},
		},
		"GCE regional": {
			newSCSISpec("Google", "PersistentDisk", "pvc-1_regional"), []spec{newSCSISpec("Google", "PersistentDisk", "pvc-1")},
			[]cloudSource{cloud.GCE{DeviceName: "pvc-1_regional"}, cloud.GCE{DeviceName: "https://compute.example/v1/projects/p/regions/r/disks/pvc-1"}},
		},
		"vSphere on SCSI": {spec{WWID: "naa." + vSphereID}, []spec{{WWID: "naa." + vSphereID[:16]}}, vSphere},
		"vSphere on NVMe": {spec{Prefix: "nvme0n", WWID: "eui." + vSphereNGUID}, nil, vSphere},
		"Azure on SCSI": {
			newHyperVSpec(azureController, 0), []spec{newHyperVSpec(generation1OS, 0), newHyperVSpec(generation2OS, 0), newHyperVSpec(azureController, 10)},
			[]cloudSource{cloud.Azure{LUN: "0"}, cloud.Azure{LUN: " LUN0"}, cloud.Azure{LUN: "/dev/disk/azure/scsi1/lun00"}},
		},
		"Azure on NVMe": {
			newNVMeSpec("MSFT NVMe Accelerator v1.0", "SN: 000001", "2"),
			[]spec{newNVMeSpec("MSFT NVMe Accelerator v1.0", "SN: 000001", "1"), newNVMeSpec("Microsoft NVMe Direct Disk", "1", "2")}, []cloudSource{cloud.Azure{LUN: "0"}},
		},
	} {
		t.Run(name, func(t *testing.T) {
			runOnFake(t, func(t *testing.T, fake *blockdocktest.Host, host attach.Host) {
				for _, otherDisk := range test.otherDisks {
					fake.Plug(otherDisk)
				}
				for _, s := range test.sources {
					_, err := s.Find(t.Context(), host, attach.Request{})
					require.ErrorIs(t, err, attach.ErrNotFound)
				}
				disk := fake.Plug(test.disk)
				partition := fake.Plug(spec{Over: disk, Partition: 1})
				for _, s := range test.sources {
					require.NoError(t, s.Validate())
					attached, err := s.Attach(t.Context(), host, attach.Request{})
					require.NoError(t, err)
					require.Equal(t, disk.Node(), attached.Device.Path)
					require.False(t, attached.Noise)
					device, err := host.Devices().Find(t.Context(), s.Selector().Partition(1))
					require.NoError(t, err)
					require.Equal(t, partition.Node(), device.Path)
				}
			})
		})
	}
}

func TestSourceContract(t *testing.T) {
	uuid := func(n int) string { return fmt.Sprintf("%08x%s", n, cinderID[8:]) }
	for kind, volume := range map[string]func(n int) (attach.Source, spec){
		"cinder": func(n int) (attach.Source, spec) {
			return cloud.Cinder{VolumeID: uuid(n)}, spec{Prefix: "vd", Serial: uuid(n)[:20]}
		},
		"ebs": func(n int) (attach.Source, spec) {
			return cloud.EBS{VolumeID: fmt.Sprint("vol-", n)}, newNVMeSpec("", fmt.Sprint("vol", n), "1")
		},
		"gce": func(n int) (attach.Source, spec) {
			return cloud.GCE{DeviceName: uuid(n)}, newSCSISpec("Google", "PersistentDisk", uuid(n))
		},
		"vsphere": func(n int) (attach.Source, spec) {
			return cloud.VSphere{DiskUUID: uuid(n)}, spec{WWID: "uuid." + uuid(n)}
		},
		"azure": func(n int) (attach.Source, spec) {
			return cloud.Azure{LUN: fmt.Sprint(n)}, newHyperVSpec(azureController, n)
		},
	} {
		t.Run(kind, func(t *testing.T) {
			attachtest.TestSource(t, func(t *testing.T) attachtest.SourceRig {
				rig, disks := attachtest.FakeRig(t), map[attach.Source]*blockdocktest.Disk{}
				missing, _ := volume(999)
				return attachtest.SourceRig{
					Rig: rig, Kinds: kinds, Missing: missing,
					Create: func(_ string, size int64) attach.Source {
						s, disk := volume(len(disks))
						disk.Size = size
						disks[s] = rig.Namespace.(*attachtest.Host).Plug(disk)
						return s
					},
					Grow: func(s attach.Source, size int64) { disks[s].Resize(size) },
				}
			})
		})
	}
}

func TestValidateNamesField(t *testing.T) {
	for s, expectedMessage := range map[cloudSource]string{
		cloud.Cinder{}: "VolumeID", cloud.Cinder{VolumeID: cinderID[:20]}: "not a UUID", cloud.Cinder{VolumeID: cinderID, Partition: -1}: "negative",
		cloud.EBS{VolumeID: "snap-0123"}: "VolumeID", cloud.EBS{VolumeID: ebsID, DevicePath: "/dev/xvd/../sda"}: "DevicePath",
		cloud.GCE{}: "DeviceName", cloud.GCE{DeviceName: "../../sda"}: "DeviceName", cloud.GCE{DeviceName: strings.Repeat("a", 1<<20)}: "DeviceName",
		cloud.VSphere{DiskUUID: "[datastore1] kubevols/disk"}: ".vmdk", cloud.Azure{}: "LUN", cloud.Azure{LUN: "-1"}: "LUN", cloud.Azure{LUN: "-"}: "LUN",
	} {
		err := s.Validate()
		assert.ErrorIs(t, err, attach.ErrInvalid)
		assert.ErrorContains(t, err, expectedMessage)
		assert.Less(t, len(err.Error()), 300)
	}
}

// gceNamespace is a fake host whose NVMe disks respond to Identify Namespace like those of Compute Engine.
type gceNamespace struct {
	*blockdocktest.Host
	names map[string]string
}

type gceBackend struct {
	sys.Backend
	names map[string]string
}

type gceDisk struct {
	blockdock.Disk
	name string
}

func (n gceNamespace) Machine() sys.Backend { return gceBackend{n.Host.Machine(), n.names} }

func (n gceBackend) OpenDisk(path string, mode blockdock.DiskMode) (blockdock.Disk, error) {
	disk, err := n.Backend.OpenDisk(path, mode)
	return gceDisk{disk, n.names[path]}, err
}

func (n gceDisk) IdentifyNamespace() ([]byte, error) {
	data := make([]byte, 4096)
	copy(data[384:], fmt.Sprintf(`{"device_name":%q,"disk_type":"PERSISTENT"}`, n.name))
	return data, nil
}

func TestGCEReadsNVMeDeviceName(t *testing.T) {
	fake := blockdocktest.New()
	fake.Plug(newNVMeSpec("nvme_card-pd", "nvme_card-pd", "1"))
	fake.Plug(newNVMeSpec("nvme_card-pd", "nvme_card-pd", "2"))
	fake.Symlink("../../nvme0n1", "/dev/disk/by-id/google-pvc-1")
	fake.Symlink("../../nvme0n1", "/dev/disk/by-id/google-pvc-2")
	host := newHost(t, gceNamespace{fake, map[string]string{"/dev/nvme0n1": "boot", "/dev/nvme0n2": "pvc-1"}})
	device, err := cloud.GCE{DeviceName: "pvc-1"}.Find(t.Context(), host, attach.Request{})
	require.NoError(t, err)
	require.Equal(t, "/dev/nvme0n2", device.Path)
	_, err = cloud.GCE{DeviceName: "pvc-2"}.Find(t.Context(), host, attach.Request{})
	require.ErrorContains(t, err, "stale symlink")
	require.NoError(t, fake.CheckLeaks())
}

// addControllers adds one controller of each type. takeWrites returns the attribute writes since its previous call.
func addControllers(fake *blockdocktest.Host) (takeWrites func() []string) {
	var (
		mu     sync.Mutex
		writes []string
	)
	record := func(path, name string) {
		fake.SetAttribute(path, blockdocktest.Attribute{Write: func(value string) error {
			mu.Lock()
			defer mu.Unlock()
			writes = append(writes, name+" "+value)
			return nil
		}})
	}
	for i, c := range [][2]string{{generation1OS, "storvsc_host"}, {generation2OS, "storvsc_host"}, {azureController, "storvsc_host"}, {"/sys/devices/host3", "iscsi_tcp"}} {
		name := fmt.Sprint("host", i)
		fake.SetAttribute(c[0]+"/scsi_host/"+name+"/proc_name", blockdocktest.Attribute{Value: c[1]})
		record(c[0]+"/scsi_host/"+name+"/scan", name)
		fake.Symlink(c[0]+"/scsi_host/"+name, "/sys/class/scsi_host/"+name)
	}
	for name, model := range map[string]string{"nvme0": "MSFT NVMe Accelerator v1.0", "nvme1": "Linux"} {
		fake.SetAttribute("/sys/class/nvme/"+name+"/model", blockdocktest.Attribute{Value: model})
		record("/sys/class/nvme/"+name+"/rescan_controller", name)
	}
	return func() (all []string) {
		synctest.Wait()
		all, writes = writes, nil
		return all
	}
}

func TestAttachScansOnlyMatchingControllers(t *testing.T) {
	runOnFake(t, func(t *testing.T, fake *blockdocktest.Host, host attach.Host) {
		takeWrites := addControllers(fake)
		attachWithTimeout := func(s cloudSource) error {
			ctx, cancel := context.WithTimeout(t.Context(), 500*time.Millisecond)
			defer cancel()
			_, err := s.Attach(ctx, host, attach.Request{})
			return err
		}
		for s, expected := range map[cloudSource][]string{
			cloud.Azure{LUN: "3"}:            {"host2 - - 3", "nvme0 1"},
			cloud.Cinder{VolumeID: cinderID}: {"host0 - - -", "host1 - - -", "host2 - - -"},
			cloud.EBS{VolumeID: ebsID}:       nil,
		} {
			require.ErrorIs(t, attachWithTimeout(s), attach.ErrNotFound)
			time.Sleep(time.Minute)
			require.Equal(t, expected, takeWrites())
		}

		stop := fake.Fail(blockdocktest.Fault{Op: "WriteAttribute", Err: syscall.EROFS})
		require.ErrorContains(t, attachWithTimeout(cloud.VSphere{DiskUUID: vSphereID}), "disk.EnableUUID")
		require.ErrorContains(t, attachWithTimeout(cloud.Azure{LUN: "3"}), "read-only file system")
		stop()

		time.AfterFunc(100*time.Millisecond, func() { fake.Plug(spec{Prefix: "vd", Serial: cinderID[:20]}) })
		require.NoError(t, attachWithTimeout(cloud.Cinder{VolumeID: cinderID}))
		require.ErrorContains(t, attachWithTimeout(cloud.Cinder{VolumeID: cinderID, Partition: 1}), "no partition 1")
		require.Empty(t, takeWrites(), "a hot-plugged disk must not trigger a scan")
	})
}

func TestExpandRepeatsRescan(t *testing.T) {
	runOnFake(t, func(t *testing.T, fake *blockdocktest.Host, host attach.Host) {
		diskSpec := newHyperVSpec(azureController, 1)
		disk, rescans := fake.Plug(diskSpec), 0
		fake.Plug(spec{Over: disk, Partition: 1})
		fake.SetAttribute(diskSpec.Parent+"/rescan", blockdocktest.Attribute{Write: func(string) error {
			if rescans++; rescans == 3 {
				disk.Resize(2 << 30)
			}
			return nil
		}})
		for range 2 {
			require.NoError(t, cloud.Azure{LUN: "1"}.Expand(t.Context(), host, attach.Request{}, 2<<30))
			require.Equal(t, 3, rescans)
		}
		err := cloud.Azure{LUN: "1", Partition: 1}.Expand(t.Context(), host, attach.Request{}, 2<<30)
		require.ErrorContains(t, err, "growpart")
		require.Equal(t, "OutOfRange", attach.Code(err).String())
		ctx, cancel := context.WithTimeout(t.Context(), 10500*time.Millisecond)
		defer cancel()
		require.ErrorContains(t, cloud.Azure{LUN: "1"}.Expand(ctx, host, attach.Request{}, 3<<30), "has 2147483648 bytes, expected 3221225472")
	})
}

func TestUnstageFlushesAndKeepsDisk(t *testing.T) {
	node, fake := attachtest.New(t, attach.Config{Kinds: kinds})
	disk := fake.Plug(spec{Prefix: "vd", Serial: cinderID[:20]})
	require.NoError(t, node.Stage(t.Context(), attach.Volume{ID: "v", Source: cloud.Cinder{VolumeID: cinderID}, Block: true}, "/staging"))
	stop := fake.Fail(blockdocktest.Fault{Op: "DiskSync"})
	require.ErrorIs(t, node.Unstage(t.Context(), "v", "/staging"), syscall.EIO)
	stop()
	require.NoError(t, node.Unstage(t.Context(), "v", "/staging"))
	require.True(t, disk.Plugged())
}
