package blockdocktest_test

import (
	"context"
	"fmt"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/blockdocktest"
	"github.com/blockdock/blockdock/internal/blockdev"
	"github.com/blockdock/blockdock/internal/sys"
)

func mountDisk(t *testing.T, h *blockdocktest.Host, d *blockdocktest.Disk, target string) {
	t.Helper()
	require.NoError(t, h.Machine().Mount(sys.MountRequest{Source: d.Node(), Target: h.Mkdir(target), FSType: "ext4"}))
}

func requireFile(t *testing.T, h *blockdocktest.Host, path, expected string) {
	t.Helper()
	data, err := h.ReadFile(path)
	require.NoError(t, err)
	require.Equal(t, expected, string(data))
}

func TestFilesPersistOnDisk(t *testing.T) {
	h := blockdocktest.New()
	d := h.Plug(blockdocktest.DiskSpec{})
	d.Format(blockdocktest.Filesystem{Files: map[string]string{"a/b": "old"}})
	mountDisk(t, h, d, "/mnt")
	require.NoError(t, h.WriteFile("/mnt/c", []byte("new")))

	other := blockdocktest.New()
	mountDisk(t, other, other.Plug(blockdocktest.DiskSpec{Store: d.Snapshot()}), "/copy")
	requireFile(t, other, "/copy/a/b", "old")
	requireFile(t, other, "/copy/c", "new")

	h.Reboot()
	require.NoError(t, h.CheckLeaks())
	require.False(t, h.Exists("/mnt/c"))
	mountDisk(t, h, d, "/mnt")
	requireFile(t, h, "/mnt/c", "new")
	require.ErrorContains(t, h.CheckLeaks(), "mount of /dev/sda at /mnt")
}

func TestFullFilesystemKeepsFiles(t *testing.T) {
	for _, content := range []string{"", strings.Repeat("x", 50_000)} {
		h := blockdocktest.New()
		d := h.Plug(blockdocktest.DiskSpec{Size: 1 << 20})
		d.Format(blockdocktest.Filesystem{})
		mountDisk(t, h, d, "/mnt")
		name := func(i int) string { return fmt.Sprintf("/mnt/%0255d", i) }
		written := 0
		for ; h.WriteFile(name(written), []byte(content)) == nil; written++ {
			require.Less(t, written, 1000)
		}
		require.ErrorIs(t, h.WriteFile(name(written), []byte(content)), syscall.ENOSPC)
		require.Greater(t, written, 10)
		h.Reboot()
		mountDisk(t, h, d, "/mnt")
		for i := range written {
			requireFile(t, h, name(i), content)
		}
	}
}

func TestDeviceNumberReuse(t *testing.T) {
	h := blockdocktest.New()
	sysfs := blockdev.Sysfs{Backend: h.Machine()}
	first := h.Plug(blockdocktest.DiskSpec{WWID: "naa.1", Links: []string{"/dev/disk/by-id/wwn-1"}})
	described, err := sysfs.Describe(first.Number())
	require.NoError(t, err)
	require.Equal(t, blockdock.Device{Path: "/dev/sda", Number: first.Number(), Size: 1 << 30, ID: "wwid:naa.1", Sequence: 1}, described)
	require.Same(t, first, h.Disk("/dev/disk/by-id/wwn-1"))

	release := h.Hold(first.Node())
	first.Unplug()
	require.False(t, h.Exists("/dev/disk"))
	require.Equal(t, "sdb", h.Plug(blockdocktest.DiskSpec{}).Name())
	release()
	require.Equal(t, first.Number(), h.Plug(blockdocktest.DiskSpec{}).Number())
	current, err := sysfs.IsCurrent(described)
	require.NoError(t, err)
	require.False(t, current)
}

func TestMapHoldsLowerDisk(t *testing.T) {
	h := blockdocktest.New()
	lower := h.Plug(blockdocktest.DiskSpec{Parent: "/sys/devices/host0/0:0:0:1", Attributes: map[string]string{"device/model": "M"}})
	requireFile(t, h, "/sys/devices/host0/0:0:0:1/model", "M\n")
	upper := h.Plug(blockdocktest.DiskSpec{Prefix: "dm-", Over: lower, Offset: 1 << 20})
	upper.Put(5, []byte("x"))
	require.Equal(t, []byte("x"), lower.Bytes(1<<20+5, 1))
	requireFile(t, h, "/sys/block/sda/holders/dm-0/dev", "253:0\n")
	_, err := h.Machine().OpenDisk(lower.Node(), blockdock.DiskExclusive)
	require.ErrorIs(t, err, syscall.EBUSY)
	h.Reboot()
	require.ErrorIs(t, lower.Remove(), syscall.EBUSY)
	require.NoError(t, upper.Remove())
	require.NoError(t, lower.Remove())
}

func TestContainerDevIsStatic(t *testing.T) {
	h := blockdocktest.New()
	h.Plug(blockdocktest.DiskSpec{})
	inside := h.Container().Machine()
	h.Plug(blockdocktest.DiskSpec{Links: []string{"/dev/disk/by-id/late"}})
	_, err := inside.Stat("/dev/sda")
	require.NoError(t, err)
	_, err = inside.Stat("/dev/sdb")
	require.ErrorIs(t, err, syscall.ENOENT)
	resolved, err := inside.Resolve("/host/dev/disk/by-id/late")
	require.NoError(t, err)
	require.Equal(t, "/host/dev/sdb", resolved)
}

func TestFaults(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := blockdocktest.New()
		m := h.Machine()
		h.Fail(blockdocktest.Fault{Op: "mkdir", Skip: 1, Times: 1})
		h.Fail(blockdocktest.Fault{Op: "Mkdir", Arg: "/late", Err: syscall.ENOSPC, After: true})
		require.NoError(t, m.Mkdir("/a", 0o755))
		require.ErrorIs(t, m.Mkdir("/b", 0o755), syscall.EIO)
		require.NoError(t, m.Mkdir("/b", 0o755))
		require.ErrorIs(t, m.Mkdir("/late", 0o755), syscall.ENOSPC)
		require.True(t, h.Exists("/late"))
		require.Panics(t, func() { h.Fail(blockdocktest.Fault{Op: "mkfs"}) })

		cmd := blockdock.Command{Name: "mkfs.xfs", Args: []string{h.Plug(blockdocktest.DiskSpec{}).Node()}, Interruptible: true}
		time.AfterFunc(time.Hour, h.Hang(blockdocktest.Fault{Op: "mkfs.xfs"}))
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		_, err := m.Run(ctx, cmd)
		require.ErrorIs(t, err, context.DeadlineExceeded)
		_, err = m.Run(t.Context(), cmd)
		require.NoError(t, err)
		require.Equal(t, []string{"mkfs.xfs /dev/sda", "mkfs.xfs /dev/sda"}, h.Calls())

		_, err = m.TryLock("/lock", 1)
		require.NoError(t, err)
		require.ErrorContains(t, h.CheckLeaks(), "lock in /lock")
		h.Crash()
		require.NoError(t, h.CheckLeaks())
		require.ErrorContains(t, m.Mkdir("/c", 0o755), "create a new one")
	})
}
