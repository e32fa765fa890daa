//go:build linux

package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"

	"github.com/blockdock/blockdock/internal/testutil/guest/protocol"
)

// diskSet holds the hot-plugged disks. Each is a sparse file in dir.
type diskSet struct {
	monitor *monitor
	dir     string
	plugged []*disk
	count   int
}

type disk struct {
	id               string
	test             string
	spec             protocol.Disk
	address          busAddress
	survivedPowerCut bool // true from a power cut until its test calls Plug again
}

// busAddress is a PCI slot and, if that holds a SCSI controller, an address on it.
type busAddress struct {
	slot int
	protocol.Address
}

func (d *diskSet) plug(test string, spec protocol.Disk) (*disk, error) {
	for _, old := range d.plugged {
		if old.survivedPowerCut && old.test == test && reflect.DeepEqual(old.spec, spec) {
			old.survivedPowerCut = false
			return old, nil
		}
	}
	address, err := d.findFreeAddress(spec)
	if err != nil {
		return nil, err
	}
	d.count++
	added := &disk{id: fmt.Sprint("disk", d.count), test: test, spec: spec, address: address}
	if err := errors.Join(os.WriteFile(d.imagePath(added.id), nil, 0o600), os.Truncate(d.imagePath(added.id), spec.Size)); err != nil {
		return nil, err
	}
	if err := d.connect(added); err != nil {
		return nil, err
	}
	d.plugged = append(d.plugged, added)
	return added, nil
}

// reconnect connects the disks of the previous boot to the QEMU process of the next one.
func (d *diskSet) reconnect(next *monitor) error {
	d.monitor = next
	for _, plugged := range d.plugged {
		plugged.survivedPowerCut = true
		if err := d.connect(plugged); err != nil {
			return err
		}
	}
	return nil
}

func (d *diskSet) connect(added *disk) error {
	device, err := added.deviceArguments()
	if err != nil {
		return err
	}
	// A power cut affects only the guest, so the host need not flush.
	err = d.monitor.execute("blockdev-add", qmpArguments{
		"driver": "file", "node-name": added.id, "filename": d.imagePath(added.id),
		"discard": "unmap", "cache": qmpArguments{"no-flush": true},
	})
	if err != nil {
		return err
	}
	return d.monitor.execute("device_add", device)
}

func (d *diskSet) imagePath(id string) string { return filepath.Join(d.dir, id) }

func (d *diskSet) findFreeAddress(spec protocol.Disk) (busAddress, error) {
	var candidates []busAddress
	controller := scsiSlot
	if spec.Silent {
		controller = silentSCSISlot
	}
	switch {
	case spec.Bus != protocol.SCSI:
		for slot := firstFreeSlot; slot <= lastSlot; slot++ {
			candidates = append(candidates, busAddress{slot: slot})
		}
	case spec.Address != nil:
		candidates = []busAddress{{controller, *spec.Address}}
	default:
		for target := range 256 {
			candidates = append(candidates, busAddress{controller, protocol.Address{Target: target}})
		}
	}
	for _, candidate := range candidates {
		if !slices.ContainsFunc(d.plugged, func(other *disk) bool { return other.address == candidate }) {
			return candidate, nil
		}
	}
	return busAddress{}, fmt.Errorf("no free address for a %s disk: all %d candidates are in use", spec.Bus, len(candidates))
}

func (d *diskSet) resize(id string, size int64) error {
	if slices.ContainsFunc(d.plugged, func(p *disk) bool { return p.id == id && p.spec.Bus == protocol.NVMe }) {
		return errors.New("QEMU cannot resize a guest.NVMePCI disk: use guest.NVMe")
	}
	return d.monitor.execute("block_resize", qmpArguments{"node-name": id, "size": size})
}

func (d *diskSet) unplug(id string) error {
	if err := d.monitor.removeDevice(id); err != nil {
		return err
	}
	d.plugged = slices.DeleteFunc(d.plugged, func(p *disk) bool { return p.id == id })
	// QEMU releases the drive some time after the device, so keep the block node and truncate its file.
	return os.Truncate(d.imagePath(id), 0)
}

func (d *disk) deviceArguments() (qmpArguments, error) {
	// A RawMessage keeps all 64 bits of a WWN.
	var properties map[string]json.RawMessage
	encoded, err := json.Marshal(d.spec.Device)
	if err = errors.Join(err, json.Unmarshal(encoded, &properties)); err != nil {
		return nil, err
	}
	args := qmpArguments{"driver": d.spec.Bus, "id": d.id, "drive": d.id}
	for name, value := range properties {
		args[name] = value
	}
	if d.spec.Bus == protocol.SCSI {
		args["bus"], args["scsi-id"], args["lun"] = fmt.Sprintf("scsi%d.0", d.address.slot), d.address.Target, d.address.LUN
	} else {
		args["addr"] = fmt.Sprintf("%x", d.address.slot)
	}
	return args, nil
}

// sysfsGlob matches the disk's directory in the guest's sysfs.
func (d *disk) sysfsGlob() string {
	pci := fmt.Sprintf("/sys/bus/pci/devices/0000:00:%02x.0/", d.address.slot)
	if d.spec.Bus == protocol.NVMe {
		return pci + "nvme/nvme*/nvme*n1"
	}
	if d.spec.Bus == protocol.Virtio {
		return pci + "virtio*/block/*"
	}
	lun := d.address.LUN
	if lun > 255 {
		lun |= 0x4000 // Linux keeps the flat addressing bits in the LUN.
	}
	return pci + fmt.Sprintf("virtio*/host*/target*:0:%d/*:%d/block/*", d.address.Target, lun)
}
