package nvmeoftest

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"

	"github.com/blockdock/blockdock/blockdocktest"
	"github.com/blockdock/blockdock/internal/fake"
	"github.com/blockdock/blockdock/internal/san"
)

// client is the NVMe/TCP initiator of one host. Its lock also guards the subsystems.
type client struct {
	model fake.Model

	mu          sync.Mutex
	subsystems  []*Subsystem
	controllers []*controller
	down        map[san.Portal]bool
}

type controller struct {
	number          int
	subsystem       *Subsystem
	portal          san.Portal
	hostNQN, hostID string
}

func (c *controller) dir() string { return "/sys/class/nvme/nvme" + strconv.Itoa(c.number) }

func (c *controller) pathDir(n *namespace) string {
	return fmt.Sprintf("%s/nvme%dc%dn%d", c.dir(), c.subsystem.instance(), c.number, n.nsid)
}

// instance returns the subsystem's instance number, offset to avoid collisions with disks that a test plugs in.
func (s *Subsystem) instance() int { return 100 + s.number }

func getClient(host *Host) *client {
	model := fake.ModelOf(host)
	return fake.Extension(model, "nvme-fabrics", func() *client {
		c := &client{model: model, down: map[san.Portal]bool{}}
		model.SetAttribute("/dev/nvme-fabrics", blockdocktest.Attribute{Write: c.connect})
		model.SetAttribute("/sys/module/nvme_core/parameters/multipath", blockdocktest.Attribute{Value: "Y"})
		model.OnReboot(func() {
			defer c.lock()()
			for len(c.controllers) > 0 {
				c.disconnect(c.controllers[0])
			}
		})
		model.OnLeakCheck(func() (leaks []string) {
			defer c.lock()()
			for _, leaked := range c.controllers {
				leaks = append(leaks, fmt.Sprintf("NVMe connection to %s at %s", leaked.subsystem.nqn, leaked.portal))
			}
			return leaks
		})
		return c
	})
}

func (c *client) lock() (unlock func()) {
	c.mu.Lock()
	return c.mu.Unlock
}

func (c *client) listControllers(s *Subsystem) []*controller {
	return slices.DeleteFunc(slices.Clone(c.controllers), func(other *controller) bool { return other.subsystem != s })
}

const generatedHostID = "b007b007-0000-4000-8000-000000000000"

// parseOptions returns a controller that lacks its number and subsystem.
func parseOptions(request string) (next *controller, nqn string, err error) {
	options := map[string]string{}
	for option := range strings.SplitSeq(strings.TrimSpace(request), ",") {
		name, value, _ := strings.Cut(option, "=")
		if !slices.Contains([]string{"transport", "traddr", "trsvcid", "nqn", "hostnqn", "hostid", "ctrl_loss_tmo", "reconnect_delay"}, name) {
			return nil, "", syscall.EINVAL
		}
		options[name] = value
	}
	portal, err := san.NewPortal(options["traddr"], options["trsvcid"])
	if err != nil || !portal.IsAddress() || options["transport"] != "tcp" {
		return nil, "", syscall.EINVAL
	}
	return &controller{
		portal: portal, hostNQN: cmp.Or(options["hostnqn"], "nqn.2014-08.org.nvmexpress:uuid:"+generatedHostID), hostID: cmp.Or(options["hostid"], generatedHostID),
	}, options["nqn"], nil
}

func (c *client) connect(options string) error {
	defer c.lock()()
	next, nqn, err := parseOptions(options)
	if err != nil {
		return err
	}
	listening := false
	for _, s := range c.subsystems {
		if slices.Contains(s.portals, next.portal) {
			if listening = true; s.nqn == nqn && (s.admitted == nil || slices.Contains(s.admitted, next.hostNQN)) {
				next.subsystem = s
			}
		}
	}
	anyController := func(predicate func(*controller) bool) bool { return slices.ContainsFunc(c.controllers, predicate) }
	switch {
	case anyController(func(old *controller) bool { return (old.hostNQN == next.hostNQN) != (old.hostID == next.hostID) }):
		return syscall.EINVAL
	case anyController(func(old *controller) bool {
		return old.subsystem.nqn == nqn && old.portal == next.portal && old.hostNQN == next.hostNQN
	}):
		return syscall.EALREADY
	case !listening || c.down[next.portal]:
		return syscall.ECONNREFUSED
	case next.subsystem == nil:
		return syscall.EIO
	}
	for anyController(func(old *controller) bool { return old.number == next.number }) {
		next.number++
	}
	c.controllers = append(c.controllers, next)
	c.addSysfsAttributes(next)
	return c.scanNamespaces(next)
}

func (c *client) addSysfsAttributes(added *controller) {
	set := func(name string, attribute blockdocktest.Attribute) {
		c.model.SetAttribute(added.dir()+"/"+name, attribute)
	}
	action := func(do func() error) blockdocktest.Attribute {
		return blockdocktest.Attribute{Write: func(string) error {
			defer c.lock()()
			if !slices.Contains(c.controllers, added) {
				return syscall.ENODEV
			}
			return do()
		}}
	}
	set("rescan_controller", action(func() error { return c.scanNamespaces(added) }))
	set("delete_controller", action(func() error {
		c.disconnect(added)
		return nil
	}))
	set("state", blockdocktest.Attribute{Read: func() (string, error) {
		defer c.lock()()
		if c.down[added.portal] {
			return "connecting", nil
		}
		return "live", nil
	}})
	set("hostid", blockdocktest.Attribute{Value: added.hostID})
	set("hostnqn", blockdocktest.Attribute{Value: added.hostNQN})
	set("address", blockdocktest.Attribute{Value: fmt.Sprintf("traddr=%s,trsvcid=%d", added.portal.Host, added.portal.Port)})
	set("transport", blockdocktest.Attribute{Value: "tcp"})
	set("subsysnqn", blockdocktest.Attribute{Value: added.subsystem.nqn})
}

func (c *client) scanNamespaces(scanned *controller) (err error) {
	if c.down[scanned.portal] {
		return nil
	}
	s := scanned.subsystem
	for _, n := range s.namespaces {
		attributes := map[string]string{"nsid": strconv.FormatUint(uint64(n.nsid), 10), "uuid": n.uuid, "wwid": "uuid." + n.uuid}
		for name, value := range attributes {
			c.model.SetAttribute(scanned.pathDir(n)+"/"+name, blockdocktest.Attribute{Value: value})
		}
		if n.disk != nil {
			n.disk.Resize(n.size)
			continue
		}
		n.disk, err = c.model.AddDisk(blockdocktest.DiskSpec{
			Name: fmt.Sprintf("nvme%dn%d", s.instance(), n.nsid), Size: n.size, Store: n.store, Attributes: attributes,
			Links: []string{"/dev/disk/by-id/nvme-uuid." + n.uuid}, Transient: true,
		})
		if err != nil {
			return err
		}
	}
	c.updateDisks(s)
	return nil
}

func (c *client) disconnect(removed *controller) {
	c.model.RemoveAll(removed.dir())
	c.controllers = slices.DeleteFunc(c.controllers, func(other *controller) bool { return other == removed })
	c.updateDisks(removed.subsystem)
}

// updateDisks removes a subsystem's disks, or makes their I/O fail, according to the state of its controllers.
func (c *client) updateDisks(s *Subsystem) {
	controllers := c.listControllers(s)
	var ioErr error
	if !slices.ContainsFunc(controllers, func(other *controller) bool { return !c.down[other.portal] }) {
		ioErr = syscall.EIO
	}
	for _, n := range s.namespaces {
		if len(controllers) == 0 {
			c.unplugNamespace(s, n)
		} else if n.disk != nil {
			n.disk.FailIO(ioErr)
		}
	}
}

func (c *client) unplugNamespace(s *Subsystem, n *namespace) {
	for _, scanned := range c.listControllers(s) {
		c.model.RemoveAll(scanned.pathDir(n))
	}
	if n.disk != nil {
		n.disk.Unplug()
		n.disk = nil
	}
}
