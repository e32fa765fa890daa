package mount

import (
	"context"
	"errors"
	"slices"
	"strings"
	"syscall"

	"github.com/blockdock/blockdock/internal/blockdev/overlay"
	"github.com/blockdock/blockdock/internal/errdefs"
	"github.com/blockdock/blockdock/internal/mountopt"
	"github.com/blockdock/blockdock/internal/mounttable"
	"github.com/blockdock/blockdock/internal/sys"
)

// Remount changes the options of the mount at target and keeps the rest. As with mount(8), that changes the
// filesystem, and so every bind of it, unless the options include "bind". Without "bind" it reads the mount table.
func (s *System) Remount(ctx context.Context, target string, options ...string) error {
	return s.Mount(ctx, Spec{Target: target, Options: slices.Concat([]string{"remount"}, options)})
}

func (s *System) remount(ctx context.Context, r request) error {
	operation := "remount " + r.Target
	info, err := s.requireHealthyMount(ctx, operation, r.Target)
	if err != nil {
		return err
	}
	if err := s.checkSubmountFlags(r, ErrInvalid, r.options.Recursive&r.options.Set, r.options.Recursive&r.options.Clear); err != nil {
		return err
	}
	if r.options.Layer == mountopt.MountLayer {
		r.options.Set |= sys.Bind
	}
	flags, data := info.flags, []string(nil)
	if r.options.Has(sys.Bind) {
		if err := s.checkFilesystemOptions(r, r.Target); err != nil {
			return err
		}
	} else {
		// The kernel resets these unless they are passed again, and only the mount table lists them all.
		entry, err := s.findEntry(r.Target)
		if err != nil {
			return wrapSyscallError(operation, err)
		}
		if info.ReadOnly && r.options.Clear&sys.ReadOnly != 0 {
			if err := s.checkWritableRemount(entry); err != nil {
				return err
			}
		}
		for option := range strings.SplitSeq(entry.FSOptions, ",") {
			kept, _ := mountopt.Parse([]string{option})
			flags |= kept.Set & sys.PerFilesystem
		}
		if data, err = s.buildKernelOptions(r); err != nil {
			return wrapSyscallError(operation, err)
		}
	}
	if flags = flags.With(selectAtimeMode(r.options.Set)) &^ r.options.Clear; flags&sys.AtimeModes == 0 {
		flags |= sys.RelAtime // With no mode at all, the kernel would keep the old one.
	}
	err = retryWhileBusy(ctx, func() error { return s.backend.Remount(r.Target, flags&^sys.Recursive, strings.Join(data, ",")) })
	if errors.Is(err, syscall.EBUSY) {
		err = s.addMountHolders(r.Target, err)
	}
	return wrapSyscallError(operation, err)
}

// checkWritableRemount refuses to make a read-only filesystem writable if the writes would be lost.
func (s *System) checkWritableRemount(entry Entry) error {
	// ext would allow it, and the next mount would replay the old journal over the new writes.
	options := strings.Split(entry.FSOptions, ",")
	if i := slices.IndexFunc(options, disablesReplay); i >= 0 {
		return errdefs.Errorf(ErrReadOnly, "remount %s: the journal was not replayed (%s); unmount it, and mount it writable", entry.Target, options[i])
	}
	device, _ := mounttable.FindDevice(s.backend, entry)
	_, found, err := overlay.Describe(s.backend, device)
	if found {
		return errdefs.Errorf(ErrReadOnly, "remount %s: the journal was replayed into an overlay, which is discarded at unmount; unmount it, and mount it writable", entry.Target)
	}
	return wrapSyscallError("remount "+entry.Target, err)
}
