package linux

import (
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/blockdock/blockdock/internal/sys"
)

// kernelLog is /dev/kmsg, positioned after the last record at the time it was opened. It is negative if unavailable.
// Timestamps are unusable: the log's clock drifts from every clock that user space can read.
type kernelLog int

// openKernelLog opens the log for a mount of a device.
func openKernelLog(r sys.MountRequest) kernelLog {
	if !path.IsAbs(r.Source) {
		return -1
	}
	fd, err := open(unix.AT_FDCWD, "/dev/kmsg", unix.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return -1
	}
	log := kernelLog(fd)
	if _, err := unix.Seek(fd, 0, unix.SEEK_END); err != nil {
		log.close()
		return -1
	}
	return log
}

func (l kernelLog) close() {
	if l >= 0 {
		_ = unix.Close(int(l))
	}
}

// findMountFailureReason returns the kernel's message about a mount that has just failed, or "" if there is none.
func (l kernelLog) findMountFailureReason(r sys.MountRequest) string {
	if reason := findRejectedOption(r); reason != "" || l < 0 {
		return reason
	}
	info, err := stat(r.Source, 0)
	if err != nil || !info.IsBlockDevice() {
		return ""
	}
	directory, err := readLink(unix.AT_FDCWD, "/sys/dev/block/"+info.Node.String())
	if err != nil {
		return ""
	}
	// As in "XFS (sdb):" and "BTRFS error (device sdb state E):".
	name := path.Base(directory)
	devicePatterns := []string{"(" + name + ")", "device " + name + ")", "device " + name + " ", "device " + r.Source + " "}
	const warningPriority, maxLines = 4, 5
	var lines []string
	forEachRecord(int(l), func(record string) {
		header, message, _ := strings.Cut(record, ";")
		message, _, _ = strings.Cut(message, "\n")
		var priority int
		if _, err := fmt.Sscanf(header, "%d,", &priority); err == nil && priority <= warningPriority && !slices.Contains(lines, message) &&
			(slices.ContainsFunc(devicePatterns, func(pattern string) bool { return strings.Contains(message, pattern) }) || namesOption(message, r)) {
			lines = append(lines, message)
		}
	})
	return strings.Join(lines[:min(len(lines), maxLines)], "; ") // The cause comes before its consequences.
}

// namesOption reports whether a log message without a device name is about an option of r, as in "ext4: Unknown
// parameter 'name'" and "BTRFS error: failed to parse compression option 'value'". It is the only evidence where
// seccomp refuses fsopen.
func namesOption(message string, r sys.MountRequest) bool {
	prefix, text, _ := strings.Cut(message, ": ")
	if prefix = strings.ToLower(prefix); prefix != r.FSType && prefix != r.FSType+" error" {
		return false
	}
	return slices.ContainsFunc(r.Data, func(option string) bool {
		name, value, _ := strings.Cut(option, "=")
		return strings.Contains(text, "'"+name+"'") || value != "" && (strings.Contains(text, "'"+value+"'") || strings.HasSuffix(text, " "+value))
	})
}

// findRejectedOption passes the options to a filesystem context that is never mounted, and returns its error messages.
func findRejectedOption(r sys.MountRequest) string {
	fd, err := unix.Fsopen(r.FSType, unix.FSOPEN_CLOEXEC)
	if err != nil {
		return ""
	}
	defer unix.Close(fd)
	var rejected string
	for _, option := range r.Data {
		if key, value, hasValue := strings.Cut(option, "="); hasValue {
			err = unix.FsconfigSetString(fd, key, strings.Trim(value, `"`))
		} else {
			err = unix.FsconfigSetFlag(fd, key)
		}
		if err != nil {
			rejected = option
			break
		}
	}
	var messages []string
	forEachRecord(fd, func(record string) {
		if message, ok := strings.CutPrefix(record, "e "); ok {
			messages = append(messages, message)
		}
	})
	// btrfs logs some errors without a device name. fsconfig has a length limit that mount(2) lacks.
	const maxFsconfigBytes = 255
	if len(messages) == 0 && errors.Is(err, unix.EINVAL) && len(rejected) <= maxFsconfigBytes {
		return fmt.Sprintf("%s rejects the option %s", r.FSType, rejected)
	}
	return strings.Join(messages, "; ")
}

// forEachRecord reads a file that returns one record per read, until it has no more.
func forEachRecord(fd int, visit func(string)) {
	buffer := make([]byte, 8192)
	for {
		n, err := unix.Read(fd, buffer)
		if errors.Is(err, unix.EPIPE) { // Older records were overwritten.
			continue
		}
		if n <= 0 {
			return
		}
		visit(strings.TrimSpace(string(buffer[:n])))
	}
}
