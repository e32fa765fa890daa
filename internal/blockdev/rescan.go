package blockdev

import (
	"context"
	"errors"
	"regexp"
	"slices"
	"strings"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/internal/sys"
)

// Rescan makes the kernel reread the size of a loop device's backing file, a SCSI disk, an NVMe controller's
// namespaces, or a multipath map and its paths. Other devices update their size automatically.
func (s Sysfs) Rescan(ctx context.Context, device blockdock.Device) error {
	if strings.HasPrefix(device.ID, "loop:") && !strings.Contains(device.ID, "-part") {
		return s.Backend.ResizeLoop(device.Path)
	}
	dir := s.Dir(device.Number)
	if !strings.HasPrefix(device.ID, "dm:mpath-") {
		return s.rescanDisk(dir)
	}
	paths, err := s.Backend.ReadDir(dir + "/slaves")
	if err != nil {
		return err
	}
	for _, path := range paths {
		if err := s.rescanDisk(dir + "/slaves/" + path); err != nil {
			return err
		}
	}
	name, err := s.Attribute(device.Number, "dm/name")
	if err != nil {
		return err
	}
	_, err = s.Backend.QueryMultipathd(ctx, "resize", "map", name)
	return err
}

var nvmeController = regexp.MustCompile(`^nvme\d+$`)

func (s Sysfs) rescanDisk(dir string) error {
	// A virtio disk has none of these attributes. Its PCI parent's "rescan" is unrelated, and not under dir/device.
	names, err := s.Backend.ReadDir(dir + "/device")
	errs := []error{err}
	for _, name := range names {
		if nvmeController.MatchString(name) { // With native multipath, the disk belongs to a subsystem.
			name += "/rescan_controller"
		} else if name != "rescan" && name != "rescan_controller" {
			continue
		}
		errs = append(errs, s.Backend.WriteAttribute(dir+"/device/"+name, "1"))
	}
	return errors.Join(slices.DeleteFunc(errs, sys.IsAbsent)...)
}
