package mount

import (
	"context"
	"slices"

	"github.com/blockdock/blockdock/internal/freeze"
	"github.com/blockdock/blockdock/internal/mounttable"
	"github.com/blockdock/blockdock/internal/ondisk/superblock"
	"github.com/blockdock/blockdock/internal/sys"
)

// thawBeforeUnmount keeps the last unmount of a frozen filesystem from leaving its superblock active and unreachable.
// A failure does not stop the unmount: a filesystem that is shut down cannot be thawed.
func (s *System) thawBeforeUnmount(target string, stat sys.MountStat) {
	_, _ = freeze.ThawIfOnlyMount(s.backend, target, stat)
}

// thawUnreachable thaws a filesystem that claims a device without a mount in this namespace, and reports whether it was
// frozen. The kernel refuses to mount such a filesystem with another read-only flag.
func (s *System) thawUnreachable(r request, device Number) bool {
	table, err := s.backend.MountTable()
	isMounted := slices.ContainsFunc(table, func(entry Entry) bool {
		mounted, err := mounttable.FindDevice(s.backend, entry)
		return err != nil || mounted == device
	})
	return err == nil && !isMounted && freeze.ThawDevice(s.backend, Device{Path: r.Source, Number: device}, r.FSType)
}

// thawAfterMount thaws a new writable mount that shares a superblock which was unmounted while frozen.
func (s *System) thawAfterMount(ctx context.Context, r request) {
	if !superblock.IsSupported(r.FSType) || r.options.Has(sys.ReadOnly) || freeze.IsDelegated(ctx) {
		return
	}
	stat, err := s.backend.StatMount(r.Target)
	if err != nil {
		return
	}
	if thawed, err := freeze.ThawIfOnlyMount(s.backend, r.Target, stat); err != nil {
		s.config.Logger.WarnContext(ctx, "could not thaw", "path", r.Target, "reason", err)
	} else if thawed {
		s.config.Logger.WarnContext(ctx, "thawed a filesystem that was left frozen", "path", r.Target)
	}
}
