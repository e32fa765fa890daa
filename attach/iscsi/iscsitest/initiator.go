package iscsitest

import (
	"fmt"
	pathpkg "path"
	"slices"
	"strconv"
	"sync"
	"syscall"

	"github.com/blockdock/blockdock/blockdocktest"
	"github.com/blockdock/blockdock/internal/fake"
)

// initiator is the iSCSI and SCSI state of one host's kernel. Its lock also guards the targets.
type initiator struct {
	model fake.Model

	mu       sync.Mutex
	targets  []*Target
	sessions []*session
	multipathd

	lastSession, lastVolume int
}

type session struct {
	id     int
	portal *portal
	paths  map[int]*path
}

// path is a SCSI disk.
type path struct {
	session *session
	lun     int
	volume  *volume
	disk    *blockdocktest.Disk
	// replaced is set when a rescan has found another disk at the LUN.
	offline, replaced bool
}

func getInitiator(host *Host) *initiator {
	model := fake.ModelOf(host)
	return fake.Extension(model, "iscsi", func() *initiator {
		n := &initiator{model: model}
		for name, program := range map[string]blockdocktest.Program{"iscsiadm": n.runISCSIAdm, "multipath": n.runMultipath, "multipathd": n.runMultipathd} {
			model.Install(name, func(p *blockdocktest.Process) int {
				defer n.lock()()
				return program(p)
			})
		}
		model.OnReboot(n.boot)
		model.OnLeakCheck(n.listLeaks)
		n.boot()
		return n
	})
}

func (n *initiator) lock() (unlock func()) {
	n.mu.Lock()
	return n.mu.Unlock
}

func (n *initiator) boot() {
	defer n.lock()()
	for len(n.sessions) > 0 {
		n.endSession(n.sessions[0])
	}
	n.multipathd = multipathd{knownPaths: map[string]*path{}, maps: map[string]*blockdocktest.Disk{}}
	n.model.SetAttribute("/run/multipathd.pid", blockdocktest.Attribute{Value: "100"})
	n.logInAtBoot()
}

func (n *initiator) listLeaks() (leaks []string) {
	defer n.lock()()
	for _, s := range n.sessions {
		leaks = append(leaks, fmt.Sprintf("iSCSI session with %s at %s", s.portal.target.name, s.portal))
	}
	for name := range n.maps {
		leaks = append(leaks, "multipath map "+name)
	}
	targets, _ := n.model.ReadDir(recordsDir) // It may not exist yet.
	for _, target := range targets {
		leaks = append(leaks, "open-iscsi's record of "+target)
	}
	return leaks
}

// dirs returns the sysfs directories of the session, its connection and its SCSI host, which has the same number.
func (s *session) dirs() (session, connection, scsiHost, deviceDir string) {
	id := strconv.Itoa(s.id)
	return "/sys/class/iscsi_session/session" + id, "/sys/class/iscsi_connection/connection" + id + ":0",
		"/sys/class/scsi_host/host" + id, "/sys/devices/platform/host" + id
}

func (p *path) dir() string {
	return fmt.Sprintf("/sys/devices/platform/host%[1]d/session%[1]d/target%[1]d:0:0/%[1]d:0:0:%d", p.session.id, p.lun)
}

func (n *initiator) setAttribute(file, value string) {
	n.model.SetAttribute(file, blockdocktest.Attribute{Value: value})
}

// setAttributeHandlers creates an attribute whose handlers, either of which may be nil, run under the lock.
func (n *initiator) setAttributeHandlers(file string, read func() string, write func(string) error) {
	n.model.SetAttribute(file, blockdocktest.Attribute{
		Read: func() (string, error) {
			if read == nil {
				return "", syscall.EACCES
			}
			defer n.lock()()
			return read(), nil
		},
		Write: func(value string) error {
			if write == nil {
				return syscall.EACCES
			}
			defer n.lock()()
			return write(value)
		},
	})
}

func (n *initiator) startSession(p *portal) *session {
	n.lastSession++
	s := &session{id: n.lastSession, portal: p, paths: map[int]*path{}}
	n.sessions = append(n.sessions, s)
	dir, connection, scsiHost, deviceDir := s.dirs()
	deviceDir += "/" + pathpkg.Base(dir)
	n.model.CreateDir(deviceDir)
	n.setAttribute(connection+"/persistent_address", p.Host)
	n.setAttribute(connection+"/persistent_port", strconv.Itoa(p.Port))
	n.setAttributeHandlers(scsiHost+"/scan", nil, func(value string) error {
		if value == "- - -" {
			n.scanAllLUNs(s)
			return nil
		}
		var lun int
		if _, err := fmt.Sscanf(value, "0 0 %d", &lun); err != nil {
			return syscall.EINVAL
		}
		n.scanLUN(s, lun)
		return nil
	})
	n.model.SetSymlink(dir+"/device", deviceDir)
	n.setAttribute(dir+"/target_id", "0")
	n.setAttributeHandlers(dir+"/state", func() string {
		if p.down {
			return "FREE"
		}
		return "LOGGED_IN"
	}, nil)
	n.setAttribute(dir+"/targetname", p.target.name)
	return s
}

func (n *initiator) endSession(s *session) {
	for _, p := range s.paths {
		n.deletePath(p)
	}
	n.sessions = slices.DeleteFunc(n.sessions, func(other *session) bool { return other == s })
	dir, connection, scsiHost, deviceDir := s.dirs()
	for _, name := range []string{dir, connection, scsiHost, deviceDir} {
		n.model.RemoveAll(name)
	}
}

func (n *initiator) scanAllLUNs(s *session) {
	for lun := range s.portal.luns {
		n.scanLUN(s, lun)
	}
}

// scanLUN adds a path to a LUN. It does not update an existing path, even if the LUN's disk was replaced.
func (n *initiator) scanLUN(s *session, lun int) {
	v := s.portal.luns[lun]
	if v == nil || s.paths[lun] != nil || s.portal.down || !slices.Contains(n.sessions, s) {
		return
	}
	p := &path{session: s, lun: lun, volume: v}
	s.paths[lun] = p
	n.setAttributeHandlers(p.dir()+"/state", p.state, func(state string) error {
		if state != "offline\n" && state != "running\n" {
			return syscall.EINVAL
		}
		p.offline = state == "offline\n"
		n.updateIOErrors()
		return nil
	})
	n.setAttributeHandlers(p.dir()+"/rescan", nil, func(string) error { return n.rescanPath(p) })
	n.setAttributeHandlers(p.dir()+"/delete", nil, func(string) error {
		n.deletePath(p)
		return nil
	})
	n.setAttribute(p.dir()+"/inquiry", "\x00")
	var err error
	p.disk, err = n.model.AddDisk(blockdocktest.DiskSpec{Parent: p.dir(), Size: v.size, Store: v.store, WWID: "naa." + v.name, Transient: true})
	panicOnError(err)
}

func (p *path) state() string {
	switch {
	case p.offline:
		return "offline"
	case p.session.portal.down:
		return "transport-offline"
	}
	return "running"
}

func (n *initiator) rescanPath(p *path) error {
	switch v := p.session.portal.luns[p.lun]; {
	case !p.disk.Plugged():
		return syscall.ENODEV
	case p.state() != "running":
	case v == nil:
		p.disk.Resize(0)
	default:
		p.disk.Resize(v.size)
		n.setAttribute(p.dir()+"/wwid", "naa."+v.name)
		p.replaced = v != p.volume
		n.updateIOErrors()
	}
	return nil
}

func (n *initiator) deletePath(p *path) {
	if p.session.paths[p.lun] == p {
		delete(p.session.paths, p.lun)
		p.disk.Unplug()
		n.model.RemoveAll(p.dir())
	}
}

// updateIOErrors makes I/O fail on each path that does not lead to its disk, and succeed on the others.
func (n *initiator) updateIOErrors() {
	for _, p := range n.listPaths() {
		var ioErr error
		if p.state() != "running" || p.replaced || p.session.portal.luns[p.lun] == nil {
			ioErr = syscall.EIO
		}
		p.disk.FailIO(ioErr)
	}
}

func (n *initiator) listPaths() (paths []*path) {
	for _, s := range n.sessions {
		for _, p := range s.paths {
			paths = append(paths, p)
		}
	}
	return paths
}
