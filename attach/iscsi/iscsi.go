// Package iscsi is the Source for a LUN of an iSCSI target.
//
//	node, err := attach.New(attach.Config{Kinds: []attach.Source{iscsi.Volume{}}})
//	lun := iscsi.Volume{Target: "iqn.2027-01.com.example:array", Portals: []string{"192.0.2.1", "192.0.2.2"}, LUN: 3}
//	err = node.Stage(ctx, attach.Volume{ID: "pvc-1", Source: lun, Secrets: secrets}, staging)
//
// The host needs open-iscsi with iscsid running and, for several portals, multipath-tools with multipathd running.
// Volumes of one target share its sessions, and detaching the last one logs out. Package iscsitest has a fake target.
package iscsi

import (
	"context"
	"errors"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strings"

	"github.com/blockdock/blockdock/attach"
	"github.com/blockdock/blockdock/devwatch"
	"github.com/blockdock/blockdock/internal/errdefs"
	"github.com/blockdock/blockdock/internal/san"
	"github.com/blockdock/blockdock/internal/validate"
)

// DefaultPort is the port of a portal that does not specify one.
const DefaultPort = 3260

// Volume is one LUN of a target.
type Volume struct {
	// Target is the target's name, such as "iqn.2027-01.com.example:array".
	Target string `json:"target"`
	// Portals are the target's addresses: "192.0.2.1", "[2001:db8::1]:3260" or "array.example.com". One reachable
	// portal is enough.
	Portals []string `json:"portals"`
	// LUN is the logical unit number as Linux reports it.
	LUN int `json:"lun"`
	// WWID, if set, is the identifier that the disk must have, in any format that devwatch.WWID accepts. Set it if you
	// know it: only then can Attach detect that the target has mapped another volume to this LUN.
	WWID string `json:"wwid,omitempty"`
	// Multipath requests a multipath map even with one portal. Several portals always get a map.
	Multipath bool `json:"multipath,omitempty"`
}

var (
	_ attach.ConnectionChecker = Volume{}
	_ attach.Finder            = Volume{}
	_ attach.Expander          = Volume{}
	_ attach.Validator         = Volume{}
)

// Kind returns "iscsi".
func (Volume) Kind() string { return "iscsi" }

// Validate checks the syntax of each field.
func (v Volume) Validate() error {
	_, err := v.parse()
	return err
}

// lun is a validated Volume, bound to one host.
type lun struct {
	target    string
	portals   []san.Portal
	number    int
	wwid      string
	multipath bool

	host attach.Host
}

// targetNamePattern allows 223 bytes, as the standard does. open-iscsi uses the target name as a directory name.
var targetNamePattern = regexp.MustCompile(`^(?i:iqn|eui|naa)\.[\w.:+@=-]{1,219}$`)

func (v Volume) parse() (*lun, error) {
	l := &lun{target: validate.Trim(v.Target), number: v.LUN, wwid: validate.Trim(v.WWID)}
	if !targetNamePattern.MatchString(l.target) {
		return nil, errdefs.Errorf(attach.ErrInvalid, "Target %.230q is not an iSCSI name; use up to 223 letters, digits and .:-_ as in \"iqn.2027-01.com.example:array\"", v.Target)
	}
	if v.LUN < 0 || v.LUN > math.MaxInt32 {
		return nil, errdefs.Errorf(attach.ErrInvalid, "LUN %d is not between 0 and %d", v.LUN, math.MaxInt32)
	}
	if err := devwatch.WWID(l.wwid).Err(); l.wwid != "" && err != nil {
		return nil, err
	}
	var err error
	l.portals, err = san.ParsePortals(v.Portals, DefaultPort)
	l.multipath = v.Multipath || len(l.portals) > 1
	return l, err
}

func (v Volume) bindHost(host attach.Host) (*lun, error) {
	l, err := v.parse()
	if err != nil {
		return nil, err
	}
	l.host = host
	return l, nil
}

// String identifies the LUN in messages. It is also the key of the LUN's lock and user list, so it is a stored format.
func (l *lun) String() string {
	return fmt.Sprintf("LUN %d of %s", l.number, strings.ToLower(l.target))
}

// Attach logs in to each portal, scans for this LUN alone, and returns the disk or its multipath map.
//
// The error matches attach.ErrUnreachable if no portal responds, attach.ErrRefused if the target denies the login,
// attach.ErrNotFound if the LUN does not appear by the deadline, and attach.ErrConflict if the LUN is another disk.
func (v Volume) Attach(ctx context.Context, host attach.Host, request attach.Request) (attach.Attachment, error) {
	l, err := v.bindHost(host)
	if err != nil {
		return attach.Attachment{}, err
	}
	chap, err := parseCHAPSettings(request.Secrets)
	if err != nil {
		return attach.Attachment{}, err
	}
	c, err := l.newConnector(ctx, chap, request.Device)
	if err != nil {
		return attach.Attachment{}, err
	}
	device, err := c.attach(ctx, request.ID)
	c.finish(err)
	return attach.Attachment{Device: device}, err
}

// Find returns the LUN's multipath map, or else its disk.
func (v Volume) Find(_ context.Context, host attach.Host, _ attach.Request) (attach.Device, error) {
	l, err := v.bindHost(host)
	if err != nil {
		return attach.Device{}, err
	}
	paths, err := l.listPaths()
	if err != nil {
		return attach.Device{}, err
	}
	var found attach.Device
	for _, p := range paths {
		switch {
		case !p.hasDisk() || !l.hasExpectedWWID(p):
		case p.isMapped():
			return p.mapDevice, nil
		case found.Number.IsZero():
			found = p.disk
		}
	}
	if found.Number.IsZero() {
		return found, errdefs.Errorf(attach.ErrNotFound, "%s is not attached", l)
	}
	return found, nil
}

// IsConnected reports whether the device has a usable path. If so, it disables queueing on a multipath map, so that the
// following flush fails instead of hanging if the target has deleted the LUN. With no path, queued writes are kept.
func (v Volume) IsConnected(ctx context.Context, host attach.Host, request attach.Request) (bool, error) {
	l, err := v.bindHost(host)
	if err != nil {
		return false, err
	}
	paths, err := l.listPaths()
	if err != nil || !slices.ContainsFunc(paths, func(p path) bool { return p.isPartOf(request.Device) && p.isUsable() }) {
		return false, err
	}
	if _, isMap := request.Device.MultipathWWID(); isMap {
		_, err = l.disableQueueing(ctx, request.Device)
	}
	return err == nil, err
}

// Detach removes the volume's map and its paths. It then logs out of each portal through which no other
// device is attached, and deletes open-iscsi's record of that portal.
func (v Volume) Detach(ctx context.Context, host attach.Host, request attach.Request) error {
	l, err := v.bindHost(host)
	if err != nil {
		return err
	}
	ctx, unlock, err := host.Lock(ctx, l.String())
	if err != nil {
		return err
	}
	var group san.PortalGroup
	defer group.Finish(ctx, unlock)
	isUser, hasOtherUsers, err := host.Users(l.String(), request.ID)
	if err != nil {
		return err
	}
	if err := l.removeVolumeDevices(ctx, request.Device, isUser && !hasOtherUsers); err != nil {
		return err
	}
	if err := errors.Join(group.RunEach(ctx, l.portals, func(portal san.Portal) error { return l.logOutIfIdle(ctx, portal) })...); err != nil {
		return err
	}
	return host.RemoveUser(l.String(), request.ID)
}

// Expand rescans each path until the target reports size, and then resizes the map. Every path must be up, since a map
// cannot be larger than its smallest path.
func (v Volume) Expand(ctx context.Context, host attach.Host, request attach.Request, size int64) error {
	l, err := v.bindHost(host)
	if err != nil {
		return err
	}
	ctx, unlock, err := host.Lock(ctx, l.String())
	if err != nil {
		return err
	}
	defer unlock()
	var pendingErr error
	done, err := san.PollTarget(ctx, func() (_ bool, err error) {
		pendingErr, err = l.tryExpand(ctx, request.Device, size)
		return pendingErr == nil, err
	})
	if done || err != nil {
		return err
	}
	return errdefs.ContextErrorf(ctx, nil, "%w", pendingErr)
}
