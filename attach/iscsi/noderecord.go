package iscsi

import (
	"context"
	"errors"
	"fmt"
	pathpkg "path"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"unicode"

	"github.com/blockdock/blockdock/attach"
	"github.com/blockdock/blockdock/internal/errdefs"
	"github.com/blockdock/blockdock/internal/san"
	"github.com/blockdock/blockdock/internal/validate"
)

// The keys of attach.Secrets for CHAP. They are those of Kubernetes' own iSCSI volumes.
const (
	// UserSecret and PasswordSecret authenticate this node to the target.
	UserSecret     = "node.session.auth.username"
	PasswordSecret = "node.session.auth.password"
	// TargetUserSecret and TargetPasswordSecret authenticate the target to this node, in mutual CHAP.
	TargetUserSecret     = "node.session.auth.username_in"
	TargetPasswordSecret = "node.session.auth.password_in"
)

// maxSecretBytes is open-iscsi's limit.
const maxSecretBytes = 255

// setting is one line of an open-iscsi node record.
type setting struct{ name, value string }

// parseCHAPSettings validates the secrets and converts them to settings. Its errors contain keys, never values.
func parseCHAPSettings(secrets attach.Secrets) (settings []setting, err error) {
	keys := []string{UserSecret, PasswordSecret, TargetUserSecret, TargetPasswordSecret}
	lastIndex := -1
	for i, key := range keys {
		value := validate.Trim(secrets[key])
		if len(value) > maxSecretBytes || strings.ContainsFunc(value, unicode.IsControl) {
			return nil, errdefs.Errorf(attach.ErrInvalid, "the secret %s must be one line of at most %d bytes", key, maxSecretBytes)
		}
		if settings = append(settings, setting{key, value}); value != "" {
			lastIndex = i
		}
	}
	if lastIndex < 0 {
		return nil, nil
	}
	settings = settings[:lastIndex/2*2+2] // The keys are pairs, and the second pair requires the first.
	if i := slices.IndexFunc(settings, func(s setting) bool { return s.value == "" }); i >= 0 {
		return nil, errdefs.Errorf(attach.ErrInvalid, "the secret %s is set, but %s is not; CHAP needs both", keys[lastIndex], keys[i])
	}
	return append(settings, setting{"node.session.auth.authmethod", "CHAP"}), nil
}

// recordDirs are the possible locations of open-iscsi's node records. The choice is made at build time.
var recordDirs = []string{"/etc/iscsi/nodes", "/var/lib/iscsi/nodes"}

func formatRecordName(portal san.Portal) string { return portal.Host + "," + strconv.Itoa(portal.Port) }

// listRecordFiles returns a portal's node record files, and the empty directories left by an interrupted deletion. A
// record created by discovery is one directory deeper.
func (l *lun) listRecordFiles(portal san.Portal) (files []string, err error) {
	reader, recordName := san.AttributeReader{Host: l.host}, formatRecordName(portal)
	listDir := func(dir string) []string {
		names, err := l.host.ReadDir(dir)
		if reader.RecordError(err); err == nil && len(names) == 0 {
			files = append(files, dir)
		}
		return names
	}
	for _, dir := range recordDirs {
		dir += "/" + l.target
		for _, name := range listDir(dir) {
			if entry := dir + "/" + name; name == recordName {
				files = append(files, entry)
			} else if strings.HasPrefix(name, recordName+",") && slices.Contains(listDir(entry), "default") {
				files = append(files, entry+"/default")
			}
		}
	}
	return files, reader.Err
}

// draftPortal returns the portal under which a node record is first created. Until our settings are appended, the
// record may request a login at boot, and no login to port zero can succeed.
func draftPortal(portal san.Portal) san.Portal { return san.Portal{Host: portal.Host} }

// lockDraft locks the draft record, which all ports of one host share. The lock name is a stored format.
func (l *lun) lockDraft(ctx context.Context, portal san.Portal) (context.Context, func(), error) {
	return l.host.Lock(ctx, "the draft record of "+strings.ToLower(l.target)+" at "+portal.Host)
}

// writeRecord makes iscsiadm create an owner-only node record from the host's iscsid.conf, and appends settings to it.
// A later line overrides an earlier one. iscsiadm accepts a password only in argv, which every user can read.
func (l *lun) writeRecord(ctx context.Context, portal san.Portal, chap []setting) error {
	// iscsiadm cannot replace a record truncated by a power failure, and would keep a discovered one beside the new
	// one.
	if err := l.deleteRecord(ctx, portal); err != nil {
		return err
	}
	ctx, unlock, err := l.lockDraft(ctx, portal)
	if err != nil {
		return err
	}
	defer unlock()
	if err := l.runNodeCommand(ctx, draftPortal(portal), "-o", "new"); err != nil {
		return err
	}
	var lines []byte
	for _, s := range append([]setting{
		{"node.startup", "manual"},
		{"node.conn[0].startup", "manual"},
		{"node.conn[0].port", strconv.Itoa(portal.Port)},
		{"node.session.scan", "manual"},
		{"node.session.nr_sessions", "1"},
		{"node.session.initial_login_retry_max", "0"},
		{"node.conn[0].timeo.login_timeout", strconv.Itoa(int(loginTimeout.Seconds()))},
	}, chap...) {
		lines = fmt.Appendf(lines, "%s = %s\n", s.name, s.value)
	}
	drafts, err := l.listRecordFiles(draftPortal(portal))
	if err != nil {
		return err
	}
	i := slices.IndexFunc(drafts, func(file string) bool { return pathpkg.Base(file) == formatRecordName(draftPortal(portal)) })
	if i < 0 {
		return errdefs.Errorf(attach.ErrNotSetUp, "iscsiadm created its node record in neither %s; run the host's iscsiadm, or mount the directory that it uses",
			strings.Join(recordDirs, " nor "))
	}
	if err := l.host.AppendFile(drafts[i], lines); err != nil {
		return err
	}
	return l.host.Rename(drafts[i], pathpkg.Dir(drafts[i])+"/"+formatRecordName(portal))
}

// deleteRecord removes a portal's node record, and any draft left by a killed process.
func (l *lun) deleteRecord(ctx context.Context, portal san.Portal) error {
	if err := l.deleteRecordFiles(ctx, portal); err != nil {
		return err
	}
	if drafts, err := l.listRecordFiles(draftPortal(portal)); len(drafts) == 0 || err != nil {
		return err
	}
	ctx, unlock, err := l.lockDraft(ctx, portal)
	if err != nil {
		return err
	}
	defer unlock()
	return l.deleteRecordFiles(ctx, draftPortal(portal))
}

// deleteRecordFiles removes a portal's node record and its empty parent directories, as "iscsiadm -o delete" would.
func (l *lun) deleteRecordFiles(ctx context.Context, portal san.Portal) error {
	files, err := l.listRecordFiles(portal)
	if err != nil {
		return err
	}
	// A record created by discovery also has a symlink elsewhere, which only iscsiadm can locate.
	if slices.ContainsFunc(files, func(file string) bool { return pathpkg.Base(file) == "default" }) {
		if err := l.runNodeCommand(ctx, portal, "-o", "delete"); err != nil && exitStatus(err) == 0 {
			return err
		}
	}
	for _, entry := range files {
		for ; !slices.Contains(recordDirs, entry); entry = pathpkg.Dir(entry) {
			if err := l.host.Remove(entry); errors.Is(err, syscall.ENOTEMPTY) {
				break
			} else if err != nil && !attach.IsAbsent(err) {
				return err
			}
		}
	}
	return nil
}
