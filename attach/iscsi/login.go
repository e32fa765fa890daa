package iscsi

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/blockdock/blockdock/attach"
	"github.com/blockdock/blockdock/internal/errdefs"
	"github.com/blockdock/blockdock/internal/san"
	"github.com/blockdock/blockdock/internal/task"
)

// loginTimeout is how long iscsid tries one portal.
const loginTimeout = 5 * time.Second

// Exit statuses of iscsiadm.
const (
	statusNoSession           = 2
	statusTransport           = 4
	statusLoginFailed         = 5
	statusDatabase            = 6
	statusTimedOut            = 8
	statusPDUTimeout          = 11
	statusNoTransport         = 12
	statusSessionExists       = 15
	statusDaemonCommunication = 18
	statusLoginDenied         = 19
	statusNoDaemon            = 20
	statusNoObjectsFound      = 21
	statusNotAuthorized       = 24
)

func exitStatus(err error) int {
	if toolErr, ok := errors.AsType[*attach.ToolError](err); ok {
		return toolErr.Status
	}
	return 0
}

// runISCSIAdm runs iscsiadm. It retries if the tool reads a node record that another process is changing, or if a login
// is aborted: on a busy node, the kernel sometimes rejects one of its steps. iscsid's own retries are disabled, because
// they would also apply to an unreachable portal.
func (l *lun) runISCSIAdm(ctx context.Context, args ...string) (err error) {
	for range 6 {
		if _, err = l.host.Run(ctx, attach.Command{Name: "iscsiadm", Args: args}); exitStatus(err) != statusDatabase && exitStatus(err) != statusLoginFailed {
			break
		}
	}
	switch exitStatus(err) {
	case statusNoDaemon, statusDaemonCommunication, statusNoTransport:
		return errdefs.Errorf(attach.ErrNotSetUp, "%w; check that iscsid is running on the host, that this process is in the host's network namespace, and that the module iscsi_tcp can be loaded", err)
	}
	return err
}

func (l *lun) runNodeCommand(ctx context.Context, portal san.Portal, args ...string) error {
	return l.runISCSIAdm(ctx, append([]string{"-m", "node", "-T", l.target, "-p", portal.String(), "-I", "default"}, args...)...)
}

// lockPortal locks the session at a portal. Hold it from the first read of the session until a device depends on it.
// The lock name is a stored format.
func (l *lun) lockPortal(ctx context.Context, portal san.Portal) (context.Context, func(), error) {
	return l.host.Lock(ctx, "the login to "+strings.ToLower(l.target)+" at "+portal.String())
}

// lockReachablePortal is lockPortal, but fails instead of queueing behind a series of failing logins.
func (l *lun) lockReachablePortal(ctx context.Context, portal san.Portal) (context.Context, func(), error) {
	lockCtx, cancel := context.WithCancel(ctx)
	timer := time.AfterFunc(2*loginTimeout, cancel)
	lockedCtx, unlock, err := l.lockPortal(lockCtx, portal)
	if timer.Stop() && err == nil {
		return lockedCtx, func() { unlock(); cancel() }, nil
	}
	defer cancel()
	if err == nil {
		unlock()
	} else if lockCtx.Err() == nil {
		return nil, nil, err
	} else if sessions, err := l.listPortalSessions(portal); err != nil {
		return nil, nil, err
	} else if !slices.ContainsFunc(sessions, session.isUp) {
		return nil, nil, errdefs.Errorf(attach.ErrUnreachable, "timed out waiting for another volume's login to %s; %s", portal, san.NetworkAdvice)
	}
	return l.lockPortal(ctx, portal)
}

// logIn returns the sessions at a portal that are up. It logs in only if the portal has no session in any state.
func (l *lun) logIn(ctx context.Context, portal san.Portal, chap []setting) ([]session, error) {
	sessions, err := l.listPortalSessions(portal)
	if err == nil && len(sessions) == 0 {
		if err = l.writeRecord(ctx, portal, chap); err == nil {
			err = l.runNodeCommand(ctx, portal, "--login")
		}
		var listErr error
		if sessions, listErr = l.listPortalSessions(portal); len(sessions) == 0 && listErr == nil {
			listErr = l.deleteRecord(ctx, portal)
		}
		if listErr != nil {
			return nil, listErr
		}
		if len(sessions) > 0 && exitStatus(err) == statusSessionExists {
			err = nil // A run that fails on another node record still logs in, and the retry finds that session.
		}
	}
	if err != nil {
		return nil, l.wrapLoginError(portal, err)
	}
	if sessions = slices.DeleteFunc(sessions, func(s session) bool { return !s.up }); len(sessions) == 0 {
		return nil, errdefs.Errorf(attach.ErrUnreachable, "the connection to %s is down; %s", portal, san.NetworkAdvice)
	}
	return sessions, nil
}

func (l *lun) wrapLoginError(portal san.Portal, err error) error {
	switch exitStatus(err) {
	case statusLoginFailed: // Some targets report an unknown target name as "unavailable".
		return errdefs.Errorf(attach.ErrUnreachable, "login to %s did not complete: %w; check the target's name, and that the target is enabled at this portal", portal, err)
	case statusTransport, statusTimedOut, statusPDUTimeout:
		return errdefs.Errorf(attach.ErrUnreachable, "portal %s does not respond: %w; %s", portal, err, san.NetworkAdvice)
	case statusNotAuthorized, statusLoginDenied:
		return errdefs.Errorf(attach.ErrRefused, "login to %s was denied: %w; check the target's name and its letter case, the CHAP secrets, "+
			"and that the target allows the initiator in /etc/iscsi/initiatorname.iscsi", portal, err)
	case statusSessionExists:
		return errdefs.Errorf(attach.ErrConflict, "this node is logged in to %s through another address for portal %s; use the address that \"iscsiadm -m session\" prints", l.target, portal)
	}
	return err
}

// logOutIfIdle logs out of a portal and deletes its node record, unless a device depends on the session.
func (l *lun) logOutIfIdle(ctx context.Context, portal san.Portal) error {
	// Check without the lock first, so that another volume's slow scan or login does not delay this volume.
	if _, needsCleanup, err := l.listIdleSessions(portal); !needsCleanup || err != nil {
		return err
	}
	ctx, unlock, err := l.lockPortal(ctx, portal)
	if err != nil {
		return err
	}
	defer unlock()
	sessions, needsCleanup, err := l.listIdleSessions(portal)
	if !needsCleanup || err != nil {
		return err
	}
	for _, s := range sessions {
		if err := l.logOut(ctx, s); err != nil {
			return err
		}
	}
	return l.deleteRecord(ctx, portal)
}

// listIdleSessions returns the sessions at a portal, and whether unused sessions or leftover node records exist there.
func (l *lun) listIdleSessions(portal san.Portal) (sessions []session, needsCleanup bool, err error) {
	if sessions, err = l.listPortalSessions(portal); err != nil {
		return nil, false, err
	}
	if len(sessions) == 0 {
		records, err := l.listRecordFiles(portal)
		drafts, draftErr := l.listRecordFiles(draftPortal(portal))
		return nil, len(records)+len(drafts) > 0, errors.Join(err, draftErr)
	}
	inUse, err := l.hasDependentDevices(sessions)
	return sessions, !inUse, err
}

func (l *lun) logOut(ctx context.Context, s session) error {
	err := l.runISCSIAdm(ctx, "-m", "session", "-r", s.id, "--logout")
	if status := exitStatus(err); err != nil && status != statusNoSession && status != statusNoObjectsFound {
		return fmt.Errorf("log out of %s: %w", s.portal, err)
	}
	return l.waitForSysfsRemoval(ctx, s.dir(), "session "+s.id)
}

// waitForSysfsRemoval polls until the kernel has removed a sysfs directory, for which it sends no event.
func (l *lun) waitForSysfsRemoval(ctx context.Context, dir, description string) error {
	gone, err := task.Poll(ctx, 10*time.Second, func() (bool, error) {
		_, err := l.host.Lstat(dir)
		return attach.IsGone(err), san.IgnoreGone(err)
	})
	if gone || err != nil {
		return err
	}
	return errdefs.Errorf(attach.ErrInProgress, "the kernel has not removed %s yet; see the kernel log, and retry", description)
}
