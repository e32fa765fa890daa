package iscsi

import (
	"context"
	"strconv"
	"strings"

	"github.com/blockdock/blockdock/attach"
	"github.com/blockdock/blockdock/devwatch"
	"github.com/blockdock/blockdock/internal/errdefs"
	"github.com/blockdock/blockdock/internal/san"
)

// waitForUdev waits until udev has processed a disk, since multipathd reads the WWID from the udev database.
func (l *lun) waitForUdev(ctx context.Context, p path) error {
	if running, err := l.pathExists("/run/udev/control"); !running {
		return err
	}
	udevEntryPath := "/run/udev/data/b" + p.disk.Number.String()
	_, err := l.host.Devices().Wait(ctx, devwatch.Func(p.disk.Path, func(context.Context) ([]string, error) {
		entry, err := l.host.ReadAttribute(udevEntryPath)
		if err != nil || !p.matchesUdevEntry(entry) {
			return nil, san.IgnoreGone(err)
		}
		return []string{p.disk.Path}, nil
	}).WakeOn(udevEntryPath))
	if err != nil && ctx.Err() != nil {
		return errdefs.ContextErrorf(ctx, attach.ErrNotFound, "udev has not processed %s yet, which multipathd needs; check \"udevadm settle\"", p.disk.Path)
	}
	return err
}

// matchesUdevEntry is false for the udev database entry of an earlier disk with this device number. A lagging udev may
// even fill that entry from the new disk just before deleting it. Only the by-diskseq symlink (systemd 251 and later)
// reveals that case.
func (p path) matchesUdevEntry(entry string) bool {
	lookUpValue := func(key string) string {
		_, rest, _ := strings.Cut(entry, key)
		value, _, _ := strings.Cut(rest, "\n")
		return value
	}
	if sequence := lookUpValue("S:disk/by-diskseq/"); sequence != "" {
		return sequence == strconv.FormatUint(p.disk.Sequence, 10)
	}
	return p.mayHaveWWID(lookUpValue("E:ID_SERIAL="))
}
