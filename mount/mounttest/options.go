package mounttest

import (
	"strconv"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/blockdock/blockdock/internal/sys"
	"github.com/blockdock/blockdock/mount"
)

func testRepeatComparesFlags(t *testing.T, s mounterFixture) {
	ctx, source, target := t.Context(), s.Mkdir("source"), s.Mkdir("target")
	device := s.NewFormattedDisk("ext4").Path
	mountWith := func(options string) error {
		return s.subject.Mount(ctx, mount.Spec{Source: device, Target: source, Options: []string{options}})
	}
	require.NoError(t, mountWith("nosuid"))
	for _, options := range []string{"NOSUID", "nosuid=recursive", "noexec,exec,nosuid,noatime,discard,_netdev"} {
		require.NoError(t, mountWith(options), options)
	}
	for _, options := range []string{"", "suid", "nosuid,noexec", "nosuid,nodev", "nosuid,nosymfollow", "user"} {
		require.ErrorIs(t, mountWith(options), mount.ErrConflict, options)
	}

	for _, options := range []string{"noexec", "noexec,nosuid", "noexec,noatime,discard"} {
		require.NoError(t, s.subject.Bind(ctx, source, target, options), options)
	}
	for _, options := range []string{"", "noexec,suid", "noexec,nodev", "noexec,nosymfollow"} {
		require.ErrorIs(t, s.subject.Bind(ctx, source, target, options), mount.ErrConflict, options)
	}
	require.Equal(t, []string{"rw,nosuid,relatime", "rw,nosuid,noexec,relatime"}, s.Options())
}

func testConcurrentCallsNeverStack(t *testing.T, s mounterFixture) {
	source := s.Mkdir("source")
	for i := range 40 {
		target := s.Mkdir("target" + strconv.Itoa(i))
		spec := mount.Spec{Source: source, Target: target, Options: []string{"bind"}}
		if i%2 == 1 {
			spec = mount.Spec{Source: "tmpfs", Target: target, FSType: "tmpfs"}
		}
		var calls sync.WaitGroup
		for range 4 {
			calls.Go(func() { assert.NoError(t, s.subject.Mount(t.Context(), spec)) })
		}
		calls.Wait()
	}
	require.Len(t, s.Targets(), 40)
}

func testAppliesFlagArguments(t *testing.T, s mounterFixture) {
	ctx, below := t.Context(), s.MountDisk(s.NewFormattedDisk("ext4"), "ext4", "source/below")
	for range 2 {
		require.NoError(t, s.subject.Bind(ctx, s.Path("source"), s.Mkdir("target"), "rbind,ro=recursive,nosuid=recursive"))
	}
	require.Equal(t, []string{"rw,relatime", "ro,nosuid,relatime", "ro,nosuid,relatime"}, s.Options())

	// Only the top mount of this bind is read-only.
	require.NoError(t, s.Backend.Bind(s.Path("source"), s.Mkdir("partial"), true, 0))
	require.NoError(t, s.Backend.Remount(s.Path("partial"), sys.Bind|sys.ReadOnly, ""))
	require.ErrorIs(t, s.subject.Bind(ctx, s.Path("source"), s.Path("partial"), "rbind,ro=recursive"), mount.ErrConflict)
	require.ErrorIs(t, s.subject.Remount(ctx, s.Path("partial"), "bind,ro=recursive"), mount.ErrInvalid)

	require.NoError(t, s.subject.Remount(ctx, below, "ro=vfs"))
	require.ErrorIs(t, s.Backend.WriteFile(below+"/file", nil), syscall.EROFS)
	require.NoError(t, s.Backend.WriteFile(s.Path("partial/below/file"), nil))

	require.NoError(t, s.subject.Mount(ctx, mount.Spec{Source: s.NewFormattedDisk("ext4").Path, Target: s.Mkdir("superblock"), Options: []string{"ro=fs"}}))
	require.NoError(t, s.subject.Bind(ctx, s.Path("superblock"), s.Path("created/below"), "ro=fs,X-mount.mkdir"))
	require.ErrorIs(t, s.Backend.WriteFile(s.Path("created/below/file"), nil), syscall.EROFS)
}

func testRefusesIgnoredOptions(t *testing.T, s mounterFixture) {
	ctx, source, target := t.Context(), s.Mkdir("source"), s.Mkdir("target")
	require.NoError(t, s.subject.Mount(ctx, mount.Spec{Source: s.NewFormattedDisk("ext4").Path, Target: source, Options: []string{"noexec,noatime,discard"}}))
	for _, options := range []string{"X-mount.idmap=b:0:1000:1", "loop", "noexce", "nodelalloc", "sync", "ro=fs", "ro=yes", "exec", "rbind,rw=recursive", "X-mount.mkdir=9"} {
		require.ErrorIs(t, s.subject.Bind(ctx, source, target, options), mount.ErrInvalid, options)
	}
	for _, options := range []string{"X-mount.idmap=b:0:1000:1", "bind,nodelalloc", "bind,ro=fs", "rw=fs", "ro=vfs,sync"} {
		require.ErrorIs(t, s.subject.Remount(ctx, source, options), mount.ErrInvalid, options)
	}
	for _, spec := range []mount.Spec{
		{Target: source, Options: []string{"shared,ro"}},
		{Source: source, Target: target, Options: []string{"move,ro"}},
		{Source: source, Target: target, Options: []string{"bind"}, Secrets: []string{"discard"}},
		{Target: source, Options: []string{"remount,ro=vfs"}, Secrets: []string{"discard"}},
		{Source: "tmpfs", Target: target, FSType: "tmpfs", Options: []string{"X-mount.unknown"}},
	} {
		require.ErrorIs(t, s.subject.Mount(ctx, spec), mount.ErrInvalid, spec.Options)
	}
	require.NoError(t, s.subject.Bind(ctx, source, target, "discard,rw,atime"))
	require.Equal(t, []string{"rw,noexec,noatime", "rw,noexec,relatime"}, s.Options())
}
