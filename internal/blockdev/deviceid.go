package blockdev

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"strings"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/internal/sys"
)

// readDeviceID returns Device.ID.
func (s Sysfs) readDeviceID(device blockdock.Device, event uevent) (string, error) {
	disk, suffix := "", ""
	if event.partition != "" {
		disk, suffix = "../", "-part"+event.partition
	}
	if strings.HasPrefix(event.name, "loop") {
		status, err := s.Backend.LoopStatus(device.Path)
		// Without root, or if /dev lacks the node, the backing file is unknown.
		if sys.IsGone(err) || errors.Is(err, fs.ErrPermission) {
			return "", nil
		}
		return fmt.Sprintf("loop:%s:%d%s", status.Filesystem, status.Inode, suffix), err
	}
	if strings.HasPrefix(event.name, "rbd") {
		if id, err := s.readRBDID(event.name); id != "" || err != nil {
			return id + suffix, err
		}
	}
	reader := attributeReader{files: s.Backend, dir: s.Dir(device.Number) + "/" + disk}
	for _, source := range [][2]string{
		{"dm:", "dm/uuid"}, {"wwid:", "wwid"}, {"wwid:", "device/wwid"}, {"serial:", "serial"}, {"serial:", "device/serial"},
	} {
		if value := reader.readString(source[1]); value != "" {
			return source[0] + value + suffix, nil
		}
	}
	if serial := reader.readUnitSerial(); serial != "" {
		return "serial:" + serial + suffix, nil
	}
	return "", reader.err
}

// readRBDID builds the ID from numbers that Ceph never reuses, since pools, images and snapshots can be renamed.
func (s Sysfs) readRBDID(name string) (string, error) {
	number, _, _ := strings.Cut(strings.TrimPrefix(name, "rbd"), "p")
	reader := attributeReader{files: s.Backend, dir: cmp.Or(s.Root, "/sys") + "/bus/rbd/devices/" + number + "/"}
	cluster := reader.readString("cluster_fsid")
	if cluster == "" {
		return "", reader.err
	}
	// An image of format 1 has no ID.
	image := cmp.Or(reader.readString("image_id"), reader.readString("name"))
	id := "rbd:" + path.Join(cluster, reader.readString("pool_id"), reader.readString("pool_ns"), image)
	if reader.readString("current_snap") != "-" {
		id += "@" + reader.readString("snap_id")
	}
	return id, reader.err
}
