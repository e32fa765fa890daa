package preflight

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/internal/ondisk/superblock"
	"github.com/blockdock/blockdock/internal/sys"
	"github.com/blockdock/blockdock/mount"
)

func (c checker) readKernelRelease() (string, error) {
	return sys.ReadAttribute(c.backend, "/proc/sys/kernel/osrelease")
}

func (c checker) checkKernel() Check {
	release, err := c.readKernelRelease()
	version := make([]int, 2)
	if err == nil {
		_, err = fmt.Sscanf(release, "%d.%d", &version[0], &version[1])
	}
	switch {
	case err != nil:
		return newWarning("mount /proc", "the kernel version is unknown: %v", err)
	case slices.Compare(version, []int{4, 18}) < 0:
		return newFailure("upgrade to Linux 4.18 or later", "Linux %s is too old", release)
	case slices.Compare(version, []int{5, 12}) < 0:
		return newWarning("upgrade to Linux 5.12 or later", "on Linux %s a read-only bind takes two calls, and its copies in other namespaces stay writable", release)
	}
	return newPass("Linux %s", release)
}

func (c checker) checkFilesystem(fsType string) Check {
	supported, err := c.backend.ReadFile("/proc/filesystems")
	if err != nil {
		return newReadFailure(err)
	}
	if slices.Contains(strings.Fields(string(supported)), fsType) {
		return newPass("built in or loaded")
	}
	if superblock.IsExt(fsType) {
		fsType = "ext4" // The ext4 driver also serves ext2 and ext3.
	}
	return c.findModule(fsType, newPass("the module will be loaded on first use"))
}

func (c checker) checkModule(name string) Check {
	return c.findModule(name, newWarning("run `modprobe "+name+"` on the host, and list the module in /etc/modules-load.d", "the module is installed but not loaded"))
}

// findModule returns ifInstalled for a module that the kernel could load and has not.
func (c checker) findModule(name string, ifInstalled Check) Check {
	if name = strings.ReplaceAll(name, "-", "_"); strings.ContainsAny(name, "/.") {
		return newFailure("give a name as lsmod prints it", "%q is not a module's name", name)
	}
	if _, err := c.backend.Stat("/sys/module/" + name); err == nil {
		return newPass("built in or loaded")
	}
	release, _ := c.readKernelRelease()
	builtIn, builtInErr := c.backend.ReadFile("/lib/modules/" + release + "/modules.builtin")
	installed, installedErr := c.backend.ReadFile("/lib/modules/" + release + "/modules.dep")
	switch err := cmp.Or(builtInErr, installedErr); {
	case listsModule(builtIn, name):
		return newPass("built in or loaded")
	case listsModule(installed, name):
		return ifInstalled
	case err != nil:
		return newWarning("run `modprobe "+name+"` on the host", "the module is not loaded, and the module index is unreadable: %v", err)
	}
	return newFailure("install the host's package of extra kernel modules, or a kernel that has "+name, "Linux %s here has no module %s", release, name)
}

// listsModule searches an index whose lines start with a file, as in "kernel/drivers/md/dm-crypt.ko.xz:".
func listsModule(index []byte, name string) bool {
	for line := range strings.Lines(string(index)) {
		if file, _, found := strings.Cut(line, ".ko"); found && strings.ReplaceAll(path.Base(file), "-", "_") == name {
			return true
		}
	}
	return false
}

// listFilesystemTools returns the programs that package mount runs for a filesystem.
func listFilesystemTools(fsType string) []string {
	switch {
	case superblock.IsExt(fsType):
		return []string{"mkfs." + fsType, "e2fsck"}
	case mount.MinimumSize(fsType) > 0:
		return []string{"mkfs." + fsType}
	}
	return []string{"mount"}
}

// toolPackages maps a program to its package in Debian and RHEL.
var toolPackages = map[string]string{
	"mkfs.ext2": "e2fsprogs", "mkfs.ext3": "e2fsprogs", "mkfs.ext4": "e2fsprogs", "e2fsck": "e2fsprogs",
	"mkfs.xfs": "xfsprogs", "mkfs.btrfs": "btrfs-progs", "lvm": "lvm2", "rbd": "ceph-common", "nvme": "nvme-cli",
	"iscsiadm": "open-iscsi or iscsi-initiator-utils", "multipath": "multipath-tools or device-mapper-multipath",
}

func (c checker) checkTool(name string) Check {
	found, err := c.backend.LookPath(name)
	switch {
	case errors.Is(err, blockdock.ErrToolMissing):
		// The error ends with a generic remedy.
		finding, _, _ := strings.Cut(err.Error(), "; ")
		return newFailure("install "+cmp.Or(toolPackages[name], name)+"; with nsenter, ToolPath adds directories and FallbackTools runs the container's own", "%s", finding)
	case errors.Is(err, blockdock.ErrInvalid):
		return newFailure("correct the name", "%v", err)
	case err != nil:
		return newReadFailure(err)
	}
	return newPass("%s", found)
}
