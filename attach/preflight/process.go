package preflight

import (
	"cmp"
	"errors"
	"io/fs"
	"strconv"
	"strings"
	"syscall"

	"github.com/blockdock/blockdock/internal/sys"
)

const (
	privilegeRemedy     = "run as root; in a pod, set `securityContext.privileged: true` and `runAsUser: 0`"
	nsenterRemedySuffix = ", or work in the host's namespaces (`hostPID: true` and nsenter.Open)"

	loopControl = "/dev/loop-control"

	capSysAdmin    = 21
	capSysResource = 24
)

func (c checker) checkPrivileges() Check {
	status, err := c.backend.ReadProcessFile("status")
	_, rest, _ := strings.Cut(string(status), "CapEff:")
	mask, _, _ := strings.Cut(rest, "\n")
	capabilities, parseErr := strconv.ParseUint(strings.TrimSpace(mask), 16, 64)
	if err != nil || parseErr != nil {
		return newWarning("mount /proc", "the capabilities are unknown: %v", cmp.Or(err, parseErr))
	}
	uidMap, _ := c.backend.ReadProcessFile("uid_map")
	userRanges := strings.TrimSpace(string(uidMap))
	// The read fails in any case. Only a permission error comes from the device cgroup.
	_, deviceErr := c.backend.ReadFile(loopControl)
	switch {
	case capabilities&(1<<capSysAdmin) == 0:
		return newFailure(privilegeRemedy, "this process lacks CAP_SYS_ADMIN, and cannot mount")
	case userRanges != "" && !strings.HasSuffix(userRanges, " 4294967295"):
		return newFailure("remove `hostUsers: false` from the pod, and use a runtime that is not rootless", "this process is in a user namespace, and cannot mount a disk")
	case errors.Is(deviceErr, fs.ErrPermission):
		return newFailure(privilegeRemedy, "this process may not open devices: %v", deviceErr)
	case capabilities&(1<<capSysResource) == 0:
		return newWarning(privilegeRemedy, "this process lacks CAP_SYS_RESOURCE, so a mounted ext4 cannot grow")
	}
	return newPass("this process may mount and open devices")
}

func (c checker) checkDevices() Check {
	entry, _, err := c.findMount("/dev")
	if err != nil {
		return newReadFailure(err)
	}
	deviceNames, err := c.backend.ReadDir("/sys/class/block")
	if err != nil {
		return newFailure("mount sysfs at /sys", "disks cannot be identified: %v", err)
	}
	if entry.FSType == "devtmpfs" {
		return newPass("/dev is devtmpfs, so new disks appear in it")
	}
	missingNote := ""
	for _, name := range deviceNames {
		if _, err := c.backend.Stat("/dev/" + strings.ReplaceAll(name, "!", "/")); sys.IsAbsent(err) {
			missingNote = " (" + name + " is already missing)"
			break
		}
	}
	return newFailure("mount the host's /dev at /dev with a hostPath volume"+nsenterRemedySuffix,
		"/dev is a static copy on %s, in which no new disk will appear%s", entry.FSType, missingNote)
}

func (c checker) checkLoopControl() Check {
	if _, err := c.backend.Stat(loopControl); err != nil {
		return newWarning("run `modprobe loop` on the host", "image files and read-only block volumes will not work: %v", err)
	}
	return newPass("%s exists", loopControl)
}

func (c checker) checkInotify() Check {
	watch, err := c.backend.NewWatch()
	if errors.Is(err, syscall.EMFILE) {
		return newWarning("raise the sysctl fs.inotify.max_user_instances on the host", "no inotify instance is left, so waits for a device will poll")
	} else if err != nil {
		return newReadFailure(err)
	}
	defer watch.Close()
	return newPass("inotify is available to detect new devices")
}
