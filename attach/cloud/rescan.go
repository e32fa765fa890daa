package cloud

import (
	"cmp"
	"context"
	"errors"
	"path"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/blockdock/blockdock/attach"
	"github.com/blockdock/blockdock/devwatch"
)

// busScanner selects the controllers to scan for a disk that does not appear. The zero value scans none.
type busScanner struct {
	// lun is the SCSI LUN to scan, or wildcardLUN.
	lun string
	// matchController, if set, filters SCSI controllers by their sysfs directory.
	matchController func(location string) bool
	// nvmeModelPrefix selects the NVMe controllers to scan by model.
	nvmeModelPrefix string
}

const wildcardLUN = "-"

// hypervisorDrivers are the drivers of virtual SCSI controllers. A scan of an iSCSI or Fibre Channel controller would
// rediscover LUNs that another driver has just removed.
var hypervisorDrivers = []string{"virtio_scsi", "vmw_pvscsi", "mptspi", "mptsas", "sym53c8xx", "storvsc", "storvsc_host"}

// The delay before each scan doubles from minScanDelay to maxScanDelay. The first delay lets a hot-plug complete.
const minScanDelay, maxScanDelay = 250 * time.Millisecond, 8 * time.Second

// startScanning scans with exponential backoff while disk is absent, until stop is called. stop returns the last error.
// It does not wait for a running scan, which can continue for seconds after it has found the disk.
func (s busScanner) startScanning(ctx context.Context, host attach.Host, disk devwatch.Selector) (stop func() error) {
	if s.lun == "" {
		return func() error { return nil }
	}
	ctx, cancel := context.WithCancel(ctx)
	var lastErr atomic.Pointer[error]
	timer := time.AfterFunc(minScanDelay, func() {
		for delay := 2 * minScanDelay; ; delay = min(2*delay, maxScanDelay) {
			if err := s.scanOnce(ctx, host, disk); ctx.Err() == nil {
				lastErr.Store(&err)
			}
			select {
			case <-ctx.Done():
				return
			case <-time.After(delay):
			}
		}
	})
	return func() error {
		timer.Stop()
		cancel()
		return *cmp.Or(lastErr.Load(), new(error))
	}
}

func (s busScanner) scanOnce(ctx context.Context, host attach.Host, disk devwatch.Selector) error {
	// Scans are serialized, since one volume's scan also finds the disks of the others.
	ctx, unlock, err := host.Lock(ctx, "cloud scan")
	if err != nil {
		return err
	}
	defer unlock()
	if found, _ := host.Devices().List(ctx, disk); len(found) > 0 { // Watcher.Wait reports read errors.
		return nil
	}
	return errors.Join(
		forEachController(ctx, host, "/sys/class/scsi_host", func(dir string) error { return s.scanSCSIHost(host, dir) }),
		forEachController(ctx, host, "/sys/class/nvme", func(dir string) error { return s.scanNVMeController(host, dir) }),
	)
}

func (s busScanner) scanSCSIHost(sysfs attach.Sysfs, dir string) error {
	if driver, err := sysfs.ReadAttribute(dir + "/proc_name"); !slices.Contains(hypervisorDrivers, driver) {
		return err
	}
	if s.matchController != nil {
		if location, err := sysfs.Resolve(dir); err != nil || !s.matchController(location) {
			return err
		}
	}
	return sysfs.WriteAttribute(dir+"/scan", "- - "+s.lun)
}

func (s busScanner) scanNVMeController(sysfs attach.Sysfs, dir string) error {
	if model, err := sysfs.ReadAttribute(dir + "/model"); s.nvmeModelPrefix == "" || !strings.HasPrefix(model, s.nvmeModelPrefix) {
		return err
	}
	return sysfs.WriteAttribute(dir+"/rescan_controller", "1")
}

// forEachController calls visit with each entry of classDir. It ignores controllers that have been removed.
func forEachController(ctx context.Context, sysfs attach.Sysfs, classDir string, visit func(dir string) error) error {
	names, err := sysfs.ReadDir(classDir)
	errs := []error{err}
	for _, name := range names {
		if ctx.Err() == nil {
			errs = append(errs, visit(path.Join(classDir, name)))
		}
	}
	return errors.Join(slices.DeleteFunc(errs, attach.IsGone)...)
}

// rescanDevice makes the kernel reread the size and identifiers of the selected disk.
func (locator diskLocator) rescanDevice(ctx context.Context, host attach.Host) error {
	device, err := host.Devices().Find(ctx, locator.wholeDisk)
	if err != nil {
		return err
	}
	return host.Rescan(ctx, device)
}
