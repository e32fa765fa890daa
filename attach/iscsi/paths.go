package iscsi

import (
	"cmp"
	"fmt"
	pathpkg "path"
	"slices"
	"strings"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/attach"
	"github.com/blockdock/blockdock/internal/blockdev/diskname"
	"github.com/blockdock/blockdock/internal/san"
)

const sessionsDir = "/sys/class/iscsi_session"

// session is one login to the target.
type session struct {
	id     string
	portal san.Portal
	// up is false while iscsid is trying to log in again. Commands block meanwhile.
	up bool
	// scsiHost is the session's SCSI host number, and scsiTarget its target ID on that host.
	scsiHost, scsiTarget string
}

func (s session) isUp() bool { return s.up }

func (s session) dir() string { return sessionsDir + "/session" + s.id }

func (s session) address() string { return s.scsiHost + ":0:" + s.scsiTarget }

func (s session) devicesDir() string { return s.dir() + "/device/target" + s.address() }

// listSessions returns the sessions with the target, through any portal.
func (l *lun) listSessions() (sessions []session, err error) {
	reader := san.AttributeReader{Host: l.host}
	for _, name := range reader.List(sessionsDir) {
		s := session{id: strings.TrimPrefix(name, "session")}
		if !strings.EqualFold(reader.Read(s.dir()+"/targetname"), l.target) {
			continue
		}
		// A target may redirect a login. The persistent address is the one that was requested.
		connection := "/sys/class/iscsi_connection/connection" + s.id + ":0/persistent_"
		s.portal, _ = san.NewPortal(reader.Read(connection+"address"), reader.Read(connection+"port")) // Zero matches no portal.
		s.up, s.scsiTarget = reader.Read(s.dir()+"/state") == "LOGGED_IN", reader.Read(s.dir()+"/target_id")
		device, err := l.host.Resolve(s.dir() + "/device")
		if reader.RecordError(err); err == nil {
			s.scsiHost = strings.TrimPrefix(pathpkg.Base(pathpkg.Dir(device)), "host")
			sessions = append(sessions, s)
		}
	}
	return sessions, reader.Err
}

func (l *lun) listPortalSessions(portal san.Portal) ([]session, error) {
	sessions, err := l.listSessions()
	return slices.DeleteFunc(sessions, func(s session) bool { return s.portal != portal }), err
}

// unitType classifies the SCSI device at a LUN.
type unitType int

const (
	noUnit unitType = iota
	// placeholderUnit is a controller, or what some targets report for an unmapped LUN.
	placeholderUnit
	diskUnit
	otherUnit
)

// readUnitType reads the first byte of a SCSI device's inquiry data, which holds its qualifier and its type.
func (l *lun) readUnitType(dir string) (unitType, error) {
	const disk, controller, simpleDisk, zonedDisk, wellKnown = 0x00, 0x0c, 0x0e, 0x14, 0x1e
	inquiry, err := l.host.ReadFile(dir + "/inquiry")
	if err != nil || len(inquiry) == 0 {
		return noUnit, san.IgnoreGone(err)
	}
	switch kind := inquiry[0]; {
	case kind == disk || kind == simpleDisk || kind == zonedDisk:
		return diskUnit, nil
	case kind == controller || kind >= wellKnown:
		return placeholderUnit, nil
	}
	return otherUnit, nil
}

// hasDependentDevices reports whether any device depends on one of the sessions.
func (l *lun) hasDependentDevices(sessions []session) (bool, error) {
	reader := san.AttributeReader{Host: l.host}
	for _, s := range sessions {
		for _, name := range reader.List(s.devicesDir()) {
			if !strings.HasPrefix(name, s.address()+":") {
				continue
			}
			if unit, err := l.readUnitType(s.devicesDir() + "/" + name); unit > placeholderUnit || err != nil {
				return true, err
			}
		}
	}
	return false, reader.Err
}

// path is the LUN's SCSI device in one session.
type path struct {
	session session
	// dir is the SCSI device's sysfs directory.
	dir  string
	unit unitType
	// state is the SCSI device state, such as "running", "blocked" or "offline".
	state string
	// disk is zero until the kernel has probed it. mapDevice is zero unless a multipath map holds the disk.
	disk, mapDevice attach.Device
	identity        blockdock.Identity
}

func (p path) hasDisk() bool  { return !p.disk.Number.IsZero() }
func (p path) isMapped() bool { return !p.mapDevice.Number.IsZero() }

// isUp reports whether a SCSI command would be sent without blocking.
func (p path) isUp() bool { return p.session.up && p.state == "running" }

func (p path) isUsable() bool { return p.isUp() && p.disk.Size > 0 }

// topDevice returns the path's multipath map, or else its disk.
func (p path) topDevice() attach.Device { return cmp.Or(p.mapDevice, p.disk) }

func (p path) isPartOf(device attach.Device) bool {
	return !device.Number.IsZero() && (p.disk.Number == device.Number || p.mapDevice.Number == device.Number)
}

// matchesMapWWID is false for a path that is in another disk's map.
func (p path) matchesMapWWID() bool {
	wwid, isMap := p.mapDevice.MultipathWWID()
	return !isMap || p.mayHaveWWID(wwid)
}

// mayHaveWWID is false if wwid provably belongs to another disk. Non-numeric WWIDs have too many formats to compare.
func (p path) mayHaveWWID(wwid string) bool {
	return !diskname.IsHexName(wwid) || !slices.ContainsFunc(p.identity.WWIDs, isNumericWWID) || p.identity.HasWWID(wwid)
}

func isNumericWWID(wwid string) bool {
	return strings.HasPrefix(wwid, "naa.") || strings.HasPrefix(wwid, "eui.")
}

func (p path) String() string {
	return fmt.Sprintf("%s via %s", p.identity, p.session.portal)
}

func (l *lun) hasExpectedWWID(p path) bool { return l.wwid == "" || p.identity.HasWWID(l.wwid) }

func (l *lun) readPath(s session) (p path, err error) {
	p = path{session: s, dir: fmt.Sprintf("%s/%s:%d", s.devicesDir(), s.address(), l.number)}
	p.unit, err = l.readUnitType(p.dir)
	if p.unit == noUnit {
		return p, err
	}
	reader := san.AttributeReader{Host: l.host}
	p.state = reader.Read(p.dir + "/state")
	for _, name := range reader.List(p.dir + "/block") {
		p.disk, err = l.host.DescribeAt(p.dir + "/block/" + name)
		if err != nil {
			return p, san.IgnoreGone(err)
		}
		p.identity, err = l.host.Identity(p.disk.Number)
		reader.RecordError(err)
		mapped, isPath, err := l.host.MultipathMap(p.disk.Number)
		if reader.RecordError(err); isPath {
			p.mapDevice, err = l.host.Describe(mapped)
			reader.RecordError(err)
		}
	}
	return p, reader.Err
}

// listPaths reads the LUN's paths from sysfs. A path through a portal that the Volume does not list is included if it
// leads to the same disk.
func (l *lun) listPaths() ([]path, error) {
	sessions, err := l.listSessions()
	if err != nil {
		return nil, err
	}
	var listed, unlisted []path
	for _, s := range sessions {
		switch p, err := l.readPath(s); {
		case err != nil:
			return nil, err
		case p.unit == noUnit:
		case slices.Contains(l.portals, s.portal):
			listed = append(listed, p)
		default:
			unlisted = append(unlisted, p)
		}
	}
	return append(listed, filterPaths(unlisted, func(p path) bool { return slices.ContainsFunc(listed, p.isSameDisk) })...), nil
}

func (p path) isSameDisk(other path) bool {
	return diskname.SameID(p.disk.ID, other.disk.ID) || p.isPartOf(other.mapDevice)
}

func filterPaths(paths []path, keep func(path) bool) []path {
	return slices.DeleteFunc(slices.Clone(paths), func(p path) bool { return !keep(p) })
}
