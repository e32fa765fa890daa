package nvmeof

import (
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/blockdock/blockdock/attach"
	"github.com/blockdock/blockdock/internal/san"
)

const controllersDir = "/sys/class/nvme"

// controller is one connection to a subsystem.
type controller struct {
	dir, state string
	portal     san.Portal
	// hostNQN is empty before Linux 5.7.
	hostNQN string
}

func (c controller) isLive() bool { return c.state == "live" }

// isTerminating reports whether the kernel will never use the controller again.
func (c controller) isTerminating() bool {
	return c.state == "dead" || strings.HasPrefix(c.state, "deleting")
}

// listControllers returns the subsystem's TCP controllers, including those that other programs created.
func (n *namespace) listControllers() (found []controller, err error) {
	reader := san.AttributeReader{Host: n.host}
	for _, name := range reader.List(controllersDir) {
		dir := controllersDir + "/" + name
		if reader.Read(dir+"/subsysnqn") != n.subsystem || reader.Read(dir+"/transport") != "tcp" {
			continue
		}
		// A controller that was just removed has no address.
		if portal, ok := parseAddress(reader.Read(dir + "/address")); ok {
			found = append(found, controller{dir, reader.Read(dir + "/state"), portal, reader.Read(dir + "/hostnqn")})
		}
	}
	return found, reader.Err
}

// parseAddress reads "traddr=192.0.2.1,trsvcid=4420,src_addr=192.0.2.9".
func parseAddress(address string) (san.Portal, bool) {
	host, port := "", strconv.Itoa(DefaultPort)
	for option := range strings.SplitSeq(address, ",") {
		switch name, value, _ := strings.Cut(option, "="); name {
		case "traddr":
			host = value
		case "trsvcid":
			port = value
		}
	}
	portal, err := san.NewPortal(host, port)
	return portal, err == nil
}

// path is a namespace's sysfs entry under one controller.
type path struct {
	controller controller
	dir        string
	// node is the device node of the disk that the path belongs to.
	node string
}

// pathNamePattern matches nvme0n1, and nvme0c2n1, which is the path to that disk through controller 2.
var pathNamePattern = regexp.MustCompile(`^(nvme\d+)(?:c\d+)?(n\d+)$`)

func (n *namespace) listAllPaths(controllers []controller) (paths []path, err error) {
	reader := san.AttributeReader{Host: n.host}
	for _, c := range controllers {
		for _, name := range reader.List(c.dir) {
			if parts := pathNamePattern.FindStringSubmatch(name); parts != nil {
				paths = append(paths, path{c, c.dir + "/" + name, "/dev/" + parts[1] + parts[2]})
			}
		}
	}
	return paths, reader.Err
}

// listNamespacePaths returns the paths that match this namespace's ID and NSID.
func (n *namespace) listNamespacePaths(controllers []controller) ([]path, error) {
	paths, err := n.listAllPaths(controllers)
	if err != nil {
		return nil, err
	}
	reader := san.AttributeReader{Host: n.host}
	paths = slices.DeleteFunc(paths, func(p path) bool {
		hasID := func(attribute string) bool { return normalizeID(reader.Read(p.dir+"/"+attribute)) == n.id }
		return n.nsid != 0 && reader.Read(p.dir+"/nsid") != strconv.FormatUint(uint64(n.nsid), 10) ||
			n.id != "" && !slices.ContainsFunc([]string{"uuid", "nguid", "eui"}, hasID)
	})
	return paths, reader.Err
}

// isPathUsable reports whether a path accepts I/O. I/O blocks on a path whose ANA state is inaccessible.
func (n *namespace) isPathUsable(p path) bool {
	anaState, err := n.host.ReadAttribute(p.dir + "/ana_state")
	return p.controller.isLive() && (attach.IsAbsent(err) || strings.HasSuffix(anaState, "optimized"))
}

// isReachable reports whether the namespace has a usable path.
func (n *namespace) isReachable() (bool, error) {
	controllers, err := n.listControllers()
	if err != nil {
		return false, err
	}
	paths, err := n.listNamespacePaths(controllers)
	return slices.ContainsFunc(paths, n.isPathUsable), err
}

func collectDeviceNodes(paths []path) (nodes []string) {
	for _, p := range paths {
		nodes = append(nodes, p.node)
	}
	slices.Sort(nodes)
	return slices.Compact(nodes)
}
