package iscsi

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/blockdock/blockdock/attach"
	"github.com/blockdock/blockdock/devwatch"
	"github.com/blockdock/blockdock/internal/errdefs"
	"github.com/blockdock/blockdock/internal/san"
	"github.com/blockdock/blockdock/internal/task"
)

const (
	// slowPortalTimeout is how long Attach waits for the remaining portals after the first one has provided a disk.
	slowPortalTimeout = 2 * time.Second
	// probeTimeout is how long the kernel may take to create the block device for a scanned LUN.
	probeTimeout = 15 * time.Second
)

// connector holds the state of one Attach call. A login cannot be canceled, and a slow portal should still add its
// path, so per-portal work may continue after Attach returns. That work holds the LUN lock, so Detach waits for it.
type connector struct {
	*lun
	chap []setting
	// knownDevice is the volume's recorded device, or zero.
	knownDevice attach.Device

	group san.PortalGroup
	// workCtx is the context of the per-portal work. It does not derive from the caller's context, whose locks are
	// released when the call returns.
	workCtx            context.Context
	cancelWork, unlock func()
	// waitCtx is canceled when Attach stops waiting for the per-portal work.
	waitCtx             context.Context
	cancelWait          func()
	slowPortalTimerOnce sync.Once
	// scannedPortal is a portal whose login and scan succeeded. diskFound is set once any portal provides a disk.
	scannedPortal atomic.Pointer[san.Portal]
	diskFound     atomic.Bool
}

func (l *lun) newConnector(ctx context.Context, chap []setting, known attach.Device) (*connector, error) {
	workCtx, cancelWork := context.WithCancel(context.Background())
	defer context.AfterFunc(ctx, cancelWork)()
	workCtx, unlock, err := l.host.Lock(workCtx, l.String())
	if err != nil {
		cancelWork()
		return nil, err
	}
	c := &connector{lun: l, chap: chap, knownDevice: known, workCtx: workCtx, cancelWork: cancelWork, unlock: unlock}
	c.waitCtx, c.cancelWait = context.WithCancel(ctx)
	return c, nil
}

// finish cancels the per-portal work if Attach failed, and releases the LUN lock when that work has returned.
func (c *connector) finish(attachErr error) {
	if attachErr != nil {
		c.cancelWork()
	}
	c.group.Finish(c.waitCtx, func() {
		c.unlock()
		c.cancelWork()
	})
	c.cancelWait()
}

func (c *connector) attach(ctx context.Context, id string) (attach.Device, error) {
	if err := c.host.AddUser(c.String(), id); err != nil {
		return attach.Device{}, err
	}
	if err := c.waitForStalePathRemoval(ctx); err != nil {
		return attach.Device{}, err
	}
	paths, err := c.connect(ctx)
	if err != nil {
		return attach.Device{}, err
	}
	if paths, err = c.verifyPathIdentities(ctx, paths); err != nil {
		return attach.Device{}, err
	}
	device, err := c.assembleDevice(ctx, paths)
	if _, isMap := c.knownDevice.MultipathWWID(); isMap && err == nil {
		err = c.restoreQueueing(ctx, device)
	}
	return device, err
}

// connect adds a path to the LUN through each reachable portal, and returns all paths of the LUN.
func (c *connector) connect(ctx context.Context) (paths []path, err error) {
	portals := c.portals
	var unchecked []string
	isUnchecked := func(p path) bool { return p.isUsable() && slices.Contains(unchecked, p.dir) }
	_, err = san.PollTarget(c.waitCtx, func() (_ bool, err error) {
		if unchecked, err = c.removeStalePaths(ctx, c.knownDevice); err != nil {
			return false, err
		}
		if portals, err = san.FilterReachable(portals, c.group.RunEach(c.waitCtx, portals, c.connectPortal)); err != nil {
			return false, err
		}
		paths, err = c.listPaths()
		return len(filterPaths(paths, path.isUsable)) >= len(portals) && !slices.ContainsFunc(paths, isUnchecked), err
	})
	switch portal := c.scannedPortal.Load(); {
	case ctx.Err() != nil && portal != nil && !c.diskFound.Load():
		return nil, errdefs.ContextErrorf(ctx, attach.ErrNotFound, "login to %s succeeded, but the scan found no disk at %s; check the LUN number, and that the LUN is mapped to this node", portal, c)
	case err != nil && (!c.diskFound.Load() || !san.IsPathFailure(err)):
		return nil, err
	}
	return slices.DeleteFunc(paths, isUnchecked), nil
}

// connectPortal logs in, scans for the LUN, and waits for its disk if the target exports one.
func (c *connector) connectPortal(portal san.Portal) error {
	ctx, cancel := task.WithDefaultTimeout(c.workCtx, 0)
	defer cancel()
	sessions, err := c.logInAndScan(ctx, portal)
	for _, s := range sessions {
		err = errors.Join(err, c.waitForDisk(ctx, s))
	}
	if err == nil {
		c.scannedPortal.Store(&portal)
	}
	return err
}

func (c *connector) logInAndScan(ctx context.Context, portal san.Portal) ([]session, error) {
	ctx, unlock, err := c.lockReachablePortal(ctx, portal)
	if err != nil {
		return nil, err
	}
	defer unlock()
	sessions, err := c.logIn(ctx, portal, c.chap)
	if err != nil {
		return nil, err
	}
	for _, s := range sessions {
		if err := c.host.WriteAttribute("/sys/class/scsi_host/host"+s.scsiHost+"/scan", fmt.Sprintf("0 %s %d", s.scsiTarget, c.number)); err != nil {
			return nil, err
		}
	}
	return sessions, nil
}

func (c *connector) waitForDisk(ctx context.Context, s session) error {
	p, err := c.readPath(s)
	if err != nil || p.unit != diskUnit || p.hasDisk() && p.disk.Size == 0 {
		return err
	}
	probeCtx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	_, err = c.host.Devices().Wait(probeCtx, devwatch.Func(c.String(), func(context.Context) (nodes []string, _ error) {
		reader := san.AttributeReader{Host: c.host}
		for _, name := range reader.List(p.dir + "/block") {
			nodes = append(nodes, "/dev/"+name)
		}
		return nodes, reader.Err
	}))
	if err == nil {
		c.slowPortalTimerOnce.Do(c.startSlowPortalTimer)
	} else if probeCtx.Err() != nil {
		return errdefs.Errorf(attach.ErrUnreachable, "the disk via portal %s is not ready: %s", s.portal, err.Error())
	}
	return err
}

// startSlowPortalTimer limits the wait for the remaining portals to at most a third of the time until the deadline.
func (c *connector) startSlowPortalTimer() {
	c.diskFound.Store(true)
	if len(c.portals) == 1 {
		return
	}
	timeout := slowPortalTimeout
	if deadline, hasDeadline := c.waitCtx.Deadline(); hasDeadline {
		timeout = min(timeout, time.Until(deadline)/3)
	}
	timer := time.AfterFunc(timeout, c.cancelWait)
	context.AfterFunc(c.waitCtx, func() { timer.Stop() })
}
