package mount

import (
	"context"
	"errors"
	"path"
	"strings"
	"time"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/internal/errdefs"
	"github.com/blockdock/blockdock/internal/sys"
)

// normalizeShareSource converts "server://a/./b/" to the form in the mount table.
func normalizeShareSource(source string) string {
	if server, dir, found := strings.Cut(source, ":/"); found {
		source = server + ":" + path.Clean("/"+dir)
	}
	return strings.TrimRight(source, "/")
}

// isShare reports whether Source has the form "server:/export" or "//server/share".
func (r request) isShare() bool {
	return strings.HasPrefix(r.Source, "//") || !path.IsAbs(r.Source) && strings.Contains(r.Source, ":/")
}

func (s *System) isNFS(target string, stat sys.MountStat) bool {
	if stat.FSType == "" && !stat.IsLocal() {
		entry, _ := s.findEntry(target) // If this fails, the caller waits for the unmount.
		stat.FSType = entry.FSType
	}
	return stat.FSType == "nfs" || stat.FSType == "nfs4"
}

// waitUntilDetached returns when unmount does, or soon after the mount is detached. The last unmount of an NFS server
// continues with NFSv4 session teardown, which blocks while the server is down.
func (s *System) waitUntilDetached(target string, stat sys.MountStat, unmount func() error) error {
	done := make(chan error, 1)
	go func() { done <- unmount() }()
	for {
		select {
		case err := <-done:
			return err
		case <-time.After(2 * busyRetryTimeout): // By then, unmount has stopped retrying.
			if current, err := s.statMount(target); err == nil && current != stat {
				return nil
			}
		}
	}
}

// wrapHelperError adds a kind to the failed mount of a share. A helper has one exit status for all failures, so this
// matches its message in the C locale.
func (r request) wrapHelperError(ctx context.Context, err error) error {
	if err == nil || !r.isShare() {
		return wrapSyscallError(r.String(), err)
	}
	const checkServer = "check the address, the network and that the server is running"
	failure, isToolError := errors.AsType[*ToolError](err)
	messageContains := func(phrases ...string) bool {
		return isToolError && containsAny(failure.Message, phrases)
	}
	switch {
	case ctx.Err() != nil && errors.Is(err, ctx.Err()):
		return errdefs.WithCode(blockdock.Code(err), errdefs.Errorf(ErrUnreachable, "%s: %w; %s", r, err, checkServer))
	case messageContains("Connection refused", "Connection timed out", "No route to host", "Network is unreachable", "Host is down", "Failed to resolve"):
		return errdefs.Errorf(ErrUnreachable, "%s: %w; %s", r, err, checkServer)
	case messageContains("access denied", "Permission denied", "Operation not permitted"):
		return errdefs.Errorf(blockdock.ErrRefused, "%s: %w; check that the server exports it to this node, and that the pod is privileged", r, err)
	case messageContains("reason given by server: No such file"):
		return errdefs.Errorf(ErrNotFound, "%s: %w; check the path, which for NFS 4 starts at the server's root export", r, err)
	case messageContains("helper program"):
		return errdefs.Errorf(ErrToolMissing, "%s: %w; install mount.%s where this runs", r, err, r.FSType)
	}
	return wrapSyscallError(r.String(), err)
}
