package blockdev

import (
	"path"
	"strings"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/internal/sys"
)

// BlockedReason returns why I/O to a device would be queued indefinitely, or "" if sysfs shows no reason. It descends
// through partitions and stacked devices, and does no I/O on any of them.
func (s Sysfs) BlockedReason(number blockdock.Number) (string, error) {
	dir, err := s.Backend.Resolve(s.Dir(number))
	if err == nil {
		return s.readBlockedReason(dir)
	}
	return "", ignoreGone(err)
}

func (s Sysfs) readBlockedReason(dir string) (string, error) {
	// An readAttribute that cannot be read belongs to another type of device, or to one that is being removed.
	readAttribute := func(name string) string {
		value, _ := sys.ReadAttribute(s.Backend, dir+"/"+name)
		return value
	}
	name := path.Base(dir)
	if strings.HasPrefix(name, "dm-") && readAttribute("dm/suspended") == "1" {
		return name + " (" + readAttribute("dm/name") + ") is suspended", nil
	}
	switch state := readAttribute("device/state"); state {
	case "blocked", "quiesce", "connecting", "resetting": // The first two are SCSI states, the others NVMe states.
		return name + " has the state " + state, nil
	}
	slaves, err := s.Backend.ReadDir(dir + "/slaves")
	if sys.IsAbsent(err) && readAttribute("partition") != "" {
		return s.readBlockedReason(path.Dir(dir))
	} else if err != nil {
		return "", ignoreGone(err)
	}
	isMultipath := strings.HasPrefix(name, "dm-") && strings.HasPrefix(readAttribute("dm/uuid"), "mpath-")
	for _, slave := range slaves {
		slaveDir, err := s.Backend.Resolve(dir + "/slaves/" + slave)
		if sys.IsGone(err) {
			continue
		} else if err != nil {
			return "", err
		}
		reason, err := s.readBlockedReason(slaveDir)
		if err != nil || reason != "" && !isMultipath {
			return reason, err
		}
		if isMultipath && reason == "" {
			if state, _ := sys.ReadAttribute(s.Backend, slaveDir+"/device/state"); !strings.HasSuffix(state, "offline") {
				return "", nil
			}
		}
	}
	if isMultipath {
		return name + " (" + readAttribute("dm/name") + ") has no working path", nil
	}
	return "", nil
}

func ignoreGone(err error) error {
	if sys.IsGone(err) {
		return nil
	}
	return err
}
