package rbd

import (
	"context"
	"errors"
	"path"
	"strings"
	"syscall"
	"time"

	"github.com/blockdock/blockdock/attach"
	"github.com/blockdock/blockdock/internal/errdefs"
	"github.com/blockdock/blockdock/internal/san"
	"github.com/blockdock/blockdock/internal/task"
	"github.com/blockdock/blockdock/internal/validate"
)

const (
	busDir         = "/sys/bus/rbd"
	devicesDir     = busDir + "/devices"
	probeTagSuffix = "-trial"
)

// mapping is an RBD device of the host, created by any program.
type mapping struct {
	imageSpec
	// tag is the sixth field of the map request. The kernel parses five fields, and stores the whole request in
	// config_info.
	tag    string
	device attach.Device
}

func (v *volume) volumeTag() string { return "blockdock-" + validate.Digest(v.request.ID) }
func (v *volume) probeTag() string  { return v.volumeTag() + probeTagSuffix }

func (v *volume) isProbe(m mapping) bool { return m.tag == v.probeTag() }

func (v *volume) isRecorded(m mapping) bool {
	return m.device.Number == v.request.Device.Number && m.device.ID == v.request.Device.ID
}

// isOwned requires the tag or the recorded device as well as the names, since another cluster may use the same names.
func (v *volume) isOwned(m mapping) bool {
	return m.imageSpec == v.imageSpec && (m.tag == v.volumeTag() || v.isRecorded(m))
}

func parseDeviceID(device attach.Device) string {
	return strings.TrimPrefix(path.Base(device.Path), "rbd")
}
func sysfsDir(device attach.Device) string { return devicesDir + "/" + parseDeviceID(device) }

// listMappings returns the mappings that satisfy predicate. It skips those that currently have no disk.
func (v *volume) listMappings(predicate func(mapping) bool) (found []mapping, err error) {
	reader := san.AttributeReader{Host: v.host}
	for _, number := range reader.List(devicesDir) {
		device, err := v.host.DescribeAt("/sys/block/rbd" + number)
		if reader.RecordError(err); err != nil {
			continue
		}
		readAttribute := func(name string) string { return reader.Read(devicesDir + "/" + number + "/" + name) }
		m := mapping{imageSpec: imageSpec{readAttribute("pool"), readAttribute("pool_ns"), readAttribute("name"), readAttribute("current_snap")}, device: device}
		if m.snapshot == noSnapshot {
			m.snapshot = ""
		}
		const tagIndex = 5
		if fields := strings.Fields(readAttribute("config_info")); len(fields) > tagIndex {
			m.tag = fields[tagIndex]
		}
		if predicate(m) {
			found = append(found, m)
		}
	}
	return found, reader.Err
}

// findControlFile returns the sysfs file for "add" or "remove". Its name depends on the module's single_major
// parameter.
func (v *volume) findControlFile(operation string) (string, error) {
	file := busDir + "/" + operation + "_single_major"
	_, err := v.host.Stat(file)
	if attach.IsAbsent(err) {
		file = busDir + "/" + operation
		_, err = v.host.Stat(file)
	}
	return file, err
}

func (v *volume) unmapMatching(ctx context.Context, predicate func(mapping) bool) error {
	mappings, err := v.listMappings(predicate)
	for _, m := range mappings {
		err = errors.Join(err, v.unmap(ctx, m))
	}
	return err
}

// unmapTimeout allows for udev, which opens each new disk and each disk that was written to.
const unmapTimeout = 5 * time.Second

func (v *volume) unmap(ctx context.Context, m mapping) error {
	controlFile, err := v.findControlFile("remove")
	if err != nil {
		return err
	}
	var removeErr error
	gone, err := task.Poll(ctx, unmapTimeout, func() (bool, error) {
		if current, err := v.host.IsCurrent(m.device); !current {
			return err == nil, err
		}
		removeErr = v.host.WriteAttribute(controlFile, parseDeviceID(m.device))
		if errors.Is(removeErr, syscall.EBUSY) || errors.Is(removeErr, syscall.EINPROGRESS) {
			return false, nil
		}
		return true, san.IgnoreGone(removeErr)
	})
	switch {
	case gone || err != nil:
		return errdefs.Prefix("unmap "+m.device.Path, err)
	case errors.Is(removeErr, syscall.EINPROGRESS):
		return errdefs.Errorf(attach.ErrInProgress, "the kernel is still unmapping %s; retry", m.device.Path)
	}
	return v.host.NewBusyError(m.device, removeErr)
}
