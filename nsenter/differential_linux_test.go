package nsenter_test

import (
	"errors"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/moby/sys/mountinfo"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
	mountutils "k8s.io/mount-utils"

	"github.com/blockdock/blockdock/internal/testutil/testenv"
	"github.com/blockdock/blockdock/nsenter"
)

// mountRow is a mount table entry, without the numbers that differ from run to run.
type mountRow struct{ Target, Root, Source, Type, Options, FSOptions, Propagation string }

func toMountRows(mounts []*mountinfo.Info) (all []mountRow) {
	for _, m := range mounts {
		kind, _, _ := strings.Cut(m.Optional, ":")
		all = append(all, mountRow{m.Mountpoint, m.Root, m.Source, m.FSType, m.Options, m.VFSOptions, kind})
	}
	return all
}

// mountStep is one call of Mount. Its options are separated by spaces.
type mountStep struct{ source, target, fsType, options string }

var genericOptions = []string{
	"", "defaults", "ro", "rw", "ro rw", "rw ro", "ro defaults", "nosuid", "nodev", "noexec", "noexec exec", "nosuid nodev noexec",
	"ro,noatime", "noatime", "noatime atime", "nodiratime", "relatime", "strictatime", "noatime nodiratime", "norelatime",
	"noatime relatime", "strictatime noatime", "nosymfollow", "sync", "sync async", "dirsync", "lazytime", "iversion", "silent",
	"_netdev", "nofail", "noauto", "user", "users", "owner", "group", "user exec", "nouser", "comment=x", "x-systemd.automount",
	"shared", "rshared", "private", "slave", "unbindable", "ro shared", "shared private",
}

func buildDifferentialCases(ext4, xfs string) (cases [][]mountStep) {
	add := func(steps ...mountStep) { cases = append(cases, steps) }
	for _, options := range genericOptions {
		add(mountStep{"tmpfs", "/w/a", "tmpfs", options})
		add(mountStep{ext4, "/w/a", "ext4", options})
		// mount(8) drops an option that a bind cannot apply. blockdock refuses it unless the source has it.
		if !slices.Contains([]string{"sync", "dirsync", "lazytime"}, options) {
			add(mountStep{"/w/source", "/w/a", "", "bind " + options})
		} else {
			add(mountStep{"tmpfs", "/w/b", "tmpfs", options}, mountStep{"/w/b", "/w/a", "", "bind " + options})
		}
	}
	for _, options := range []string{"size=1m", "size=1m,mode=700 uid=7 gid=8", "nr_inodes=100 noexec", "size=lots", "nonsense"} {
		add(mountStep{"name", "/w/a", "tmpfs", options})
	}
	for _, options := range []string{"data=journal", "discard", "errors=remount-ro commit=30", "nobarrier acl user_xattr", "ro noload", "nonsense", `context="system_u:object_r:container_file_t:s0:c1,c2"`} {
		add(mountStep{ext4, "/w/a", "ext4", options})
	}
	for _, options := range []string{"", "nouuid", "ro norecovery", "prjquota noatime", "logbufs=4,inode32", "wsync dirsync", "norecovery"} {
		add(mountStep{xfs, "/w/a", "xfs", options})
	}
	for _, options := range []string{"ro", "noexec", "ro nosuid noatime", "size=2m", "rw", "sync"} {
		add(mountStep{"tmpfs", "/w/a", "tmpfs", "nodev size=1m"}, mountStep{"", "/w/a", "", "remount " + options})
	}
	for _, restricted := range []string{"ro", "nosuid nodev noexec", "noatime", "nodiratime"} {
		for _, options := range []string{"", "ro", "nosuid"} {
			add(mountStep{"tmpfs", "/w/b", "tmpfs", restricted}, mountStep{"/w/b", "/w/a", "", "bind " + options})
		}
	}
	add(mountStep{ext4, "/w/a", "", "noatime"})
	add(mountStep{xfs, "/w/a", "auto", ""})
	add(mountStep{ext4, "/w/a", "xfs", ""})
	add(mountStep{ext4, "/w/a", "no-such-type", ""})
	add(mountStep{"/dev/by-link", "/w/link", "ext4", ""})
	add(mountStep{"tmpfs", "/w/with space", "tmpfs", ""})
	add(mountStep{ext4, "/w/file", "", "bind"})
	add(mountStep{ext4, "/w/file", "ext4", "bind ro"})
	add(mountStep{"/w/source", "/w/a", "", "bind remount ro"})
	add(mountStep{"/w/source", "/w/file", "", "bind"})
	add(mountStep{"/w/absent", "/w/a", "", "bind"})
	add(mountStep{"/w/source", "/w/absent", "", "bind"})
	add(mountStep{ext4, "/w/a", "ext4", ""}, mountStep{ext4, "/w/b", "ext4", "noexec"})
	add(mountStep{"tmpfs", "/w/source/below", "tmpfs", ""}, mountStep{"/w/source", "/w/a", "", "rbind"})
	add(mountStep{"tmpfs", "/w/source/below", "tmpfs", ""}, mountStep{"/w/source", "/w/a", "", "bind"})
	add(mountStep{"tmpfs", "/w/b", "tmpfs", ""}, mountStep{"/w/b", "/w/a", "", "move"})
	add(mountStep{"overlay", "/w/a", "overlay", "lowerdir=/w/source:/w/b"})
	add(mountStep{"proc", "/w/a", "proc", "nosuid"})
	return cases
}

// outcome is everything that a caller can observe after a sequence of steps.
type outcome struct {
	Failed []bool
	Table  []mountRow
	List   []mountutils.MountPoint
	Refs   []string
}

func TestMountMatchesMountUtils(t *testing.T) {
	ext4, xfs := testenv.NewLoop(t, 16<<20), testenv.NewLoop(t, 300<<20)
	testenv.RunTool(t, "mkfs.ext4", "-q", ext4)
	testenv.RunTool(t, "mkfs.xfs", "-q", xfs)
	host, ns := newHost(t, testenv.Layout{})
	host.Plug(t, ext4, "/dev/by-link")
	host.Plug(t, xfs)
	host.Mkdir(t, "/w")
	// mount-utils works in its thread's namespace, but reads the table of the process.
	var reference mountutils.Interface
	host.Do(t, func() error {
		reference = mountutils.NewWithoutSystemd("")
		return nil
	})
	mounter := nsenter.NewMounter(ns)

	runSteps := func(steps []mountStep, useReference bool) (o outcome) {
		host.Do(t, func() error {
			return errors.Join(unix.Mount("w", "/w", "tmpfs", 0, ""), unix.Mount("", "/w", "", unix.MS_PRIVATE, ""),
				os.WriteFile("/w/file", nil, 0o600), os.Symlink("/w/a", "/w/link"))
		})
		defer host.Do(t, func() error { return unix.Unmount("/w", unix.MNT_DETACH) })
		host.Mkdir(t, "/w/a", "/w/b", "/w/source/below", "/w/with space")
		for _, s := range steps {
			var err error
			if useReference {
				err = ns.Do(t.Context(), func() error { return reference.Mount(s.source, s.target, s.fsType, strings.Fields(s.options)) })
			} else {
				err = mounter.Mount(s.source, s.target, s.fsType, strings.Fields(s.options))
			}
			o.Failed = append(o.Failed, err != nil)
		}
		o.Table = toMountRows(host.Mounts(t, "/w"))
		var listErr, refsErr error
		if useReference {
			o.List, listErr = mountutils.ListProcMounts(host.Proc + "/mounts")
			o.Refs, refsErr = mountutils.SearchMountPoints("/w/a", host.Proc+"/mountinfo")
		} else {
			o.List, listErr = mounter.List()
			o.Refs, refsErr = mounter.GetMountRefs("/w/link")
		}
		require.NoError(t, errors.Join(listErr, refsErr))
		return o
	}
	cases, mounted := buildDifferentialCases(ext4, xfs), 0
	for _, steps := range cases {
		expected := runSteps(steps, true)
		if diff := cmp.Diff(expected, runSteps(steps, false)); diff != "" {
			t.Errorf("%q (-mount-utils +blockdock):\n%s", steps, diff)
		}
		if !slices.Contains(expected.Failed, true) {
			mounted++
		}
	}
	t.Logf("%d cases, of which %d mount", len(cases), mounted)
	require.Greater(t, mounted, len(cases)-15, "too many cases fail in both implementations")
}
